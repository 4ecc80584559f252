"""Cuts packets into flows and sums their statistics, by CICFlowMeter's rules.

`original` selects the rules of the meter that made the published 2017 to 2019 tables; without
it they are the corrected meter's. Times are microseconds, as in both.
"""

import numpy as np

from flowsift.capture.clock import advance
from flowsift.capture.directions import REPLY_FIELDS, note_replies
from flowsift.capture.record import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP, URG
from flowsift.capture.table import FREE, LONE, OPEN, REPORTED, detach
from flowsift.compute.kernels import Record, kernel, mix, wide

FLOW_TIMEOUT = 120_000_000
ACTIVITY_TIMEOUT = 5_000_000
_BURST_GAP = 1_000_000
_BULK_PACKETS = 4
RUNNING, ONE_FIN, BOTH_FINS, ENDED = range(4)

# Rows of a flow's `series`; the backward one follows each forward one.
LENGTH, GAP, FLOW_GAP, ACTIVE, IDLE = 0, 2, 4, 5, 6
# Their columns. Squares are taken about the first value, which keeps the variance exact enough.
COUNT, TOTAL, MIN, MAX, FIRST, SQUARES = range(6)
# Rows of `counts`, each by direction.
(
    PUSHES, URGENTS, RESETS, FINS, HEADER_BYTES, HEADER_MIN, WINDOW, DATA_PACKETS, RESENT,
    PREVIOUS, BULKS, BULK_PACKETS, BULK_BYTES, BULK_TIME,
    RUN_START, RUN_LAST, RUN_PACKETS, RUN_BYTES,
) = range(18)  # fmt: skip

FLOW = np.dtype(
    [
        ("serial", "i8"),
        ("connection", "i8"),  # the serial of the first flow that this one continues
        ("last", "i8"),  # nanoseconds, for the table
        ("previous", "i8"),
        ("start", "i8"),
        ("end", "i8"),  # its start and its duration, whatever the clock did meanwhile
        ("earlier_time", "i8"),  # of the connection, before this flow
        ("burst_start", "i8"),
        ("burst_end", "i8"),
        ("first_length", "i4"),
        ("subflows", "i4"),
        ("icmp", "i4"),
        ("stage", "u1"),
        ("source", "u1"),
        ("is_opened", "?"),  # by a SYN that was captured
        ("flags", "i4", 8),
        ("series", "f8", (7, 6)),
        ("counts", "i8", (18, 2)),
        *REPLY_FIELDS,
    ],
    align=True,
)
# Resent packets are found among fingerprints of recent ones, eight to a bucket.
RECENT_SHAPE = (1 << 16, 8)


@kernel
def measure(
    packets: np.ndarray,
    serial: int,
    slots: np.ndarray,
    sides: np.ndarray,
    table: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    recent: np.ndarray,
    original: bool,
    count_padding: bool,
) -> None:
    keys, flows, states, deadlines, spare = table
    for number in range(len(packets)):
        slot, side, packet = slots[number], wide(sides[number]), packets[number]
        if slot < 0:
            continue
        flow, state, stamp = flows[slot], states[slot], packet.time // 1000
        time = flow.end + advance(flow, stamp * 1000) // 1000
        is_late_syn = state > REPORTED and _is_late_syn(flow, packet, stamp)
        if is_late_syn:
            flow.start, flow.previous, time = stamp, flow.last, flow.end
        is_first = not is_late_syn and (
            state <= REPORTED or _starts_another(flow, packet, time, original)
        )
        if is_first:
            if state > REPORTED:
                detach(slot, keys, flows, states, deadlines, spare)
            if state != FREE and _continues(flow, packet, time, original):
                flow.earlier_time += time - flow.start
            else:
                flow.earlier_time, flow.connection = 0, serial + number
                answers = packet.flags & (SYN | ACK) == SYN | ACK and not original
                flow.source = 1 - side if answers else side
            time = stamp
            _open(flow, packet, time, serial + number)
        # Unlike the meter we also look at ports, which matters where both ends share an address.
        direction = 0 if side == flow.source or (original and is_first) else 1
        length = packet.size + (packet.padding if count_padding else 0)
        if packet.protocol != TCP and packet.protocol != UDP:
            length = 0
        _add(flow, packet, time, direction, length, is_first, original)
        if packet.protocol == TCP and packet.header:
            note_replies(flow, packet)
            flow.is_opened |= packet.flags & (SYN | ACK) == SYN
            if not original and _is_resent(recent, flow.connection, side, packet):
                flow.counts[RESENT, direction] += 1
            if not is_first and not is_late_syn:
                _follow_close(flow, packet.flags, original)
        states[slot] = LONE if is_first else OPEN
        deadlines[slot] = (flow.start + FLOW_TIMEOUT + stamp - time) * 1000


@kernel
def _is_late_syn(flow: Record, packet: Record, stamp: int) -> bool:
    """Whether this is the SYN that opened the flow, stored after other packets of it."""
    is_syn = packet.flags & (SYN | ACK) == SYN
    return is_syn and not flow.is_opened and flow.end - FLOW_TIMEOUT <= stamp < flow.start


@kernel
def _starts_another(flow: Record, packet: Record, time: int, original: bool) -> bool:
    if time - flow.start > FLOW_TIMEOUT:
        return True
    if flow.stage == ENDED:
        return original or packet.flags & SYN != 0
    changed = flow.icmp ^ packet.window
    return packet.protocol == ICMP and not original and changed >> 8 != 0 and changed & 255 != 0


