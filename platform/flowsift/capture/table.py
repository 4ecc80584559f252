"""The table of open conversations that the session reader and the flow meter share."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from flowsift.capture.packets import BATCH_PACKETS, Batch, Onlooker, PacketCounts, read_packets
from flowsift.capture.record import OTHER_PROTOCOL, SECOND, USABLE
from flowsift.compute.arrow import pick
from flowsift.compute.kernels import Record, kernel, mix
from flowsift.io.inputs import Input

Report = TypeVar("Report")

# The two ends of a conversation are its sides, 0 and 1, in no particular order.
KEY = np.dtype(
    [
        ("address", "i8", (2, 2)),
        ("port", "u2", 2),
        ("network", "u2", 2),  # the two directions may be tagged differently
        ("answered", "?"),  # side 1 has sent, so its network is known
        ("protocol", "u1"),
        ("chain", "i4"),
    ],
    align=True,
)
# A slot's states, in the order in which a full table gives them up. A REPORTED conversation has
# had its row, and stays so that late packets do not open another. DETACHED has lost its key.
FREE, DETACHED, REPORTED, CLOSED, LONE, OPEN = range(6)
NEVER = np.iinfo(np.int64).max
ROWS_AT_ONCE = 8192
_LIVE_WITHIN = 60 * SECOND


@dataclass
class Recording:
    first_serial: int  # of its packets, among all that the tracker has read
    name: str = ""
    last_time: int = NEVER  # once it has ended


class Tracker(ABC, Generic[Report]):
    """Follows conversations through a capture, and reports each when it has ended.

    Arrays are sized for `max_open` but only touched as slots are used, and freed slots are used
    first, so memory follows the open conversations.
    """

    other_protocols: bool
    # A report has a fixed cost, so a short recording's rows may wait for those of the next ones.
    lets_rows_wait = False

    def __init__(self, record: np.dtype, max_open: int) -> None:
        self.capacity = max_open + BATCH_PACKETS
        self.keys = np.zeros(self.capacity, KEY)
        self.records = np.zeros(self.capacity, record)
        self.states = np.zeros(self.capacity, np.uint8)
        self.deadlines = np.zeros(self.capacity, np.int64)
        self.spare = np.zeros(self.capacity + 2, np.int32)  # see `take_slot`
        self._buckets = np.zeros(1 << 12, np.int32)
        self._seed = secrets.randbits(63)  # so that no capture can aim at one bucket
        self._ended_early = 0
        self.recordings: list[Recording] = []  # those whose rows have not all been reported
        self._waiting = np.zeros(0, np.int64)  # their slots
        self.serial = 0  # packets so far
        self._files: list[str] = []
        self._first_serials: list[int] = []

    @abstractmethod
    def ingest(
        self, batch: Batch, slots: np.ndarray, sides: np.ndarray, tally: PacketCounts
    ) -> None:
        """Add packets to their slots' records, and set those slots' states and deadlines."""

    @abstractmethod
    def report(self, slots: np.ndarray) -> Report:
        """The rows of conversations that have ended."""

    @abstractmethod
    def remembered_until(self, slots: np.ndarray) -> np.ndarray:
        """When each reported conversation can be forgotten."""

    def count(self, slots: np.ndarray) -> None:
        """Take note of conversations of the latest recording as they end."""

    def has_room(self) -> bool:
        return bool(self.capacity - self.spare[0] + self.spare[1] >= BATCH_PACKETS)

    def recording_numbers(self, slots: np.ndarray) -> np.ndarray:
        firsts = [each.first_serial for each in self.recordings]
        return np.searchsorted(firsts, self.records["serial"][slots], "right") - 1

    def files(self, serials: np.ndarray) -> pa.Array:
        """The file that holds each of these packets."""
        return pick(self._files, np.searchsorted(self._first_serials, serials, "right") - 1)

    def read(
        self, parts: Iterable[Input], tally: PacketCounts, onlooker: Onlooker | None = None
    ) -> Iterator[Report]:
        """Report as conversations end; those that end together, in the order of their starts."""
        unswept, earliest, latest, is_live = 0, NEVER, 0, False
        recording, self._ended_early, is_short = Recording(self.serial), 0, self.lets_rows_wait
        if not len(self._waiting):
            self.recordings, self._files, self._first_serials = [], [], []
        self.recordings.append(recording)
        batches = read_packets(
            parts, tally, other_protocols=self.other_protocols, onlooker=onlooker
        )
        for batch in batches:
            if batch.file not in self._files[-1:]:
                self._files.append(batch.file)
                self._first_serials.append(self.serial)
                recording.name = recording.name or batch.file
            if not self.has_room():
                yield from self.report_waiting()
            while not self.has_room():
                is_short = False
                yield from self._end(self._least_needed(), forget=True)
            self.ingest(batch, *self._assign(batch.packets), tally)
            self.serial += len(batch.packets)
            if len(batch.packets):
                # The earliest of many packets is a clock that no stray timestamp moves.
                earliest = min(earliest, int(batch.packets["time"].min()))
                latest = int(batch.packets["time"][-1])
                is_live = abs(time.time_ns() - latest) < _LIVE_WITHIN
                unswept += len(batch.packets)
            used = self.spare[0]
            if batch.paused:
                # Someone is waiting for rows, so closed conversations do not linger.
                clock = time.time_ns() if is_live else latest
                quiet = self.records["last"][:used] < clock - SECOND if len(batch.packets) else True
                due = (self.deadlines[:used] < clock) | (self.states[:used] == CLOSED) & quiet
            elif unswept >= 8 * BATCH_PACKETS:
                due = self.deadlines[:used] < earliest
            else:
                continue
            yield from self._end(np.flatnonzero(due), forget=False)
            unswept, earliest, is_short = 0, NEVER, False
        recording.last_time = latest
        is_left = self.states[: self.spare[0]] != FREE
        is_left[self._waiting] = False
        left = np.flatnonzero(is_left)
        yield from self._let_wait(left) if is_short else self._end(left, forget=True)
        if self._ended_early:
            tally.warn(
                recording.name,
                f"{self._ended_early} quiet conversations were ended early to stay within"
                " capture.max_open",
            )

    def report_waiting(self) -> Iterator[Report]:
        slots, self._waiting = self._waiting, self._waiting[:0]
        yield from self._report(slots)
        _release(slots, self.keys, self.states, self._buckets, self._seed, self.spare)

    def _let_wait(self, slots: np.ndarray) -> Iterator[Report]:
        self.count(slots)
        self.states[slots], self.deadlines[slots] = DETACHED, NEVER
        self._buckets[:], self._waiting = 0, np.concatenate([self._waiting, slots])
        if len(self._waiting) >= ROWS_AT_ONCE // 2:
            yield from self.report_waiting()

    def _report(self, slots: np.ndarray) -> Iterator[Report]:
        slots = slots[np.argsort(self.records["serial"][slots])]
        for start in range(0, len(slots), ROWS_AT_ONCE):
            yield self.report(slots[start : start + ROWS_AT_ONCE])

    def _assign(self, packets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        used = self.spare[0]
        if len(self._buckets) < used + len(packets):
            self._buckets = np.zeros(4 << int(used + len(packets)).bit_length(), np.int32)
            _rehash(self.keys, self.states[:used], self._buckets, self._seed)
        slots, sides = np.empty(len(packets), np.int32), np.empty(len(packets), np.uint8)
        worst = OTHER_PROTOCOL if self.other_protocols else USABLE
        _assign(packets, worst, self.keys, self._buckets, self._seed, self.spare, slots, sides)
        return slots, sides

    def _least_needed(self) -> np.ndarray:
        """An eighth of the slots: finished ones, then lone packets, then the longest silent."""
        slots = np.flatnonzero(self.states[: self.spare[0]])
        rank = (self.states[slots].astype(np.int64) << 56) + (self.records["last"][slots] >> 8)
        count = len(slots) // 8
        chosen = np.sort(slots[np.argpartition(rank, count)[: count + 1]])
        self._ended_early += int(np.count_nonzero(self.states[chosen] >= LONE))
        return chosen

    def _end(self, slots: np.ndarray, *, forget: bool) -> Iterator[Report]:
        states = self.states[slots]
        yield from self.report_waiting()
        self.count(unreported := slots[states != REPORTED])
        yield from self._report(unreported)
        if not forget:
            kept, slots = slots[states > REPORTED], slots[states <= REPORTED]
            self.states[kept], self.deadlines[kept] = REPORTED, self.remembered_until(kept)
        _release(slots, self.keys, self.states, self._buckets, self._seed, self.spare)
        self.deadlines[slots] = NEVER


@kernel
def take_slot(spare: np.ndarray) -> int:
    """A free slot. `spare` holds the count ever used, the count freed, and a stack of those."""
    if spare[1]:
        spare[1] -= 1
        return spare[2 + spare[1]]
    spare[0] += 1
    return spare[0] - 1


@kernel
def free_slot(spare: np.ndarray, slot: int) -> None:
    spare[2 + spare[1]] = slot
    spare[1] += 1


@kernel
def detach(
    slot: int,
    keys: np.ndarray,
    records: np.ndarray,
    states: np.ndarray,
    deadlines: np.ndarray,
    spare: np.ndarray,
) -> int:
    """Move an ended conversation aside to await its row, so that its key can start another."""
    aside = take_slot(spare)
    keys[aside], records[aside] = keys[slot], records[slot]
    states[aside], deadlines[aside] = DETACHED, -1
    return aside


@kernel
def _end_hash(seed: int, address: np.ndarray, port: int) -> int:
    return mix(mix(mix(seed, address[0]), address[1]), port)


@kernel
def _bucket(key: Record, buckets: np.ndarray, seed: int) -> int:
    both = _end_hash(seed, key.address[0], key.port[0]) + _end_hash(
        seed, key.address[1], key.port[1]
    )
    return both & len(buckets) - 1


@kernel
def _is_end(key: Record, side: int, address: np.ndarray, port: int) -> bool:
    same_address = key.address[side, 1] == address[1] and key.address[side, 0] == address[0]
    return key.port[side] == port and same_address


@kernel
def _assign(
    packets: np.ndarray,
    worst_status: int,
    keys: np.ndarray,
    buckets: np.ndarray,
    seed: int,
    spare: np.ndarray,
    slots: np.ndarray,
    sides: np.ndarray,
) -> None:
    """Give each packet its conversation's slot (-1 if unusable) and its sender's side."""
    for number in range(len(packets)):
        packet = packets[number]
        if packet.status > worst_status:
            slots[number] = -1
            continue
        src, dst, src_port, dst_port = packet.src, packet.dst, packet.src_port, packet.dst_port
        bucket = _end_hash(seed, src, src_port) + _end_hash(seed, dst, dst_port) & len(buckets) - 1
        slot, side = buckets[bucket] - 1, 0  # links count from 1, so that zeroed memory is empty
        unanswered = -1  # a conversation that this packet answers, unless one suits it better
        while slot >= 0:
            key = keys[slot]
            side = 0 if _is_end(key, 0, src, src_port) else 1
            if (
                key.protocol == packet.protocol
                and _is_end(key, side, src, src_port)
                and _is_end(key, 1 - side, dst, dst_port)
            ):
                is_known = side == 0 or key.answered
                if is_known and key.network[side] == packet.network:
                    break
                if not is_known and (
                    unanswered < 0 or keys[unanswered].network[0] != packet.network
                ):
                    unanswered = slot
            slot = key.chain - 1
        if slot < 0 <= unanswered:
            slot, side = unanswered, 1
            keys[slot].network[1], keys[slot].answered = packet.network, True
        if slot < 0:
            slot, side = take_slot(spare), 0
            key = keys[slot]
            key.address[0, 0], key.address[0, 1], key.port[0] = src[0], src[1], src_port
            key.address[1, 0], key.address[1, 1], key.port[1] = dst[0], dst[1], dst_port
            key.network[0], key.answered = packet.network, False
            key.protocol, key.chain = packet.protocol, buckets[bucket]
            buckets[bucket] = slot + 1
        slots[number], sides[number] = slot, side


@kernel
def _rehash(keys: np.ndarray, states: np.ndarray, buckets: np.ndarray, seed: int) -> None:
    for slot in range(len(states)):
        if states[slot] > DETACHED:
            bucket = _bucket(keys[slot], buckets, seed)
            keys[slot].chain, buckets[bucket] = buckets[bucket], slot + 1


@kernel
def _release(
    slots: np.ndarray,
    keys: np.ndarray,
    states: np.ndarray,
    buckets: np.ndarray,
    seed: int,
    spare: np.ndarray,
) -> None:
    for number in range(len(slots) - 1, -1, -1):  # backwards, so that they are reused in order
        slot = slots[number]
        if states[slot] != DETACHED:
            bucket = _bucket(keys[slot], buckets, seed)
            before = buckets[bucket] - 1
            if before == slot:
                buckets[bucket] = keys[slot].chain
            else:
                while keys[before].chain != slot + 1:
                    before = keys[before].chain - 1
                keys[before].chain = keys[slot].chain
        states[slot] = FREE
        free_slot(spare, slot)
