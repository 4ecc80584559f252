"""Joins IP fragments into datagrams."""

import struct
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np

from flowsift.capture.decode import decode
from flowsift.capture.links import RAW_IP_LINK
from flowsift.capture.record import FRAGMENT, JOINED, SECOND

MAX_WAITING_BYTES = 16 << 20
MAX_PIECES = 128
_TIMEOUT = 60 * SECOND
_PIECE_OVERHEAD = 512  # what Python's objects add to a piece's bytes


@dataclass(slots=True)
class _Datagram:
    time: int
    pieces: dict[int, tuple[int, bytes]] = field(default_factory=dict)  # offset: size, captured
    size: int = -1  # known once the last piece is seen
    packets: int = 0
    weight: int = 0

    def joined(self) -> bytes | None:
        """The captured start of the datagram, once no piece is missing."""
        reach, content = 0, bytearray()
        for offset, (size, captured) in sorted(self.pieces.items()):
            if offset > reach:
                return None
            if offset <= len(content):
                content += captured[len(content) - offset :]
            reach = max(reach, offset + size)
        return bytes(content[: self.size]) if reach >= self.size else None


class Defragmenter:
    """Holds pieces until their datagram is whole, then puts it in place of its last packet."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[tuple[int, ...], _Datagram] = OrderedDict()
        self._weight = 0
        self.unjoined = 0  # packets whose datagram has not become whole

    def join(self, data: np.ndarray, packets: np.ndarray) -> np.ndarray:
        """Settle every fragment in `packets`. Returns `data` with whole datagrams appended."""
        # A tunnel's datagram may itself hold a fragment.
        while len(rows := np.flatnonzero(packets["status"] == FRAGMENT)):
            packets["status"][rows] = JOINED
            names = ("time", "src", "dst", "protocol", "ack", "seq", "flags", "start", "captured")
            columns = [packets[name][rows].tolist() for name in (*names, "size")]
            extra, frames, whole = bytearray(), [], []
            for row, time, src, dst, protocol, ident, offset, more, start, captured, size in zip(
                rows, *columns, strict=True
            ):
                key = (*src, *dst, protocol, ident)
                datagram = self._add(key, time, offset, size, data[start : start + captured])
                if not more:
                    datagram.size = offset + size
                if datagram.size >= 0 and (content := datagram.joined()) is not None:
                    self._forget(key)
                    self.unjoined -= datagram.packets
                    # An IPv6 header can carry either kind of address, as the records do.
                    header = struct.pack(">IHBB4q", 6 << 28, 0, protocol, 0, *src, *dst)
                    frames.append((len(data) + len(extra), 40 + len(content), 40 + datagram.size))
                    extra += header + content
                    whole.append(row)
            if whole:
                data = np.concatenate([data, np.frombuffer(extra, np.uint8)])
                rebuilt = packets[whole]
                rebuilt["start"], rebuilt["captured"], rebuilt["size"] = np.array(frames).T
                rebuilt["link"] = RAW_IP_LINK
                decode(data, rebuilt)
                packets[whole] = rebuilt
        return data

    def _add(
        self, key: tuple[int, ...], time: int, offset: int, size: int, captured: np.ndarray
    ) -> _Datagram:
        while self._weight > MAX_WAITING_BYTES:
            self._forget(next(iter(self._waiting)))
        earlier = self._waiting.get(key)
        if earlier and (time - earlier.time > _TIMEOUT or earlier.packets >= MAX_PIECES):
            self._forget(key)
        datagram = self._waiting.setdefault(key, _Datagram(time))
        datagram.pieces.setdefault(offset, (size, captured.tobytes()))
        datagram.packets += 1
        datagram.weight += len(captured) + _PIECE_OVERHEAD
        self._weight += len(captured) + _PIECE_OVERHEAD
        self.unjoined += 1
        return datagram

    def _forget(self, key: tuple[int, ...]) -> None:
        self._weight -= self._waiting.pop(key).weight
