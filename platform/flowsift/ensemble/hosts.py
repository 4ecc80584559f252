"""Judges whether a host is unknown from all the sessions that it opened in a capture."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from flowsift.arrays import factorize, to_arrow, to_numpy

STRANGENESS_BOUND = 1.0  # so that no one session decides for its host
_NOBODY = ("", "0.0.0.0", "::", None)  # every host has these before it is given an address


def host_numbers(table: pa.Table) -> np.ndarray:
    """A number for each client of each file. A session without an address gets its own."""
    addresses, address_of = factorize(table["src_ip"])
    file_of = factorize(table["file"])[1].astype(np.int64) if "file" in table.column_names else 0
    is_alone = np.array([address in _NOBODY for address in addresses])[address_of]
    pairs = file_of * len(addresses) + address_of
    return np.where(is_alone, -1 - np.arange(len(table)), pairs)


def host_scores(strangeness: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """For each session, the mean strangeness of its host's."""
    index = np.unique(hosts, return_inverse=True)[1]
    return (np.bincount(index, strangeness) / np.bincount(index))[index]


def judged_by_host(tables: Iterable[pa.Table], limit: float) -> Iterator[pa.Table]:
    """With `unknown` set from `strangeness`. A file's rows wait until its last has come.

    The rows of a rotated capture's files come mixed, so all of those wait together.
    """
    waiting: list[pa.Table] = []
    files: set[str] = set()
    for table in filter(len, tables):
        named = set(factorize(table["file"])[0])
        if waiting and files.isdisjoint(named):
            yield _judged(pa.concat_tables(waiting), limit)
            waiting.clear()
            files.clear()
        waiting.append(table)
        files |= named
    if waiting:
        yield _judged(pa.concat_tables(waiting), limit)


def _judged(table: pa.Table, limit: float) -> pa.Table:
    has_score = to_numpy(table["strangeness"].is_valid())
    scores = host_scores(to_numpy(table["strangeness"].drop_null()), host_numbers(table)[has_score])
    unknown = np.zeros(len(table), bool)
    unknown[has_score] = scores > limit
    return table.set_column(table.column_names.index("unknown"), "unknown", to_arrow(unknown))
