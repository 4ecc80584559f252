"""Flags sessions unlike any in training.

A session is sketched by MinHash over its byte 4-grams and over its packet sizes. The distance of
two is one less the mean of those Jaccard similarities. A session is known if it is within the reach
of a training session, and that is short for one which other files repeat almost exactly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flowsift.capture.compiled import kernel
from flowsift.data.splits import balanced_sample, sample_weights
from flowsift.data.views import Sessions
from flowsift.experts.ngrams import byte_tokens
from flowsift.experts.sizes import size_tokens

_BINS = 128
_EXAMPLES = 8192
_SPREADS = 6  # an example reaches this many times as far as its second neighbour
_LEAST_REACH = 0.02  # of the usual reach
_EDGE = 1.00001  # so that rounding does not put a row that set the reach beyond it


@dataclass
class SessionNovelty:
    examples: np.ndarray  # sketches of training sessions, in the order of their classes
    starts: np.ndarray  # where each class's examples begin
    reach: np.ndarray  # of each example

    @classmethod
    def fit(
        cls, sessions: Sessions, labels: np.ndarray, groups: np.ndarray, rate: float, seed: int
    ) -> "SessionNovelty":
        """`rate` of the rows are out of reach when each is judged without its own group."""
        rows = balanced_sample(labels, _EXAMPLES, np.random.default_rng(seed))
        rows = rows[np.argsort(labels[rows], kind="stable")]
        examples, own = _sketch(sessions[rows]), labels[rows]
        starts = np.searchsorted(own, np.arange(labels.max() + 1))
        weights = sample_weights(labels, rows)

        def measure(reach: np.ndarray, near_enough: float) -> tuple[float, np.ndarray]:
            """The distance that `rate` of the rows exceed, and each row's second distance."""
            found = cls(examples, starts, reach)._two_nearest(
                examples, own, near_enough, groups[rows]
            )
            limit = np.quantile(found[:, 0], 1 - rate, method="inverted_cdf", weights=weights)
            return max(float(limit), 1 / (4 * _BINS)), found[:, 1]

        usual, spreads = measure(np.ones(len(rows), np.float32), -1.0)
        usual = min(usual, 1)
        reach = np.minimum(_SPREADS * spreads + _LEAST_REACH * usual, usual)
        return cls(examples, starts, reach * (measure(reach, 0.0)[0] if rate else np.inf))

    def is_unknown(self, sessions: Sessions, labels: np.ndarray) -> np.ndarray:
        if self.examples.shape != (len(self.reach), 2, _BINS):
            raise ValueError("the sketches have the wrong shape")
        return self._two_nearest(_sketch(sessions), labels, _EDGE)[:, 0] > _EDGE

    def _two_nearest(
        self,
        sketches: np.ndarray,
        labels: np.ndarray,
        near_enough: float,
        groups: np.ndarray | None = None,
    ) -> np.ndarray:
        """`groups` are given when the sketches are the examples themselves."""
        distances = np.full((len(sketches), 2), np.inf, np.float32)
        groups = np.zeros(0, np.int64) if groups is None else groups.astype(np.int64)
        starts = self.starts[labels]
        _nearest(sketches, self.examples, self.reach, groups, starts, near_enough, distances)
        return distances


def _sketch(sessions: Sessions) -> np.ndarray:
    sketches = np.zeros((len(sessions), 2, _BINS), np.uint8)
    for view, tokens in enumerate((byte_tokens(sessions), size_tokens(sessions))):
        _min_hash(*tokens, view, sketches, np.empty(_BINS, np.uint32))
    sketches[sessions.length == 0, 0] = 0
    return sketches


@kernel
def _min_hash(
    tokens: np.ndarray, starts: np.ndarray, view: int, sketches: np.ndarray, highest: np.ndarray
) -> None:
    """One byte of each bin's extreme token; 0 stands for an empty bin."""
    for row in range(len(sketches)):
        for place in range(_BINS):
            highest[place] = 0
        for token in tokens[starts[row] : starts[row + 1]]:
            highest[token % _BINS] = max(highest[token % _BINS], token)
        for place in range(_BINS):
            sketches[row, view, place] = 1 + (highest[place] >> 7) % 255 if highest[place] else 0


@kernel
def _jaccard(first: np.ndarray, second: np.ndarray) -> Any:
    shared = either = np.uint8(0)
    for place in range(_BINS):
        shared = np.uint8(shared + ((first[place] == second[place]) & (first[place] != 0)))
        either = np.uint8(either + (first[place] | second[place] != 0))
    return np.float32(shared) / np.float32(either + (either == 0))


@kernel
def _nearest(
    sketches: np.ndarray,
    examples: np.ndarray,
    reach: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    near_enough: float,
    distances: np.ndarray,
) -> None:
    """The two least distances, in reaches, to examples of another group. The search begins with the
    row's own class, and stops at one that is near enough, so a familiar session costs little."""
    for row in range(len(sketches)):
        payload, sizes = sketches[row, 0], sketches[row, 1]
        best, second = distances[row, 0], distances[row, 1]
        views = np.float32(max(_jaccard(payload, payload) + _jaccard(sizes, sizes), 1))
        other = starts[row] % len(examples)
        for _ in range(len(examples)):
            if best <= near_enough or second <= 0:
                break
            if not len(groups) or groups[other] != groups[row]:
                similarity = _jaccard(payload, examples[other, 0])
                similarity += _jaccard(sizes, examples[other, 1])
                distance = (views - similarity) / (views * reach[other])
                best, second = min(best, distance), min(second, max(best, distance))
            other = other + 1 if other + 1 < len(examples) else 0
        distances[row, 0], distances[row, 1] = best, second
