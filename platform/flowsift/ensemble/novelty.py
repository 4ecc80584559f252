"""Flags sessions unlike any in training.

A session is sketched by MinHash over its byte 4-grams and over its packet sizes. Its distance is
one less the mean of the two Jaccard similarities to the nearest training session.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flowsift.capture.compiled import kernel
from flowsift.data.splits import balanced_sample
from flowsift.data.views import Sessions
from flowsift.experts.ngrams import byte_tokens
from flowsift.experts.sizes import size_tokens

_BINS = 128
_EXAMPLES = 8192


@dataclass
class SessionNovelty:
    examples: np.ndarray  # sketches of training sessions, in the order of their classes
    starts: np.ndarray  # where each class's examples begin
    threshold: np.ndarray

    @classmethod
    def fit(
        cls, sessions: Sessions, labels: np.ndarray, groups: np.ndarray, rate: float, seed: int
    ) -> "SessionNovelty":
        """The threshold flags `rate` of the rows when each is judged without its own group."""
        rows = balanced_sample(labels, _EXAMPLES, np.random.default_rng(seed))
        rows = rows[np.argsort(labels[rows], kind="stable")]
        examples, starts = (
            _sketch(sessions[rows]),
            np.searchsorted(labels[rows], np.arange(labels.max() + 1)),
        )
        distances, own = np.empty(len(rows), np.float32), groups[rows].astype(np.int64)
        _nearest(
            examples,
            own,
            examples,
            own,
            starts[labels[rows]],
            np.zeros(len(rows), np.float32),
            distances,
        )
        # The sample is balanced, so each row stands for its class's share.
        weights = (np.bincount(labels) / np.bincount(labels[rows]))[labels[rows]]
        threshold = np.quantile(distances, 1 - rate, method="inverted_cdf", weights=weights)
        return cls(examples, starts, np.array([threshold if rate else np.inf], np.float32))

    def is_unknown(self, sessions: Sessions, labels: np.ndarray) -> np.ndarray:
        if self.examples.shape[1:] != (2, _BINS):
            raise ValueError("the sketches have the wrong shape")
        limits = self.threshold.repeat(len(sessions))
        distances, nobody = np.empty(len(sessions), np.float32), np.full(len(sessions), -1)
        _nearest(
            _sketch(sessions),
            nobody,
            self.examples,
            np.zeros(len(self.examples), np.int64),
            self.starts[labels],
            limits,
            distances,
        )
        return distances > limits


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
    groups: np.ndarray,
    examples: np.ndarray,
    example_groups: np.ndarray,
    starts: np.ndarray,
    near_enough: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Distance to the nearest example of another group. The search begins with the row's own
    class, and stops at one that is near enough, so a familiar session costs little."""
    for row in range(len(sketches)):
        payload, sizes, best = sketches[row, 0], sketches[row, 1], np.float32(1)
        views = np.float32(max(_jaccard(payload, payload) + _jaccard(sizes, sizes), 1))
        other = starts[row] % len(examples)
        for _ in range(len(examples)):
            if best <= near_enough[row]:
                break
            if example_groups[other] != groups[row]:
                similarity = _jaccard(payload, examples[other, 0]) + _jaccard(
                    sizes, examples[other, 1]
                )
                best = min(best, np.float32(1 - similarity / views))
            other = other + 1 if other + 1 < len(examples) else 0
        distances[row] = best
