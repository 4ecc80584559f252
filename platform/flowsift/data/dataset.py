"""Labelled rows in memory, ready to split."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from flowsift.arrays import factorize, pick, to_arrow, to_numpy
from flowsift.capture.sessions import VIEW_COLUMNS
from flowsift.config import Config
from flowsift.data import labels as naming
from flowsift.data.dialects import Dialect
from flowsift.data.features import check_table, choose_columns, feature_matrix, without_identifiers
from flowsift.data.hashing import hash_rows
from flowsift.data.labelled import Census
from flowsift.data.reading import Rows
from flowsift.errors import InputError

SAMPLED_OUT = "beyond data.max_rows"
_FLOOR = 2000  # sampling leaves a class at least this many rows, if there is room


@dataclass
class Dataset:
    table: pa.Table
    classes: list[str]
    labels: np.ndarray  # places in `classes`
    dialect: Dialect | None = None  # None for sessions
    columns: list[str] = field(default_factory=list)  # of flows: the features
    left_out: dict[str, str] = field(default_factory=dict)  # the other columns, and why

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, mask: np.ndarray) -> "Dataset":
        return (
            self
            if mask.all()
            else replace(self, table=self.table.filter(to_arrow(mask)), labels=self.labels[mask])
        )

    def renamed(self, names: list[str], index: np.ndarray) -> "Dataset":
        """With `names[index]` as the rows' labels. Classes are those that occur, in order."""
        counts: dict[str, int] = {}
        for name, count in zip(
            names, np.bincount(index, minlength=len(names)).tolist(), strict=True
        ):
            if count:
                counts[name] = counts.get(name, 0) + count
        spelling = naming.spellings(counts)
        classes = sorted(set(spelling.values()), key=naming.key)
        places = {name: place for place, name in enumerate(classes)}
        numbers = np.array([places.get(spelling.get(name, ""), -1) for name in names])
        return replace(self, classes=classes, labels=numbers[index])

    @cached_property
    def contents(self) -> np.ndarray:
        """A hash of all that a model could see of each row."""
        if self.dialect:
            return hash_rows(
                np.nan_to_num(feature_matrix(self.table, self.columns)) + np.float32(0)
            )
        return hash_rows(to_numpy(self.table[name]) for name in VIEW_COLUMNS)

    def fingerprint(self) -> str:
        digest = hashlib.sha256("\n".join([*self.classes, *self.columns]).encode())
        digest.update(hash_rows([self.contents, self.labels.astype(np.int64)]).tobytes())
        return digest.hexdigest()[:16]


def collect(
    parts: Iterable[Rows], config: Config, census: Census, like: Dataset | None = None
) -> Dataset | None:
    """Gather rows as they stream by, up to about `data.max_rows`. None if there are none."""
    tables: list[pa.Table] = []
    chooses_columns = like is None
    for rows in parts:
        if like is None:
            chosen = choose_columns(rows, config.data) if rows.dialect else ([], {})
            like = Dataset(rows.table, [], np.zeros(0), rows.dialect, *chosen)
        if like.dialect:
            check_table(rows, like.dialect, like.columns, config.data, f"{like.table['file'][0]}")
        elif rows.dialect:
            raise InputError(
                f"{rows.table['file'][0]}: flow tables cannot be mixed with sessions. Use --method"
                " elm."
            )
        tables.append(rows.table)
        if sum(map(len, tables)) > 1.25 * config.data.max_rows:
            tables = [_sample(_join(tables), config.data.max_rows, census)]
    if like is None or not tables:
        return None
    table = _sample(_join(tables), config.data.max_rows, census)
    if chooses_columns and like.dialect:
        columns, left_out = without_identifiers(table, like.columns, like.left_out, config.data)
        like = replace(like, columns=columns, left_out=left_out)
    names, index = factorize(table["label"])
    if config.data.binary:
        names = [naming.fold(name, config.data.benign) for name in names]
        table = table.set_column(table.column_names.index("label"), "label", pick(names, index))
    return replace(like, table=table).renamed(names, index)


def _join(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="default").combine_chunks()
    except pa.ArrowException as error:
        raise InputError(f"the tables do not agree on a column: {error}") from error


def _sample(table: pa.Table, size: int, census: Census) -> pa.Table:
    """The rows with the lowest ids, which are hashes. Small classes stay whole."""
    if len(table) <= size:
        return table
    names, index = factorize(table["label"])
    seen = np.maximum([census.kept[name] for name in names], np.bincount(index))
    floor = np.minimum(seen, max(min(_FLOOR, size // (2 * len(names))), 1))
    quotas = floor + (seen - floor) * max(size - floor.sum(), 0) // max((seen - floor).sum(), 1)
    order = np.lexsort((to_numpy(table["row_id"]), index))
    rank = np.arange(len(order)) - np.searchsorted(index[order], index[order])
    kept = np.sort(order[rank < quotas[index[order]]])
    census.drop(SAMPLED_OUT, len(table) - len(kept))
    return table.take(to_arrow(kept))
