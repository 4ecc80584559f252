"""Copes with times that are out of order: late packets, wrong times, and clocks set back."""

import numpy as np

from flowsift.capture.record import SECOND, SYN, TCP, USABLE
from flowsift.compute.kernels import Record, kernel

JUMP = SECOND  # a smaller step back is only packets stored out of order
LATE_SYN = 120 * SECOND  # how long before its place in the file a SYN may have been sent
_FAR_BEHIND = 600 * SECOND
_WITNESSES = 8  # on each side of a packet, whose order shows that its own time is wrong


class Clock:
    """Follows the times of one recording, and says once what is wrong with them."""

    def __init__(self) -> None:
        self._recent = np.zeros(0, np.int64)
        self._told: set[str] = set()

    def steady(self, packets: np.ndarray, before: int) -> list[str]:
        """Mend a batch in place. Returns notices, which number its packets on from `before`."""
        notices = {}
        if not _is_in_order(packets, self._recent):
            notices = self._mend(packets, before)
        self._recent = np.append(self._recent, packets["time"][-_WITNESSES:])[-_WITNESSES:]
        untold = [text for kind, text in notices.items() if kind not in self._told]
        self._told.update(notices)
        return untold

    def _mend(self, packets: np.ndarray, before: int) -> dict[str, str]:
        held, notices = len(self._recent), {}
        times = np.append(self._recent, packets["time"])
        for place, error in correct_strays(times, held)[:1]:
            notices["stray"] = (
                f"the time of packet {before + place - held + 1} is {abs(error) / SECOND:.1f} s"
                f" {'ahead of' if error > 0 else 'behind'} those around it, so it takes theirs"
            )
        packets["time"] = times[held:]
        _move_late(packets)
        steps = np.diff(np.append(self._recent, packets["time"]))
        for place in np.flatnonzero(steps < -JUMP)[:1].tolist():
            notices["jump"] = (
                f"the clock jumps back {-steps[place] / SECOND:.1f} s at packet"
                f" {before + place - held + 2}; durations and gaps leave out such jumps"
            )
        return notices


@kernel
def _is_in_order(packets: np.ndarray, recent: np.ndarray) -> bool:
    previous = recent[-1] if len(recent) else 0
    for number in range(len(packets)):
        if packets[number].time < previous:
            return False
        previous = packets[number].time
    return True


def correct_strays(times: np.ndarray, start: int = 0) -> list[tuple[int, int]]:
    """Give a lone time that is far from its neighbours' one of theirs. Returns place and error."""
    steps, strays = np.diff(times), []
    ahead, behind = np.flatnonzero(steps < -JUMP), np.flatnonzero(steps < -_FAR_BEHIND) + 1
    for place in np.union1d(ahead, behind).tolist():
        earlier = times[max(place - _WITNESSES, 0) : place]
        later = times[place + 1 : place + 1 + _WITNESSES]
        others = np.concatenate([earlier, later])
        if place < start or len(others) < 2 or not len(later) or np.diff(others).min() < -JUMP:
            continue
        right = earlier[-1] if len(earlier) else later[0]
        if not right - _FAR_BEHIND <= times[place] <= later[0] + max(later[0] - right, JUMP):
            strays.append((place, int(times[place] - right)))
            times[place] = right
    return strays


def _move_late(packets: np.ndarray) -> None:
    """Put back a packet that was stored late. A run of them is a clock set back, unless of SYNs."""
    times = packets["time"]
    latest = np.maximum.accumulate(times)
    lag, run = latest - times, np.cumsum(times == latest)
    is_syn = (packets["flags"] & SYN > 0) & (packets["protocol"] == TCP)
    is_syn &= (packets["status"] == USABLE) & (lag <= LATE_SYN)
    is_alone = (np.bincount(run)[run] == 2) & (lag <= JUMP)
    moves = (lag > 0) & (is_alone | (np.bincount(run, (lag > 0) & ~is_syn)[run] == 0))
    if moves.any():
        order = np.argsort(np.where(moves, times, latest), kind="stable")
        rows = np.flatnonzero(order != np.arange(len(order)))
        packets[rows] = packets[order[rows]]


@kernel
def advance(record: Record, time: int) -> int:
    """How long a conversation was silent before this packet, which is never negative.

    `last` is its highest time so far. `previous` falls behind that while the clock is set back.
    """
    if time >= record.last:
        silence = time - record.last
        record.last = record.previous = time
    elif record.previous < record.last or time < record.last - JUMP:
        silence = max(time - record.previous, 0)
        record.previous = time
    else:
        silence = 0
    return silence
