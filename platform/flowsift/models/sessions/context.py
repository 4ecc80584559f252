"""Lets a client's earlier sessions weigh in on a session's label and its `unknown` flag."""

from dataclasses import dataclass, replace

import numpy as np

from flowsift.compute.kernels import dense, fused_kernel
from flowsift.compute.probabilities import softmax
from flowsift.data.sessions.clients import Timeline
from flowsift.models.prediction import Prediction
from flowsift.models.sessions.neighbours import (
    CANDIDATES,
    FEATURES,
    NEIGHBOUR,
    Evidence,
    as_neighbours,
    gather,
)
from flowsift.models.sessions.novelty import HeldOut, fit_flag, weighed

_REMEMBERED = 1 << 16  # sessions, of all clients together
_HIDDEN, _STEPS, _BATCH = 16, 1200, 512
# People record one app at a time, so clients are also laid over one another: how many, and within
# how many seconds they start.
_OVERLAYS = ((1, 0), (1, 0), (3, 10), (3, 10), (10, 10), (10, 300), (100, 10))
_FEWEST_ROWS = 20  # with neighbours; with fewer, every session is judged alone


@dataclass
class Context:
    hidden: np.ndarray  # (FEATURES + 1) × units of a network that corrects each first guess
    output: np.ndarray
    flag: np.ndarray  # weights of the signs of an unknown session

    @classmethod
    def fit(cls, held: HeldOut, rate: float, seed: int) -> "Context | None":
        timelines = [held.timeline.overlaid(*each, seed + n) for n, each in enumerate(_OVERLAYS)]
        found = [_evidence(timeline, held.known) for timeline in timelines]
        if np.count_nonzero(found[0].counts) < _FEWEST_ROWS:
            return None
        return cls(*_fit_network(found, held.labels, seed), _fit_flag(held, timelines, found, rate))

    def revised(self, prediction: Prediction, evidence: Evidence) -> Prediction:
        labels, confidence = prediction.labels.copy(), prediction.confidence.copy()
        rows = np.flatnonzero(evidence.candidates[:, 0] >= 0)
        candidates, scores = (
            evidence.candidates[rows],
            np.empty((len(rows), CANDIDATES + 1), np.float32),
        )
        _score(
            evidence.features, rows, self.hidden, self.output, np.empty(_HIDDEN, np.float32), scores
        )
        scores[:, :-1][candidates < 0] = -np.inf
        best, each = scores[:, :-1].argmax(axis=1), np.arange(len(rows))
        labels[rows] = candidates[each, best]
        confidence[rows] = softmax(scores)[each, best].astype(np.float64).round(4)
        strangeness = np.where(
            evidence.counts > 0, weighed(evidence.signs, self.flag), prediction.strangeness
        )
        return replace(prediction, labels=labels, confidence=confidence, strangeness=strangeness)


class Neighbourhood:
    """One stream's latest sessions."""

    def __init__(self, context: Context) -> None:
        self._context, self._earlier = context, np.zeros(0, NEIGHBOUR)

    def revised(self, timeline: Timeline, prediction: Prediction) -> Prediction:
        new, earlier = as_neighbours(timeline, prediction), self._earlier
        if not len(new):
            return prediction
        related = earlier[np.isin(earlier["client"], new["client"])]
        evidence = gather(np.concatenate([related, new]), prediction.probabilities)
        new["row"] = -1
        self._earlier = np.concatenate([earlier, new])[-_REMEMBERED:]
        return self._context.revised(prediction, evidence)


def _evidence(timeline: Timeline, prediction: Prediction) -> Evidence:
    return gather(as_neighbours(timeline, prediction), prediction.probabilities)


def _fit_flag(
    held: HeldOut, timelines: list[Timeline], found: list[Evidence], rate: float
) -> np.ndarray:
    """It learns from clients as recorded, and from mixed ones in which every third is unknown."""
    known = [each.signs[each.counts > 0] for each in found]
    left_out = _evidence(timelines[0], held.left_out)
    unknown = left_out.signs[left_out.counts > 0]
    is_unknown, rows = timelines[0].clients % 3 == 0, np.arange(len(held.labels))
    some = Prediction.concatenate([held.known, held.left_out])[rows + len(rows) * is_unknown]
    mixed = _evidence(timelines[2], some)
    among = [mixed.signs[(mixed.counts > 0) & side] for side in (~is_unknown, is_unknown)]
    return fit_flag(np.r_[known[0], among[0]], np.r_[unknown, among[1]], known, rate, unknown)


def _fit_network(
    found: list[Evidence], labels: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The fewer the rows, the less it may stray from the first guess."""
    import torch

    from flowsift.compute.torch_threads import one_thread

    used = [each.candidates[:, 0] >= 0 for each in found]
    pairs = list(zip(found, used, strict=True))
    features = torch.tensor(np.concatenate([each.features[rows] for each, rows in pairs]))
    candidates = np.concatenate([each.candidates[rows] for each, rows in pairs])
    is_true = candidates == np.concatenate([labels[rows] for rows in used])[:, None]
    truth = torch.tensor(np.where(is_true.any(axis=1), is_true.argmax(axis=1), CANDIDATES))
    closed = torch.tensor(np.pad(candidates < 0, ((0, 0), (0, 1))))
    random = np.random.default_rng(seed)
    start = random.normal(0, FEATURES**-0.5, (FEATURES + 1, _HIDDEN)).astype(np.float32)
    hidden, output = (
        torch.tensor(start, requires_grad=True),
        torch.zeros(_HIDDEN, requires_grad=True),
    )
    optimizer = torch.optim.Adam([hidden, output], fused=True)
    steps, pull = min(_STEPS, len(truth) // 8), 1 / max(len(truth) / len(found), 1)
    with one_thread():
        for step in range(steps):
            rows = torch.tensor(random.integers(len(truth), size=_BATCH))
            own = features[rows]
            scores = (own @ hidden[:-1] + hidden[-1]).relu() @ output + 4 * own[..., -1]
            loss = torch.nn.functional.cross_entropy(
                scores.masked_fill(closed[rows], -1e4), truth[rows]
            )
            optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / steps)
            optimizer.zero_grad()
            (loss + pull * (hidden.square().sum() + output.square().sum()) / 4).backward()
            optimizer.step()
    return hidden.detach().numpy(), output.detach().numpy()


@fused_kernel
def _score(
    features: np.ndarray,
    rows: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
    units: np.ndarray,
    scores: np.ndarray,
) -> None:
    for place in range(len(rows)):
        for candidate in range(CANDIDATES + 1):
            own = features[rows[place], candidate]
            dense(own, hidden, units)
            total = 4 * own[-1]
            for unit in range(len(units)):
                total += max(units[unit], np.float32(0)) * output[unit]
            scores[place, candidate] = total
