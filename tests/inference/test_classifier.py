"""The one path from rows to labelled rows."""

import subprocess
import sys

import pyarrow as pa
import pytest

from flowsift.capture.packets import PacketCounts
from flowsift.data.readers.files import read_file
from flowsift.data.rows import Rows
from flowsift.data.sources import find_files
from flowsift.inference.classifier import Classifier
from flowsift.io.storage import Location
from flowsift.models.store import load_model
from helpers import ROOT, SAMPLE

MODEL = Location.of(ROOT / "tests/stored/v4/ensemble")


def batches(model, size):
    (file,) = find_files(SAMPLE / "unseen.pcap.gz")
    rows = Rows.concatenate(list(read_file(file, model.config, None, PacketCounts())))
    return [rows[start : start + size] for start in range(0, len(rows.table), size)]


@pytest.mark.parametrize("by", ["session", "host"])
def test_how_a_stream_is_cut_into_batches_changes_no_row(by):
    model = load_model(MODEL, [f"ensemble.unknown_by={by}"])
    whole, cut = (
        pa.concat_tables(Classifier(model).classify(batches(model, size))) for size in (100, 3)
    )
    assert len(whole) > 10 and whole.equals(cut)


def test_a_batch_comes_out_at_once_unless_its_verdicts_need_later_rows():
    for by, held in (("session", 0), ("host", 3)):
        model = load_model(MODEL, [f"ensemble.unknown_by={by}"])
        first, second = Classifier(model), Classifier(model)
        assert sum(map(len, first.push(batches(model, 3)[0]))) == 3 - held
        assert second.close() == [], "streams share no state"
        assert sum(map(len, first.close())) == held


@pytest.mark.parametrize("model", ["v4/ensemble", "v1/elm"])
def test_classifying_imports_no_library_that_only_training_needs(model, tmp_path):
    arguments = ["classify", ROOT / "tests/stored" / model, SAMPLE / "unseen.pcap.gz"]
    command = [sys.executable, "-X", "importtime", "-m", "flowsift", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numba" in imported
    assert not imported & {"torch", "xgboost", "sklearn", "pandas", "matplotlib", "mlflow", "ray"}
