"""Background traffic: sessions to a server that many labels share."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.compute.arrow import factorize, repeated, to_arrow
from flowsift.data.counts import RowCounts
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.rows import with_column

BACKGROUND = "background"
_OWNED_ABOVE = 0.7  # a server belongs to a label that has this share of its sessions


def shared_servers(data: LabelledRows) -> dict[str, int]:
    """Each such server, and how many labels share it."""
    classes, (servers, server_of) = len(data.classes), factorize(_servers(data.table))
    pairs, sizes = np.unique(server_of.astype(np.int64) * classes + data.labels, return_counts=True)
    largest = np.zeros(len(servers))
    np.maximum.at(largest, pairs // classes, sizes)
    sharing = np.bincount(pairs // classes, minlength=len(servers))
    is_shared = (sharing >= min(classes, max(3, classes // 4))) & (
        largest <= _OWNED_ABOVE * np.bincount(server_of)
    )
    found = zip(servers, sharing.tolist(), is_shared, strict=True)
    return {server: count for server, count, shared in found if server and shared}


def digest(server: str) -> str:
    """What a model keeps in place of a server's name."""
    return hashlib.sha256(server.encode()).hexdigest()[:16]


def goes_to(table: pa.Table, digests: list[str]) -> np.ndarray:
    servers, server_of = factorize(_servers(table))
    return np.isin([digest(server or "") for server in servers], digests)[server_of]


@dataclass
class Background:
    """What `data.background` does to sessions, once the servers are known."""

    servers: list[str]  # their digests
    treatment: str

    def treat_table(self, table: pa.Table, counts: RowCounts) -> pa.Table:
        if not self.servers:
            return table
        is_background = goes_to(table, self.servers)
        if self.treatment == "drop":
            counts.drop(BACKGROUND, is_background.sum())
            return table.filter(to_arrow(~is_background))
        labels = pc.if_else(
            to_arrow(is_background), repeated(BACKGROUND, len(table)), table["label"]
        )
        return with_column(table, "label", labels)

    def treat(self, data: LabelledRows, counts: RowCounts) -> LabelledRows:
        if not self.servers:
            return data
        table = self.treat_table(data.table, counts)
        return replace(data, table=table).renamed(*factorize(table["label"]))


def _servers(table: pa.Table) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(table["server_name"], ""), table["dst_ip"], table["server_name"])