@kernel
def _continues(flow: Record, packet: Record, time: int, original: bool) -> bool:
    """Whether the flow that this packet opens keeps its predecessor's orientation."""
    if original:
        return flow.stage != ENDED
    if packet.protocol == UDP:
        return time - flow.end <= FLOW_TIMEOUT
    return packet.protocol == TCP and not (flow.stage == ENDED and packet.flags & SYN)


@kernel
def _follow_close(flow: Record, flags: int, original: bool) -> None:
    if original:
        flow.stage = ENDED if flags & FIN else RUNNING
    elif flags & FIN:
        if flow.stage == RUNNING:
            flow.stage = ONE_FIN
        elif flow.stage == ONE_FIN and flow.counts[FINS, 0] and flow.counts[FINS, 1]:
            flow.stage = BOTH_FINS
    elif flags & RST or (flags & ACK and flow.stage == BOTH_FINS):
        flow.stage = ENDED


@kernel
def _open(flow: Record, packet: Record, time: int, serial: int) -> None:
    flow.serial, flow.stage, flow.subflows = serial, RUNNING, 0
    flow.start = flow.end = flow.burst_start = flow.burst_end = time
    flow.last = flow.previous = time * 1000
    flow.replies = flow.last_ack = flow.has_syn = flow.is_opened = 0
    is_icmp = packet.protocol == ICMP or packet.protocol == ICMPV6
    flow.icmp = packet.window if is_icmp else -1
    for bit in range(8):
        flow.flags[bit] = 0
    for row in range(7):
        for column in range(6):
            flow.series[row, column] = 0
    for row in range(18):
        flow.counts[row, 0] = flow.counts[row, 1] = 0


@kernel
def _observe(flow: Record, row: int, value: int) -> None:
    series = flow.series[row]
    if not series[COUNT]:
        series[MIN] = series[MAX] = series[FIRST] = value
    series[COUNT] += 1
    series[TOTAL] += value
    series[MIN], series[MAX] = min(series[MIN], value), max(series[MAX], value)
    series[SQUARES] += (value - series[FIRST]) ** 2


@kernel
def _add(
    flow: Record,
    packet: Record,
    time: int,
    direction: int,
    length: int,
    is_first: bool,
    original: bool,
) -> None:
    counts, flags = flow.counts, packet.flags
    if is_first:
        flow.first_length, counts[HEADER_MIN, direction] = length, packet.header
    else:
        _observe(flow, FLOW_GAP, time - flow.end)
        flow.subflows += time - flow.end > _BURST_GAP
        if time - flow.burst_end > ACTIVITY_TIMEOUT:
            if flow.burst_end > flow.burst_start:
                _observe(flow, ACTIVE, flow.burst_end - flow.burst_start)
            _observe(flow, IDLE, time - flow.burst_end)
            flow.burst_start = time
    flow.end = flow.burst_end = time
    if flow.series[LENGTH + direction, COUNT]:
        _observe(flow, GAP + direction, time - counts[PREVIOUS, direction])
    _observe(flow, LENGTH + direction, length)
    counts[PREVIOUS, direction] = time
    counts[HEADER_BYTES, direction] += packet.header
    counts[HEADER_MIN, direction] = min(counts[HEADER_MIN, direction], packet.header)
    if length and not (original and is_first):
        counts[DATA_PACKETS, direction] += 1
    if length and not original:
        _extend_bulk(counts, direction, time, length)
    if packet.protocol != TCP:
        return
    if is_first or (direction and (original or not counts[WINDOW, 1])):
        counts[WINDOW, direction] = packet.window
    if is_first or not original:
        for bit in range(8):
            flow.flags[bit] += flags >> bit & 1
        counts[PUSHES, direction] += flags & PSH != 0
        counts[URGENTS, direction] += flags & URG != 0
        counts[RESETS, direction] += flags & RST != 0
        counts[FINS, direction] += flags & FIN != 0


@kernel
def _extend_bulk(counts: np.ndarray, way: int, time: int, length: int) -> None:
    """A bulk is a run of payload packets one way, with no pause and no payload the other way."""
    interrupted = counts[RUN_LAST, 1 - way] > counts[RUN_START, way]
    if interrupted or not counts[RUN_PACKETS, way] or time - counts[RUN_LAST, way] > _BURST_GAP:
        counts[RUN_START, way], counts[RUN_PACKETS, way], counts[RUN_BYTES, way] = time, 0, 0
    counts[RUN_PACKETS, way] += 1
    counts[RUN_BYTES, way] += length
    if counts[RUN_PACKETS, way] == _BULK_PACKETS:
        counts[BULKS, way] += 1
        counts[BULK_PACKETS, way] += _BULK_PACKETS
        counts[BULK_BYTES, way] += counts[RUN_BYTES, way]
        counts[BULK_TIME, way] += time - counts[RUN_START, way]
    elif counts[RUN_PACKETS, way] > _BULK_PACKETS:
        counts[BULK_PACKETS, way] += 1
        counts[BULK_BYTES, way] += length
        counts[BULK_TIME, way] += time - counts[RUN_LAST, way]
    counts[RUN_LAST, way] = time


@kernel
def _is_resent(recent: np.ndarray, connection: int, side: int, packet: Record) -> bool:
    numbers = wide(packet.seq) << 32 | wide(packet.ack)
    rest = wide(packet.size) << 17 | wide(packet.window) << 1 | side
    fingerprint = mix(mix(mix(1, connection), numbers), rest)
    bucket, found = recent[fingerprint & len(recent) - 1], False
    for place in range(8):
        found |= bucket[place] == fingerprint
    if not found:
        for place in range(7, 0, -1):
            bucket[place] = bucket[place - 1]
        bucket[0] = fingerprint
    return found
