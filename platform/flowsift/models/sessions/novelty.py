"""Flags sessions of classes that training lacked. docs/evidence.md gives the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from flowsift.compute.arrow import factorize, to_arrow
from flowsift.config import Config
from flowsift.data.sessions.clients import Timeline
from flowsift.data.sessions.views import Sessions
from flowsift.data.splits import Split
from flowsift.models.prediction import Prediction
from flowsift.models.sessions.familiarity import SESSION_SIGNS, Views, remember, signs
from flowsift.models.sessions.hosts import host_numbers, host_scores

_PERIODS = 10
_ENOUGH_CAUGHT = 0.9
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
        views, own = Views.to_remember(sessions), Views.of(sessions[rows])
        # Each period is held against the others, so that time lies between them as it will in use.
        periods = _periods(labels, split.groups, timeline.starts)
        others = probabilities.astype(np.float64) + 1e-30
        others[np.arange(len(rows)), labels[rows]] = 0
        cases = probabilities, (others / others.sum(axis=1, keepdims=True)).astype(np.float32)
        found = np.zeros((2, len(rows), SESSION_SIGNS), np.float32)
        for period in range(_PERIODS):
            bits, is_held = (
                remember(views, np.where(periods == period, -1, labels)),
                periods[rows] == period,
            )
            for case, each in zip(cases, found, strict=True):
                each[is_held] = signs(bits, own, case.argmax(axis=1))[is_held]
        weights = fit_flag(found[0], found[1], [found[0]], rate, found[1])
        known, left_out = map(partial(_prediction, weights), cases, found)
        hosts = host_scores(known.strangeness, host_numbers(split.train.table)[rows])
        novelty = cls(remember(views, labels), weights, np.array([_limit(hosts, rate)], np.float32))
        return novelty, HeldOut(labels[rows], known, left_out, timeline[rows])

    def strangeness(self, sessions: Sessions, labels: np.ndarray, config: Config) -> np.ndarray:
        """From -1 to 1, and above 0 for an unknown session."""
        return _squashed(signs(self.seen, Views.of(sessions), labels), self.weights)


def fit_flag(
    known: np.ndarray,
    unknown: np.ndarray,
    limiting: Sequence[np.ndarray],
    rate: float,
    wanted: np.ndarray,
) -> np.ndarray:
    """Logistic weights, under which at most `rate` of each set of `limiting` rows is above 0.

    If most `wanted` rows lie well above that, the threshold goes halfway, to leave room for drift.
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
    lowest = max(_limit(each @ weights, rate) for each in limiting)
    highest = max(lowest, np.quantile(wanted @ weights, 1 - _ENOUGH_CAUGHT))
    return np.r_[weights, -(lowest + highest) / 2].astype(np.float32)


def weighed(found: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (found * weights[:-1]).sum(axis=1) + weights[-1]  # not BLAS, whose sums vary by batch


def _prediction(weights: np.ndarray, probabilities: np.ndarray, found: np.ndarray) -> Prediction:
    experts = np.zeros(len(found), int)
    return Prediction.of(probabilities, lambda _: _squashed(found, weights), experts)


def _squashed(found: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.tanh(weighed(found, weights) / _SPREAD)


def _limit(scores: np.ndarray, rate: float) -> float:
    # With a margin, so that rounding does not put a row that set the limit beyond it.
    return float(np.quantile(scores, 1 - rate, method="higher")) + 1e-3 if rate else np.inf


def _periods(labels: np.ndarray, groups: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Cuts each class's time into parts of equally many groups, or rows if it has one group."""
    periods, times = np.zeros(len(labels), int), np.nan_to_num(starts)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.argsort(times[rows], kind="stable")]
        distinct, turns = factorize(to_arrow(groups[rows]))
        turns = turns if len(distinct) > 1 else np.arange(len(rows))
        periods[rows] = turns * _PERIODS // (turns.max() + 1)
    return periods
