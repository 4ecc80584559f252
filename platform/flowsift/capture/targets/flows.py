"""Follows flows just far enough to say what each packet means for the flow's target.

The table has a fixed size. A new flow takes the place of one that never got beyond its opening.
"""

import numpy as np

from flowsift.capture.record import ACK, FIN, RST, SECOND, SYN, TCP
from flowsift.capture.targets import records as r
from flowsift.compute.kernels import Record, kernel, mix, wide

FLOW = np.dtype(
    [
        ("key", "i8"),
        ("last", "i8"),
        ("seq", "u4"),  # the opener's latest
        ("ack", "u4"),
        ("opener", "u4"),  # a hash of its address and port
        ("kind", "u1"),
        ("state", "u1"),
        ("in_prefix", "?"),  # it counts for its target's prefix too
    ],
    align=True,
)
_ANSWERED, _COMPLETED, _ASKED, _SETTLED = 1, 2, 4, 8  # settled is served, or closed
_SILENCE, _CONNECTED_SILENCE = 120 * SECOND, 3600 * SECOND  # after which a flow is forgotten
_PAUSE = SECOND  # after which a packet only holds a connection open
_NEAR = 1 << 22  # how far a real connection's numbers move between two captured packets


@kernel
def follow(flows: np.ndarray, packet: Record, seen: Record, adds: np.ndarray) -> int:
    """The slot of the packet's flow. Sets its `kind` and `marks`, and what it `adds` to counts."""
    key, sender = flow_key(seen)
    slot = _slot(flows, key)
    flow = flows[slot]
    is_reopened = seen.kind == r.BY_SYN and (flow.kind != r.BY_SYN or flow.state & _COMPLETED != 0)
    is_connected = seen.protocol == TCP and flow.state & _COMPLETED != 0
    silence = _CONNECTED_SILENCE if is_connected else _SILENCE
    if flow.key != key or abs(seen.time - flow.last) > silence or is_reopened:
        flow.key, flow.opener, flow.kind, flow.state = key, sender & 0xFFFFFFFF, seen.kind, 0
        flow.seq, flow.ack, flow.last, flow.in_prefix = packet.seq, packet.ack, seen.time, False
        adds[r.FLOWS] = adds[r.PACKETS] = 1
        return slot
    if flow.opener != sender & 0xFFFFFFFF:
        seen.marks |= r.REPLY
        _reply(flow, packet, seen, adds)
    elif seen.protocol == TCP and seen.kind != r.LATER_FRAGMENT:
        _tcp(flow, packet, seen, adds)
    else:
        adds[r.PACKETS] = 1
        if flow.state & _ANSWERED:
            _carry_on(flow, seen, adds)
    seen.kind, flow.last = flow.kind, seen.time
    return slot


@kernel
def host_key(address: np.ndarray) -> int:
    return mix(mix(1, address[0]), address[1])


@kernel
def flow_key(seen: Record) -> tuple[int, int]:
    """A hash that both directions share, and one of the sender's end."""
    sender, receiver = mix(host_key(seen.src), seen.src_port), mix(seen.host, seen.dst_port)
    return mix(
        sender + receiver, wide(seen.protocol) << 1 | (seen.kind == r.LATER_FRAGMENT)
    ), sender


@kernel
def _slot(flows: np.ndarray, key: int) -> int:
    first = key & len(flows) - 2
    a, b = flows[first], flows[first + 1]
    if a.key == key or b.key == key:
        return first + (a.key != key)
    # A flow that got somewhere outlives any number of spoofed ones.
    a_until = a.last + _SILENCE * (a.state & _COMPLETED != 0)
    b_until = b.last + _SILENCE * (b.state & _COMPLETED != 0)
    return first + (b_until < a_until)


@kernel
def _reply(flow: Record, packet: Record, seen: Record, adds: np.ndarray) -> None:
    is_reset = seen.protocol == TCP and seen.flags & RST != 0
    if not flow.state & (_ANSWERED | _SETTLED):
        adds[r.REFUSED if is_reset else r.ANSWERED] = 1
        flow.state |= _SETTLED * (is_reset and not flow.state & _COMPLETED) | _ANSWERED
    if seen.protocol == TCP and (packet.size or seen.flags & (FIN | RST)):
        _settle(flow, adds)


@kernel
def _tcp(flow: Record, packet: Record, seen: Record, adds: np.ndarray) -> None:
    """The opener's numbers show a real connection even where its peer's packets are not seen."""
    sent, acked = _step(flow.seq, packet.seq), _step(flow.ack, packet.ack)
    has_opening = flow.kind != r.OTHER_TCP
    is_first_ack = flow.kind == r.BY_SYN and not flow.state & _COMPLETED
    moves = abs(sent) < _NEAR and (is_first_ack or abs(acked) < _NEAR) and (sent or acked) != 0
    if seen.flags & (SYN | ACK) != ACK or seen.flags & RST or not moves:
        moves = flow.state & _COMPLETED != 0 and abs(sent) < _NEAR and not seen.flags & SYN
    # What follows a handshake is a connection's business, and no load of its kind.
    adds[r.PACKETS] = not (has_opening and moves)
    if moves:
        _carry_on(flow, seen, adds)
    if moves and flow.kind == r.BY_SYN:
        if is_first_ack:
            adds[r.WAITING] = not flow.state & _SETTLED
        if packet.size and not flow.state & _ASKED:
            flow.state |= _ASKED
            adds[r.REQUESTS], adds[r.REQUEST_BYTES] = 1, packet.size
        if seen.flags & (FIN | RST) or (acked > 0 and not is_first_ack):
            _settle(flow, adds)
        elif not flow.state & _SETTLED and not is_first_ack and seen.time - flow.last > _PAUSE:
            adds[r.HELD] = 1
    flow.seq, flow.ack = packet.seq, packet.ack


@kernel
def _step(before: int, after: int) -> int:
    return (wide(after) - wide(before) + (1 << 31) & 0xFFFFFFFF) - (1 << 31)


@kernel
def _carry_on(flow: Record, seen: Record, adds: np.ndarray) -> None:
    adds[r.COMPLETED], adds[r.ONGOING] = not flow.state & _COMPLETED, 1
    flow.state |= _COMPLETED
    seen.marks |= r.CARRIED_ON


@kernel
def _settle(flow: Record, adds: np.ndarray) -> None:
    if flow.kind == r.BY_SYN and flow.state & (_COMPLETED | _SETTLED) == _COMPLETED:
        adds[r.WAITING] -= 1
    flow.state |= _SETTLED
