"""Checks for a machine with a GPU. They need neither Ray nor MLflow, nor any data."""

import time
from functools import partial

import numpy as np
import torch

from common import ROOT, SCRATCH, report, run_parts
from flowsift.checkpoint import Hooks
from flowsift.config import load_config
from flowsift.elm.fitness import Objective, Scorer
from flowsift.elm.search import search
from flowsift.ensemble.fitting import run_here
from flowsift.learning import Runtime, learn
from flowsift.model_folder import Packed
from flowsift.storage import Location
from flowsift.workflows.loading import load


def swarm():
    random = np.random.default_rng(0)
    inputs = random.random((203_138, 52), np.float32)
    rows = inputs, inputs[:, :1].round(), np.ones(len(inputs), np.float32)
    for ridge in (1e-3, None):
        objective = Objective(*rows, 117, True, ridge)
        particles = objective.start(8, random)
        gap = abs(Scorer(objective, "cuda")(particles) / Scorer(objective)(particles) - 1).max()
        report(f"fitness against the CPU's, ridge {ridge}", float(gap), at_most=0.01)
    start = time.perf_counter()
    search(objective, Scorer(objective, "cuda"), load_config("paper").elm.swarm, 0, Hooks())
    report("100 particles, 1,000 iterations, s", time.perf_counter() - start, at_most=18)


def ensemble():
    config = load_config("paper", {"ensemble.epochs": 5})
    parts, losses = load(ROOT / "platform/flowsift/sample/apps", config).split(None), {}
    for name, device, half in (
        ("cpu", "cpu", False),
        ("gpu", "cuda", False),
        ("bfloat16", "cuda", True),
    ):
        runtime = Runtime(run_loop=partial(run_here, device=device))
        model = learn(parts, config.updated({"ensemble.mixed_precision": half}), runtime)
        losses[name] = model.facts["epochs"][0]["loss_ce"]
        reloaded = Packed.of(model).unpack(Location.of(SCRATCH))
        accuracy = (reloaded.predict(parts.test.table).labels == parts.test.labels).mean()
        report(f"trained on {name}, accuracy on the CPU", float(accuracy), at_least=0.8)
        report(
            f"{name}, first epoch's loss against the CPU's",
            abs(losses[name] / losses["cpu"] - 1),
            at_most=0.1,
        )


if __name__ == "__main__":
    if torch.cuda.is_available():
        run_parts(swarm, ensemble)
    else:
        report("device checks", "not run: there is no GPU")
