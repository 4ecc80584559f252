"""Joins the cluster at RAY_ADDRESS, or starts a private one on loopback."""

import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from unittest import mock

import psutil

from flowsift.compute.threads import threads
from flowsift.config import ClusterConfig
from flowsift.errors import InputError, file_errors_named

_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray listens on the outward address
    "RAY_AUTH_MODE": "token",  # guards the ports that Ray opens wider regardless
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "NCCL_SOCKET_IFNAME": "lo",
}
_ROOM_BYTES = 4 << 20
_TOKEN = secrets.token_hex(32)  # Ray reads it once a process, and so writes none to the user's home


def is_configured() -> bool:
    """Whether work belongs on a cluster that exists already."""
    has_joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return has_joined or has_address()


def has_address() -> bool:
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


@contextmanager
def connected() -> Iterator["Capacity"]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield Capacity.now()
        return
    with ExitStack() as stack:
        with redirect_stdout(sys.stderr):  # Ray prints, and standard output is for results
            (_join if is_configured() else _start)(stack)
        yield Capacity.now()


def _join(stack: ExitStack) -> None:
    import ray

    if os.environ["RAY_ADDRESS"].startswith("ray://"):
        raise InputError(
            f"RAY_ADDRESS={os.environ['RAY_ADDRESS']}: Ray Client cannot run Ray Train or Tune."
            " Submit a job with `ray job submit`, or run this on a node with RAY_ADDRESS=auto."
        )
    stack.callback(ray.shutdown)
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {str(error).splitlines()[0]}"
        ) from error


def _start(stack: ExitStack) -> None:
    # Short, because Ray's socket paths go under it and may be 107 bytes long.
    scratch = tempfile.mkdtemp(prefix="flowsift-", dir="/tmp")
    stack.callback(shutil.rmtree, scratch, ignore_errors=True)
    # Without room for its logs, Ray hangs for half a minute and then fails without saying why.
    with (
        file_errors_named(f"{scratch}, Ray's folder"),
        tempfile.TemporaryFile(dir=scratch) as probe,
    ):
        probe.write(bytes(_ROOM_BYTES))
    token = {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN)}
    stack.enter_context(mock.patch.dict(os.environ, token | _EMBEDDED))
    import ray
    from ray._private import node, ray_constants

    stack.enter_context(
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)
    )  # if imported earlier
    stack.callback(_stop, set(psutil.Process().children(recursive=True)))
    handler = signal.getsignal(signal.SIGTERM)
    # Even when disabled, the dashboard's process asks cloud metadata addresses where it runs.
    with mock.patch.object(node.Node, "start_api_server"):
        ray.init(
            "local",
            num_cpus=threads(),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=scratch,
        )
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _stop(others: set[psutil.Process]) -> None:
    """Shut Ray down, and wait until every process that it started is gone."""
    import ray

    started = [child for child in psutil.Process().children(recursive=True) if child not in others]
    try:
        ray.shutdown()
    finally:
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs([process for process in started if _is_running(process)], timeout=1)


def _is_running(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


@dataclass(frozen=True)
class Capacity:
    cpus: int
    gpus: float
    nodes: int
    most_gpus: float  # if the autoscaler added every node that it may
    most_cpus: float

    @classmethod
    def now(cls) -> "Capacity":
        import ray

        present = ray.cluster_resources()
        possible = ray._private.state.state.get_max_resources_from_cluster_config() or {}
        most = (max(present.get(name, 0), possible.get(name, 0)) for name in ("GPU", "CPU"))
        nodes = sum(node["Alive"] for node in ray.nodes())
        return cls(int(present.get("CPU", 1)), present.get("GPU", 0), nodes, *most)

    def gpus_each(self, config: ClusterConfig, workers: int, *, wanted: bool = True) -> float:
        """GPUs for each of `workers` that run together. More than there can ever be is an error."""
        if config.gpus is None:
            return 1 if wanted and self.gpus >= workers else 0
        if config.gpus * workers > self.most_gpus:
            raise InputError(
                f"cluster.gpus={config.gpus:g} for {workers} worker(s) needs"
                f" {config.gpus * workers:g} GPU(s), but this cluster can have at most"
                f" {self.most_gpus:g}"
            )
        return config.gpus
