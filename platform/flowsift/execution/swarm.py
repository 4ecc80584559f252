"""Scores a swarm's particles as Ray tasks."""

import functools

import numpy as np
import ray
import torch

from flowsift.execution.tasks import fetch, task_device
from flowsift.models.flows.fitness import Objective, Scorer
from flowsift.models.flows.search import Score

_loaded: dict[str, Scorer] = {}  # in a worker: the last objective, already on its device


def task_scorer(
    objective: Objective, *, tasks: int, retries: int, cpus: float = 1, gpus: float = 0
) -> Score:
    """The rows go into the object store once; each task then gets a batch of particles."""
    stored = ray.put(objective)
    # `max_calls=0` keeps a GPU task's process, and so its copy of the rows. "DEFAULT" keeps a
    # trial's tasks out of the trial's own placement group, where they would wait for its CPU.
    task = ray.remote(
        num_cpus=cpus,
        num_gpus=gpus,
        max_retries=retries,
        max_calls=0,
        scheduling_strategy="DEFAULT",
    )(_score)

    def score(particles: np.ndarray) -> np.ndarray:
        batches = np.array_split(particles, min(tasks, len(particles)))
        return np.concatenate(fetch([task.remote([stored], batch) for batch in batches]))

    return score


def _score(stored: list[ray.ObjectRef], particles: np.ndarray) -> np.ndarray:
    key = stored[0].hex()
    if key not in _loaded:
        torch.set_num_threads(1)  # sums then come out the same on any number of workers
        _stay_alive()
        _loaded.clear()
        _loaded[key] = Scorer(ray.get(stored[0]), task_device())
    return _loaded[key](particles)


@functools.cache
def _stay_alive() -> ray.ObjectRef:
    """On a full cluster Ray ends a process that idles for a second, unless it owns an object.

    The next trial's tasks would then wait for a new one to import torch.
    """
    return ray.put(None)
