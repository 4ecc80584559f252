"""Every setting, against every command and kind of source: it acts, or it is refused."""

import json
import shutil
import struct

import numpy as np
import pandas as pd
import pytest

import flowsift
import wire
from flowsift.config import Config, flatten, load_config
from flowsift.errors import InputError
from flowsift.io.storage import Location
from flowsift.models.kinds import fit_model
from flowsift.models.store import PackedModel
from flowsift.research.methods import study_candidates, usual_candidates
from flowsift.search.space import Space
from flowsift.workflows.training_data import read_training_data
from helpers import ROOT

DEFAULTS = flatten(Config().model_dump())
# For each setting of how rows are read, a value that shows in the sources below.
CHANGES = {
    "capture.tcp_timeout_s": 5,
    "capture.udp_timeout_s": 5,
    "capture.max_open": 64,
    "capture.keep_headers": True,
    "refine.require_handshake": False,
    "refine.lookup_ports": [9],
    "data.labels": "rules.csv",
    "data.label_column": "kind",
    "data.binary": True,
    "data.benign": ["a"],
    "data.dialect": "cicids2017",
    "data.columns": "all",
    "data.include": ["Src Port"],
    "data.exclude": ["Flow Duration"],
    "data.target_features": "never",
    "data.background": "drop",
    "data.max_rows": 10,
}
METHODS = {
    "sessions": "ensemble",
    "idx": "ensemble",
    "session-set": "ensemble",
    "flows": "elm",
    "table.csv": "elm",
    "flow-set": "elm",
}


