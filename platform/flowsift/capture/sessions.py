"""Reads a capture as two-way TCP and UDP sessions."""

from bisect import bisect
from itertools import product
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.capture import segments as kept
from flowsift.capture.connections import CLOSE_LINGER, SESSION, track
from flowsift.capture.directions import Directions
from flowsift.capture.endpoints import community_ids, endpoint_columns, oriented
from flowsift.capture.hello import HELLO, alpn_text, ja4, read_opening, read_rdp_datagram
from flowsift.capture.packets import BATCH_PACKETS, Batch, PacketCounts
from flowsift.capture.quic_ids import ID_REACH, QuicNames
from flowsift.capture.record import SECOND, TCP
from flowsift.capture.table import Tracker
from flowsift.compute.arrow import factorize, pick, to_arrow, to_texts
from flowsift.compute.kernels import Record, kernel
from flowsift.config import CaptureConfig

VIEW_COLUMNS = ("payload", "payload_length", "heads", "sizes", "gaps")
_RDP_PORT = 3389
_BLOCKS_A_SESSION = 4  # on average; one session may hold many more
# The most that a batch can store: each packet a whole opening, in as many parts as it has gaps.
_BLOCKS_A_BATCH = BATCH_PACKETS * (kept.OPENING_BYTES // kept.BLOCK_BYTES + kept.SIZED_PACKETS)


class SessionTracker(Tracker[pa.Table]):
    """Tables of sessions, with the columns that a model reads if `views` is set."""

    other_protocols, lets_rows_wait = False, True

    def __init__(self, config: CaptureConfig, views: bool) -> None:
        super().__init__(SESSION, config.max_open)
        self._config, self._views, self.directions = config, views, Directions()
        self._quic_names = QuicNames()
        self._timeouts = int(config.tcp_timeout_s * SECOND), int(config.udp_timeout_s * SECOND)
        self._block_limit = config.max_open * _BLOCKS_A_SESSION
        blocks = np.zeros(self._block_limit + _BLOCKS_A_BATCH, kept.BLOCK)
        segments = np.zeros((self.capacity, kept.SIZED_PACKETS), kept.SEGMENT)
        self._store = segments, blocks, np.zeros(len(blocks) + 2, np.int32)

    def has_room(self) -> bool:
        ever_used, freed = self._store[2][:2]
        return super().has_room() and ever_used - freed <= self._block_limit

    def ingest(
        self, batch: Batch, slots: np.ndarray, sides: np.ndarray, tally: PacketCounts
    ) -> None:
        table = self.keys, self.records, self.states, self.deadlines, self.spare
        settings = *self._timeouts, self._config.keep_headers
        late = track(
            batch.data, batch.packets, self.serial, slots, sides, table, self._store, *settings
        )
        tally.skip("after its session was reported", late)

    def remembered_until(self, slots: np.ndarray) -> np.ndarray:
        is_tcp = self.keys["protocol"][slots] == TCP
        return self.records["last"][slots] + np.where(is_tcp, *self._timeouts)

    def count(self, slots: np.ndarray) -> None:
        self.directions.add(self.records["packets"][slots], self.records["replies"][slots])

    def report(self, slots: np.ndarray) -> pa.Table:
        hellos = self._read_hellos(slots)
        views = self._read_views(slots) if self._views else {}
        _release(slots, self.records, self._store)
        keys, sessions = self.keys.take(slots), self.records.take(slots)
        rows, client = np.arange(len(slots)), sessions["client"].astype(np.int64)
        addresses, ports = oriented(keys, client)
        return pa.table(
            {
                "file": self.files(sessions["serial"]),
                **endpoint_columns(addresses, ports, keys),
                "first_seen": to_arrow(sessions["first"] // 1000 / 1e6),
                "last_seen": to_arrow(sessions["last"] // 1000 / 1e6),
                "fwd_packets": to_arrow(sessions["packets"][rows, client]),
                "bwd_packets": to_arrow(sessions["packets"][rows, 1 - client]),
                "fwd_bytes": to_arrow(sessions["bytes"][rows, client]),
                "bwd_bytes": to_arrow(sessions["bytes"][rows, 1 - client]),
                **hello_columns(hellos),
                "community_id": community_ids(addresses, ports, keys["protocol"]),
                "handshake": to_arrow(sessions["handshake"]),
                "has_payload": to_arrow(sessions["count"] > 0),
                **views,
            }
        )

    def _read_hellos(self, slots: np.ndarray) -> np.ndarray:
        hellos, opening = np.zeros(len(slots), HELLO), np.empty(kept.OPENING_BYTES, np.uint8)
        ends, in_datagrams = np.empty(kept.SIZED_PACKETS + 1, np.int64), np.zeros(len(slots), bool)
        _read_hellos(
            slots, self.keys, self.records, self._store, opening, ends, hellos, in_datagrams
        )
        for row in np.flatnonzero(in_datagrams).tolist():
            from flowsift.capture.datagram_hello import read_datagram_hello

            session, segments = self.records[slots[row]], self._store[0][slots[row]]
            count = _gather(
                session, segments, int(session["client"]), self._store[1], opening, ends
            )
            datagrams = [opening[ends[n] : ends[n + 1]].tobytes() for n in range(count)]
            read_datagram_hello(datagrams, hellos[row])
            if name := hellos[row]["name"][: hellos[row]["name_length"]].tobytes():
                server = self._end_of(slots[row], 1 - session["client"])
                self._quic_names.remember(server, self._datagram_starts(slots[row]), name)
        if self._quic_names:
            self._name_moved_quic(slots, hellos)
        return hellos

    def _name_moved_quic(self, slots: np.ndarray, hellos: np.ndarray) -> None:
        segments, blocks, _ = self._store
        is_nameless = (self.keys["protocol"][slots] != TCP) & (hellos["name_length"] == 0)
        rows = np.flatnonzero(is_nameless & (self.records["count"][slots] > 0))
        first_bytes = blocks["bytes"][
            segments["block"][slots[rows], 0], segments["header"][slots[rows], 0]
        ]
        for row in rows[first_bytes & 0xC0 == 0x40].tolist():  # QUIC's short header
            slot = slots[row]
            for datagram, side in product(self._datagram_starts(slot), range(2)):
                if name := self._quic_names.find(self._end_of(slot, side), datagram):
                    hellos[row]["name"][: len(name)] = list(name)
                    hellos[row]["name_length"], self.records[slot]["client"] = len(name), 1 - side
                    break

    def _end_of(self, slot: int, side: int) -> bytes:
        """It differs between recordings, so that a file reads the same alone and among others."""
        key, serial = self.keys[slot], self.records["serial"][slot]
        place = bisect(self.recordings, serial, key=attrgetter("first_serial")) - 1
        start = self.recordings[place].first_serial.to_bytes(8)
        return bytes(start + key["address"][side].tobytes() + key["port"][side].tobytes())

    def _datagram_starts(self, slot: int) -> list[bytes]:
        segments, blocks, _ = self._store
        count = min(self.records[slot]["count"], kept.HEAD_PACKETS)
        return [
            blocks["bytes"][block, header : min(length, header + ID_REACH)].tobytes()
            for block, length, header in segments[slot, :count][
                ["block", "kept", "header"]
            ].tolist()
        ]

    def _report_times(self, slots: np.ndarray) -> np.ndarray:
        """When a live reader reports each session, and when the reader of a file does."""
        last, timed_out = self.records["last"][slots], self.remembered_until(slots)
        is_closed = self.records["reset"][slots] | self.records["fin"][slots].all(axis=1)
        ends = np.array([each.last_time for each in self.recordings])[self.recording_numbers(slots)]
        silent = np.where(timed_out > ends, np.inf, timed_out)
        closed = np.c_[last, np.minimum(last + CLOSE_LINGER, timed_out)]
        return np.where(is_closed[:, None], closed, silent[:, None]) / SECOND

    def _read_views(self, slots: np.ndarray) -> dict[str, pa.Array]:
        views: Any = (
            np.zeros((len(slots), kept.PAYLOAD_BYTES), np.uint8),
            np.zeros(len(slots), np.int32),
            np.zeros((len(slots), kept.HEAD_PACKETS, kept.HEAD_BYTES), np.uint8),
            np.zeros((len(slots), kept.SIZED_PACKETS), np.int32),
            np.zeros((len(slots), kept.SIZED_PACKETS), np.float32),
        )
        _read_views(slots, self.records, self._store, views)
        columns = {name: to_arrow(view) for name, view in zip(VIEW_COLUMNS, views, strict=True)}
        return columns | {
            "macs": to_arrow(self.records["macs"][slots]),  # for the masks
            "recording": pick(
                [each.name for each in self.recordings], self.recording_numbers(slots)
            ),
            "reported": to_arrow(self._report_times(slots)),
        }


def hello_columns(hellos: np.ndarray) -> dict[str, pa.Array]:
    alpns, alpn_of = factorize(to_texts(hellos["alpn"], hellos["alpn_length"], pa.binary()))
    outlines, outline_of = factorize(
        to_texts(hellos["outline"], hellos["outline_length"], pa.binary())
    )
    pairs, pair_of = np.unique(
        outline_of.astype(np.int64) * len(alpns) + alpn_of, return_inverse=True
    )
    fingerprints = [ja4(outlines[pair // len(alpns)], alpns[pair % len(alpns)]) for pair in pairs]
    return {
        "server_name": to_texts(hellos["name"], hellos["name_length"]),
        "alpn": pick([alpn_text(alpn) for alpn in alpns], alpn_of),
        "ja4": pick(fingerprints, pair_of),
    }


@kernel
def _gather(
    session: Record,
    segments: np.ndarray,
    side: int,
    blocks: np.ndarray,
    opening: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Join what one side sent. Returns the count of segments; `ends` gets their boundaries."""
    count = ends[0] = 0
    for place in range(session.count):
        segment = segments[place]
        if segment.side == side:
            ends[count + 1] = kept.load(segment, segment.header, blocks, opening, ends[count])
            count += 1
            if ends[count] - ends[count - 1] < segment.size:
                break  # what follows a cut would be read as if it were joined on
    return count


@kernel
def _may_hold_hello(data: np.ndarray, end: int) -> bool:
    """Whether a client's datagrams look like DTLS, or like QUIC (which pads them)."""
    is_dtls = end > 25 and data[0] == 22 and data[1] == 254 and data[13] == 1
    return is_dtls or (end >= 1000 and (data[0] >= 0xC0 or (data[0] & 0x89 == 9 and data[9] == 81)))


@kernel
def _read_hellos(
    slots: np.ndarray,
    keys: np.ndarray,
    sessions: np.ndarray,
    store: tuple[np.ndarray, np.ndarray, np.ndarray],
    opening: np.ndarray,
    ends: np.ndarray,
    hellos: np.ndarray,
    in_datagrams: np.ndarray,
) -> None:
    segments, blocks, _ = store
    for row in range(len(slots)):
        slot = slots[row]
        session, is_tcp = sessions[slot], keys[slot].protocol == TCP
        for attempt in range(2 if is_tcp and not session.handshake else 1):
            side, found = session.client ^ attempt, 0
            count = _gather(session, segments[slot], side, blocks, opening, ends)
            if not is_tcp:
                in_datagrams[row] = count > 0 and _may_hold_hello(opening, ends[count])
                for number in range(count if keys[slot].port[1 - side] == _RDP_PORT else 0):
                    read_rdp_datagram(opening, ends[number], ends[number + 1], hellos[row])
                break
            # A hello may follow STARTTLS or CONNECT, so each segment is a candidate.
            for number in range(count):
                found = max(found, read_opening(opening, ends[number], ends[count], hellos[row]))
                if found == 2:
                    session.handshake = True
                    break
            if found:
                session.client = side
                break


@kernel
def _read_views(
    slots: np.ndarray,
    sessions: np.ndarray,
    store: tuple[np.ndarray, np.ndarray, np.ndarray],
    views: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    segments, blocks, _ = store
    payload, lengths, heads, sizes, gaps = views
    for row in range(len(slots)):
        session = sessions[slots[row]]
        is_cut = False  # by the snap length; what follows is not the stream's next byte
        for place in range(session.count):
            segment = segments[slots[row], place]
            if not is_cut:
                lengths[row] = kept.load(segment, 0, blocks, payload[row], lengths[row])
                is_cut = segment.kept < segment.header + segment.size
            if place < kept.HEAD_PACKETS:
                kept.load(segment, 0, blocks, heads[row, place], 0)
            sizes[row, place] = segment.size if segment.side == session.client else -segment.size
            gaps[row, place] = session.gaps[place]


@kernel
def _release(
    slots: np.ndarray, sessions: np.ndarray, store: tuple[np.ndarray, np.ndarray, np.ndarray]
) -> None:
    segments, blocks, spare = store
    for slot in slots:
        for place in range(sessions[slot].count):
            kept.release(segments[slot, place], blocks, spare)
