"""Checks for a machine with a GPU. They need neither Ray nor MLflow."""

import os
import tempfile
import time
from functools import partial

import numpy as np
import torch
from joblib import Parallel, delayed

from common import DATA, ROOT, SCRATCH, captures, fastest, report, run_parts
from flowsift.config import load_config
from flowsift.evaluation.scoring import classify_table
from flowsift.execution.gpu import backend_for, gpu_fault
from flowsift.io.checkpoints import Hooks
from flowsift.io.storage import Location
from flowsift.models.flows.fitness import Objective, Scorer
from flowsift.models.flows.search import search
from flowsift.models.kinds import fit_model
from flowsift.models.runtime import Runtime
from flowsift.models.store import PackedModel
from flowsift.research.methods import COMBINERS, NETWORKS, usual_candidates
from flowsift.research.running import run_candidate
from flowsift.workflows.training_data import read_training_data

SAMPLE = ROOT / "platform/flowsift/sample/apps"
SEEDS = range(5)


def on(device):
    return Runtime(device=device)


def swarm():
    """The table has the size of the ELM paper's training rows."""
    random = np.random.default_rng(0)
    inputs = random.random((203_138, 52), np.float32)
    rows = inputs, inputs[:, :1].round(), np.ones(len(inputs), np.float32)
    for ridge in (1e-3, None):
        objective = Objective(*rows, 117, True, ridge)
        particles = objective.start(8, random)
        gap = abs(Scorer(objective, "cuda")(particles) / Scorer(objective)(particles) - 1).max()
        report(f"fitness against the CPU's, ridge {ridge}", float(gap), at_most=0.001)
    start = time.perf_counter()
    best, curve = search(
        objective, Scorer(objective, "cuda"), load_config("paper").elm.swarm, 0, Hooks()
    )
    report("100 particles, 1,000 iterations, s", time.perf_counter() - start, at_most=18)
    gap = abs(curve[-1] / Scorer(objective)(best[None])[0] - 1)
    report(f"the best fitness, {curve[-1]:.5f}, against the CPU's", float(gap), at_most=0.001)


def on_sample(device, half=False, epochs=5):
    config = load_config("paper", {"ensemble.epochs": epochs, "ensemble.mixed_precision": half})
    parts = read_training_data(SAMPLE, config).split()
    return fit_model(parts, config, on(device)), parts.test


def first_loss(model):
    return model.training["epochs"][0]["loss_ce"]


def scoring_on_gpu(model):
    """A copy whose networks run on the GPU."""
    moved = PackedModel.of(model).unpack(Location.of(SCRATCH))
    for network in (moved.ensemble.selector, *moved.ensemble.members.values()):
        network.device = "cuda"
    return moved


def ensemble():
    expected = first_loss(on_sample("cpu", epochs=1)[0])
    for name, half in (("float32", False), ("bfloat16", True)):
        model, test = on_sample("cuda", half)
        gap = abs(first_loss(model) / expected - 1)
        report(f"{name}, first epoch's loss against the CPU's", gap, at_most=0.02)
        inputs = model.inputs(test.table)
        here = PackedModel.of(model).unpack(Location.of(SCRATCH)).predict(inputs)
        accuracy = float((here.labels == test.labels).mean())
        report(f"{name}, accuracy when loaded on the CPU", accuracy, at_least=0.8)
        there = scoring_on_gpu(model).predict(inputs)
        gap = float(abs(there.probabilities - here.probabilities).max())
        report(f"{name}, probabilities on the GPU against the CPU's", gap, at_most=0.01)


def loss_in_group(store, rank, workers):
    torch.distributed.init_process_group(
        backend_for(1 / workers), f"file://{store}", rank=rank, world_size=workers
    )
    try:
        return first_loss(on_sample("cuda", epochs=1)[0])
    finally:
        torch.distributed.destroy_process_group()


def shared_gpu():
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        alone = loss_in_group(f"{folder}/one", 0, 1)
        pair = Parallel(2)(delayed(loss_in_group)(f"{folder}/two", rank, 2) for rank in range(2))
    report("two workers on one GPU, loss against one's", abs(pair[0] / alone - 1), at_most=0.02)


def run_one(name, parts, seed, networks=()):
    config = load_config(None, {"method": "ensemble"}, seed=seed)
    (candidate,) = usual_candidates(config, (), [name], None)
    return run_candidate(candidate, parts, on("cuda"), networks)


def compare(title, source):
    """The ensemble paper's table. Each seed has its own split, which all methods share."""
    loaded, splits, entries = read_training_data(source, load_config("paper")), {}, {}
    for seed in SEEDS:
        loaded.config = loaded.config.updated({"seed": seed})
        splits[seed] = loaded.split()
    # One process cannot keep a GPU busy with batches of 32 rows.
    with Parallel(-1, batch_size=1, max_nbytes=None) as parallel:
        runs = [(name, seed) for name in ("paper", "xgboost", *NETWORKS) for seed in SEEDS]
        done = parallel(delayed(run_one)(name, splits[seed], seed) for name, seed in runs)
        entries |= zip(runs, done, strict=True)
        runs = [(name, seed) for name in reversed(COMBINERS) for seed in SEEDS]
        done = parallel(
            delayed(run_one)(name, splits[seed], seed, [entries[each, seed] for each in NETWORKS])
            for name, seed in runs
        )
        entries |= zip(runs, done, strict=True)
    accuracy = {}
    for name in (*NETWORKS, *COMBINERS, "xgboost", "paper"):
        results = [entries[name, seed].scored for seed in SEEDS]
        accuracy[name] = own = 100 * np.array([each.right.mean() for each in results])
        micros = np.median([each.us_per_row for each in results])
        seconds = np.median([each.train_seconds for each in results])
        report(
            f"{title}, {name}",
            f"{own.mean():.1f} ± {own.std(ddof=1):.1f} {own.round(1)},"
            f" {micros:.0f} µs a row, trained in {seconds:.0f} s",
        )
    report(f"{title}, shares", [entries["paper", seed].training["shares"] for seed in SEEDS])
    models = {name: entries[name, SEEDS[0]].model for name in (*NETWORKS, "paper")}
    return {name: own.mean() for name, own in accuracy.items()}, models, splits[SEEDS[0]].test


def iscx():
    accuracy, models, test = compare("ISCX", DATA / "captures/iscx-vpn2016-refined")
    best = max(accuracy[name] for name in NETWORKS)
    report("points above its best expert", accuracy["paper"] - best, at_least=6)
    report("points above E2E-CEL", accuracy["paper"] - accuracy["e2e-cel"], at_least=5)
    torch.set_num_threads(1)
    on_gpu = {name: scoring_on_gpu(model) for name, model in models.items()}
    for place, own in (("one core", models), ("the GPU", on_gpu)):
        micros = {
            name: fastest(partial(classify_table, model, test.table), 3) * 1e6 / len(test)
            for name, model in own.items()
        }
        report(f"µs a row on {place}", {name: round(each) for name, each in micros.items()})
        ratio = max(micros[name] for name in NETWORKS) / micros["paper"]
        report("  times as fast as its slowest expert", ratio, at_least=2.7)


def android():
    accuracy, _, _ = compare("Android 7.1", captures("but-android/android71"))
    typical = np.median([accuracy[name] for name in NETWORKS])
    report("points above its median expert", accuracy["paper"] - typical, at_least=0)


if __name__ == "__main__":
    if fault := gpu_fault():
        report("device checks", f"not run: {fault}")
    else:
        report("GPU", f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
        run_parts(swarm, ensemble, shared_gpu, iscx, android)
