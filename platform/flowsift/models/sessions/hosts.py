"""Judges whether a host is unknown from all the sessions that it opened in a capture."""

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize, to_arrow, to_numpy
from flowsift.data.rows import with_column
from flowsift.models.base import StreamState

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


class HostVerdicts(StreamState):
    """Sets `unknown` from `strangeness`. A file's rows wait until its last has come.

    The rows of a rotated capture's files come mixed, so all of those wait together.
    """

    reads_strangeness = True

    def __init__(self, limit: float) -> None:
        self._limit, self._waiting, self._files = limit, list[pa.Table](), set[str]()

    def push(self, labelled: pa.Table) -> list[pa.Table]:
        if not len(labelled):
            return []
        files = set(factorize(labelled["file"])[0])
        final = self.close() if self._files.isdisjoint(files) else []
        self._waiting.append(labelled)
        self._files |= files
        return final

    def close(self) -> list[pa.Table]:
        if not self._waiting:
            return []
        table, self._waiting, self._files = pa.concat_tables(self._waiting), [], set()
        has_score = to_numpy(table["strangeness"].is_valid())
        strangeness, hosts = to_numpy(table["strangeness"].drop_null()), host_numbers(table)
        unknown = np.zeros(len(table), bool)
        unknown[has_score] = host_scores(strangeness, hosts[has_score]) > self._limit
        return [with_column(table, "unknown", to_arrow(unknown))]
