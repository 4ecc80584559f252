"""Sessions as the arrays that experts read."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from flowsift.arrays import factorize, to_numpy
from flowsift.capture.endpoints import address_bytes
from flowsift.capture.segments import HEAD_BYTES, HEAD_PACKETS, PAYLOAD_BYTES, SIZED_PACKETS
from flowsift.config import MaskConfig
from flowsift.data import masks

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

    def without_names(self) -> "Sessions":
        """As `mask.server_name` would leave them, `heads` apart."""
        payload, no_addresses = self.payload.copy(), np.zeros((len(self), 2, 16), np.uint8)
        masks.mask_rows(payload, self.length, self.sizes, no_addresses, self.names, masks.NAME)
        return replace(self, payload=payload, names=np.zeros_like(self.names))

    @classmethod
    def concatenate(cls, parts: list["Sessions"]) -> "Sessions":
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
    def from_table(cls, table: pa.Table, mask: MaskConfig, *, heads: bool = True) -> "Sessions":
        """Without `heads` that view is left empty, which saves masking it."""
        rows, sizes = len(table), to_numpy(table["sizes"])
        what = masks.LEAKS * mask.leaks | masks.RANDOM * mask.random | masks.NAME * mask.server_name
        names = _spread(table["server_name"], NAME_BYTES, lambda name: name.encode()[-NAME_BYTES:])
        ends = [_spread(table[end], 16, address_bytes) for end in ("src_ip", "dst_ip")]
        addresses = np.stack(ends, axis=1)
        payload, length = (
            to_numpy(table["payload"]).copy(),
            to_numpy(table["payload_length"]).copy(),
        )
        masks.mask_rows(payload, length, sizes.copy(), addresses, names, what)
        starts = np.zeros((rows, 0, HEAD_BYTES), np.uint8)
        if heads:
            starts = to_numpy(table["heads"]).reshape(rows, HEAD_PACKETS, HEAD_BYTES).copy()
            flat = starts.reshape(-1, HEAD_BYTES)
            head_lengths = np.minimum(abs(sizes[:, :HEAD_PACKETS]), HEAD_BYTES).reshape(-1)
            head_addresses, head_names = (
                each.repeat(HEAD_PACKETS, axis=0) for each in (addresses, names)
            )
            no_sizes = np.zeros((len(flat), 0), np.int32)
            masks.mask_rows(flat, head_lengths, no_sizes, head_addresses, head_names, what)
            # Rows without packet boundaries have slices of the stream in place of packets.
            unbounded = sizes[:, 0] == 0
            sliced = payload[unbounded, : HEAD_PACKETS * HEAD_BYTES]
            starts[unbounded] = sliced.reshape(-1, HEAD_PACKETS, HEAD_BYTES)
        if mask.server_name:
            names[:] = 0
        gaps, protocol = to_numpy(table["gaps"]).copy(), to_numpy(table["protocol"]).copy()
        return cls(payload, length, starts, sizes.copy(), gaps, names, protocol)


def _spread(column: pa.ChunkedArray, width: int, encode: Callable[[str], bytes]) -> np.ndarray:
    values, index = factorize(column)
    encoded = np.array([encode(value) if value else b"" for value in values], f"S{width}")
    return encoded.view(np.uint8).reshape(-1, width)[index]
