"""Keeps a session's first payload packets in stream order, each byte once."""

import numpy as np

from flowsift.capture.record import ACK, SYN, TCP
from flowsift.capture.table import free_slot, take_slot
from flowsift.compute.kernels import Record, copy, kernel, wide

PAYLOAD_BYTES = 784
HEAD_PACKETS, HEAD_BYTES = 6, 100
SIZED_PACKETS = 30
OPENING_BYTES = 8192  # how much of the client's stream is searched for a hello
BLOCK_BYTES = 256

SEGMENT = np.dtype(
    [
        ("seq", "u4"),
        ("ack", "u4"),
        ("size", "i4"),
        ("block", "i4"),  # the first of the chain that holds its bytes
        ("kept", "u2"),  # bytes in that chain
        ("header", "u1"),  # how many of them are the transport header
        ("side", "u1"),
    ]
)
BLOCK = np.dtype([("bytes", "u1", BLOCK_BYTES), ("next", "i4")])
PLAUSIBLE_ACK = 1 << 20


@kernel
def distance(start: int, end: int) -> int:
    """How far sequence number `end` is past `start`, allowing for wrap-around."""
    return (wide(end) - wide(start) + (1 << 31) & 0xFFFFFFFF) - (1 << 31)


@kernel
def add_payload(
    session: Record,
    segments: np.ndarray,
    side: int,
    packet: Record,
    data: np.ndarray,
    blocks: np.ndarray,
    spare: np.ndarray,
    keep_header: bool,
) -> None:
    """Insert the parts of a packet's payload that the session does not have yet."""
    first = wide(packet.seq) + (1 if packet.flags & SYN else 0)
    is_tcp = packet.protocol == TCP
    is_next = not (is_tcp and session.sent[side]) or distance(session.reach[side], first) >= 0
    if is_next and session.count == SIZED_PACKETS:
        return
    done = 0
    if is_tcp and session.has_isn[side] and distance(session.isn[side], first) == 0:
        done = 1  # a keep-alive's byte, from before the stream
    while done < packet.size:
        place, size = session.count, packet.size - done
        if is_tcp:
            place, size = _find_place(segments, session.count, side, first + done, size)
        if place == SIZED_PACKETS:
            return
        if place >= 0:
            segment = _make_room(session, segments, place, packet.time, blocks, spare)
            segment.seq, segment.size, segment.side = first + done, size, side
            segment.ack = packet.ack if packet.flags & ACK else 0
            # A header that the snap length cut is not there to keep.
            whole = keep_header and done == 0 and packet.captured > 0
            segment.header = packet.header if whole else 0
            wanted = _bytes_wanted(session, segments, place)
            segment.kept = segment.header + max(min(wanted, size, packet.captured - done), 0)
            _store(segment, data, packet.start + done - segment.header, blocks, spare)
            if not session.sent[side] or distance(session.reach[side], first + done + size) > 0:
                session.reach[side] = first + done + size
            session.sent[side] = True
        done += size


@kernel
def _find_place(
    segments: np.ndarray, count: int, side: int, seq: int, size: int
) -> tuple[int, int]:
    """Where the bytes from `seq` belong and how many are new; or -1 and how many are known."""
    place = count
    for number in range(count - 1, -1, -1):
        other = segments[number]
        if other.side != side:
            # A reply that acknowledges these bytes comes after them, whatever the capture's order.
            if other.ack and 0 < distance(seq, other.ack) < PLAUSIBLE_ACK:
                place = number
            continue
        ahead = distance(seq, other.seq)
        if ahead > 0:
            place, size = number, min(size, ahead)
        elif ahead + other.size > 0:
            return -1, ahead + other.size
        else:
            break
    return place, size


@kernel
def _make_room(
    session: Record,
    segments: np.ndarray,
    place: int,
    time: int,
    blocks: np.ndarray,
    spare: np.ndarray,
) -> Record:
    if session.count == SIZED_PACKETS:
        release(segments[SIZED_PACKETS - 1], blocks, spare)
    else:
        # Gaps stay in the order of arrival, so that none is negative.
        gap = max(time - session.last_payload, 0) if session.count else 0
        session.gaps[session.count] = gap // 1000 / 1e6
        session.last_payload = time
        session.count += 1
    for number in range(session.count - 1, place, -1):
        segments[number] = segments[number - 1]
    return segments[place]


@kernel
def _bytes_wanted(session: Record, segments: np.ndarray, place: int) -> int:
    """How much of a segment any view could need. Later arrivals only push it further back."""
    side, before, own_before = segments[place].side, 0, 0
    for number in range(place):
        before += segments[number].size
        if segments[number].side == side:
            own_before += segments[number].size
    wanted = max(PAYLOAD_BYTES - before, HEAD_BYTES if place < HEAD_PACKETS else 0)
    may_be_client = not session.handshake or side == session.client
    return max(wanted, OPENING_BYTES - own_before) if may_be_client else wanted


@kernel
def _store(
    segment: Record, data: np.ndarray, at: int, blocks: np.ndarray, spare: np.ndarray
) -> None:
    previous = -1
    for done in range(0, segment.kept, BLOCK_BYTES):
        block = take_slot(spare)
        copy(blocks[block].bytes, 0, data, at + done, min(BLOCK_BYTES, segment.kept - done))
        if previous < 0:
            segment.block = block
        else:
            blocks[previous].next = block
        previous = block
    if segment.header:  # ports and the checksum would tell a model the addresses
        header = blocks[segment.block].bytes
        checksum = 6 if segment.header == 8 else 16
        header[0] = header[1] = header[2] = header[3] = header[checksum] = header[checksum + 1] = 0


@kernel
def load(segment: Record, skip: int, blocks: np.ndarray, target: np.ndarray, to: int) -> int:
    """Copy a segment's bytes after its first `skip` to `target`. Returns where they end there."""
    block = segment.block
    for done in range(0, segment.kept, BLOCK_BYTES):
        count = min(min(BLOCK_BYTES, segment.kept - done) - skip, len(target) - to)
        copy(target, to, blocks[block].bytes, skip, count)
        to, skip, block = to + count, 0, blocks[block].next
    return to


@kernel
def release(segment: Record, blocks: np.ndarray, spare: np.ndarray) -> None:
    block = segment.block
    for _ in range(0, segment.kept, BLOCK_BYTES):
        free_slot(spare, block)
        block = blocks[block].next
