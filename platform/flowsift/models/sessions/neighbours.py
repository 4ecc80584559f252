"""Sums up each session's neighbours: its client's earlier sessions that have been reported."""

from dataclasses import dataclass

import numpy as np

from flowsift.compute.kernels import Record, kernel
from flowsift.data.sessions.clients import ALONE, Timeline
from flowsift.models.prediction import Prediction

NEIGHBOUR = np.dtype(
    [
        ("client", "i8"),
        ("start", "f8"),
        ("ends", "f8", 2),
        ("label", "i4"),
        ("confidence", "f4"),
        ("strangeness", "f4"),
        ("row", "i4"),  # in the batch, or -1 for one of an earlier batch
    ]
)
SURE = 0.99  # a session so sure by itself keeps its label
CANDIDATES = 4  # classes that a session may get; one more stands for all the rest
_AGES_S = (0.05, 1.0, 8.0, 30.0, 120.0)
_MOST_NEIGHBOURS, _MOST_STEPS = 256, 4096
# For each class, the neighbours' weight by age, how many are sure, and the surest one.
_SURE_ONES, _SUREST, _COUNT, _STRANGENESS, _WEIGHT = range(len(_AGES_S), len(_AGES_S) + 5)
FEATURES, SIGNS = _SUREST + 6, 6


@dataclass
class Evidence:
    counts: np.ndarray  # of each row's neighbours
    candidates: np.ndarray  # rows × CANDIDATES, or -1; only for unsure rows with neighbours
    features: np.ndarray  # rows × (CANDIDATES + 1) × FEATURES, the last a first guess at the score
    signs: np.ndarray  # rows × SIGNS, each growing as the row looks more unknown


def as_neighbours(timeline: Timeline, prediction: Prediction) -> np.ndarray:
    """The rows that have a client and a label."""
    rows = np.flatnonzero((timeline.clients != ALONE) & (prediction.labels >= 0))
    columns = [
        *vars(timeline).values(),
        prediction.labels,
        prediction.confidence,
        prediction.strangeness,
    ]
    neighbours = np.empty(len(rows), NEIGHBOUR)
    for name, column in zip(NEIGHBOUR.names or (), columns, strict=False):
        neighbours[name] = column[rows]
    neighbours["row"] = rows
    return neighbours


def gather(neighbours: np.ndarray, probabilities: np.ndarray) -> Evidence:
    """For the rows of a batch, from `neighbours` that hold them and any earlier ones."""
    (rows, classes), order = (
        probabilities.shape,
        np.lexsort((neighbours["start"], neighbours["client"])),
    )
    found = (
        np.zeros(rows, np.int32),
        np.full((rows, CANDIDATES), -1, np.int32),
        np.zeros((rows, CANDIDATES + 1, FEATURES), np.float32),
        np.zeros((rows, SIGNS), np.float32),
    )
    sums, touched = np.zeros((classes, _WEIGHT + 1), np.float32), np.empty(classes + 1, np.int64)
    _gather(neighbours.take(order), np.ascontiguousarray(probabilities), sums, touched, found)
    return Evidence(*found)


@kernel
def _gather(
    sessions: np.ndarray,
    probabilities: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
    found: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    counts, candidates, features, signs = found
    for place in range(len(sessions)):
        own, row = sessions[place], sessions[place].row
        if row < 0:
            continue
        count, classes = _sum_by_class(sessions, place, sums, touched)
        counts[row] = count
        if count:
            _describe_strangeness(own, count, sums, touched[:classes], signs[row])
        if count and own.confidence < SURE:
            _describe_candidates(probabilities[row], count, sums, candidates[row], features[row])
        for label in touched[:classes]:
            sums[label] = 0


@kernel
def _sum_by_class(
    sessions: np.ndarray, place: int, sums: np.ndarray, touched: np.ndarray
) -> tuple[int, int]:
    """Returns the counts of neighbours and of their classes, which it lists in `touched`."""
    own, count, classes, age = sessions[place], 0, 0, 0
    for before in range(place - 1, max(place - _MOST_STEPS, -1), -1):
        other = sessions[before]
        elapsed = own.start - other.start
        if other.client != own.client or elapsed > _AGES_S[-1] or count == _MOST_NEIGHBOURS:
            break
        # One that would be reported later, from a file or live, cannot count in either.
        if other.ends[0] > own.ends[0] or other.ends[1] > own.ends[1]:
            continue
        while elapsed > _AGES_S[age]:
            age += 1
        of_class, weight = sums[other.label], other.confidence**2
        touched[classes] = other.label
        count, classes = count + 1, classes + (of_class[_COUNT] == 0)
        of_class[age] += weight
        of_class[_WEIGHT] += weight if age < len(_AGES_S) - 1 else weight / 4
        of_class[_SURE_ONES] += other.confidence >= SURE
        of_class[_SUREST] = max(of_class[_SUREST], other.confidence)
        of_class[_COUNT] += 1
        of_class[_STRANGENESS] += other.strangeness
    return count, classes


@kernel
def _describe_strangeness(
    own: Record, count: int, sums: np.ndarray, classes: np.ndarray, signs: np.ndarray
) -> None:
    total = most = np.float32(0)
    for label in classes:
        total, most = total + sums[label, _STRANGENESS], max(most, sums[label, _WEIGHT])
    alike = sums[own.label]
    signs[0] = own.strangeness
    signs[1] = (total + own.strangeness) / (count + 1)
    signs[2] = (alike[_STRANGENESS] + own.strangeness) / (alike[_COUNT] + 1)
    signs[3] = 1 - (most + own.confidence**2) / (count + 1)
    signs[4] = 1 - (alike[_WEIGHT] + own.confidence**2) / (count + 1)
    signs[5] = 1 / (1 + alike[_SURE_ONES] + (own.confidence >= SURE))


@kernel
def _describe_candidates(
    probabilities: np.ndarray,
    count: int,
    sums: np.ndarray,
    candidates: np.ndarray,
    features: np.ndarray,
) -> None:
    guesses, rest = features[:, -1], np.float32(1)
    for label in range(len(probabilities)):
        guess, at = probabilities[label] * (1 + 16 * sums[label, _WEIGHT]) + 1e-30, CANDIDATES
        while at and guess > guesses[at - 1]:
            if at < CANDIDATES:
                candidates[at], guesses[at] = candidates[at - 1], guesses[at - 1]
            at -= 1
        if at < CANDIDATES:
            candidates[at], guesses[at] = label, guess
    for at in range(CANDIDATES + 1):
        out, label = features[at], candidates[at] if at < CANDIDATES else -1
        probability = probabilities[label] if label >= 0 else max(rest, np.float32(0))
        rest -= probability
        weight = sums[label, _WEIGHT] if label >= 0 else np.float32(0)
        for feature in range(_SUREST + 1 if weight else 0):
            out[feature] = np.log(np.float32(1) + sums[label, feature])
        logarithm = np.log(probability + np.float32(1e-9))
        out[-5], out[-4], out[-3] = np.log(np.float32(1 + count)), weight / (1 + count), probability
        out[-2], out[-1] = logarithm / 4, (logarithm + np.log(np.float32(1 + 16 * weight))) / 4
