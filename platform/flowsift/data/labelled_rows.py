"""Labelled rows in memory, ready to split."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize, pick, to_arrow, to_numpy
from flowsift.compute.hashing import hash_rows
from flowsift.config import DataConfig
from flowsift.data.counts import RowCounts
from flowsift.data.dataset import Dataset
from flowsift.data.flows.features import choose_columns, without_identifiers
from flowsift.data.labels.classes import binary_label, label_key, number_classes, usual_spellings
from flowsift.data.rows import Rows, with_column
from flowsift.data.schemas import FlowSchema, Schema, SessionSchema
from flowsift.errors import InputError

SAMPLED_OUT = "beyond data.max_rows"
_FLOOR = 2000  # sampling leaves a class at least this many rows, if there is room


@dataclass
class LabelledRows:
    table: pa.Table
    schema: Schema
    classes: list[str] = field(default_factory=list)
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # places in `classes`
    left_out: dict[str, str] = field(default_factory=dict)  # columns that are no features, and why

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, mask: np.ndarray) -> "LabelledRows":
        if mask.all():
            return self
        return replace(self, table=self.table.filter(to_arrow(mask)), labels=self.labels[mask])

    def renamed(self, names: list[str], index: np.ndarray) -> "LabelledRows":
        """With `names[index]` as labels. Classes that arrive together are numbered by name."""
        sizes: Counter[str] = Counter()
        for name, size in zip(names, np.bincount(index).tolist(), strict=False):
            sizes[name] += size
        classes = sorted(set(usual_spellings(+sizes).values()), key=label_key)
        return replace(self, classes=classes, labels=number_classes(classes, names)[1][index])

    def numbered_after(self, known: list[str]) -> "LabelledRows":
        """With a model's numbers for the classes that it knows, and the next for the others."""
        classes, numbers = number_classes(known, self.classes)
        return replace(self, classes=classes, labels=numbers[self.labels])

    @cached_property
    def contents(self) -> np.ndarray:
        return self.schema.content_hashes(self.table)

    def fingerprint(self) -> str:
        digest = hashlib.sha256("\n".join([*self.classes, *self.schema.columns]).encode())
        digest.update(hash_rows([self.contents, self.labels.astype(np.int64)]).tobytes())
        return digest.hexdigest()[:16]


def collect(dataset: Dataset, like: LabelledRows | None = None) -> LabelledRows | None:
    """Up to about `data.max_rows` rows, sampled as they stream by. None if there are none."""
    config, tables, chooses_columns = dataset.config.data, list[pa.Table](), like is None
    for rows in dataset.batches():
        if like is None:
            like = _first(rows, config)
        like.schema.check(rows, config, f"{like.table['file'][0]}")
        tables.append(rows.table)
        if sum(map(len, tables)) > 1.25 * config.max_rows:
            tables = [_sample(_join(tables), config.max_rows, dataset.counts)]
    if like is None or not tables:
        return None
    table = _sample(_join(tables), config.max_rows, dataset.counts)
    if chooses_columns and isinstance(schema := like.schema, FlowSchema):
        columns, left_out = without_identifiers(table, schema.columns, like.left_out, config)
        like = replace(like, schema=FlowSchema(schema.dialect, columns), left_out=left_out)
    names, index = factorize(table["label"])
    if config.binary:
        names = [binary_label(name, config.benign) for name in names]
        table = with_column(table, "label", pick(names, index))
    return replace(like, table=table).renamed(names, index)


def _first(rows: Rows, config: DataConfig) -> LabelledRows:
    if rows.dialect is None:
        return LabelledRows(rows.table, SessionSchema())
    columns, left_out = choose_columns(rows.table, rows.dialect, config)
    return LabelledRows(rows.table, FlowSchema(rows.dialect, columns), left_out=left_out)


def _join(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="default").combine_chunks()
    except pa.ArrowException as error:
        raise InputError(f"the tables do not agree on a column: {error}") from error


def _sample(table: pa.Table, size: int, counts: RowCounts) -> pa.Table:
    """The rows with the lowest ids, which are hashes. Small classes stay whole."""
    if len(table) <= size:
        return table
    names, index = factorize(table["label"])
    seen = np.maximum([counts.kept[name] for name in names], np.bincount(index))
    floor = np.minimum(seen, max(min(_FLOOR, size // (2 * len(names))), 1))
    quotas = floor + (seen - floor) * max(size - floor.sum(), 0) // max((seen - floor).sum(), 1)
    order = np.lexsort((to_numpy(table["row_id"]), index))
    rank = np.arange(len(order)) - np.searchsorted(index[order], index[order])
    kept = np.sort(order[rank < quotas[index[order]]])
    counts.drop(SAMPLED_OUT, len(table) - len(kept))
    return table.take(to_arrow(kept))
