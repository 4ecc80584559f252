"""What flow models see of floods and of targets."""

import numpy as np
import pytest

import flowsift
from flooding import TARGET, flood, server, write
from flowsift.config import load_config
from flowsift.data.flows.features import TARGET_COLUMNS
from flowsift.io.storage import Location
from flowsift.models.kinds import fit_model
from flowsift.models.store import PackedModel
from flowsift.workflows.training_data import read_training_data
from helpers import QUICK_ELM, ROOT
from traffic import ACK, SYN, TCP, UDP

EARLIER = ROOT / "tests/stored/v1/elm"


@pytest.mark.parametrize(
    ("vector", "attack", "as_table"),
    [
        ("syn-flood", flood(TCP, dport=443, flags=SYN), False),
        ("syn-flood", flood(TCP, dport=443, flags=SYN), True),
        ("syn-ack-reflection", flood(TCP, sport=443, dport=999, flags=SYN | ACK), False),
        ("ntp-reflection", flood(UDP, sport=123, dport=999, size=440), True),
    ],
)
def test_an_earlier_model_calls_every_flow_of_an_incident_an_attack(
    vector, attack, as_table, tmp_path
):
    source = write(tmp_path / "a.pcap", server(), attack)
    rows = flowsift.classify(EARLIER, flowsift.flows(source) if as_table else source)
    is_own = ~rows["Dst Port"].isin([53, 80])
    own, others = rows[is_own], rows[~is_own]
    assert (
        len(own) > 2990 and (own["incident"] == vector).all() and (others["incident"] == "").all()
    )
    assert not own["unknown"].any() and not own["label"].isin(["BENIGN", ""]).any()
    assert rows.attrs["incidents"] == {vector: len(own)}
    alone = flowsift.classify(EARLIER, write(tmp_path / "b.pcap", server()))
    assert others["label"].tolist() == alone["label"].tolist()


def test_a_summary_counts_an_unknown_row_as_nothing_else(tmp_path):
    rows = flowsift.classify(EARLIER, write(tmp_path / "a.pcap", server()))
    known, summary = rows[~rows["unknown"]], rows.attrs
    assert summary["unknown"] == len(rows) - len(known) > 0
    counted = {label: own["rows"] for label, own in summary["labels"].items()}
    assert counted == known["label"].value_counts().to_dict()
    attacks = sum(host["rows"] for host in summary["attack_targets"])
    assert attacks == (known["label"] != "BENIGN").sum()


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Flows that are all alike: only the load at their target tells the classes apart."""
    sizes = np.arange(1500) % 700
    calm = flood(UDP, 1500, pps=10, start=0, dport=7, size=sizes)
    burst = flood(UDP, 1500, pps=2000, start=200, dport=9, size=sizes, seed=2)
    flows = flowsift.flows(write(tmp_path_factory.mktemp("floods") / "a.pcap", calm, burst))
    return flows.assign(Label=np.where(flows["Dst Port"] == 9, "flood", "BENIGN"))


def columns(table, folder, *settings):
    table.to_csv(folder / "flows.csv", index=False)
    return set(flowsift.read(folder / "flows.csv", settings=settings).columns)


def test_only_a_whole_table_gives_target_features(table, tmp_path):
    assert columns(table, tmp_path) >= set(TARGET_COLUMNS)
    numbered = table.assign(id=range(len(table)))[::20]
    stepping = table.assign(**{"Src IP": "10.0.0.1", "Protocol": 6, "Src Port": range(3000)})[::40]
    sparse = table[:1500:30].assign(Label=["BENIGN", "flood"] * 25)
    by_minute = table.assign(Timestamp=table["Timestamp"].dt.floor("min"))
    for sample in (numbered, stepping, sparse, by_minute, table.drop(columns="Timestamp")):
        assert columns(sample, tmp_path).isdisjoint(TARGET_COLUMNS)
    assert columns(numbered, tmp_path, "data.target_features=always") >= set(TARGET_COLUMNS)
    assert columns(table, tmp_path, "data.target_features=never").isdisjoint(TARGET_COLUMNS)


def test_a_model_learns_from_targets_and_can_do_without_them(table, tmp_path):
    table = table.assign(**{"Flow Duration": np.random.default_rng(0).permutation(len(table))})
    table.to_csv(tmp_path / "flows.csv", index=False)
    config = load_config(None, QUICK_ELM, method="elm")
    model = fit_model(read_training_data(tmp_path / "flows.csv", config).split(), config)
    PackedModel.of(model).write(Location.of(tmp_path / "model"))
    rows = flowsift.classify(tmp_path / "model", table.drop(columns="Label"))
    assert (rows["label"] == table["Label"]).mean() > 0.97 and (rows["Dst IP"] == TARGET).all()
    assert rows["unknown"].any() and (rows["confidence"][rows["unknown"]] < 0.5).all()
    assert (rows["confidence"][~rows["unknown"]] >= 0.5).all()
    blind = flowsift.classify(tmp_path / "model", table.drop(columns=["Label", "Dst IP"]))
    assert 0.4 < (blind["label"] == table["Label"]).mean() < 0.7
