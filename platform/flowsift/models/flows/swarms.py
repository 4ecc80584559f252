"""Ways to move a population of particles, behind one interface. Lower fitness is better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flowsift.config import SwarmConfig

BOUND = 1.0  # every weight stays within plus or minus this


@dataclass
class Swarm:
    positions: np.ndarray  # particles × dimensions
    velocities: np.ndarray
    bests: np.ndarray  # each particle's best position so far
    best_fitness: np.ndarray

    @classmethod
    def at(cls, positions: np.ndarray) -> "Swarm":
        return cls(
            positions, np.zeros_like(positions), positions.copy(), np.full(len(positions), np.inf)
        )

    @property
    def leader(self) -> np.ndarray:
        return self.bests[self.best_fitness.argmin()]

    def record(self, fitness: np.ndarray) -> None:
        better = fitness < self.best_fitness
        self.bests[better], self.best_fitness[better] = self.positions[better], fitness[better]


# A move gives the next positions. `progress` runs from 0 to 1 over the iterations.
Move = Callable[[Swarm, SwarmConfig, float, np.random.Generator], np.ndarray]


def _uniform(swarm: Swarm, random: np.random.Generator) -> np.ndarray:
    return random.random(swarm.positions.shape, np.float32)


def _fly(swarm: Swarm, config: SwarmConfig, progress: float, pull: np.ndarray) -> np.ndarray:
    inertia = config.inertia_start + progress * (config.inertia_end - config.inertia_start)
    limit = config.velocity_limit * 2 * BOUND
    swarm.velocities = (config.constriction * (inertia * swarm.velocities + pull)).clip(
        -limit, limit
    )
    return swarm.positions + swarm.velocities


def pso(
    swarm: Swarm, config: SwarmConfig, progress: float, random: np.random.Generator
) -> np.ndarray:
    own = config.c1 * _uniform(swarm, random) * (swarm.bests - swarm.positions)
    social = config.c2 * _uniform(swarm, random) * (swarm.leader - swarm.positions)
    return _fly(swarm, config, progress, own + social)


def quantum_pso(
    swarm: Swarm, config: SwarmConfig, progress: float, random: np.random.Generator
) -> np.ndarray:
    """Sun, Feng and Xu's: each particle is drawn around a point between its best and the leader."""
    attractor = swarm.leader + _uniform(swarm, random) * (swarm.bests - swarm.leader)
    spread = (1 - 0.5 * progress) * abs(swarm.bests.mean(axis=0) - swarm.positions)
    return attractor + spread * random.laplace(size=spread.shape).astype(np.float32)


def genetic(
    swarm: Swarm, config: SwarmConfig, progress: float, random: np.random.Generator
) -> np.ndarray:
    """Tournaments, uniform crossover and Gaussian mutation. A child replaces a worse parent."""
    count = len(swarm.positions)
    rivals = random.integers(count, size=(2, count))
    mates = np.where(swarm.best_fitness[rivals[0]] <= swarm.best_fitness[rivals[1]], *rivals)
    children = np.where(_uniform(swarm, random) < 0.5, swarm.bests, swarm.bests[mates])
    noise = config.velocity_limit * 2 * BOUND * random.standard_normal(children.shape, np.float32)
    return children + noise * (_uniform(swarm, random) < 0.05)


def grey_wolf_pso(
    swarm: Swarm, config: SwarmConfig, progress: float, random: np.random.Generator
) -> np.ndarray:
    """PSO whose social pull is towards where the Grey Wolf optimiser's three leaders point."""
    targets = []
    for wolf in swarm.bests[np.argsort(swarm.best_fitness)[:3]]:
        reach = 2 * (1 - progress) * (2 * _uniform(swarm, random) - 1)
        targets.append(wolf - reach * abs(2 * _uniform(swarm, random) * wolf - swarm.positions))
    own = config.c1 * _uniform(swarm, random) * (swarm.bests - swarm.positions)
    social = config.c2 * _uniform(swarm, random) * (np.mean(targets, axis=0) - swarm.positions)
    return _fly(swarm, config, progress, own + social)


MOVES: dict[str, Move] = {"pso": pso, "qpso": quantum_pso, "ga": genetic, "gwo": grey_wolf_pso}
