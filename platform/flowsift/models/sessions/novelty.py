"""Flags sessions of classes that training lacked. docs/evidence.md gives the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from flowsift.config import Config
from flowsift.data.sessions.clients import Timeline
from flowsift.data.sessions.views import Sessions
from flowsift.data.splits import Split
from flowsift.experts.bag import Tokens
from flowsift.models.prediction import Prediction
from flowsift.models.sessions.familiarity import remember, unseen, view_tokens
from flowsift.models.sessions.hosts import host_numbers, host_scores

_SPREAD = 4  # log-odds that make a strangeness of 0.76
_PULL = 3.0  # of each weight towards `_USUAL_WEIGHT`, in rows
_USUAL_WEIGHT = 0.2


@dataclass
class HeldOut:
    """Rows as the model would see them; and as it would had it never learned their class."""

    labels: np.ndarray
    known: Prediction
    left_out: Prediction
    timeline: Timeline


@dataclass
class SessionNovelty:
    seen: np.ndarray  # the Bloom filter
    weights: np.ndarray  # of the signs, and last the bias; they give 0 at the threshold
    host_limit: np.ndarray  # the largest score of a known host

    @classmethod
    def fit(
        cls,
        sessions: Sessions,
        split: Split,
        rows: np.ndarray,
        probabilities: np.ndarray,
        rate: float,
    ) -> tuple["SessionNovelty", HeldOut]:
        """`probabilities` are those of `rows`, from experts that did not learn from them."""
        labels, timeline = split.train.labels.astype(np.int64), Timeline.of(split.train.table)
        views, own = view_tokens(sessions, shareable=True), view_tokens(sessions[rows])
        # Each half of a class's time is held against the other, as later traffic will be.
        is_late = _in_later_half(labels, split.groups, timeline.starts)
        halves = [remember(views, np.where(side, labels, -1)) for side in (is_late, ~is_late)]
        others = probabilities.astype(np.float64) + 1e-30
        others[np.arange(len(rows)), labels[rows]] = 0
        cases = probabilities, (others / others.sum(axis=1, keepdims=True)).astype(np.float32)
        signs = []
        for case in cases:
            early, late = (_signs(bits, own, case, case.argmax(axis=1)) for bits in halves)
            signs.append(np.where(is_late[rows, None], late, early))
        weights = fit_flag(signs[0], signs[1], [signs[0]], rate)
        known, left_out = map(partial(_prediction, weights), cases, signs)
        hosts = host_scores(known.strangeness, host_numbers(split.train.table)[rows])
        novelty = cls(remember(views, labels), weights, np.array([_limit(hosts, rate)], np.float32))
        return novelty, HeldOut(labels[rows], known, left_out, timeline[rows])

    def strangeness(
        self, sessions: Sessions, probabilities: np.ndarray, labels: np.ndarray, config: Config
    ) -> np.ndarray:
        """From -1 to 1, and above 0 for an unknown session."""
        return _squashed(
            _signs(self.seen, view_tokens(sessions), probabilities, labels), self.weights
        )


def fit_flag(
    known: np.ndarray, unknown: np.ndarray, limiting: Sequence[np.ndarray], rate: float
) -> np.ndarray:
    """Logistic weights, under which at most `rate` of each set of `limiting` rows is above 0.

    No weight is negative, so a view that is missing or hidden never makes a row stranger.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    rows = np.r_[known, unknown].astype(np.float64)
    is_unknown, spread = np.arange(len(rows)) >= len(known), np.maximum(rows.std(axis=0), 0.05)
    scaled = np.c_[(rows - rows.mean(axis=0)) / spread, np.ones(len(rows))]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, drift = scaled @ weights, np.r_[weights[:-1] - _USUAL_WEIGHT, 0]
        total = np.logaddexp(0, np.where(is_unknown, -odds, odds)).sum() + _PULL * drift @ drift
        return total, (expit(odds) - is_unknown) @ scaled + 2 * _PULL * drift

    bounds = [(0, None)] * len(spread) + [(None, None)]
    weights = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x[:-1] / spread
    return np.r_[weights, -max(_limit(each @ weights, rate) for each in limiting)].astype(
        np.float32
    )


def weighed(signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (signs * weights[:-1]).sum(axis=1) + weights[-1]  # not BLAS, whose sums vary by batch


def _prediction(weights: np.ndarray, probabilities: np.ndarray, signs: np.ndarray) -> Prediction:
    experts = np.zeros(len(signs), int)
    return Prediction.of(probabilities, lambda _: _squashed(signs, weights), experts)


def _squashed(signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.tanh(weighed(signs, weights) / _SPREAD)


def _limit(scores: np.ndarray, rate: float) -> float:
    # With a margin, so that rounding does not put a row that set the limit beyond it.
    return float(np.quantile(scores, 1 - rate, method="higher")) + 1e-3 if rate else np.inf


def _signs(
    bits: np.ndarray, views: list[Tokens], probabilities: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Each grows as a row looks less like its class."""
    doubt = 1 - probabilities[np.arange(len(labels)), labels]
    return np.c_[unseen(bits, views, labels), doubt, np.log(doubt + np.float32(1e-4))]


def _in_later_half(labels: np.ndarray, groups: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """By whole groups, unless a class has only one."""
    is_late, times = np.zeros(len(labels), bool), np.nan_to_num(starts)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.argsort(times[rows], kind="stable")]
        _, firsts, index = np.unique(groups[rows], return_index=True, return_inverse=True)
        places = firsts[index] if len(firsts) > 1 else np.arange(len(rows))
        is_late[rows] = places >= max(np.median(places), 1)
    return is_late
