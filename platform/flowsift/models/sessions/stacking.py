"""Fits the experts that train themselves, and gets honest scores from them for the selector."""

import zlib
from dataclasses import dataclass

import numpy as np

from flowsift.compute.probabilities import fit_scales, log_softmax
from flowsift.data.groups import fold_numbers
from flowsift.data.sessions.views import Sessions
from flowsift.experts import FittedExpert
from flowsift.experts.base import State
from flowsift.io.progress import bar
from flowsift.models.runtime import Runtime
from flowsift.models.sessions.ensemble import Agreement, Ensemble, is_whole

_ENOUGH_ROWS = 40_000  # beyond so many, a fold's expert learns from every second row
_ROWS_FOR_OWN_SCALES = 30
_ALL = -1  # in place of a fold


def fit_members(
    ensemble: Ensemble,
    sessions: Sessions,
    labels: np.ndarray,
    groups: np.ndarray,
    seed: int,
    runtime: Runtime,
) -> np.ndarray:
    """Fit each such member on all rows. Returns out-of-fold scores: members × rows × classes."""
    ensemble.state["cut_payloads"][0] = is_whole(sessions).mean() < 0.5
    able = ensemble.able_members()[ensemble.view_sets(sessions)]
    # A view that one class alone has in training says nothing about the others.
    trained = np.array([len(np.unique(labels[rows])) > 1 for rows in able.T])
    worthy = trained & [member.is_worth_fitting(sessions) for member in ensemble.members.values()]
    is_enough = np.array_equal(able[:, worthy].any(axis=1), able[:, trained].any(axis=1))
    ensemble.state["trained"] = worthy if is_enough else trained
    folds = _folds(labels, groups, ensemble.config.folds, seed)
    scores = np.zeros((len(ensemble.members), len(labels), ensemble.n_classes), np.float32)
    keys, fits = {}, {}
    for number, (name, member) in enumerate(ensemble.members.items()):
        if isinstance(member, FittedExpert) and ensemble.state["trained"][number]:
            rows, own_seed = able[:, number], (seed + zlib.crc32(name.encode())) % 2**31
            keys[number] = name, repr(member.options), ensemble.config.folds, seed, rows.tobytes()
            for fold in () if keys[number] in runtime.cache else range(_ALL, folds.max() + 1):
                fits[number, fold] = _Fit(member, rows, fold, own_seed)
    states = {}
    with bar("Fitting experts", len(fits)) as advance:
        for (number, fold), result in runtime.run_each(_run_fit, fits, sessions, labels, folds):
            if fold == _ALL:
                states[number] = result
            else:
                scores[number, able[:, number] & (folds == fold)] = result
            advance(keys[number][0])
    members = list(ensemble.members.values())
    for number, key in keys.items():
        if number in states:
            runtime.cache[key] = states[number], scores[number].copy()
        members[number].state, scores[number] = runtime.cache[key]
    return scores


def _folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Groups stay whole, unless that leaves all of a class in one fold with none to learn from."""
    folds = fold_numbers(labels, groups, count, seed)
    folds_of_class = np.bincount(np.unique(labels * count + folds) // count)
    confined = np.flatnonzero(folds_of_class[labels] == 1)
    if len(confined):
        folds[confined] = fold_numbers(labels[confined], confined, count, seed)
    return folds


@dataclass
class _Fit:
    member: FittedExpert
    rows: np.ndarray  # which it can read
    fold: int  # to hold out, or _ALL
    seed: int


def _run_fit(
    fit: _Fit, sessions: Sessions, labels: np.ndarray, folds: np.ndarray
) -> State | np.ndarray:
    """The state after all rows, or the scores of the fold."""
    member, rows = fit.member, fit.rows
    if fit.fold == _ALL:
        return member.fit(sessions[rows], labels[rows], fit.seed)
    known, held_out = np.flatnonzero(rows & (folds != fit.fold)), rows & (folds == fit.fold)
    if not len(known) or not held_out.any():
        return np.zeros((held_out.sum(), member.n_classes), np.float32)
    known = known[:: 1 + (len(known) > _ENOUGH_ROWS)]
    twin = member.for_fold()
    twin.state = twin.fit(sessions[known], labels[known], fit.seed)
    # A large file held out makes its class look rare, just where it is being scored.
    usual, seen = (np.bincount(labels[part], minlength=member.n_classes) for part in (rows, known))
    shift = np.log((usual + 1) / usual.sum()) - np.log((seen + 1) / seen.sum())
    return twin.scores(sessions[held_out]) + shift


def calibrate(
    ensemble: Ensemble, route: int, scores: np.ndarray, labels: np.ndarray, view_sets: np.ndarray
) -> None:
    """Weigh a route's members, for each set of views, on scores of rows that they did not see."""
    able = ensemble.able_members() & ensemble.membership()[route]
    for members in np.unique(able, axis=0):
        # Rows with exactly these members at hand, or failing that with at least these.
        rows = (able[view_sets] == members).all(axis=1)
        if rows.sum() < _ROWS_FOR_OWN_SCALES:
            rows = able[view_sets][:, members].all(axis=1)
        scales = np.zeros(len(members), np.float32)
        if members.any():
            scales[members] = fit_scales(scores[members][:, rows], labels[rows], 1 / members.sum())
        ensemble.state["scales"][route, (able == members).all(axis=1)] = scales


def calibrate_agreement(
    ensemble: Ensemble,
    chosen: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    view_sets: np.ndarray,
) -> None:
    """One temperature for blends whose members agree, and one for the rest. No label changes.

    An upgrade weakens every member's scores, but their agreement keeps its meaning.
    """
    logits, agreement = ensemble.blend(chosen, view_sets, lambda member, rows: scores[member, rows])
    for case in (Agreement.UNANIMOUS, Agreement.SPLIT):
        rows = agreement == case
        ensemble.state["certainty"][case] *= fit_scales(logits[None, rows], labels[rows])[0]


def route_scores(
    ensemble: Ensemble, chosen: np.ndarray, scores: np.ndarray, view_sets: np.ndarray
) -> np.ndarray:
    """Log-probabilities from each row's route, given the members' scores."""
    return log_softmax(
        ensemble.blend(chosen, view_sets, lambda member, rows: scores[member, rows])[0]
    )
