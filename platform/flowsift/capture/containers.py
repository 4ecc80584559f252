"""Finds the packet records in pcap, pcapng and snoop bytes."""

import struct
from typing import Any

import numpy as np

from flowsift.capture.record import PACKET, SECOND
from flowsift.compute.kernels import Record, be16, be32, kernel, le16, le32, wide
from flowsift.errors import InputError, LimitError

MAX_RECORD_BYTES = 16 << 20
MAX_INTERFACES = 4096

_PCAP, _PCAPNG, _SNOOP = range(3)
_MORE, _TOO_LONG, _BAD_BLOCK, _BAD_INTERFACE = range(4)
_SECTION = 0x0A0D0D0A
_PCAPNG_MAGIC, _SNOOP_MAGIC = b"\n\r\r\n", b"snoo"
# Magic number: nanoseconds a tick, and the length of a record's header.
_PCAP_KINDS = {0xA1B2C3D4: (1000, 16), 0xA1B23C4D: (1, 16), 0xA1B2CD34: (1000, 24)}
_PCAP_MAGICS = {
    struct.pack(f"{order}I", magic): (order, *kind)
    for magic, kind in _PCAP_KINDS.items()
    for order in "<>"
}
_SNOOP_LINKS = {0: 1, 4: 1}
_NO_LINK = 0xFFFF
_YEAR = 365 * 86400 * SECOND
_LATEST_SECOND = 2**33  # keeps nanoseconds, and sums of them, inside 64 bits

_STATE = np.dtype(
    [
        (name, "i8")
        for name in ("kind", "magic", "big", "tick", "header", "link", "interfaces", "time")
    ]
)
_INTERFACE = np.dtype([(name, "i8") for name in ("link", "snap", "per_second", "offset")])


def is_capture(head: bytes) -> bool:
    return head[:4] in (*_PCAP_MAGICS, _PCAPNG_MAGIC) or head.startswith(b"snoop\0\0\0")