def traffic(label):
    def talk(port, *payloads):
        return wire.conversation(*payloads, ports=(port, 80), server=f"192.0.2.{ord(label)}")

    word = label.encode() * (ord(label) - 90)
    crowd = [talk(4000 + n, word + bytes([n]), word * (n + 1)) for n in range(20)]
    slow = talk(5000, word, word * 2)
    ping = wire.ip("10.0.0.1", "10.0.0.2", 17, wire.udp(7, 9, word))
    return [
        *(packet for turn in zip(*crowd, strict=True) for packet in turn),
        *talk(5001, word * 3)[3:],
        *wire.conversation(wire.client_hello("shared.example"), word),
        *slow[:4],
        ping,
        (30, slow[4]),
        ping,
    ]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A source of every kind, rules for them, and a model of each method."""
    folder = tmp_path_factory.mktemp("scope")
    for label in ("a", "normal"):
        (folder / "sessions" / label).mkdir(parents=True)
        (folder / "sessions" / label / f"{label}.pcap").write_bytes(wire.pcap(traffic(label[0])))
    shutil.copytree(folder / "sessions", folder / "flows")
    tables = [
        flowsift.flows(folder / "flows" / label).assign(Label=label) for label in ("a", "normal")
    ]
    table = pd.concat(tables)
    table.assign(kind=np.resize(["x", "y"], len(table))).to_csv(folder / "table.csv", index=False)
    (folder / "idx").mkdir()
    for name in ("a", "b"):
        rows = np.zeros((20, 784), np.uint8)
        hello = wire.client_hello("shared.example")[:700]
        rows[:10, : len(hello)], rows[:, -1] = list(hello), np.arange(20) + ord(name) + 1
        (folder / f"idx/{name}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 0x803, 20, 28, 28) + rows.tobytes()
        )
        (folder / f"idx/{name}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, 20) + b"\0\1" * 10
        )
    (folder / "rules.csv").write_text("label,src_port\nlow,4000-4009\nhigh,\n")
    (folder / "idx-rules.csv").write_text("label,pattern\nfirst,a-*\nsecond,\n")
    flowsift.prepare(folder / "sessions", folder / "session-set")
    flowsift.prepare(folder / "table.csv", folder / "flow-set")
    quick = ["ensemble.epochs=1", "elm.polish_steps=20", "elm.swarm.iterations=0"]
    for source in ("session-set", "flow-set"):
        config = load_config("fast", [*quick, "elm.selection.keep=1"])
        model = fit_model(read_training_data(folder / source, config).split(), config)
        model.training["background"] = []
        PackedModel.of(model).write(Location.of(folder / model.config.method))
    return folder


def scored(command, source, settings, output):
    """All that a user gets from a command that does not learn."""
    method = METHODS[source]
    if command == "prepare":
        flowsift.prepare(source, output, settings=settings, method=method)
        files = json.loads((output / "dataset.json").read_text())["shards"]
        return pd.concat(pd.read_parquet(output / name) for name in files).to_json(orient="split")
    if command == "read":
        return flowsift.read(source, settings=settings, method=method).to_json()
    if command == "evaluate":
        return flowsift.evaluate(method, source, settings=settings) | {"us_per_row": 0}
    if command == "classify":
        rows = flowsift.classify(method, source, settings=settings)
        return rows.to_json(), rows.attrs | {"seconds": 0}
    return getattr(flowsift, command)(source, settings=settings).to_csv()


LIMITS, REFINE = "tcp_timeout_s udp_timeout_s max_open", "require_handshake lookup_ports"
OF_SESSIONS = "labels binary background max_rows"
OF_FLOWS = "labels binary columns include exclude max_rows"
# The settings of CHANGES that act. The others must be refused.
ACTING = {
    ("sessions", "sessions"): f"{LIMITS} {REFINE}",
    ("flows", "flows"): "max_open dialect",
    ("prepare", "sessions"): f"{LIMITS} {REFINE} keep_headers labels",
    ("prepare", "idx"): "labels",
    ("prepare", "session-set"): "labels",
    ("prepare", "flows"): "max_open dialect labels target_features",
    ("prepare", "table.csv"): "label_column dialect labels target_features",
    ("prepare", "flow-set"): "labels",
    ("read", "sessions"): f"{LIMITS} {REFINE} keep_headers {OF_SESSIONS}",
    ("read", "idx"): OF_SESSIONS,
    ("read", "session-set"): OF_SESSIONS,
    ("read", "flows"): f"max_open dialect target_features {OF_FLOWS}",
    ("read", "table.csv"): f"label_column dialect target_features {OF_FLOWS}",
    ("read", "flow-set"): OF_FLOWS,
    ("evaluate", "sessions"): f"{LIMITS} {REFINE} labels binary",
    ("evaluate", "idx"): "labels binary",
    ("evaluate", "session-set"): "labels binary",
    ("evaluate", "flows"): "max_open labels binary",
    ("evaluate", "table.csv"): "label_column labels binary",
    ("evaluate", "flow-set"): "labels binary",
    ("classify", "sessions"): f"{LIMITS} lookup_ports",
    ("classify", "idx"): "",
    ("classify", "session-set"): "",
    ("classify", "flows"): "max_open benign",
    ("classify", "table.csv"): "benign label_column",
    ("classify", "flow-set"): "benign",
}


def changed(name):
    """A valid value that is not the default."""
    default = DEFAULTS[name]
    candidates = {bool: [not default], str: []}.get(type(default), [0.25, 77, ["trees"]])
    words = ["sam", "counts", "soft", "host", "sigmoid", "minmax", "carried", "ga"]
    for value in [CHANGES[name]] if name in CHANGES else [*candidates, *words]:
        try:
            Config().updated({name: value})
        except InputError:
            continue
        return value
    raise AssertionError(name)


@pytest.mark.parametrize(("command", "source"), ACTING)
def test_a_setting_acts_or_is_refused(sources, command, source, monkeypatch, tmp_path):
    monkeypatch.chdir(sources)
    usual, acting = scored(command, source, {}, tmp_path), set()
    # These act only on other meters, other hosts, hidden names, neighbours or a cluster.
    elsewhere = {"method", "data.allow_other_meter", "cluster.workers", "cluster.retries"}
    if command in ("evaluate", "classify") and METHODS[source] == "ensemble":
        elsewhere |= {"mask.server_name", "ensemble.unknown_by", "ensemble.context"}
    for name in sorted(DEFAULTS.keys() - elsewhere):
        value = "idx-rules.csv" if (name, source) == ("data.labels", "idx") else changed(name)
        try:
            result = scored(command, source, {name: value}, tmp_path)
        except InputError as error:
            assert name in str(error) or "allow_other_meter" in str(error)
        else:
            # Only thousands of open sessions, or a feature named like a label, would show these.
            is_subtle = name == "capture.max_open" or (command, value) == ("classify", "kind")
            assert result != usual or is_subtle, f"{name} is ignored"
            acting.add(name.rpartition(".")[2])
    assert acting == set(ACTING[command, source].split())


class Accepted(Exception):
    pass


@pytest.mark.parametrize("source", METHODS)
@pytest.mark.parametrize("command", ["train", "tune", "compare"])
def test_learning_takes_what_read_takes_and_its_method_s_settings(
    sources, command, source, monkeypatch, tmp_path
):
    def stop(*_):
        raise Accepted

    monkeypatch.chdir(sources)
    monkeypatch.setattr("flowsift.workflows.training_data.collect", stop)
    method, refused = METHODS[source], set()
    named = {"method": "elm"} if source == "flows" else {}
    for name in DEFAULTS.keys() - {"method"}:
        with pytest.raises((Accepted, InputError)) as ending:
            getattr(flowsift, command)(source, tmp_path, settings={name: changed(name)}, **named)
        if ending.type is InputError:
            assert name in str(ending.value)
            refused.add(name)
    acting = ACTING["read", source].split() + ["benign", "allow_other_meter"] * (method == "elm")
    idle = ("elm.",) if method == "ensemble" else ("mask.",) if named else ("mask.", "ensemble.")
    assert refused == {
        name
        for name in DEFAULTS
        if name.startswith(idle)
        or (name.startswith(("capture.", "refine.", "data.")) and name.split(".")[1] not in acting)
    }


@pytest.mark.parametrize(
    ("estimator", "taken"),
    [
        (flowsift.PsoElmClassifier, ("elm.", "data.benign")),
        (flowsift.EnsembleClassifier, ("ensemble.", "mask.")),
    ],
)
def test_an_estimator_refuses_what_it_cannot_use(estimator, taken):
    for name in DEFAULTS:
        if not name.startswith((*taken, "method", "unknown_rate", "split.validation")):
            with pytest.raises(InputError, match=f"{name} has no effect"):
                estimator(settings={name: changed(name)}).fit(np.eye(8), [0, 1] * 4)


def test_one_file_serves_prepare_and_train_and_the_model_reads_as_its_data_set(sources, tmp_path):
    (file := tmp_path / "c.yaml").write_text(
        "capture.udp_timeout_s: 5\nrefine.require_handshake: false\nelm.hidden: 9\n"
        f"mask.server_name: true\ndata.labels: {sources}/rules.csv\n"
    )
    flowsift.prepare(sources / "sessions", tmp_path / "set", config=file)
    direct = read_training_data(sources / "sessions", load_config(file))
    for config in (load_config(file), Config()):
        loaded = read_training_data(tmp_path / "set", config)
        assert loaded.rows.fingerprint() == direct.rows.fingerprint()
        assert loaded.config.refine == direct.config.refine != Config().refine
        assert loaded.config.capture == direct.config.capture
    file.write_text("refine.require_handshake: true\n")
    with pytest.raises(InputError, match=r"prepared with refine\.require_handshake=false"):
        read_training_data(tmp_path / "set", load_config(file))
    with pytest.raises(InputError, match="session-set: it was prepared with"):
        read_training_data([tmp_path / "set", sources / "session-set"], Config())


def test_a_data_set_that_does_not_record_its_refinement():
    stored = ROOT / "tests/stored/v1/sessions"
    assert len(flowsift.read(stored))
    with pytest.raises(InputError, match=r"refine\.lookup_ports acts when it is prepared"):
        flowsift.read(stored, settings=["refine.lookup_ports=[1]"])


def test_a_file_s_setting_that_cannot_act_on_these_rows_is_named(sources, tmp_path, caplog):
    (tmp_path / "c.yaml").write_text("refine.require_handshake: false\nensemble.epochs: 3\n")
    flowsift.read(sources / "table.csv", config=tmp_path / "c.yaml")
    assert [each.split()[0] for each in caplog.messages] == ["refine.require_handshake"]


def test_other_ways_to_give_a_setting_that_cannot_act(sources, tmp_path):
    elm, ensemble = load_config(method="elm"), load_config(method="ensemble")
    (space := tmp_path / "s.yaml").write_text("parameters: {refine.lookup_ports: {choices: [[1]]}}")
    table, share = sources / "table.csv", ["split.test=0.5"]
    for attempt in (
        lambda: Space.load(str(space), elm),
        lambda: Space.load(str(space), ensemble, {"dataset"}),
        lambda: study_candidates("ablation", elm, ()),
        lambda: usual_candidates(elm, ["elm.hidden=9"], ["xgboost"], None),
        lambda: flowsift.train(table, tmp_path, settings=share, test="none"),
        lambda: flowsift.compare(table, tmp_path, settings=share, folds=2),
    ):
        with pytest.raises(InputError, match="has no effect"):
            attempt()
    with pytest.raises(InputError, match="the ensemble method needs captures"):
        flowsift.prepare(table, tmp_path / "set", method="ensemble")
