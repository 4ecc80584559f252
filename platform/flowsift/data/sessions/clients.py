"""Which client opened each session, and when. Models group by these, and never learn from them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.compute.arrow import factorize, to_arrow, to_numpy
from flowsift.compute.hashing import hash_rows

_NOBODY = ("0.0.0.0", "::")  # every host has these before it is given an address
ALONE = 0  # in place of a client's id


@dataclass
class Timeline:
    clients: np.ndarray  # ids, which hold within one process
    starts: np.ndarray
    ends: np.ndarray  # rows × 2: when a live reader, and the reader of a file, reports the row

    @classmethod
    def of(cls, table: pa.Table) -> "Timeline":
        starts = _numbers(table, "first_seen", np.full(len(table), np.nan))
        clients = np.where(np.isfinite(starts), client_ids(table), ALONE)
        return cls(clients, starts, _numbers(table, "reported", np.zeros((len(table), 2))))

    def __getitem__(self, rows: np.ndarray) -> "Timeline":
        return Timeline(self.clients[rows], self.starts[rows], self.ends[rows])

    def overlaid(self, together: int, within_s: float, seed: int) -> "Timeline":
        """So many random clients moved onto one, each starting within the first seconds."""
        random, (ids, index) = np.random.default_rng(seed), _in_order(self.clients)
        firsts = np.full(len(ids), np.inf)
        np.fmin.at(firsts, index, self.starts)
        shifts = np.where(ids == ALONE, 0, random.uniform(0, within_s, len(ids)) - firsts)[index]
        merged = np.where(ids == ALONE, ALONE, 1 + random.permutation(len(ids)) // together)
        has_ends = self.ends != 0
        return Timeline(merged[index], self.starts + shifts, self.ends + shifts[:, None] * has_ends)


def client_ids(table: pa.Table) -> np.ndarray:
    """One for each address in each recording, or each `capture` in a table."""
    recordings = [table[name] for name in ("recording", "file") if name in table.column_names]
    if not recordings:
        return np.full(len(table), ALONE)
    columns = [pc.coalesce(*recordings), table["src_ip"]]
    columns += [table["capture"]] if "capture" in table.column_names else []
    found = [factorize(column) for column in columns]
    ids = hash_rows(np.array(list(map(hash, values)), np.int64)[index] for values, index in found)
    is_named = [np.array(list(map(bool, values)), bool)[index] for values, index in found[1:]]
    is_nobody = np.isin(np.array(found[1][0], object), _NOBODY)[found[1][1]]
    return np.where(np.any(is_named, axis=0) & ~is_nobody, ids, ALONE)


def capture_numbers(table: pa.Table) -> np.ndarray:
    """A number for each file, and for each `capture` within a table."""
    files = factorize(table["file"])[1].astype(np.int64)
    if "capture" not in table.column_names:
        return files
    return _in_order(files << 32 | factorize(table["capture"])[1])[1].astype(np.int64)


def _in_order(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, index = factorize(to_arrow(ids))
    return np.array(distinct, np.int64), index


def _numbers(table: pa.Table, name: str, values: np.ndarray) -> np.ndarray:
    """`values`, with the column's where it has any."""
    if name in table.column_names and len(known := table[name].drop_null()):
        values[to_numpy(table[name].is_valid())] = to_numpy(known)
    return values
