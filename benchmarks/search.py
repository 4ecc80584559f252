"""Optuna's search beside a random one, and what Tune adds to a trial."""

import shutil
import time

import numpy as np
import yaml

from common import SCRATCH, captures, report, run_parts
from flowsift.cluster.connection import connected
from flowsift.config import CONFIGS, load_config
from flowsift.search.record import Record
from flowsift.search.space import Space
from flowsift.search.trial import Workbench
from flowsift.storage import Location
from flowsift.workflows.loading import load
from inputs import corrected_flows

# A sample of the flows and a short polish keep 180 trials to minutes.
PROBLEMS = {
    "ensemble": ([captures(f"but-android/android{each}") for each in (71, 81)], {}),
    "elm": (
        corrected_flows(),
        {"data.max_rows": 8000, "elm.polish_steps": 800, "elm.swarm.iterations": 6},
    ),
}


def searched(method, parts, config, sampler, trials=30):
    """The record, and the wall seconds from the first trial's start to the last's end."""
    from flowsift.cluster.tune import run_trials

    shutil.rmtree(folder := SCRATCH / "search", ignore_errors=True)
    (file := SCRATCH / "space.yaml").write_text(
        yaml.dump(
            yaml.safe_load((CONFIGS / f"spaces/{method}.yaml").read_text()) | {"sampler": sampler}
        )
    )
    space, ends = Space.load(str(file), config), []
    record, first = (
        Record(Location.of(folder), "benchmark", space, {}),
        space.defaults(config, len(parts.learn.classes)),
    )
    run_trials(
        Workbench(config, parts, None),
        record,
        list(range(trials)),
        [first],
        np.inf,
        lambda _: ends.append(time.time()),
    )
    return record, ends[-1] - min(trial.started for trial in record.trials.values())


def against_random():
    with connected():
        for method, (source, settings) in PROBLEMS.items():
            loaded, losses = load(source, load_config(None, settings)), {"tpe": [], "random": []}
            for seed in range(3):
                loaded.config = loaded.config.updated({"seed": seed})
                for sampler, own in losses.items():
                    own.append(
                        searched(method, loaded.split(None), loaded.config, sampler)[0]
                        .best()
                        .validation["loss"]
                    )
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
    source, settings = PROBLEMS["elm"]
    loaded = load(source, load_config(None, settings))
    with connected():
        (record, one), (_, two) = (
            searched(
                "elm",
                loaded.split(None),
                loaded.config.updated({"cluster.workers": workers}),
                "random",
            )
            for workers in (1, 2)
        )
    report(
        "s a trial outside the trial",
        (one - sum(trial.seconds for trial in record.trials.values())) / 29,
        at_most=0.3,
    )
    report(f"two cores against one ({two:.1f} and {one:.1f} s)", one / two, at_least=1.7)


if __name__ == "__main__":
    run_parts(overhead, against_random)
