"""Runs the ensemble's training loop on a Ray Train worker group."""

import logging
import math
import os
import tempfile
import threading
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import ray
import ray.train
import ray.train.torch
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from flowsift.config import ClusterConfig
from flowsift.errors import InputError
from flowsift.execution.connection import Capacity
from flowsift.execution.gpu import backend_for
from flowsift.execution.tasks import task_device
from flowsift.io.checkpoints import Checkpoint, Hooks, Metrics
from flowsift.io.storage import Location
from flowsift.models.sessions.training import Problem, Trainer

_FILE = "checkpoint.safetensors"
_POLL_S = 0.2


def run_on_workers(
    problem: Problem, hooks: Hooks, config: ClusterConfig, storage: Location
) -> Checkpoint:
    """Train with `TorchTrainer`. It keeps its checkpoints in `storage`, and resumes from them."""
    capacity = Capacity.now()
    workers = config.workers or max(
        int(capacity.gpus) if len(problem.networks) > 1 and config.gpus != 0 else 1, 1
    )
    gpus = capacity.gpus_each(config, workers)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    sizes = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    cpus = min(cpus_each(sizes, capacity.most_cpus, workers), cpus_beside(gpus, nodes, capacity))
    backend = backend_for(gpus)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox = ray.remote(num_cpus=0, scheduling_strategy=here)(_Mailbox).remote()
    finished = threading.Event()
    reader = threading.Thread(target=_relay, args=(mailbox, hooks, finished), daemon=True)
    settings = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": str(_POLL_S), "RAY_CHDIR_TO_TRIAL_DIR": "0"}
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, settings):
        trainer = ray.train.torch.TorchTrainer(
            _work,
            train_loop_config={
                "problem": ray.put(problem),
                "mailbox": mailbox,
                "save_every_s": config.checkpoint_s,
                "cpus": cpus,
            },
            torch_config=_FileStoreConfig(backend, folder=scratch)
            if _is_one_machine(capacity)
            else ray.train.torch.TorchConfig(backend, timeout_s=300),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                use_gpu=gpus > 0,
                resources_per_worker={"CPU": int(cpus * 100) / 100}
                | ({"GPU": gpus} if gpus else {}),
            ),
            run_config=ray.train.RunConfig(
                name="train",
                storage_path=storage.path,
                storage_filesystem=storage.filesystem,
                failure_config=ray.train.FailureConfig(max_failures=config.retries),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            ),
        )
        reader.start()
        try:
            trainer.fit()
        finally:
            finished.set()
        reader.join()
    return ray.get(mailbox.result.remote())


def cpus_each(nodes: list[int], most_cpus: float, workers: int) -> float:
    """As many as let every worker start again after the largest of several nodes is lost."""
    left = sorted(nodes)[:-1] or nodes or [1]
    lost = max(sum(nodes) - sum(left), 0)
    return min((most_cpus - lost) / workers, max(min(left) // -(-workers // len(left)), 1))


def cpus_beside(gpus: float, nodes: list[dict[str, float]], capacity: Capacity) -> float:
    """The most CPUs that leave room for a worker on every GPU, whatever other nodes hold."""
    if not gpus:
        return math.inf
    able = [node for node in nodes if node.get("GPU", 0) >= gpus]
    if not able and capacity.most_gpus <= capacity.gpus:
        raise InputError(f"cluster.gpus={gpus:g}, but no node of this cluster has so many GPUs")
    # A node that the autoscaler has yet to add may be of any size.
    return min((node.get("CPU", 0) / (node["GPU"] // gpus) for node in able), default=1)


def _is_one_machine(capacity: Capacity) -> bool:
    return (
        capacity.nodes == 1
        and capacity.most_cpus <= capacity.cpus
        and capacity.most_gpus <= capacity.gpus
    )


class _Mailbox:
    """Carries each epoch's metrics, and the result, from the first worker to the driver."""

    def __init__(self) -> None:
        self._epochs: dict[int, Metrics] = {}
        self._result: Checkpoint | None = None

    def post(self, epoch: int, metrics: Metrics) -> None:
        self._epochs[epoch] = metrics

    def after(self, epoch: int) -> list[tuple[int, Metrics]]:
        return [entry for entry in sorted(self._epochs.items()) if entry[0] > epoch]

    def finish(self, result: Checkpoint) -> None:
        self._result = result

    def result(self) -> Checkpoint | None:
        return self._result


def _relay(mailbox: Any, hooks: Hooks, finished: threading.Event) -> None:
    last, is_final = -1, False
    while not is_final:
        is_final = finished.wait(_POLL_S)
        try:
            epochs = ray.get(mailbox.after.remote(last)) if ray.is_initialized() else []
        except ray.exceptions.RayError:  # the cluster is going down, and `fit` says why
            return
        for last, metrics in epochs:
            hooks.on_step(last, metrics)


def _work(settings: dict[str, Any]) -> None:
    is_first, mailbox = ray.train.get_context().get_world_rank() == 0, settings["mailbox"]
    torch.set_num_threads(max(int(settings["cpus"]), 1))

    def save(checkpoint: Checkpoint) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if is_first:
                Path(folder, _FILE).write_bytes(checkpoint.to_bytes())
            ray.train.report({}, ray.train.Checkpoint.from_directory(folder) if is_first else None)

    hooks = Hooks(save=save, save_every_s=settings["save_every_s"])
    if is_first:
        hooks.on_step = lambda epoch, metrics: mailbox.post.remote(epoch, metrics)
    if earlier := ray.train.get_checkpoint():
        with earlier.as_directory() as folder:
            hooks.resume = Checkpoint.from_bytes(Path(folder, _FILE).read_bytes())
    # Ray Train has made this worker's own GPU the current one.
    result = Trainer(ray.get(settings["problem"]), torch.device(task_device())).fit(hooks)
    if is_first:
        ray.get(mailbox.finish.remote(result))


@dataclass
class _FileStoreConfig(ray.train.torch.TorchConfig):
    """On one machine workers meet through a file. Torch's own store listens on every interface."""

    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileStoreBackend


class _FileStoreBackend(ray.train.backend.Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: _FileStoreConfig) -> None:
        file = f"{tempfile.mkdtemp(dir=backend_config.folder)}/store"
        worker_group.execute(_meet, file, backend_config.backend)


def _meet(file: str, backend: str) -> None:
    context = ray.train.get_context()
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    place = context.get_world_size(), context.get_world_rank()
    torch.distributed.init_process_group(backend, f"file://{file}", timedelta(minutes=5), *place)
