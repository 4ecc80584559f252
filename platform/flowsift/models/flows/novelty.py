"""Flags flows that lie far from every training flow of the class that they were given."""

from dataclasses import dataclass

import numpy as np

from flowsift.compute.kernels import fused_kernel
from flowsift.data.groups import balanced_sample

_EXAMPLES = 4096
_BLOCK = 32  # examples compared at once


@dataclass
class FlowNovelty:
    examples: (
        np.ndarray
    )  # blocks × features × 32 scaled training flows, in the order of their classes
    starts: np.ndarray  # the block at which each class begins, and the end
    threshold: np.ndarray

    @classmethod
    def fit(
        cls,
        scaled: np.ndarray,
        labels: np.ndarray,
        is_validation: np.ndarray,
        rate: float,
        seed: int,
    ) -> "FlowNovelty":
        """The threshold flags `rate` of the validation rows."""
        training = np.flatnonzero(~is_validation)
        rows = training[balanced_sample(labels[training], _EXAMPLES, np.random.default_rng(seed))]
        by_class = [rows[labels[rows] == label] for label in range(labels.max() + 1)]
        blocks = [np.resize(own, (-(-len(own) // _BLOCK), _BLOCK)) for own in by_class]
        examples = np.ascontiguousarray(scaled[:, np.concatenate(blocks)].transpose(1, 0, 2))
        novelty = cls(examples, np.cumsum([0, *map(len, blocks)]), np.zeros(1, np.float32))
        held = np.flatnonzero(is_validation)
        held = held[:: len(held) // 20_000 + 1]
        distances = novelty._distances(scaled[:, held], labels[held])
        novelty.threshold[0] = np.quantile(distances, 1 - rate, method="higher") if rate else np.inf
        return novelty

    def strangeness(self, scaled: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """0 for a known flow. For the others it nears 1 as they lie further off."""
        distances, threshold = self._distances(scaled, labels), self.threshold[0]
        far = np.flatnonzero(distances > threshold)
        strangeness = np.zeros(len(labels), np.float32)
        strangeness[far] = (distances[far] - threshold) / distances[far]
        return strangeness

    def typical(self, count: int) -> np.ndarray:
        """Scaled training flows, drawn evenly from the classes: count × features."""
        turns = np.arange(count)
        return self.examples[self.starts[turns % (len(self.starts) - 1)], :, turns % _BLOCK]

    def _distances(self, scaled: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if self.examples.shape[1:] != (len(scaled), _BLOCK):
            raise ValueError("the examples have the wrong shape")
        distances = np.empty(len(labels), np.float32)
        bounds = self.starts.clip(0, len(self.examples))
        rows, sums = np.ascontiguousarray(scaled.T), np.empty(_BLOCK, np.float32)
        starts, stops = bounds[labels], bounds[labels + 1]
        _nearest(rows, self.examples, starts, stops, self.threshold[0], sums, distances)
        return distances


@fused_kernel
def _nearest(
    rows: np.ndarray,
    examples: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    near_enough: float,
    sums: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Manhattan distance to the nearest example, or to the first that is near enough."""
    for row in range(len(rows)):
        best = np.float32(np.inf)
        for block in range(starts[row], stops[row]):
            for place in range(len(sums)):
                sums[place] = 0
            for feature in range(rows.shape[1]):
                value, values = rows[row, feature], examples[block, feature]
                for place in range(len(sums)):
                    sums[place] += abs(values[place] - value)
            for place in range(len(sums)):
                best = min(best, sums[place])
            if best <= near_enough:
                break
        distances[row] = best
