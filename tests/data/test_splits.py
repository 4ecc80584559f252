import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.config import load_config
from flowsift.data.groups import Grouping, fold_numbers, hold_out
from flowsift.errors import InputError
from flowsift.workflows.training_data import read_training_data


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=80),
    st.integers(0, 99),
)
def test_groups_stay_whole_and_every_class_is_kept_back(rows, seed):
    labels, groups = np.array(rows).T
    held = hold_out(labels, Grouping(groups, ""), np.ones(len(rows), bool), 0.3, seed)
    folds = fold_numbers(labels, groups, 3, seed)
    assert not set(groups[held]) & set(groups[~held]) and set(labels[~held]) == set(labels)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))


def test_whole_files_stay_on_one_side(sample_sessions):
    parts = sample_sessions.split()
    files = np.array(parts.train.table["file"])
    sides = (
        set(files[~parts.is_validation]),
        set(files[parts.is_validation]),
        set(parts.test.table["file"].to_pylist()),
    )
    assert (
        parts.rule == "by file"
        and list(map(len, sides)) == [18, 6, 6]
        and len(set.union(*sides)) == 30
    )


@pytest.fixture
def table(tmp_path):
    def split(*settings, test=None, **columns):
        frame = pd.DataFrame(
            {
                "size": np.arange(400) % 200,
                "rate": 1,
                "site": np.arange(400) // 40,
                "label": ["a", "b"] * 200,
            }
            | columns
        )
        frame.to_csv(tmp_path / "t.csv", index=False)
        loaded = read_training_data(
            tmp_path / "t.csv", load_config(None, ["data.exclude=[site]", *settings]), test
        )
        return loaded.split(), loaded.counts

    return split


def test_repeats_are_counted_and_never_straddle(table):
    parts, counts = table(label=["a", "b"] * 100 + ["a"] * 200)
    assert counts.dropped == {"repeat of another row": 100} and parts.rule == "at random"
    assert not set(parts.train.table["size"].to_pylist()) & set(
        parts.test.table["size"].to_pylist()
    )


def test_rows_that_a_supplied_test_holds_leave_the_training(table, tmp_path):
    (tmp_path / "test.csv").write_text("size,rate,site,label\n0,1,0,A\n1,1,0,b\n")
    parts, counts = table(test=tmp_path / "test.csv")
    assert (len(parts.train), len(parts.test), counts.dropped["identical to a test row"]) == (
        198,
        2,
        2,
    )


def test_by_a_column_and_by_time(table):
    parts, _ = table("split.by=site", size=np.arange(400))
    assert not set(parts.train.table["site"].to_pylist()) & set(
        parts.test.table["site"].to_pylist()
    )
    parts, _ = table(
        "split.by=time",
        size=np.arange(400),
        Timestamp=pd.date_range("2017-07-01", periods=400, freq="D").strftime("%d/%m/%Y 13:00"),
    )
    assert sorted(parts.test.table["size"].to_pylist()) == list(range(320, 400))
    with pytest.raises(InputError, match="AM or PM"):
        table("split.by=time", Timestamp=["7/7/2017 3:30", "7/7/2017 9:30"] * 200)


def test_sampling_bounds_the_rows_and_keeps_a_tiny_class(table):
    parts, counts = table(
        "data.max_rows=100", test="none", size=np.arange(400), label=["common"] * 395 + ["rare"] * 5
    )
    assert np.bincount(parts.train.labels).tolist() == [95, 5] and counts.dropped == {
        "beyond data.max_rows": 300
    }
