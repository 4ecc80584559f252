"""What any version stored must open in every later one. Never regenerate these folders."""

import json

import pytest

import flowsift
from flowsift.folders import FORMAT_VERSIONS
from flowsift.search.record import Record
from flowsift.storage import Location
from helpers import ROOT, SAMPLE

STORED = sorted((ROOT / "tests/stored").iterdir())
EACH_VERSION = pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)


def test_today_s_formats_have_fixtures():
    manifests = (
        json.loads(path.read_text())
        for kind in FORMAT_VERSIONS
        for path in STORED[-1].glob(f"*/{kind}.json")
    )
    assert {
        each["format"].removeprefix("flowsift-"): each["format_version"] for each in manifests
    } == FORMAT_VERSIONS


@EACH_VERSION
@pytest.mark.parametrize("name", ["ensemble", "elm"])
def test_a_model_answers_as_it_did(folder, name):
    rows, then = (
        flowsift.classify(folder / name, SAMPLE / "unseen.pcap.gz"),
        json.loads((folder / "answers.json").read_text())[name],
    )
    assert rows["label"].tolist() == then["label"] and rows["unknown"].tolist() == then["unknown"]
    assert rows["confidence"].tolist() == pytest.approx(then["confidence"], abs=1e-3)


@EACH_VERSION
@pytest.mark.parametrize(("name", "model"), [("sessions", "ensemble"), ("flows", "elm")])
def test_a_data_set_opens_whole(folder, name, model):
    result = flowsift.evaluate(folder / model, folder / name)
    assert (
        result["rows"] == json.loads((folder / name / "dataset.json").read_text())["rows"]
        and result["accuracy"] > 0.9
    )


@EACH_VERSION
def test_a_search_opens_whole(folder):
    record = Record.open(Location.of(folder / "elm"))
    assert len(record.trials) == 3 and record.best().validation["accuracy"] > 0.9
