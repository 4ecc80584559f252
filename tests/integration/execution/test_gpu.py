"""A GPU that torch counts but cannot use, as with a driver that is too old."""

import pytest
import torch

from flowsift.config import load_config
from flowsift.errors import InputError
from flowsift.execution.connection import Capacity, connected
from flowsift.execution.gpu import backend_for, gpu_fault
from flowsift.execution.placement import placed
from flowsift.execution.train import cpus_beside
from flowsift.io.checkpoints import Hooks
from flowsift.io.storage import Location
from flowsift.models.kinds import model_class


@pytest.fixture
def faulty_gpu(monkeypatch):
    if gpu_fault() is None:
        pytest.skip("this machine's GPU works")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_training_goes_on_without_it_and_says_so(faulty_gpu, tmp_path, caplog):
    config = load_config(None, {"method": "ensemble"})
    with placed(config, Location.of(tmp_path), "key", Hooks()) as runtime:
        assert runtime.device == "cpu" and runtime.run_loop is None
    assert f"Training on the CPU, because torch cannot use the GPU: {gpu_fault()}" in caplog.text


def test_asking_for_it_is_an_error(faulty_gpu, tmp_path):
    config = load_config(None, {"method": "ensemble", "cluster.gpus": 1})
    with (
        pytest.raises(InputError, match=r"cluster\.gpus=1, but torch cannot use the GPU"),
        placed(config, Location.of(tmp_path), "key", Hooks()),
    ):
        pass


def test_only_workers_with_a_whole_gpu_use_nccl():
    assert [backend_for(gpus) for gpus in (0, 0.5, 1)] == ["gloo", "gloo", "nccl"]


def test_a_gpu_worker_asks_for_no_more_cpus_than_its_node_has():
    nodes, capacity = [{"CPU": 64}, {"CPU": 8, "GPU": 4}], Capacity(72, 4, 2, 4, 72)
    assert [cpus_beside(gpus, nodes, capacity) for gpus in (0.5, 1, 3)] == [1, 2, 8]
    with pytest.raises(InputError, match="no node of this cluster has so many"):
        cpus_beside(2, [{"CPU": 8, "GPU": 1}] * 4, Capacity(32, 4, 4, 4, 32))


@pytest.mark.parametrize(
    ("preset", "method", "gpus"),
    [(None, "elm", 0), (None, "ensemble", 0), ("paper", "ensemble", 1)],
)
def test_only_networks_queue_for_a_gpu(preset, method, gpus):
    config = load_config(preset, method=method)
    wanted = model_class(method).needs_gpu(config)
    assert Capacity(8, 1, 1, 1, 8).gpus_each(config.cluster, 1, wanted=wanted) == gpus


def test_ray_client_is_refused_plainly(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:1")
    with pytest.raises(InputError, match="ray job submit"), connected():
        pass
