"""Optuna's search beside a random one, and what Tune adds to a trial."""

import os
import shutil

import numpy as np
import yaml

from common import FLOWSIFT, SCRATCH, captures, report, run_parts, whole_command
from flowsift.config import CONFIGS, load_config
from flowsift.execution.connection import connected
from flowsift.io.storage import Location
from flowsift.search.record import SearchRecord
from flowsift.search.space import Space
from flowsift.search.trial import TrialRunner
from flowsift.workflows.training_data import read_training_data
from inputs import corrected_flows

# A sample of the flows and a short polish keep 180 trials to minutes.
PROBLEMS = {
    "ensemble": ([captures(f"but-android/android{each}") for each in (71, 81)], {}),
    "elm": (
        corrected_flows(),
        {"data.max_rows": 8000, "elm.polish_steps": 800, "elm.swarm.iterations": 6},
    ),
}


def space_file(method, sampler):
    usual = yaml.safe_load((CONFIGS / f"spaces/{method}.yaml").read_text())
    (file := SCRATCH / f"{method}-{sampler}.yaml").write_text(
        yaml.dump(usual | {"sampler": sampler})
    )
    return str(file)


def best_loss(method, parts, config, sampler):
    from flowsift.execution.tune import run_trials

    shutil.rmtree(folder := SCRATCH / "trials", ignore_errors=True)
    space = Space.load(space_file(method, sampler), config)
    record = SearchRecord(Location.of(folder), "benchmark", space, {})
    first = space.defaults(config, len(parts.train.classes))
    run_trials(
        TrialRunner(config, parts, None), record, list(range(30)), [first], np.inf, lambda _: None
    )
    return record.best().validation["loss"]


def against_random():
    with connected():
        for method, (source, settings) in PROBLEMS.items():
            loaded, losses = (
                read_training_data(source, load_config(None, settings)),
                {"tpe": [], "random": []},
            )
            for seed in range(3):
                loaded.config = loaded.config.updated({"seed": seed})
                for sampler, own in losses.items():
                    own.append(best_loss(method, loaded.split(), loaded.config, sampler))
            report(
                f"{method}, best validation loss",
                {name: np.round(own, 4).tolist() for name, own in losses.items()},
            )
            report(
                f"{method}, mean loss against random's",
                np.mean(losses["tpe"]) / np.mean(losses["random"]),
                at_most=1,
            )


def overhead():
    """The same 30 trials through the command, MLflow included, on one core and on two."""
    spans, cores = {}, sorted(os.sched_getaffinity(0))
    for count in (1, 2):
        shutil.rmtree(folder := SCRATCH / "search", ignore_errors=True)
        whole, _ = whole_command(
            *("taskset", "-c", ",".join(map(str, cores[:count]))),
            *(FLOWSIFT, "tune", *corrected_flows(), "-o", folder, "--trials", 30),
            *("--space", space_file("elm", "random"), "-s", "data.max_rows=8000"),
        )
        trials = SearchRecord.open(Location.of(folder)).trials.values()
        spans[count] = max(each.started + each.seconds for each in trials) - min(
            each.started for each in trials
        )
        report(
            f"{count} core(s): the trials and the whole command, s",
            np.round([spans[count], whole], 1),
        )
        if count == 1:
            between = (spans[1] - sum(each.seconds for each in trials)) / 29
            report("s a trial outside the trial", between, at_most=0.3)
    report("the trials on two cores against one", spans[1] / spans[2], at_least=1.7)


if __name__ == "__main__":
    run_parts(overhead, against_random)
