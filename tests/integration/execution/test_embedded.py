"""Ray Train and tasks on the private cluster that flowsift starts."""

import os

import numpy as np
import psutil
import pytest

import flowsift
from flowsift.config import ClusterConfig
from flowsift.errors import InputError
from flowsift.execution.connection import connected
from flowsift.io.checkpoints import Hooks
from flowsift.io.storage import Location
from flowsift.models.flows.fitness import Objective
from flowsift.models.sessions.training import run_here
from helpers import SAMPLE, family
from problems import problem_for


@pytest.fixture(scope="module")
def capacity():
    with connected() as found:
        yield found


def listening():
    found = (connection for process in family(os.getpid()) for connection in _connections(process))
    return {connection.laddr.ip for connection in found if connection.status == psutil.CONN_LISTEN}


def _connections(process):
    try:
        return process.net_connections("tcp")
    except psutil.Error:
        return []


def test_two_workers_take_the_same_steps_as_one(capacity, sample_sessions, tmp_path):
    from flowsift.execution.train import run_on_workers

    problem = problem_for(sample_sessions, "ensemble.epochs=3", "ensemble.history=2")
    addresses = set()
    alone = run_here(problem)
    hooks = Hooks(lambda *_: addresses.update(listening()))
    together = run_on_workers(
        problem, hooks, ClusterConfig(workers=2, checkpoint_s=0), Location.of(tmp_path)
    )
    for first, second in zip(alone.metadata["epochs"], together.metadata["epochs"], strict=True):
        assert first == pytest.approx(second, rel=2e-3, abs=1e-5)
    # Adam turns the rounding error of a gradient that is really 0 into a whole step,
    # so a few weights may differ.
    differences = np.concatenate(
        [abs(value - together.arrays[name]).ravel() for name, value in alone.arrays.items()]
    )
    assert np.quantile(differences, 0.99) < 1e-5 and list(
        tmp_path.glob("train/checkpoint*/*.safetensors")
    )
    assert addresses and all(
        address.removeprefix("::ffff:").startswith(("127.", "::1")) for address in addresses
    ), addresses


@pytest.mark.parametrize(
    ("nodes", "most", "workers", "each"),
    [([8], 8, 2, 4), ([2], 2, 4, 0.5), ([2, 2], 4, 2, 1), ([4, 4, 16], 24, 3, 2), ([], 64, 4, 1)],
)
def test_workers_leave_room_for_the_loss_of_a_node(nodes, most, workers, each):
    from flowsift.execution.train import cpus_each

    assert cpus_each(nodes, most, workers) == each


def test_particles_score_the_same_on_any_number_of_tasks_and_after_a_kill(capacity):
    import threading

    from flowsift.execution.swarm import task_scorer

    random = np.random.default_rng(0)
    inputs = random.random((60_000, 30), np.float32)
    objective = Objective(
        inputs, inputs[:, :1].round(), np.ones(len(inputs), np.float32), 64, True, 1e-3
    )
    particles = objective.start(90, random)
    expected, killed = task_scorer(objective, tasks=1, retries=0)(particles), []

    def kill_a_task():
        while not killed and not done.wait(0.01):
            killed.extend(
                [
                    process
                    for process in family(os.getpid())
                    if "ray::_score" in " ".join(_command_line(process))
                ][:1]
            )
        killed[0].kill()

    done = threading.Event()
    threading.Thread(target=kill_a_task).start()
    scores = task_scorer(objective, tasks=4, retries=2)(particles)
    done.set()
    assert killed and np.array_equal(scores, expected)


def _command_line(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def test_files_are_prepared_as_tasks(capacity, tmp_path):
    assert flowsift.prepare(SAMPLE / "apps", tmp_path / "set")["rows"] == len(
        flowsift.read(SAMPLE / "apps")
    )
    (tmp_path / "bad.pcap").write_bytes(b"text")
    with pytest.raises(InputError, match=r"bad\.pcap: not a capture"):
        flowsift.prepare(tmp_path / "bad.pcap", tmp_path / "other")


def test_asking_for_gpus_that_cannot_exist_fails_at_once(capacity, tmp_path):
    for work in (flowsift.train, flowsift.tune):
        with pytest.raises(InputError, match="can have at most"):
            work(
                SAMPLE / "apps",
                tmp_path / work.__name__,
                settings={"cluster.gpus": capacity.gpus + 1},
            )