class Container:
    """The framing of one capture, followed from chunk to chunk."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._state = np.zeros(1, _STATE)
        self._interfaces = np.zeros(MAX_INTERFACES, _INTERFACE)
        self.started = False

    def index(self, data: np.ndarray, at: int, packets: np.ndarray) -> tuple[int, int]:
        """Describe whole records from `at` on in `packets`. Returns their count and their end."""
        if not self.started:
            if len(data) < 24:
                return 0, 0
            at = self._read_file_header(data)
            self.started = True
        count, at, fault = _index(data, at, self._state, self._interfaces, packets)
        if fault == _TOO_LONG:
            raise LimitError(
                f"{self._name}: a record claims more than the limit of "
                f"{MAX_RECORD_BYTES >> 20} MiB; the capture is damaged"
            )
        if fault == _BAD_BLOCK:
            raise InputError(f"{self._name}: a block's lengths disagree; the capture is damaged")
        if fault == _BAD_INTERFACE:
            raise InputError(
                f"{self._name}: a packet names an interface that its section does not describe, "
                f"or there are more than {MAX_INTERFACES}"
            )
        return count, at

    def find_record(self, data: np.ndarray, since: int) -> int:
        """Where a record starts in bytes from further on in the file, or 0 if none is found."""
        return _find_record(data, self._state, self._interfaces, np.zeros(8, PACKET), since)

    def _read_file_header(self, data: np.ndarray) -> int:
        head, state = data[:24].tobytes(), self._state[0]
        if head[:4] == _PCAPNG_MAGIC:
            state["kind"] = _PCAPNG
            return 0
        if head[:4] == _SNOOP_MAGIC:
            state["kind"], state["big"] = _SNOOP, True
            state["link"] = _SNOOP_LINKS.get(int.from_bytes(head[12:16]), _NO_LINK)
            return 16
        order, tick, header = _PCAP_MAGICS[head[:4]]
        # Red Hat 6.1 wrote its longer record headers under the ordinary magic number.
        if tick == 1000 and _sane_records(data, order, 24) > _sane_records(data, order, header):
            header = 24
        state["kind"], state["big"] = _PCAP, order == ">"
        state["tick"], state["header"] = tick, header
        state["magic"] = struct.unpack_from(f"{order}I", head)[0]
        state["link"] = struct.unpack_from(f"{order}I", head, 20)[0] & 0xFFFF
        return 24


def _sane_records(data: np.ndarray, order: str, header: int, enough: int = 8) -> int:
    """How many plausible records follow each other if their headers have this length."""
    at = 24
    for count in range(enough):
        if at == len(data):
            return enough
        if at + header > len(data):
            return count
        _, micros, captured, size = struct.unpack_from(f"{order}4I", data.data, at)
        at += header + captured
        if micros > 1_000_000 or not 0 < captured <= size <= MAX_RECORD_BYTES or at > len(data):
            return count
    return enough


@kernel
def _u16(data: np.ndarray, at: int, big: int) -> Any:
    return be16(data, at) if big else le16(data, at)


@kernel
def _u32(data: np.ndarray, at: int, big: int) -> Any:
    return be32(data, at) if big else le32(data, at)


@kernel
def _describe(packet: Record, time: int, link: int, start: int, captured: int, size: int) -> None:
    packet.time = time
    packet.link, packet.network = link, 0
    packet.start = start
    packet.captured = captured
    packet.size = max(captured, min(size, MAX_RECORD_BYTES))


@kernel
def _index(
    data: np.ndarray, at: int, states: np.ndarray, interfaces: np.ndarray, packets: np.ndarray
) -> tuple[int, int, int]:
    state = states[0]
    if state.kind == _PCAPNG:
        return _index_blocks(data, at, state, interfaces, packets)
    big, count = state.big, 0
    header = 24 if state.kind == _SNOOP else state.header
    while count < len(packets) and at + header <= len(data):
        if state.kind == _SNOOP:
            size, captured, length = be32(data, at), be32(data, at + 4), be32(data, at + 8)
            time = be32(data, at + 16) * SECOND + be32(data, at + 20) * 1000
        else:
            captured, size = _u32(data, at + 8, big), _u32(data, at + 12, big)
            length = header + captured
            if not captured and _u32(data, at, big) == state.magic:  # files joined by `cat`
                if at + 24 > len(data):
                    break
                state.link = _u32(data, at + 20, big) & 0xFFFF
                at += 24
                continue
            time = _u32(data, at, big) * SECOND + _u32(data, at + 4, big) * state.tick
        if length > MAX_RECORD_BYTES:
            return count, at, _TOO_LONG
        if length < header + captured:
            return count, at, _BAD_BLOCK
        if at + length > len(data):
            break
        _describe(packets[count], time, state.link, at + header, captured, size)
        count += 1
        at += length
    return count, at, _MORE


@kernel
def _find_record(
    data: np.ndarray, states: np.ndarray, interfaces: np.ndarray, packets: np.ndarray, since: int
) -> int:
    known = states[0].interfaces
    for at in range(1, len(data)):
        count, end, _ = _index(data, at, states, interfaces, packets)
        states[0].interfaces = known
        is_sane = count == len(packets) or (count > 0 and end == len(data))
        for number in range(count):
            is_sane &= packets[number].captured > 0 and abs(packets[number].time - since) < _YEAR
        if is_sane:
            return at
    return 0


@kernel
def _index_blocks(
    data: np.ndarray, at: int, state: Record, interfaces: np.ndarray, packets: np.ndarray
) -> tuple[int, int, int]:
    count = 0
    while count < len(packets) and at + 12 <= len(data):
        kind = _u32(data, at, state.big)
        if kind == _SECTION:
            state.big = be32(data, at + 8) == 0x1A2B3C4D
            state.interfaces = 0
        big = state.big
        length = _u32(data, at + 4, big)
        if length > MAX_RECORD_BYTES:
            return count, at, _TOO_LONG
        if at + length > len(data):
            break
        end = at + length - 4
        if length < 12 or _u32(data, end, big) != length:
            return count, at, _BAD_BLOCK
        if kind == 1 and length >= 20:
            if state.interfaces == len(interfaces):
                return count, at, _BAD_INTERFACE
            _read_interface(data, at, end, big, interfaces[state.interfaces])
            state.interfaces += 1
        elif kind == 6 or kind == 2 or kind == 3:  # enhanced, obsolete and simple packets
            start = at + (12 if kind == 3 else 28)
            if start > end:
                return count, at, _BAD_BLOCK
            number = 0
            if kind != 3:
                number = _u32(data, at + 8, big) if kind == 6 else _u16(data, at + 8, big)
            if number >= state.interfaces:
                return count, at, _BAD_INTERFACE
            interface, size = interfaces[number], _u32(data, start - 4, big)
            if kind == 3:  # it has no time, so it takes its predecessor's
                captured = min(size, end - start, interface.snap)
            else:
                captured = _u32(data, at + 20, big)
                ticks = _u32(data, at + 12, big) << 32 | _u32(data, at + 16, big)
                state.time = _nanoseconds(ticks, interface)
            if start + captured > end:
                return count, at, _BAD_BLOCK
            _describe(packets[count], state.time, interface.link, start, captured, size)
            count += 1
        at += length
    return count, at, _MORE


@kernel
def _nanoseconds(ticks: int, interface: Record) -> int:
    seconds, rest = divmod(ticks, interface.per_second)
    seconds = min(max(seconds + interface.offset, 0), _LATEST_SECOND)
    return seconds * SECOND + int(rest * (SECOND / interface.per_second))


@kernel
def _read_interface(data: np.ndarray, at: int, end: int, big: int, interface: Record) -> None:
    interface.link = _u16(data, at + 8, big)
    interface.snap = _u32(data, at + 12, big) or MAX_RECORD_BYTES
    interface.per_second = 1_000_000
    interface.offset = 0
    at += 16
    while at + 8 <= end:
        code, length = _u16(data, at, big), _u16(data, at + 2, big)
        if code == 9:  # if_tsresol: a power of ten, or with the top bit of two
            power = wide(data[at + 4])
            interface.per_second = (
                1 << min(power & 127, 62) if power > 127 else 10 ** min(power, 18)
            )
        elif code == 14 and at + 12 <= end:  # if_tsoffset
            first, second = _u32(data, at + 4, big), _u32(data, at + 8, big)
            interface.offset = first << 32 | second if big else second << 32 | first
        at += 4 + (length + 3 & ~3)
