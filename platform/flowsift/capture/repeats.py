"""Finds the copies that a mirror port, or `tcpdump -i any`, makes of each packet.

A flood or a resent segment can look just like a copy. What tells them apart is that a mirror
repeats nearly every packet of a sender, and each the same few times.
"""

import numpy as np

from flowsift.capture.record import FRAGMENT, REPEAT, TCP
from flowsift.compute.kernels import be64, kernel, mix, wide

WINDOW = 100_000  # nanoseconds
MOST_COPIES = 4
_HISTORY = 1024  # packets before a batch that count as evidence with it
_NEARLY_ALL, _FEW = 0.75, 0.1
_SEEN = np.dtype([("fingerprint", "i8"), ("time", "i8"), ("start", "i4"), ("rank", "i4")])


class Repeats:
    def __init__(self) -> None:
        self._seen = np.zeros(1 << 10, _SEEN)
        self._ranks, self._senders = np.zeros(0, np.int8), np.zeros(0, np.int64)

    def mark(self, data: np.ndarray, packets: np.ndarray) -> None:
        """Set the status of all but the first copy of each mirrored packet."""
        held = min(len(self._ranks), _HISTORY)
        ranks = np.empty(held + len(packets), np.int8)
        senders = np.empty(held + len(packets), np.int64)
        ranks[:held], senders[:held] = self._ranks[-_HISTORY:], self._senders[-_HISTORY:]
        self._ranks, self._senders = ranks, senders
        if _rank(data, packets, self._seen, ranks[held:], senders[held:]):
            # The copies of the last packets may be in the next batch.
            is_settled = ranks > 0
            is_settled[:held] = True
            is_settled[held:] |= packets["time"] < packets["time"][-1] - WINDOW
            copies = _copies(ranks, senders, is_settled)
            packets["status"][(ranks % copies > 0)[held:]] = REPEAT


def _copies(ranks: np.ndarray, senders: np.ndarray, is_settled: np.ndarray) -> np.ndarray:
    """For each packet, how many times its sender's packets were captured."""
    sender, kinds = np.unique(senders, return_inverse=True)[1], MOST_COPIES + 1
    counts = np.bincount(
        sender * kinds + np.minimum(ranks, MOST_COPIES), is_settled, kinds * (sender.max() + 1)
    ).reshape(-1, kinds)
    is_usual = counts[:, :-1] >= _NEARLY_ALL * counts[:, :-1].max(axis=1, keepdims=True)
    copies = MOST_COPIES - is_usual[:, ::-1].argmax(axis=1)
    beyond = (counts * (np.arange(kinds) >= copies[:, None])).sum(axis=1)
    is_mirrored = beyond <= _FEW * counts.sum(axis=1)
    if np.count_nonzero(ranks) < _FEW * len(ranks):  # then one or two pairs prove nothing
        is_mirrored &= counts[:, 1] > 2
    return np.where(is_mirrored, copies, 1)[sender]


@kernel
def _rank(
    data: np.ndarray, packets: np.ndarray, seen: np.ndarray, ranks: np.ndarray, senders: np.ndarray
) -> int:
    """Count the identical packets just before each one. Returns how many have any."""
    twins = 0
    for number in range(len(packets)):
        packet = packets[number]
        ranks[number] = senders[number] = 0
        if packet.status > FRAGMENT:
            continue
        start, captured = wide(packet.start), wide(packet.captured)
        ends = mix(packet.src[0] ^ packet.src[1], 0) + (packet.dst[0] ^ packet.dst[1])
        fields = wide(packet.size) << 32 | wide(packet.ident) << 8 | packet.protocol
        if packet.status != FRAGMENT:
            ends = mix(ends, wide(packet.src_port) << 16 | packet.dst_port)
            fields = mix(fields, wide(packet.window) << 8 | packet.flags)
        if packet.status == FRAGMENT or packet.protocol == TCP:
            fields = mix(fields, wide(packet.seq) << 32 | packet.ack)
        elif captured >= 8:
            fields = mix(fields, be64(data, start)) + be64(data, start + captured - 8)
        fingerprint = mix(mix(ends, 0), fields)
        entry = seen[fingerprint & len(seen) - 1]
        is_twin = entry.fingerprint == fingerprint and abs(packet.time - entry.time) <= WINDOW
        if is_twin and entry.start >= 0:
            for step in range(min(captured, len(data) - entry.start)):
                is_twin &= data[np.uint64(entry.start + step)] == data[np.uint64(start + step)]
        entry.rank = min(entry.rank + 1, 127) if is_twin else 0
        entry.fingerprint, entry.time, entry.start = fingerprint, packet.time, start
        ranks[number], senders[number] = entry.rank, ends
        twins += is_twin
    for place in range(len(seen)):
        seen[place].start = -1  # the next batch has other bytes
    return twins
