"""Decides which session each packet belongs to, and which end is the client."""

import numpy as np

from flowsift.capture.clock import advance
from flowsift.capture.directions import REPLY_FIELDS, note_replies
from flowsift.capture.record import ACK, FIN, RST, SECOND, SYN, TCP
from flowsift.capture.segments import SIZED_PACKETS, add_payload, distance
from flowsift.capture.table import CLOSED, FREE, LONE, OPEN, REPORTED, detach
from flowsift.compute.kernels import Record, copy, kernel, wide

SESSION = np.dtype(
    [
        ("serial", "i8"),  # the number of its first packet in the capture
        ("first", "i8"),
        ("last", "i8"),
        ("previous", "i8"),
        ("last_payload", "i8"),
        # Pairs are by side.
        ("packets", "i8", 2),
        ("bytes", "i8", 2),
        ("isn", "u4", 2),  # the initial sequence number, or until it is known the first seen
        ("reach", "u4", 2),  # the end of the furthest segment kept
        ("has_isn", "u1", 2),
        ("syn", "u1", 2),
        ("sent", "u1", 2),
        ("fin", "u1", 2),
        ("reset", "?"),
        ("handshake", "?"),
        ("client", "u1"),
        ("count", "u1"),  # segments kept
        ("gaps", "f4", SIZED_PACKETS),
        ("macs", "u1", 12),
        *REPLY_FIELDS,
    ],
    align=True,
)
CLOSE_LINGER = 120 * SECOND  # resent FINs and data in flight still belong to a closed session
_WINDOW = 1 << 16


@kernel
def track(
    data: np.ndarray,
    packets: np.ndarray,
    serial: int,
    slots: np.ndarray,
    sides: np.ndarray,
    table: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    store: tuple[np.ndarray, np.ndarray, np.ndarray],
    tcp_timeout: int,
    udp_timeout: int,
    keep_headers: bool,
) -> int:
    """Add packets to their sessions. Returns how many came after their session's row."""
    keys, sessions, states, deadlines, spare = table
    segments, blocks, spare_blocks = store
    late = 0
    for number in range(len(packets)):
        slot, side, packet = slots[number], wide(sides[number]), packets[number]
        if slot < 0:
            continue
        session, state = sessions[slot], states[slot]
        timeout = tcp_timeout if packet.protocol == TCP else udp_timeout
        last = session.last
        is_new = advance(session, packet.time) > timeout or state == FREE
        if not is_new and packet.flags & SYN:
            is_new = _reopens(session, side, packet)
        if state == REPORTED and not is_new:
            if _is_closed(session):
                late += 1
                continue
            is_new = True
        if is_new:
            if state > REPORTED:
                session.last = last
                aside = detach(slot, keys, sessions, states, deadlines, spare)
                for place in range(session.count):
                    segments[aside, place] = segments[slot, place]
            _open(session, side, packet, serial + number)
        if packet.protocol == TCP and packet.header:
            _follow_tcp(session, side, packet)
            note_replies(session, packet)
        session.first = min(session.first, packet.time)
        session.packets[side] += 1
        session.bytes[side] += packet.size
        if packet.size and packet.header and not packet.flags & RST:
            add_payload(
                session, segments[slot], side, packet, data, blocks, spare_blocks, keep_headers
            )
        if _is_closed(session):
            states[slot], deadlines[slot] = CLOSED, packet.time + min(CLOSE_LINGER, timeout)
        else:
            states[slot], deadlines[slot] = LONE if is_new else OPEN, packet.time + timeout
    return late


@kernel
def _is_closed(session: Record) -> bool:
    return session.reset or session.fin[0] + session.fin[1] == 2


@kernel
def _reopens(session: Record, side: int, packet: Record) -> bool:
    """Whether a SYN or SYN-ACK starts another connection on the same ports."""
    if not session.syn[side] and packet.time < session.last:  # its own, stored late?
        lead = distance(packet.seq, session.isn[side])
        if (session.packets[side] or session.has_isn[side]) and 0 <= lead <= _WINDOW:
            return False
    if _is_closed(session) and (session.count or session.fin[0] or session.fin[1]):
        return True
    client, isn = (1 - side, packet.ack - 1) if packet.flags & ACK else (side, wide(packet.seq))
    if session.has_isn[client]:
        # A SYN-ACK may also acknowledge data sent with the SYN.
        return not 0 <= distance(session.isn[client], isn) <= (_WINDOW if packet.flags & ACK else 0)
    if session.packets[client]:
        return not 0 <= distance(isn, session.isn[client]) <= _WINDOW
    return _is_closed(session)


@kernel
def _port_rank(port: int, protocol: int) -> int:
    return 0 if port < 1024 else 1 if port < 32768 or protocol != TCP else 2


@kernel
def _open(session: Record, side: int, packet: Record, serial: int) -> None:
    session.serial = serial
    session.first = session.last = session.previous = packet.time
    session.replies = session.last_ack = session.has_syn = 0
    for each in range(2):
        session.packets[each] = session.bytes[each] = 0
        session.has_isn[each] = session.syn[each] = session.sent[each] = session.fin[each] = False
    session.reset = session.handshake = False
    session.count = 0
    copy(session.macs, 0, packet.macs, 0, 12)
    # Until a handshake or a hello says otherwise, the end with the lower kind of port serves.
    protocol = packet.protocol
    serves = _port_rank(packet.src_port, protocol) < _port_rank(packet.dst_port, protocol)
    session.client = 1 - side if serves else side


@kernel
def _follow_tcp(session: Record, side: int, packet: Record) -> None:
    if packet.flags & SYN:
        session.isn[side], session.has_isn[side], session.syn[side] = packet.seq, True, True
        if not session.handshake:
            session.handshake, session.client = True, 1 - side if packet.flags & ACK else side
        if packet.flags & ACK and not session.has_isn[1 - side]:
            session.isn[1 - side], session.has_isn[1 - side] = packet.ack - 1, True
        session.reset = False  # a refused SYN is being tried again
    elif not session.packets[side] and not session.has_isn[side]:
        session.isn[side] = packet.seq
    if packet.flags & FIN:
        session.fin[side] = True
    if packet.flags & RST:
        session.reset = True
