"""Joins IP fragments into datagrams. The pieces of one that stays incomplete count singly."""

import struct
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flowsift.capture.decode import decode
from flowsift.capture.links import RAW_IP_LINK
from flowsift.capture.record import (
    FRAGMENT,
    JOINED,
    OTHER_PROTOCOL,
    PACKET,
    SECOND,
    TCP,
    UDP,
    USABLE,
)

MAX_WAITING_BYTES = 16 << 20
MAX_PIECES = 128
_TIMEOUT = 60 * SECOND
_PATIENCE = 2 * SECOND  # past a batch's end; waiting longer would put pieces far out of order
_HEADER_BYTES = 40
_PIECE_OVERHEAD = 512  # what Python's objects add to a piece's bytes


class _Key(NamedTuple):
    addresses: bytes
    protocol: int
    ident: int
    network: int


class _Piece(NamedTuple):
    offset: int
    size: int  # on the wire
    content: bytes
    time: int
    place: int  # among the recording's packets


@dataclass(slots=True)
class _Datagram:
    key: _Key
    pieces: list[_Piece] = field(default_factory=list)
    size: int = -1  # known once the last piece is seen

    def joined(self) -> _Piece | None:
        """The datagram in its last piece's place, once no piece is missing."""
        reach, content = 0, bytearray()
        for piece in sorted(self.pieces, key=lambda piece: piece.offset):
            if piece.offset > reach:
                return None
            if piece.offset <= len(content):
                content += piece.content[len(content) - piece.offset :]
            reach = max(reach, piece.offset + piece.size)
        if reach < self.size:
            return None
        last = self.pieces[-1]
        return _Piece(0, self.size, bytes(content[: self.size]), last.time, last.place)


class Defragmenter:
    """Holds pieces until their datagram is whole, or no more can be expected."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[_Key, _Datagram] = OrderedDict()
        self._settled: list[tuple[_Key, list[_Piece]]] = []
        self._weight = self._seen = 0

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def give_up(self) -> tuple[np.ndarray, np.ndarray]:
        """The bytes and the packets of all that still waits."""
        return self.join(np.zeros(0, np.uint8), np.zeros(0, PACKET), is_last=True)

    def join(
        self, data: np.ndarray, packets: np.ndarray, *, is_last: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bytes and the packets, with what fragments have become added in their places."""
        places = np.arange(self._seen, self._seen + len(packets))
        self._seen += len(packets)
        now = int(packets["time"][-1]) if len(packets) else None
        while True:  # a tunnel's datagram may itself hold a fragment
            rows = np.flatnonzero(packets["status"] == FRAGMENT)
            if len(rows):
                packets["status"][rows] = JOINED
                self._add(data, packets[rows], places[rows])
            while self._waiting:
                oldest = next(iter(self._waiting.values()))
                if not is_last and (now is None or abs(now - oldest.pieces[0].time) <= _PATIENCE):
                    break
                self._settle(oldest)
            if not self._settled:
                return data, packets
            data, made, made_places = self._rebuild(data)
            places = np.concatenate([places, made_places])
            order = np.argsort(places, kind="stable")
            packets = np.concatenate([packets, made], dtype=PACKET).take(order)
            places = places[order]

    def _add(self, data: np.ndarray, fragments: np.ndarray, places: np.ndarray) -> None:
        addresses = np.hstack([fragments["src"], fragments["dst"]]).astype(">i8").view("V32")[:, 0]
        names = ("protocol", "ack", "network", "time", "seq", "flags", "start", "captured", "size")
        columns = [each.tolist() for each in (addresses, *(fragments[n] for n in names), places)]
        for *fields, time, offset, more, start, captured, size, place in zip(*columns, strict=True):
            key = _Key(*fields)
            while self._weight > MAX_WAITING_BYTES:
                self._settle(next(iter(self._waiting.values())))
            if (earlier := self._waiting.get(key)) and (
                time - earlier.pieces[0].time > _TIMEOUT or len(earlier.pieces) >= MAX_PIECES
            ):
                self._settle(earlier)
            datagram = self._waiting.setdefault(key, _Datagram(key))
            content = data[start : start + captured].tobytes()
            datagram.pieces.append(_Piece(offset, size, content, time, place))
            self._weight += len(content) + _PIECE_OVERHEAD
            if not more:
                datagram.size = offset + size
            if datagram.size >= 0 and (whole := datagram.joined()):
                self._settle(datagram, whole)

    def _settle(self, datagram: _Datagram, whole: _Piece | None = None) -> None:
        del self._waiting[datagram.key]
        self._weight -= sum(len(piece.content) + _PIECE_OVERHEAD for piece in datagram.pieces)
        self._settled.append((datagram.key, [whole] if whole else sorted(datagram.pieces)))

    def _rebuild(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A packet for each settled piece, with its bytes appended to `data`, and their places."""
        frames, rows = bytearray(), list[tuple[int, ...]]()
        for key, pieces in self._settled:
            # An IPv6 header can carry either kind of address, as the records do.
            header = struct.pack(">IHBB", 6 << 28, 0, key.protocol, 0) + key.addresses
            leader = len(rows)
            for offset, size, content, time, place in pieces:
                frame = header if offset else header + content
                start = len(data) + len(frames)
                rows.append((start, len(frame), size, time, key.network, offset, leader, place))
                frames += frame
        self._settled.clear()
        data = np.concatenate([data, np.frombuffer(frames, np.uint8)])
        starts, captured, sizes, times, networks, offsets, leaders, places = np.array(rows).T
        made = np.zeros(len(rows), PACKET)
        made["start"], made["captured"], made["size"] = starts, captured, _HEADER_BYTES + sizes
        made["link"], made["network"] = RAW_IP_LINK, networks
        decode(data, made)
        # A later piece has no transport header. It has ports only if the first piece was seen.
        later = np.flatnonzero(offsets)
        has_ports = (offsets[leaders[later]] == 0) & (made["status"][leaders[later]] == USABLE)
        bare = made[np.where(has_ports, leaders[later], later)]
        bare["captured"] = bare["header"] = bare["flags"] = bare["window"] = bare["padding"] = 0
        bare["size"] = sizes[later]
        bare["status"] = np.where(np.isin(bare["protocol"], (TCP, UDP)), USABLE, OTHER_PROTOCOL)
        made[later] = bare
        made["time"] = times
        return data, made, places
