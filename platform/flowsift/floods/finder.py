"""Turns one recording's packets into incidents."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from flowsift.capture.packets import Batch, PacketCounts, read_packets
from flowsift.capture.record import SECOND
from flowsift.capture.targets.watch import Watch
from flowsift.compute.threads import prefetched
from flowsift.floods.detector import Judge
from flowsift.floods.incident import QUIET, Incident, Ongoing
from flowsift.floods.rules import address_of
from flowsift.floods.samples import joined
from flowsift.io.inputs import Input

MOST_ONGOING = 256  # beyond this, one that has paused ends early, or else a new one waits
_REMEMBERED = 1 << 18  # packets, among which an attack's beginning is looked for

log = logging.getLogger(__name__)


class Finder:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._watch = judge, Watch()
        self._ongoing: dict[int, Ongoing] = {}
        self._history: deque[np.ndarray] = deque()
        self._remembered = self._now = self._full_until = 0
        self.is_overrun = False  # a flood found no room
        self._drafts: dict[int, tuple[int, Incident | None]] = {}

    def push(self, batch: Batch) -> list[Incident]:
        """The incidents that have ended."""
        return self.conclude(*self.see(batch))

    def see(self, batch: Batch) -> tuple[Batch, np.ndarray, np.ndarray]:
        """The first half of `push`, which may run ahead of the second on another thread."""
        return batch, *self._watch.see(batch.data, batch.packets)

    def conclude(self, batch: Batch, seen: np.ndarray, windows: np.ndarray) -> list[Incident]:
        confidences = self._judge(windows) if len(windows) else np.zeros(0)
        ended, done = [], 0
        if self._ongoing or confidences.any():
            for window, confidence in zip(windows, confidences.tolist(), strict=True):
                ongoing = self._owner(window, seen)
                if confidence and not (ongoing and _goes_on(ongoing, window["time"])):
                    if not ongoing and not self._has_room(int(window["time"])):
                        continue
                    self._take(seen[done : window["packet"] + 1])
                    done = window["packet"] + 1
                    ended += self._end_quiet(MOST_ONGOING - 1)
                    ongoing = self._owner(window, seen) or self._begin(batch, window, seen)
                if ongoing and _goes_on(ongoing, window["time"]):
                    ongoing.note(window, confidence)
        self._take(seen[done:])
        if batch.paused and 0 < time.time_ns() - self._now < 2 * QUIET:  # a live link is silent
            self._now = time.time_ns()
        return ended + self._end_quiet(MOST_ONGOING)

    def close(self) -> list[Incident]:
        return self._end_quiet(0)

    def so_far(self) -> list[Incident]:
        """The incidents that go on. Each is described anew once it has grown by half."""
        for target, ongoing in self._ongoing.items():
            if ongoing.size > 1.5 * self._drafts.get(target, (0, None))[0]:
                self._drafts[target] = ongoing.size, ongoing.describe(self._now)
            if draft := self._drafts[target][1]:
                draft.end = max(draft.end, ongoing.active + QUIET // 60)
        return [draft for _, draft in self._drafts.values() if draft]

    def _has_room(self, now: int) -> bool:
        if len(self._ongoing) < MOST_ONGOING:
            return True
        if now >= self._full_until:
            self._full_until = min(ongoing.active for ongoing in self._ongoing.values()) + SECOND
        self.is_overrun |= now < self._full_until
        return now >= self._full_until

    def _owner(self, window: np.ndarray, seen: np.ndarray) -> Ongoing | None:
        """A host's flood belongs to its prefix's, unless it came first."""
        own = self._ongoing.get(int(window["target"]))
        return own or self._ongoing.get(int(seen["prefix"][window["packet"]]))

    def _begin(self, batch: Batch, window: np.ndarray, seen: np.ndarray) -> Ongoing:
        target, level = int(window["target"]), "prefix" if window["is_prefix"] else "host"
        earlier = joined([part[part[level] == target] for part in self._history])
        is_taken = np.isin(earlier["host"], list(self._ongoing))
        earlier = earlier[(abs(window["time"] - earlier["time"]) < QUIET) & ~is_taken]
        self._ongoing[target] = Ongoing(batch.file, window, earlier)
        if batch.paused:
            host = address_of(seen["dst"][window["packet"]])
            log.warning("A flood has begun at %s%s", "the prefix of " * (level == "prefix"), host)
        return self._ongoing[target]

    def _take(self, packets: np.ndarray) -> None:
        if not len(packets):
            return
        self._now = int(packets["time"][-1])
        self._history.append(packets.copy() if 2 * packets.nbytes < _held(packets) else packets)
        self._remembered += len(packets)
        while self._remembered > _REMEMBERED or len(self._history) > 1024:
            self._remembered -= len(self._history.popleft())
        if not self._ongoing:
            return
        hosts, targets = packets["host"].copy(), np.array(list(self._ongoing))
        if (ongoing := self._ongoing.get(hosts[0])) and (hosts == hosts[0]).all():
            _give(ongoing, packets)  # as in a capture of one flood
            return
        owners = np.where(np.isin(hosts, targets), hosts, packets["prefix"])
        order = np.argsort(owners, kind="stable")
        firsts, ends = (np.searchsorted(owners[order], targets, side) for side in ("left", "right"))
        for ongoing, first, end in zip(self._ongoing.values(), firsts, ends, strict=True):
            if first < end:
                _give(ongoing, packets.take(order[first:end]))

    def _end_quiet(self, most: int) -> list[Incident]:
        by_silence = sorted(self._ongoing.values(), key=lambda ongoing: -ongoing.active)
        ending = [
            ongoing
            for rank, ongoing in enumerate(by_silence)
            if rank >= most or not _goes_on(ongoing, self._now)
        ]
        for ongoing in ending:
            del self._ongoing[ongoing.target]
            self._drafts.pop(ongoing.target, None)
        described = filter(None, (ongoing.describe(self._now) for ongoing in ending))
        return sorted(described, key=lambda incident: incident.start)


def _goes_on(ongoing: Ongoing, now: int | np.ndarray) -> bool | np.ndarray:
    return (ongoing.detected - QUIET < now) & (now < ongoing.active + QUIET)


def _give(ongoing: Ongoing, packets: np.ndarray) -> None:
    ongoing.prolong(packets)
    is_in_time = _goes_on(ongoing, packets["time"])
    ongoing.add(packets if np.all(is_in_time) else packets[is_in_time])


def _held(packets: np.ndarray) -> int:
    """The bytes that a view keeps alive."""
    return 0 if packets.base is None else packets.base.nbytes


def find_incidents(
    parts: Iterable[Input], tally: PacketCounts, judge: Judge, *, read_ahead: bool = False
) -> Iterator[Incident]:
    finder = Finder(judge)
    sights = map(finder.see, read_packets(parts, tally, other_protocols=True, join=False))
    for sight in prefetched(sights, 8) if read_ahead else sights:
        file = sight[0].file
        yield from finder.conclude(*sight)
    yield from finder.close()
    if finder.is_overrun:
        tally.warn(file, f"more than {MOST_ONGOING} targets were hit at once; some are left out")


def read_windows(parts: Iterable[Input], tally: PacketCounts) -> Iterator[np.ndarray]:
    watch = Watch()
    for batch in read_packets(parts, tally, other_protocols=True, join=False):
        yield watch.see(batch.data, batch.packets)[1]
