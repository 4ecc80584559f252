"""Decides where a training's heavy loops run, and where their checkpoints go."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from flowsift.config import Config, home
from flowsift.execution import connection
from flowsift.execution.gpu import local_device, without_faulty_gpus
from flowsift.io.checkpoints import Checkpoint, Hooks
from flowsift.io.storage import Location
from flowsift.models.kinds import model_class
from flowsift.models.runtime import Runtime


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
    cluster, spreads_over = config.cluster, model_class(config.method).spreads_over
    local_gpus = 0 if cluster.gpus == 0 else torch.cuda.device_count()
    has_workers = spreads_over == "workers"
    is_alone = cluster.workers == 1 or (has_workers and cluster.workers is None and local_gpus <= 1)
    # On someone's cluster the driver's node may have no CPU to spare, so the work goes to Ray.
    fits_here = is_alone and not connection.has_address() and (cluster.gpus or 0) <= local_gpus
    if fits_here or not spreads_over:
        folder = scratch_folder(config, output, key)
        yield Runtime(_checkpointed(hooks, folder, config), local_device(cluster))
        folder.remove_folder()
        return
    with connection.connected() as capacity:
        from flowsift.execution.tasks import run_all, worker_gpu_fault

        folder = scratch_folder(config, output, key, capacity.nodes)
        if gpus := capacity.gpus_each(cluster, (cluster.workers or 1) if has_workers else 1):
            cluster = without_faulty_gpus(cluster, worker_gpu_fault(gpus))
        if has_workers:
            from flowsift.execution.train import run_on_workers

            run_loop = partial(run_on_workers, config=cluster, storage=folder)
            yield Runtime(
                hooks, run_loop=run_loop, run_each=partial(run_all, retries=cluster.retries)
            )
        else:
            from flowsift.execution.swarm import task_scorer

            gpus = capacity.gpus_each(cluster, 1)
            tasks = cluster.workers or max(int(capacity.gpus / gpus if gpus else capacity.cpus), 1)
            scorer = partial(task_scorer, tasks=tasks, retries=cluster.retries, gpus=gpus)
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
