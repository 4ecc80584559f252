"""The whole training of an ensemble: fitted experts, then the joint loop, then calibration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from flowsift.checkpoint import Checkpoint, Hooks
from flowsift.config import EnsembleConfig
from flowsift.data.views import Sessions
from flowsift.ensemble.routing import Ensemble
from flowsift.ensemble.stacking import Memo, calibrate, calibrate_accord, fit_members, route_scores
from flowsift.ensemble.training import SELECTOR, Problem, Trainer
from flowsift.errors import InputError
from flowsift.experts import NetworkExpert

RunLoop = Callable[[Problem], Checkpoint]


@dataclass
class FittedEnsemble:
    ensemble: Ensemble
    epochs: list[dict[str, float]]
    validation: (
        np.ndarray
    )  # probabilities of the validation rows, from experts that did not see them


def run_here(problem: Problem, hooks: Hooks | None = None, device: str = "cpu") -> Checkpoint:
    return Trainer(problem, torch.device(device)).fit(hooks or Hooks())


def fit_ensemble(
    config: EnsembleConfig,
    sessions: Sessions,
    labels: np.ndarray,
    groups: np.ndarray,
    is_validation: np.ndarray,
    seed: int,
    run_loop: RunLoop = run_here,
    memo: Memo | None = None,
) -> FittedEnsemble:
    """Rows of one group stay in one fold. Labels are class indices, and every class occurs."""
    ensemble = Ensemble(config, int(labels.max()) + 1)
    scores = fit_members(ensemble, sessions, labels, groups, seed, {} if memo is None else memo)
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
    logs = np.stack(
        [
            route_scores(ensemble, np.full(len(labels), route), scores, view_sets)
            for route in range(len(ensemble.routes))
        ],
        axis=1,
    )
    costs = ensemble.able_members() * [member.cost_us for member in ensemble.members.values()]
    result = run_loop(
        Problem(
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
    )
    for key, network in networks.items():
        network.state = result.under(f"{key}.")

    rows = np.flatnonzero(is_validation)
    chosen = ensemble.choose(sessions[rows])
    for key in networks.keys() - {SELECTOR}:
        # A network is calibrated on the rows that it will be given.
        own, place = (
            rows[chosen == int(key)],
            list(ensemble.members).index(ensemble.routes[int(key)].name),
        )
        if len(own):
            scores[place, own] = networks[key].scores(sessions[own])
        calibrate(ensemble, int(key), scores[:, own], labels[own], view_sets[own])
    if any(len(route.members) > 1 for route in ensemble.routes):
        routed = ensemble.choose(sessions[usable])
        calibrate_accord(ensemble, routed, scores[:, usable], labels[usable], view_sets[usable])
    final = route_scores(ensemble, chosen, scores[:, rows], view_sets[rows])
    final[~usable[rows]] = np.nan
    return FittedEnsemble(ensemble, result.facts["epochs"], np.exp(final))
