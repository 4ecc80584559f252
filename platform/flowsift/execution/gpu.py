"""Whether torch can compute on a GPU, and what happens when it cannot."""

from functools import cache

import torch

from flowsift.config import ClusterConfig
from flowsift.errors import InputError
from flowsift.io.progress import log


@cache
def gpu_fault() -> str | None:
    """Why torch cannot use this process's GPU, or None if it can.

    Only running a kernel tells. Torch also counts a GPU whose driver is too old, whose memory is
    full, or that it was not built for.
    """
    try:
        torch.ones(1, device="cuda").item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).partition("\n")[0]
    return None


def without_faulty_gpus(config: ClusterConfig, fault: str | None) -> ClusterConfig:
    """The settings to go on with. A fault is an error only if a GPU was asked for."""
    if fault is None:
        return config
    if config.gpus:
        raise InputError(f"cluster.gpus={config.gpus:g}, but torch cannot use the GPU: {fault}")
    log.warning("Training on the CPU, because torch cannot use the GPU: %s", fault)
    return config.model_copy(update={"gpus": 0})


def local_device(config: ClusterConfig) -> str:
    """Where this process trains."""
    if config.gpus == 0 or not torch.cuda.device_count():
        return "cpu"
    return "cpu" if without_faulty_gpus(config, gpu_fault()).gpus == 0 else "cuda"


def backend_for(gpus_each: float) -> str:
    """How workers exchange gradients. NCCL refuses two workers on one GPU, and Gloo does not."""
    return "nccl" if gpus_each >= 1 else "gloo"
