"""Training holds for any shape of classes, files and rows."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flowsift.compute.arrow import to_arrow
from flowsift.config import load_config
from flowsift.data.counts import RowCounts
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.readers.payload_rows import payload_table
from flowsift.data.schemas import SessionSchema
from flowsift.data.splits import split_rows
from flowsift.evaluation.peer import xgboost_caveats
from flowsift.models.kinds import fit_model
from flowsift.models.store import PackedModel

TELLING = 0.6  # the share of rows that say their class; the others say any


def recorded(rows_by_class):
    """For each class, the rows in each of its files."""
    random = np.random.default_rng(0)
    counts = [rows for files in rows_by_class for rows in files]
    files = np.repeat(np.arange(len(counts)), counts)
    labels = np.repeat(np.arange(len(rows_by_class)), list(map(sum, rows_by_class)))
    said = np.where(random.random(len(labels)) < TELLING, labels, random.permutation(labels))
    payload, sizes = np.zeros((len(labels), 784), np.uint8), np.zeros((len(labels), 30), np.int32)
    payload[:, 0], payload[:, 1], sizes[:, 0] = 200, 128 + said % 128, 2
    sizes[:, 1] = -100 * (1 + said)
    gaps = random.random(sizes.shape, np.float32) * np.float32(1e-9)  # so that no row is a repeat
    columns = payload_table(payload)
    columns = dict(zip(columns.column_names, columns.columns, strict=True)) | {
        "sizes": to_arrow(sizes),
        "gaps": to_arrow(gaps),
        "file": pa.array(files.astype(str)),
        "from_capture": to_arrow(np.ones(len(labels), bool)),
    }
    return LabelledRows(
        pa.table(columns), SessionSchema(), [f"{n:03}" for n in range(len(rows_by_class))], labels
    )


SHAPES = st.lists(
    st.lists(st.sampled_from([40, 150, 900]), min_size=1, max_size=7), min_size=2, max_size=5
)


@settings(max_examples=12)
@given(SHAPES)
@example([[6000] * 6] * 2)
@example([[9000, 40, 40], [40, 9000, 40], [900]])
def test_every_validation_row_is_scored_and_as_the_model_would_score_it(rows_by_class):
    data = recorded(rows_by_class)
    config = load_config(None, ["ensemble.experts=[sizes]", "ensemble.epochs=1", "unknown_rate=0"])
    parts = split_rows(data, config, RowCounts(), test=False)
    model, held = fit_model(parts, config), parts.train[parts.is_validation]
    truth = (model.predict(model.inputs(held.table)).labels == held.labels).mean()
    assert model.training["validation"]["accuracy"] == pytest.approx(truth, abs=0.08)


def test_many_small_classes_get_a_small_model_without_trees():
    data = recorded([[4] * 3] * 300)
    config = load_config(None, ["ensemble.epochs=1"])
    model = fit_model(split_rows(data, config, RowCounts(), test=False), config)
    assert not model.ensemble.members["trees"].state
    assert len(PackedModel.of(model).weights) < 30e6
    assert "15 of its usual 100" in xgboost_caveats(300)[0] and not xgboost_caveats(45)
