"""Runs `compare`'s contestants as Ray tasks, one for each contestant and split."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import ray
import torch

from flowsift.cluster.connection import Capacity
from flowsift.cluster.swarm import device
from flowsift.cluster.tasks import fetch
from flowsift.config import ClusterConfig
from flowsift.data.partition import Partition
from flowsift.elm.fitness import Scorer
from flowsift.ensemble.fitting import run_here
from flowsift.errors import InputError
from flowsift.evaluation.contestants import COMBINERS, NETWORKS, Contestant, Entry, compete
from flowsift.learning import Runtime


def run_contest(
    contestants: Sequence[Contestant],
    split: Callable[[int], Partition],
    splits: int,
    config: ClusterConfig,
) -> Iterator[tuple[str, int, Entry | Exception]]:
    """Each contestant's name, split and entry or failure, as they finish.

    Combiners need all of `NETWORKS`.
    """
    task = ray.remote(
        num_cpus=1, num_gpus=Capacity.now().gpus_each(config, 1), max_retries=config.retries
    )(_compete)
    stored, references = ray.put(split), dict[tuple[str, int], ray.ObjectRef]()
    for contestant in sorted(contestants, key=lambda each: (each.name in COMBINERS, each.urgency)):
        for number in range(splits):
            networks = (
                [references[name, number] for name in NETWORKS]
                if contestant.name in COMBINERS
                else []
            )
            references[contestant.name, number] = task.remote(contestant, stored, number, *networks)
    waiting = {references.pop(key): key for key in list(references)}
    try:
        while waiting:
            (ready,), _ = ray.wait(list(waiting))
            name, number = waiting.pop(ready)
            try:
                entry = fetch(ready)
            except (InputError, ray.exceptions.RayError) as error:
                yield name, number, getattr(error, "cause", None) or error
            else:
                yield name, number, entry if number == 0 else replace(entry, model=None)
    finally:
        for reference in waiting if ray.is_initialized() else ():
            ray.cancel(reference)


def _compete(
    contestant: Contestant, split: Callable[[int], Partition], number: int, *networks: Entry
) -> Entry:
    torch.set_num_threads(1)
    runtime = Runtime(
        run_loop=functools.partial(run_here, device=device()),
        scorer=functools.partial(Scorer, device=device()),
    )
    return compete(contestant, split(number), runtime, networks)
