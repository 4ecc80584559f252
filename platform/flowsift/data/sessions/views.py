"""Sessions as the arrays that experts read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from flowsift.capture.endpoints import address_bytes
from flowsift.capture.segments import HEAD_BYTES, HEAD_PACKETS, PAYLOAD_BYTES, SIZED_PACKETS
from flowsift.compute.arrow import factorize, to_arrow, to_numpy
from flowsift.config import MaskConfig
from flowsift.data.masks import spans
from flowsift.data.masks.sessions import SECRETS_ALONE, Ends, mask_sessions

NAME_BYTES = 96  # of a longer name, models see the end


@dataclass
class Sessions:
    """Masked views of some sessions, one row each. Nothing here tells an address, port or time."""

    payload: np.ndarray  # uint8, rows × 784: the first payload bytes in stream order
    length: np.ndarray  # int32: how many of those bytes are real
    heads: np.ndarray  # uint8, rows × 6 × 100: the start of the first payload packets
    sizes: np.ndarray  # int32, rows × 30: payload sizes, negative from the server, then zeros
    gaps: np.ndarray  # float32, rows × 30: seconds since the previous payload packet
    names: np.ndarray  # uint8, rows × 96: the server name, then zeros
    protocol: np.ndarray  # int32: 6, 17, or 0 if unknown

    def __len__(self) -> int:
        return len(self.length)

    def __getitem__(self, rows: np.ndarray | slice) -> "Sessions":
        return Sessions(*(view[rows] for view in self.arrays().values()))

    def arrays(self) -> dict[str, np.ndarray]:
        return vars(self)

    def with_payloads(self, kept: np.ndarray | bool) -> "Sessions":
        """The rows not `kept` have a length of 0."""
        return replace(self, length=self.length * kept)

    @classmethod
    def concatenate(cls, parts: Sequence["Sessions"]) -> "Sessions":
        views = zip(*(part.arrays().values() for part in parts), strict=True)
        return cls(*map(np.concatenate, views))

    @classmethod
    def made_up(cls, rows: int) -> "Sessions":
        """Rows that have every view."""
        return cls(
            np.ones((rows, PAYLOAD_BYTES), np.uint8),
            np.full(rows, PAYLOAD_BYTES, np.int32),
            np.ones((rows, HEAD_PACKETS, HEAD_BYTES), np.uint8),
            np.full((rows, SIZED_PACKETS), HEAD_BYTES, np.int32),
            np.zeros((rows, SIZED_PACKETS), np.float32),
            np.full((rows, NAME_BYTES), ord("a"), np.uint8),
            np.zeros(rows, np.int32),
        )

    @classmethod
    def from_table(
        cls, table: pa.Table, mask: MaskConfig, *, heads: bool = True, format_4: bool = True
    ) -> "Sessions":
        """Without `heads` that view is left empty, which saves masking it."""
        masks = spans.LEAKS * mask.leaks | spans.RANDOM * mask.random
        masks |= spans.NAME * mask.server_name | spans.FORMAT_4 * format_4
        encode = _name_unless_address if mask.leaks and format_4 else _name_bytes
        names = _spread(table["server_name"], NAME_BYTES, encode)
        ends = Ends.named(names)
        for side, column in enumerate(("src_ip", "dst_ip")):
            ends.addresses[:, side] = _spread(table[column], 16, address_bytes)
        if "macs" in table.column_names:  # payload rows and earlier data sets have none
            known = to_numpy(table["macs"].is_valid())
            ends.macs[known] = to_numpy(table["macs"].drop_null()).reshape(-1, 2, 6)
        sessions = cls._masked(table, ends, masks, heads)
        if mask.server_name:
            names[:] = 0
        return sessions

    @classmethod
    def _masked(cls, table: pa.Table, ends: Ends, masks: int, with_heads: bool) -> "Sessions":
        payload, length, sizes, gaps, protocol = (
            to_numpy(table[name]).copy()
            for name in ("payload", "payload_length", "sizes", "gaps", "protocol")
        )
        heads = _no_heads(len(table))
        if with_heads:
            heads = to_numpy(table["heads"]).reshape(-1, HEAD_PACKETS, HEAD_BYTES).copy()
        mask_sessions(payload, length, heads, sizes, protocol, ends, masks)
        if with_heads:  # rows without packet boundaries have slices of the stream for packets
            unbounded = sizes[:, 0] == 0
            sliced = payload[unbounded, : HEAD_PACKETS * HEAD_BYTES]
            heads[unbounded] = sliced.reshape(-1, HEAD_PACKETS, HEAD_BYTES)
        return cls(payload, length, heads, sizes, gaps, ends.names, protocol)


def without_secrets(table: pa.Table) -> pa.Table:
    """Sessions as they may be stored: with credentials, cookies and tokens blank."""
    ends = Ends.named(np.zeros((len(table), NAME_BYTES), np.uint8))
    sessions = Sessions._masked(table, ends, SECRETS_ALONE, with_heads=True)
    for name, view in (("payload", sessions.payload), ("heads", sessions.heads)):
        table = table.set_column(table.column_names.index(name), name, to_arrow(view))
    return table


def _no_heads(rows: int) -> np.ndarray:
    return np.zeros((rows, 0, HEAD_BYTES), np.uint8)


def _name_bytes(name: str) -> bytes:
    return name.encode()[-NAME_BYTES:]


def _name_unless_address(name: str) -> bytes:
    return b"" if ":" in name or re.fullmatch(r"[\d.]+", name) else _name_bytes(name)


def _spread(column: pa.ChunkedArray, width: int, encode: Callable[[str], bytes]) -> np.ndarray:
    values, index = factorize(column)
    encoded = np.array([encode(value) if value else b"" for value in values], f"S{width}")
    return encoded.view(np.uint8).reshape(-1, width)[index]
