"""The whole training of an ensemble: fitted experts, then the joint loop, then calibration."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from flowsift.data.sessions.views import Sessions
from flowsift.data.splits import Split
from flowsift.errors import InputError
from flowsift.experts import NetworkExpert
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
    validation: np.ndarray  # those rows' probabilities, from experts that did not see them


def fit_ensemble(
    ensemble: Ensemble, sessions: Sessions, split: Split, seed: int, runtime: Runtime
) -> Fitted:
    """Train it in place on `sessions`, which are the views of the split's training rows."""
    config, labels, is_validation = ensemble.config, split.train.labels, split.is_validation
    scores = fit_members(ensemble, sessions, labels, split.groups, seed, runtime.cache)
    view_sets = ensemble.view_sets(sessions)
    is_open = ensemble.open_routes(view_sets)
    usable = np.asarray(is_open.any(axis=1))
    if not (usable & ~is_validation).any() or not (usable & is_validation).any():
        raise InputError(
            f"the experts ({', '.join(config.experts)}) need views that these sessions lack"
        )
    networks = {SELECTOR: ensemble.selector}
    for number, route in enumerate(ensemble.routes):
        member = ensemble.members[route.members[0]]
        if isinstance(member, NetworkExpert):
            networks[str(number)] = member
        else:
            calibrate(ensemble, number, scores, labels, view_sets)
    choices = [np.full(len(labels), route) for route in range(len(ensemble.routes))]
    logs = np.stack([route_scores(ensemble, each, scores, view_sets) for each in choices], axis=1)
    costs = ensemble.able_members() * [member.cost_us for member in ensemble.members.values()]
    problem = Problem(
        config,
        seed,
        [route.name for route in ensemble.routes],
        networks,
        {key: network.inputs(sessions) for key, network in networks.items()},
        labels,
        fixed_losses=-logs[np.arange(len(labels)), :, labels],
        fixed_right=logs.argmax(axis=2) == labels[:, None],
        is_open=is_open,
        costs=(costs @ ensemble.membership().T)[view_sets].astype(np.float32),
        train=np.flatnonzero(usable & ~is_validation),
        validation=np.flatnonzero(usable & is_validation),
    )
    run_loop = runtime.run_loop or partial(run_here, device=runtime.device)
    with runtime.progress("Training the selector", config.epochs, "validation_accuracy") as hooks:
        result = run_loop(problem, hooks)
    for key, network in networks.items():
        network.state = under(f"{key}.", result.arrays)

    rows = np.flatnonzero(is_validation)
    chosen = ensemble.choose(sessions[rows])
    for key in networks.keys() - {SELECTOR}:
        # A network is calibrated on the rows that it will be given.
        own = rows[chosen == int(key)]
        place = list(ensemble.members).index(ensemble.routes[int(key)].name)
        if len(own):
            scores[place, own] = networks[key].scores(sessions[own])
        calibrate(ensemble, int(key), scores[:, own], labels[own], view_sets[own])
    if any(len(route.members) > 1 for route in ensemble.routes):
        routed = ensemble.choose(sessions[usable])
        calibrate_agreement(ensemble, routed, scores[:, usable], labels[usable], view_sets[usable])
    final = route_scores(ensemble, chosen, scores[:, rows], view_sets[rows])
    final[~usable[rows]] = np.nan
    sample = ensemble.choose(sessions[:: len(labels) // 5000 + 1])
    shares = {route.name: float((sample == n).mean()) for n, route in enumerate(ensemble.routes)}
    return Fitted(result.metadata["epochs"], shares, np.exp(final))
