"""What any version stored must open in every later one. Never regenerate these folders."""

import json

import pytest

import flowsift
from flowsift.io.manifests import FORMAT_VERSIONS
from flowsift.io.storage import Location
from flowsift.search.record import SearchRecord
from helpers import ROOT, SAMPLE

STORED = ROOT / "tests/stored"


def each(kind):
    """Every stored folder of a kind."""
    folders = sorted(path.parent for path in STORED.glob(f"*/*/{kind}.json"))
    return pytest.mark.parametrize("folder", folders, ids=lambda at: str(at.relative_to(STORED)))


@pytest.mark.parametrize("kind", FORMAT_VERSIONS)
def test_every_format_version_has_a_fixture(kind):
    manifests = (json.loads(path.read_text()) for path in STORED.glob(f"*/*/{kind}.json"))
    assert {each["format_version"] for each in manifests} == {*range(1, FORMAT_VERSIONS[kind] + 1)}


@each("model")
def test_a_model_answers_as_it_did(folder):
    rows = flowsift.classify(folder, SAMPLE / "unseen.pcap.gz")
    then = json.loads((folder.parent / "answers.json").read_text())[folder.name]
    assert rows["label"].tolist() == then["label"] and rows["unknown"].tolist() == then["unknown"]
    assert rows["confidence"].tolist() == pytest.approx(then["confidence"], abs=1e-3)


@each("dataset")
def test_a_data_set_opens_whole(folder):
    model = folder.parent / {"sessions": "ensemble", "flows": "elm"}[folder.name]
    result = flowsift.evaluate(model, folder)
    assert result["rows"] == json.loads((folder / "dataset.json").read_text())["rows"]
    assert result["accuracy"] > 0.9


@each("search")
def test_a_search_opens_whole(folder):
    record = SearchRecord.open(Location.of(folder))
    assert len(record.trials) == 3 and record.best().validation["accuracy"] > 0.9
