"""Applies the rules of an honest score to a data set: repeats, background, and the split."""

from dataclasses import dataclass, replace

import numpy as np

from flowsift.compute.arrow import factorize, to_numpy
from flowsift.compute.hashing import hash_rows
from flowsift.config import Config
from flowsift.data.background import Background, digest, shared_servers
from flowsift.data.counts import RowCounts
from flowsift.data.flows.columns import name_for
from flowsift.data.groups import Grouping, by_file, hold_out
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.sessions.clients import capture_numbers
from flowsift.data.times import start_times
from flowsift.errors import InputError, suggestion

REPEAT, SAME_AS_TEST = "repeat of another row", "identical to a test row"


@dataclass
class Split:
    """The rows to learn from, some of them for validation, and the rows to score."""

    train: LabelledRows
    is_validation: np.ndarray
    groups: np.ndarray  # of the rows to learn from
    test: LabelledRows | None
    rule: str


def without_repeats_and_background(
    data: LabelledRows, config: Config, counts: RowCounts, origin: str
) -> tuple[LabelledRows, Background]:
    """Background traffic gets what `data.background` says. Two classes must be left."""
    is_first = np.zeros(len(data), bool)
    is_first[np.unique(hash_rows([data.contents, data.labels]), return_index=True)[1]] = True
    counts.drop(REPEAT, len(data) - is_first.sum())
    data, is_kept = data[is_first], config.data.background == "keep" or config.reads == "flows"
    servers = [] if is_kept else sorted(map(digest, shared_servers(data)))
    background = Background(servers, config.data.background)
    data = background.treat(data, counts)
    if len(data.classes) < 2:
        hint = " Check data.benign." if config.data.binary else ""
        found = f"only one class, '{data.classes[0]}'" if data.classes else "no class"
        raise InputError(f"{origin}: there is {found}, and training needs two or more.{hint}")
    return data, background


def grouping_of(data: LabelledRows, by: str) -> Grouping:
    contents = np.unique(data.contents, return_inverse=True)[1]
    captured = to_numpy(data.table["from_capture"]).all()
    if by == "random" or (by == "auto" and not captured):
        return Grouping(contents, "at random")
    if by == "auto":
        return by_file(data.labels, capture_numbers(data.table), contents, data.classes)
    if by == "time":
        times = start_times(data.table, "split.by=time")
        return Grouping(contents, "by time, the latest of each class held out", times)
    column = by if by in data.table.column_names else name_for(by)
    if column not in data.table.column_names:
        raise InputError(f"split.by: no column '{by}'. {suggestion(by, data.table.column_names)}")
    return Grouping(factorize(data.table[column])[1].astype(np.int64), f"by {column}")


def split_rows(
    data: LabelledRows, config: Config, counts: RowCounts, *, test: LabelledRows | bool
) -> Split:
    """`test` is the test rows, True to hold some out, or False for none."""
    grouping = grouping_of(data, config.split.by)
    if test is True:
        is_test = hold_out(
            data.labels, grouping, np.ones(len(data), bool), config.split.test, config.seed
        )
        if not is_test.any():
            raise InputError(
                f"too few distinct rows ({len(data)}) to hold out a test {grouping.rule}"
            )
        return split_around(data, grouping, ~is_test, data[is_test], config, counts)
    parts = split_around(data, grouping, np.ones(len(data), bool), test or None, config, counts)
    return replace(
        parts,
        rule=f"{'test rows were supplied' if test else 'no test rows'}; validation {grouping.rule}",
    )


def split_around(
    data: LabelledRows,
    grouping: Grouping,
    rest: np.ndarray,
    test: LabelledRows | None,
    config: Config,
    counts: RowCounts,
) -> Split:
    """Divide the `rest` for learning, without any row that the test rows also hold."""
    if test:
        straddles = rest & np.isin(data.contents, test.contents)
        counts.drop(SAME_AS_TEST, straddles.sum())
        rest = rest & ~straddles
    if not rest.any():
        raise InputError("every training row is also a test row")
    is_validation = hold_out(data.labels, grouping, rest, config.split.validation, config.seed + 1)
    groups = grouping.groups
    if not is_validation.any():  # each class has one group left
        fallback = grouping_of(data, "random")
        is_validation = hold_out(
            data.labels, fallback, rest, config.split.validation, config.seed + 1
        )
        groups = fallback.groups
    train = data[rest].renamed(data.classes, data.labels[rest])
    if not is_validation.any() or len(train.classes) < 2:
        raise InputError(f"too few distinct rows ({len(data)}) to train and validate on")
    return Split(train, is_validation[rest], groups[rest], test, grouping.rule)
