import gzip
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import flowsift
import wire
from flowsift.errors import InputError
from helpers import QUICK_ELM, SAMPLE, command, run, run_json

UNSEEN, FLOWS = SAMPLE / "unseen.pcap.gz", SAMPLE / "flows.csv.xz"
BY_PORT = {443: "web", 22: "ssh", 6379: "database", 1883: "messaging", 873: "file-sync"}


def test_a_new_capture_is_labelled_alike_in_every_format_and_from_a_pipe(apps, tmp_path):
    rows = flowsift.classify(apps["model"], UNSEEN)
    assert rows["label"].tolist() == [
        BY_PORT.get(port, "audio-stream") for port in rows["dst_port"]
    ]
    assert rows["first_seen"].is_monotonic_increasing and rows.attrs["labels"]["ssh"]["rows"] == 3
    columns = ["src_port", "label", "confidence", "expert", "unknown"]
    for name, read in {
        "o.csv": pd.read_csv,
        "o.parquet": pd.read_parquet,
        "o.jsonl": lambda path: pd.read_json(path, lines=True),
    }.items():
        flowsift.classify(apps["model"], UNSEEN, tmp_path / name)
        pd.testing.assert_frame_equal(
            read(tmp_path / name)[columns], rows[columns], check_dtype=False
        )
    piped = subprocess.run(
        command("classify", apps["model"], "-"),
        input=gzip.decompress(UNSEEN.read_bytes()),
        capture_output=True,
    )
    pd.testing.assert_frame_equal(
        pd.read_csv(io.BytesIO(piped.stdout))[columns].sort_values("src_port", ignore_index=True),
        rows[columns].sort_values("src_port", ignore_index=True),
        check_dtype=False,
    )


def test_a_table_s_model_finds_the_attack_in_a_capture(ddos, tmp_path):
    result = run_json("classify", ddos["model"], SAMPLE / "flood.pcap.gz", "-o", tmp_path / "o.csv")
    assert (
        result["labels"]["http-flood"]["rows"] == 300
        and result["attack_targets"][0]["host"] == "127.0.0.1"
    )
    flowsift.flows(SAMPLE / "flood.pcap.gz", tmp_path / "flows.csv")
    of_table = flowsift.classify(ddos["model"], tmp_path / "flows.csv")
    of_capture = pd.read_csv(tmp_path / "o.csv", keep_default_na=False)
    assert of_table[["label", "incident"]].equals(of_capture[["label", "incident"]])
    # The detector sees a table's flows, not their packets.
    difference = (of_table["confidence"] - of_capture["confidence"]).abs()
    assert (difference <= 0.05 * (of_table["incident"] != "")).all()


def test_a_model_of_the_original_meter_reads_captures_as_that_meter_did(tmp_path):
    tables = [
        flowsift.flows(SAMPLE / "apps" / name, settings=["data.dialect=cicids2017"]).assign(
            Label=name
        )
        for name in ("ssh", "web")
    ]
    pd.concat(tables).to_csv(tmp_path / "old.csv", index=False)
    flowsift.train(tmp_path / "old.csv", tmp_path / "m", settings=[*QUICK_ELM, "cluster.workers=1"])
    from_packets = flowsift.classify(tmp_path / "m", SAMPLE / "apps/web")
    from_table = flowsift.classify(tmp_path / "m", tables[1])
    assert from_packets["confidence"].dropna().tolist() == from_table["confidence"].tolist()
    with pytest.raises(InputError, match="corrected CICFlowMeter"):
        flowsift.classify(tmp_path / "m", FLOWS)
    assert len(
        flowsift.classify(tmp_path / "m", FLOWS, settings=["data.allow_other_meter=true"])
    ) == len(pd.read_csv(FLOWS))


def test_tables_keep_their_order_and_their_faulty_rows(ddos, tmp_path):
    frame = pd.read_csv(FLOWS).sample(200, random_state=0)
    (tmp_path / "a.csv").write_text(frame.to_csv(index=False) + "cut,short")
    frame.iloc[:5, 7:].to_parquet(tmp_path / "b.parquet")
    flowsift.classify(
        ddos["model"], [tmp_path / "b.parquet", tmp_path / "a.csv"], tmp_path / "o.csv"
    )
    rows = pd.read_csv(tmp_path / "o.csv")
    assert (
        rows["row"].tolist() == [*range(1, 6), *range(1, 202)]
        and rows["Src Port"][5:205].tolist() == frame["Src Port"].tolist()
    )
    assert rows["reason"].dropna().to_dict() == {205: "line cut short"}


def test_names_stay_text_in_a_spreadsheet(apps, tmp_path):
    (tmp_path / "c.pcap").write_bytes(
        wire.pcap(wire.conversation(b'GET / HTTP/1.1\r\nHost: =cmd|"/c"!a1,b\r\n\r\n'))
    )
    assert (
        flowsift.classify(apps["model"], tmp_path / "c.pcap", tmp_path / "o.csv")["server_name"][0]
        == '=cmd|"/c"!a1,b'
    )
    assert pd.read_csv(tmp_path / "o.csv")["server_name"][0] == '\'=cmd|"/c"!a1,b'


