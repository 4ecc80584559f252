"""Decides where a training's heavy loops run, and where their checkpoints go."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from flowsift.checkpoint import Checkpoint, Hooks
from flowsift.cluster import connection
from flowsift.config import Config, home
from flowsift.ensemble.fitting import run_here
from flowsift.gpu import local_device, without_faulty_gpus
from flowsift.learning import Runtime
from flowsift.storage import Location


def scratch_folder(config: Config, output: Location, key: str, nodes: int = 1) -> Location:
    """A folder for one piece of work, which every node can reach."""
    if config.cluster.storage:
        return Location.of(config.cluster.storage) / key
    if output.is_local and nodes == 1:
        return Location.of(home()) / "ray" / key
    return output.parent / f".{output.base_name}.{key}"


@contextmanager
def placed(config: Config, output: Location, key: str, hooks: Hooks) -> Iterator[Runtime]:
    """A runtime whose checkpoints survive a crash, and are deleted when the block succeeds."""
    cluster, is_ensemble = config.cluster, config.method == "ensemble"
    local_gpus = 0 if cluster.gpus == 0 else torch.cuda.device_count()
    is_alone = cluster.workers == 1 or (is_ensemble and cluster.workers is None and local_gpus <= 1)
    # On someone's cluster the driver's node may have no CPU to spare, so the work goes to Ray.
    if is_alone and not connection.has_address() and (cluster.gpus or 0) <= local_gpus:
        from flowsift.elm.fitness import Scorer

        folder = scratch_folder(config, output, key)
        device = local_device(cluster)
        hooks = _checkpointed(hooks, folder, config)
        yield Runtime(
            hooks,
            functools.partial(run_here, device=device),
            functools.partial(Scorer, device=device),
        )
        folder.remove_folder()
        return
    with connection.connected() as capacity:
        from flowsift.cluster.swarm import task_scorer, worker_gpu_fault

        folder = scratch_folder(config, output, key, capacity.nodes)
        if gpus := capacity.gpus_each(cluster, (cluster.workers or 1) if is_ensemble else 1):
            cluster = without_faulty_gpus(cluster, worker_gpu_fault(gpus))
        if is_ensemble:
            from flowsift.cluster.train import run_on_workers

            yield Runtime(hooks, functools.partial(run_on_workers, config=cluster, storage=folder))
        else:
            gpus = capacity.gpus_each(cluster, 1)
            tasks = cluster.workers or max(int(capacity.gpus / gpus if gpus else capacity.cpus), 1)
            scorer = functools.partial(task_scorer, tasks=tasks, retries=cluster.retries, gpus=gpus)
            yield Runtime(_checkpointed(hooks, folder, config), scorer=scorer)
    folder.remove_folder()


def _checkpointed(hooks: Hooks, folder: Location, config: Config) -> Hooks:
    file = folder / "checkpoint.safetensors"
    resume = Checkpoint.from_bytes(file.read()) if file.exists() else None
    return Hooks(
        hooks.on_step,
        lambda checkpoint: file.write(checkpoint.to_bytes()),
        config.cluster.checkpoint_s,
        resume,
    )
