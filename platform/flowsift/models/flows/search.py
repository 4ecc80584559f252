"""Runs a swarm."""

import time
from collections.abc import Callable

import numpy as np

from flowsift.config import SwarmConfig
from flowsift.io.checkpoints import Checkpoint, Hooks
from flowsift.models.flows.fitness import Objective
from flowsift.models.flows.swarms import BOUND, MOVES, Swarm

Score = Callable[[np.ndarray], np.ndarray]


def search(
    objective: Objective, score: Score, config: SwarmConfig, seed: int, hooks: Hooks
) -> tuple[np.ndarray, list[float]]:
    """The best particle, and the best fitness at the start and after each iteration."""
    swarm = Swarm.at(objective.start(config.particles, np.random.default_rng(seed)))
    curve = list[float]()
    if hooks.resume:
        swarm, curve = Swarm(**hooks.resume.arrays), hooks.resume.metadata["curve"]
    saved_at = time.monotonic()
    for iteration in range(len(curve), config.iterations + 1):
        if iteration:
            # Each iteration has its own generator, so a resumed swarm moves as it would have.
            progress = (iteration - 1) / max(config.iterations - 1, 1)
            random = np.random.default_rng([seed, iteration])
            swarm.positions = MOVES[config.algorithm](swarm, config, progress, random).clip(
                -BOUND, BOUND
            )
        swarm.record(score(swarm.positions))
        curve.append(float(swarm.best_fitness.min()))
        hooks.on_step(iteration, {"fitness": curve[-1]})
        if hooks.save and time.monotonic() - saved_at >= hooks.save_every_s:
            hooks.save(Checkpoint(vars(swarm), {"curve": curve}))
            saved_at = time.monotonic()
    return swarm.leader, curve


def converged_at(curve: list[float]) -> int:
    """The first iteration at which 99% of the whole improvement was reached."""
    return int(np.argmax(np.array(curve) <= curve[-1] + 0.01 * (curve[0] - curve[-1])))
