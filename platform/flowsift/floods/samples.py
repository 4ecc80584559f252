"""What is kept of the packets of an incident, in bounded memory however long it lasts."""

import numpy as np

from flowsift.capture.record import SECOND
from flowsift.capture.targets import records as r
from flowsift.compute.hashing import hash_rows

_MOST = 16_384
_STEP = SECOND // 10


class Sample:
    """Every packet, or one in `weight`, chosen by a hash of its number."""

    def __init__(self) -> None:
        self.weight, self.total = 1, 0
        self._parts, self._hashes = [np.zeros(0, r.SEEN)], [np.zeros(0, np.int64)]

    @property
    def packets(self) -> np.ndarray:
        self._parts = [joined(self._parts)]
        return self._parts[0]

    def add(self, packets: np.ndarray) -> None:
        self._keep(packets, hash_rows([np.arange(self.total, self.total + len(packets))]))
        self.total += len(packets)

    def _keep(self, packets: np.ndarray, hashes: np.ndarray) -> None:
        self._append(packets, hashes)
        if sum(map(len, self._hashes)) > _MOST or len(self._hashes) > 256:
            self._compact()

    def _append(self, packets: np.ndarray, hashes: np.ndarray) -> None:
        kept = np.flatnonzero(hashes >> 32 & self.weight - 1 == 0)
        self._parts.append(packets.take(kept))
        self._hashes.append(hashes[kept])

    def _compact(self) -> None:
        hashes, firsts = np.unique(np.concatenate(self._hashes), return_index=True)
        while np.count_nonzero(hashes >> 32 & self.weight - 1 == 0) > 0.9 * _MOST:
            self.weight *= 2
        packets, self._parts, self._hashes = self.packets.take(firsts), [], []
        self._append(packets, hashes)


class Senders(Sample):
    """A packet of each kind from every source, or from one source in `weight`."""

    def add(self, packets: np.ndarray) -> None:
        self._keep(packets, _source_hashes(packets) ^ packets["kind"])

    def count(self, is_match: np.ndarray) -> int:
        return len(np.unique(_source_hashes(self.packets[is_match]))) * self.weight


class Volume:
    """Packets and bytes of each kind, in each tenth of a second."""

    def __init__(self) -> None:
        self._parts = [np.zeros((3, 0), np.int64)]

    def add(self, packets: np.ndarray) -> None:
        self._parts.append(_binned(packets, 1))
        if len(self._parts) > 256:
            self._parts = [_summed(np.concatenate(self._parts, axis=1))]

    def of_attack(
        self, kinds: np.ndarray, spared: np.ndarray, weight: int, start: int, end: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """In all, and in the busiest second. Only the `spared` of these kinds are an estimate."""
        bins = np.concatenate([*self._parts, _binned(spared, -weight)], axis=1)
        bins[0], kind = divmod(bins[0], len(r.KINDS))
        is_own = np.isin(kind, kinds) & (start // _STEP <= bins[0]) & (bins[0] <= end // _STEP)
        steps, *sums = _summed(bins[:, is_own])
        running = np.pad(np.cumsum(sums, axis=1), ((0, 0), (1, 0)))
        seconds = running[:, np.searchsorted(steps, steps + SECOND // _STEP)] - running[:, :-1]
        return running[:, -1].clip(0), seconds.max(axis=1, initial=0)


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """As bytes, which NumPy copies many times faster than records."""
    if len(parts) == 1:
        return parts[0]
    content = [np.zeros(0, np.uint8), *(part.view(np.uint8) for part in parts)]
    return np.concatenate(content).view(r.SEEN)


def _binned(packets: np.ndarray, weight: int) -> np.ndarray:
    keys = packets["time"] // _STEP * len(r.KINDS) + packets["kind"]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))  # a flood comes in long runs
    sizes = np.add.reduceat(packets["size"].astype(np.int64), starts)
    runs = keys[starts], weight * np.diff(starts, append=len(keys)), weight * sizes
    return _summed(np.stack(runs))


def _summed(bins: np.ndarray) -> np.ndarray:
    keys, index = np.unique(bins[0], return_inverse=True)
    return np.stack([keys, *(np.bincount(index, each).astype(np.int64) for each in bins[1:])])


def _source_hashes(packets: np.ndarray) -> np.ndarray:
    return hash_rows([packets["src"]])