def test_a_failure_part_way_leaves_the_old_output(apps, tmp_path):
    (tmp_path / "bad.pcap").write_bytes(wire.pcap([]) + b"\xff" * 16)
    (tmp_path / "o.csv").write_text("earlier")
    done = run("classify", apps["model"], UNSEEN, tmp_path / "bad.pcap", "-o", tmp_path / "o.csv")
    assert (
        done.returncode == 2
        and sorted(path.name for path in tmp_path.iterdir()) == ["bad.pcap", "o.csv"]
        and (tmp_path / "o.csv").read_text() == "earlier"
    )


def test_an_output_never_replaces_an_input(ddos, tmp_path):
    pd.read_csv(FLOWS).to_csv(table := tmp_path / "t.csv")
    before = table.read_bytes()
    with pytest.raises(InputError, match="also an input"):
        flowsift.classify(ddos["model"], table, table)
    assert table.read_bytes() == before


def weights(folder):
    return next(folder.glob("*.safetensors"))


def edit(folder, old, new):
    (folder / "model.json").write_text((folder / "model.json").read_text().replace(old, new, 1))


DAMAGE = {
    "cut weights": (
        lambda folder: weights(folder).write_bytes(weights(folder).read_bytes()[:999]),
        "damaged.*checksum",
    ),
    "no weights": (lambda folder: weights(folder).unlink(), "damaged.*missing"),
    "renamed class": (lambda folder: edit(folder, '"ssh"', '"shh"'), "damaged.*checksum"),
    "broken manifest": (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
    "no manifest": (lambda folder: (folder / "model.json").unlink(), "not a flowsift model"),
    "file elsewhere": (
        lambda folder: edit(folder, '"weights-', '"../weights-'),
        "outside its folder",
    ),
    "newer": (
        lambda folder: edit(folder, '"format_version": ', '"format_version": 9'),
        "newer flowsift",
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_is_refused(apps, tmp_path, damage):
    spoil, message = DAMAGE[damage]
    spoil(model := Path(shutil.copytree(apps["model"], tmp_path / "m")))
    with pytest.raises(InputError, match=message):
        flowsift.classify(model, UNSEEN)
    if damage == "cut weights":
        done = run("classify", model, UNSEEN)
        assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


@pytest.mark.parametrize(
    ("method", "source", "left_out"),
    [("ensemble", SAMPLE / "apps", "ssh"), ("elm", SAMPLE / "apps", "ssh")],
)
def test_a_class_that_the_model_lacks_is_scored_as_unknown(tmp_path, method, source, left_out):
    known = [folder for folder in sorted(source.iterdir()) if folder.name != left_out]
    flowsift.train(
        known, tmp_path, method=method, test="none", settings=[*QUICK_ELM, "cluster.workers=1"]
    )
    everything = flowsift.evaluate(tmp_path, source)
    strangers = flowsift.evaluate(tmp_path, source / left_out)
    assert (
        everything["unknown"]["classes"] == [left_out]
        and everything["unknown"]["flagged"] > 0.9
        and everything["unknown"]["false_alarms"] < 0.1
    )
    assert (
        everything["accuracy"] > 0.9
        and strangers["drift"]["drifted"]
        and not flowsift.evaluate(tmp_path, known)["drift"]["drifted"]
    )
    assert (flowsift.classify(tmp_path, source / left_out)["label"] != "").all()


def test_explanations(apps, ddos):
    sessions = flowsift.classify(apps["model"], SAMPLE / "apps/web/web-1.pcap.gz", explain=True)
    assert (
        sessions["explanation"].str.contains("TLS|packet|server name").all()
        and sessions["why_expert"].str.contains("selector").all()
    )
    assert (
        flowsift.classify(ddos["model"], UNSEEN, explain=True)["explanation"]
        .str.count(" = ")
        .eq(3)
        .all()
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["sessions", UNSEEN],
        ["flows", UNSEEN],
        ["classify", "apps", UNSEEN],
        ["classify", "ddos", FLOWS],
    ],
    ids=lambda each: " ".join(map(str, each[:2]))[:13],
)
def test_quick_commands_load_nothing_heavy(apps, ddos, arguments):
    arguments = [
        {"apps": apps["model"], "ddos": ddos["model"]}.get(each, str(each)) for each in arguments
    ]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "flowsift", *arguments],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert (
        done.returncode == 0
        and "typer" in imported
        and not imported & {"torch", "ray", "mlflow", "xgboost", "sklearn", "pandas"}
    )


def test_json_is_one_object_even_when_it_holds_the_rows():
    result = json.loads(run("sessions", UNSEEN, "--json").stdout)
    assert result["rows"] == len(result["records"]) > 0
