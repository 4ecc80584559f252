"""States, histories and flags as features: `conn_state=s0` is 1 in the rows that hold it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowsift.data.flows.logs import CATEGORIES, parts_of

_MOST_PARTS = 24  # of one column, the commonest
_FEWEST_ROWS = 8  # that must hold a category, and that must lack it


def category_features(table: pa.Table, column: str) -> list[str]:
    found, index = parts_of(table, column)
    counts: Counter[str] = Counter()
    for parts, rows in zip(found, np.bincount(index).tolist(), strict=True):
        counts.update(dict.fromkeys(sorted(parts), rows))
    telling = [p for p, n in counts.most_common() if _FEWEST_ROWS <= n <= len(table) - _FEWEST_ROWS]
    return [f"{column}={part}" for part in sorted(telling[:_MOST_PARTS])]


def source_of(feature: str) -> str:
    """The column that a feature comes from."""
    column, equals, _ = feature.partition("=")
    return column if equals and column in CATEGORIES else feature


def category_values(table: pa.Table, features: Sequence[str]) -> dict[str, np.ndarray]:
    """For those of the features that are categories."""
    derived = {name: source_of(name) for name in features if source_of(name) != name}
    read = {column: parts_of(table, column) for column in set(derived.values())}
    values = {}
    for name, column in derived.items():
        (found, index), part = read[column], name.partition("=")[2]
        values[name] = np.array([part in parts for parts in found], np.float32)[index]
    return values
