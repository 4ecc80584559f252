"""A GPU that torch counts but cannot use, as with a driver that is too old."""

import pytest
import torch

from flowsift.config import load_config
from flowsift.errors import InputError
from flowsift.execution.gpu import backend_for, gpu_fault
from flowsift.execution.placement import placed
from flowsift.io.checkpoints import Hooks
from flowsift.io.storage import Location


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
