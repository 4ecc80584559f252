"""The whole training of an ensemble: fitted experts, then the joint loop, then calibration."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from flowsift.data.sessions.views import Sessions
from flowsift.data.splits import Split
from flowsift.errors import InputError
from flowsift.experts import NetworkExpert
from flowsift.experts.linear_selector import LinearSelector
from flowsift.io.checkpoints import Metrics, under
from flowsift.models.runtime import Runtime
from flowsift.models.sessions.ensemble import Ensemble
from flowsift.models.sessions.stacking import (
    calibrate,
    calibrate_agreement,
    fit_members,
    route_scores,
)
from flowsift.models.sessions.training import SELECTOR, Problem, run_here


@dataclass
class Fitted:
    epochs: list[Metrics]
    shares: dict[str, float]  # of the rows, by expert
    held_out: np.ndarray  # the rows that no expert which scored them had seen
    probabilities: np.ndarray  # of those rows; NaN where no expert can read one


def fit_ensemble(
    ensemble: Ensemble, sessions: Sessions, split: Split, seed: int, runtime: Runtime
) -> Fitted:
    """Train it in place on `sessions`, which are the views of the split's training rows."""
    config, labels, is_validation = ensemble.config, split.train.labels, split.is_validation
    scores = fit_members(ensemble, sessions, labels, split.groups, seed, runtime)
    view_sets = ensemble.view_sets(sessions)
    usable = np.asarray(ensemble.open_routes(view_sets).any(axis=1))
    if not (usable & ~is_validation).any() or not (usable & is_validation).any():
        raise InputError(
            f"the experts ({', '.join(config.experts)}) need views that these sessions lack"
        )
    networks = _networks(ensemble)
    for route in range(len(ensemble.routes)):
        if route not in networks or len(ensemble.routes[route].members) > 1:
            calibrate(ensemble, route, scores, labels, view_sets)
    problem = _problem(ensemble, sessions, split, scores, seed)
    run_loop = runtime.run_loop or partial(run_here, device=runtime.device)
    with runtime.progress("Training the selector", problem.epochs, "validation_accuracy") as hooks:
        result = run_loop(problem, hooks)
    for key, network in problem.networks.items():
        network.state = under(f"{key}.", result.arrays)

    chosen = ensemble.choose(sessions, lambda member, rows: scores[member, rows])
    for route, member in networks.items():
        # A network is calibrated on the rows that it will be given.
        own = np.flatnonzero(is_validation & (chosen == route))
        scores[member, own] = problem.networks[str(route)].scores(sessions[own])
        calibrate(ensemble, route, scores[:, own], labels[own], view_sets[own])
    rows = np.flatnonzero(is_validation | (not networks))
    scores, labels, routed = scores[:, rows], labels[rows], usable[rows]
    if any(len(route.members) > 1 for route in ensemble.routes):
        own = rows[routed]
        calibrate_agreement(
            ensemble, chosen[own], scores[:, routed], labels[routed], view_sets[own]
        )
    final = route_scores(ensemble, chosen[rows], scores, view_sets[rows])
    final[~routed] = np.nan
    shares = {route.name: float((chosen == n).mean()) for n, route in enumerate(ensemble.routes)}
    return Fitted(result.metadata["epochs"], shares, rows, np.exp(final))


def _networks(ensemble: Ensemble) -> dict[int, int]:
    """The network of each route that has one to train, both by their numbers."""
    is_network = [isinstance(member, NetworkExpert) for member in ensemble.members.values()]
    routes, members = np.nonzero(ensemble.membership() & is_network & ensemble.state["trained"])
    return dict(zip(routes.tolist(), members.tolist(), strict=True))


def _problem(
    ensemble: Ensemble, sessions: Sessions, split: Split, scores: np.ndarray, seed: int
) -> Problem:
    labels, view_sets = split.train.labels, ensemble.view_sets(sessions)
    members: list[Any] = list(ensemble.members.values())
    networks = {str(route): members[member] for route, member in _networks(ensemble).items()}
    inputs = {key: network.inputs(sessions) for key, network in networks.items()}
    selector, doubt = ensemble.selector, ensemble.doubt(view_sets, lambda m, rows: scores[m, rows])
    inputs[SELECTOR] = (
        selector.inputs(sessions, doubt)
        if isinstance(selector, LinearSelector)
        else selector.inputs(sessions)
    )
    losses, right, blended = [], [], {}
    for number, route in enumerate(ensemble.routes):
        logs = route_scores(ensemble, np.full(len(labels), number), scores, view_sets)
        losses.append(-logs[np.arange(len(labels)), labels])
        right.append(logs.argmax(axis=1) == labels)
        if str(number) in networks and len(route.members) > 1:
            blended[str(number)] = logs
    is_open = ensemble.open_routes(view_sets)
    costs = ensemble.able_members() * [member.cost_us for member in members]
    return Problem(
        ensemble.config,
        seed,
        [route.name for route in ensemble.routes],
        {SELECTOR: selector} | networks,
        inputs,
        labels,
        fixed_losses=np.stack(losses, axis=1),
        fixed_right=np.stack(right, axis=1),
        blended=blended,
        is_open=is_open,
        costs=(costs @ ensemble.membership().T)[view_sets].astype(np.float32),
        train=np.flatnonzero(is_open.any(axis=1) & ~split.is_validation),
        validation=np.flatnonzero(is_open.any(axis=1) & split.is_validation),
    )
