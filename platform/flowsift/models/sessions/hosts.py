"""Judges whether a host is unknown from all the sessions that it opened in a capture."""

import numpy as np
import pyarrow as pa

from flowsift.data.sessions.clients import ALONE, client_ids


def host_numbers(table: pa.Table) -> np.ndarray:
    """A number for each client of each file. A session without an address gets its own."""
    clients = client_ids(table.drop_columns({"recording"}.intersection(table.column_names)))
    return np.where(clients == ALONE, np.arange(len(table)), clients)


def host_scores(strangeness: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """For each session, the mean strangeness of its host's."""
    index = np.unique(hosts, return_inverse=True)[1]
    return (np.bincount(index, strangeness) / np.bincount(index))[index]
