"""Finds the files into which one recording was rotated, from the packets at their two ends."""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from flowsift.capture.clock import correct_strays
from flowsift.capture.containers import Container, is_capture
from flowsift.capture.decode import decode
from flowsift.capture.record import ACK, FRAGMENT, PACKET, SECOND, SYN, TCP
from flowsift.compute.kernels import kernel, mix
from flowsift.config import CaptureConfig
from flowsift.errors import InputError
from flowsift.io.inputs import DECOMPRESSION_ERRORS, Input, open_input
from flowsift.io.storage import Location

END_BYTES = 256 << 10  # how much of each end of a file is looked at
_SHORTEST_RECORD = 16
_BRIEF_GAP = 10 * SECOND
_TCP_SILENCE = int(CaptureConfig().tcp_timeout_s * SECOND)
_UDP_SILENCE = int(CaptureConfig().udp_timeout_s * SECOND)
# As tcpdump -C numbers its files, or with a long counter or a time as -G, dumpcap and editcap do.
_ROTATED_NAME = re.compile(r"(?i)\.(pcap|pcapng|cap|dump)\.?\d|\d{5}|\d\d[-_:.]\d\d[-_:.]\d\d")


@dataclass
class _Ends:
    """What the two ends of a file show."""

    name: str
    first: int
    last: int
    pause: int  # the longest between two packets
    is_whole: bool  # nothing lies unseen between the ends
    conversations: int  # at its start
    # By conversation: for those under way at its start, the earliest that the packet before may
    # have been; for those at its end, the time of the last packet.
    resumed: dict[int, int]
    left: dict[int, int]


def recordings(files: Sequence[Location]) -> list[list[int]]:
    """The places of the files, in groups that are one recording each, in the order of time."""
    if len(files) == 1:
        return [[0]]
    records = np.zeros(END_BYTES // _SHORTEST_RECORD, PACKET)
    ends = {place: found for place, file in enumerate(files) if (found := _ends(file, records))}
    order = sorted(ends, key=lambda place: (ends[place].first, ends[place].last))
    groups = [[place] for place in range(len(files))]
    last_seen_in: dict[int, int] = {}
    for rank, place in enumerate(order):
        resumed = ends[place].resumed.keys() & last_seen_in.keys()
        for earlier in {*map(last_seen_in.__getitem__, resumed), *order[max(rank - 1, 0) : rank]}:
            kept, merged = groups[earlier], groups[place]
            if kept is not merged and _carries_on(ends[earlier], ends[place]):
                kept += merged
                for member in merged:
                    groups[member] = kept
        last_seen_in |= dict.fromkeys(ends[place].left, place)
    rank_of = {place: rank for rank, place in enumerate(order)}
    distinct = {id(group): group for group in groups}.values()
    return [sorted(group, key=lambda place: rank_of.get(place, 0)) for group in distinct]


def _carries_on(before: _Ends, after: _Ends) -> bool:
    """Whether the recorder ran on from one file to the other, and cut conversations in two."""
    gap = after.first - before.last
    disorder = min(before.last - before.first, after.last - after.first, 10 * SECOND) // 100
    if not -disorder <= gap <= _TCP_SILENCE or after.first <= before.first:
        return False
    is_named = bool(_ROTATED_NAME.search(before.name) or _ROTATED_NAME.search(after.name))
    is_usual_gap = gap <= 1.1 * max(before.pause, after.pause)
    shared = after.resumed.keys() & before.left.keys()
    cut = sum(before.left[key] >= after.resumed[key] for key in shared)
    # Separate runs share conversations too, and each of these signs is seen between some of them.
    signs = is_usual_gap + (gap <= _BRIEF_GAP) + (2 * cut >= after.conversations)
    if cut and (is_named or signs >= 2):
        return True
    # A quiet conversation may have been cut without showing near the ends.
    return not (before.is_whole and after.is_whole) and (
        gap <= _UDP_SILENCE if is_named else is_usual_gap and gap <= SECOND
    )


def _ends(file: Location, records: np.ndarray) -> _Ends | None:
    """None for a file without packets, or with a fault that reading it will report."""
    with (
        suppress(InputError, OSError, EOFError, *DECOMPRESSION_ERRORS),
        open_input(file) as source,
    ):
        start = source.stream.read(END_BYTES)
        if not is_capture(start):
            return None
        container, data = Container(file.name), np.frombuffer(bytearray(start), np.uint8)
        head = tail = _Packets.of(data, records[: container.index(data, 0, records)[0]])
        if not len(head.times):
            return None
        end = _last_bytes(source, start)
        if end is not start:
            data = np.frombuffer(bytearray(end), np.uint8)
            if at := container.find_record(data, int(head.times[0])):
                tail = _Packets.of(data, records[: container.index(data, at, records)[0]])
        keys, firsts = np.unique(head.keys, return_index=True)
        firsts = firsts[keys != 0]
        resumed = firsts[head.silences[firsts] > 0]
        earliest = head.times[resumed] - head.silences[resumed]
        return _Ends(
            file.base_name,
            first=int(head.times[0]),
            last=int(tail.times[-1]),
            pause=max(int(np.diff(part.times).max(initial=0)) for part in (head, tail)),
            is_whole=end is start,
            conversations=len(firsts),
            resumed=dict(zip(head.keys[resumed].tolist(), earliest.tolist(), strict=True)),
            left=dict(zip(tail.keys.tolist(), tail.times.tolist(), strict=True)),
        )
    return None


def _last_bytes(source: Input, start: bytes) -> bytes:
    end = start
    if len(start) == END_BYTES and not source.is_compressed:
        source.stream.seek(max(source.stream.seek(0, io.SEEK_END) - END_BYTES, END_BYTES))
    with suppress(EOFError):  # a compressed file that is cut short
        while more := source.stream.read(END_BYTES):
            end = end[len(more) :] + more
    return end


@dataclass
class _Packets:
    times: np.ndarray
    keys: np.ndarray  # of their conversations, or 0
    silences: np.ndarray  # the longest that may lie before each within its conversation

    @classmethod
    def of(cls, data: np.ndarray, packets: np.ndarray) -> "_Packets":
        decode(data, packets)
        times = packets["time"].copy()
        if (times[1:] < times[:-1]).any():
            correct_strays(times)
        described = cls(times, np.zeros_like(times), np.zeros_like(times))
        _describe(packets, described.keys, described.silences)
        return described


@kernel
def _describe(packets: np.ndarray, keys: np.ndarray, silences: np.ndarray) -> None:
    for number in range(len(packets)):
        packet = packets[number]
        if packet.status <= FRAGMENT:
            if packet.status == FRAGMENT:
                packet.src_port = packet.dst_port = 0
            src = mix(mix(mix(packet.protocol, packet.src[0]), packet.src[1]), packet.src_port)
            dst = mix(mix(mix(packet.protocol, packet.dst[0]), packet.dst[1]), packet.dst_port)
            keys[number] = src + dst
            if packet.protocol != TCP:
                silences[number] = _UDP_SILENCE
            elif packet.flags & (SYN | ACK) != SYN:
                silences[number] = _TCP_SILENCE
