"""Runs a search's trials on Ray Tune, with Optuna choosing their settings."""

import copy
import functools
import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any
from unittest import mock

import optuna
import torch
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from flowsift.cluster.connection import Capacity
from flowsift.cluster.swarm import device, task_scorer
from flowsift.elm.fitness import Scorer
from flowsift.ensemble.fitting import run_here
from flowsift.learning import Runtime
from flowsift.search.record import Record
from flowsift.search.study import build_study, objectives, tell
from flowsift.search.trial import Trial, Workbench

_OBJECTIVES = ("score", "us_per_row")
_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the record and MLflow hold the results
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "RAY_AIR_NEW_OUTPUT": "0",  # that output ignores `verbose`
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_ENABLE_V2_MIGRATION_WARNINGS": "0",
}


def run_trials(
    bench: Workbench,
    record: Record,
    numbers: list[int],
    fixed: list[dict[str, Any]],
    deadline: float,
    on_trial: Callable[[Trial], None],
) -> None:
    """Run the trials with these numbers, starting none after `deadline`.

    Trial n takes `fixed[n]` as its settings if there is one.
    """
    cluster, capacity = bench.config.cluster, Capacity.now()
    gpus = capacity.gpus_each(cluster, 1)
    slots = min(capacity.most_cpus, capacity.most_gpus / gpus) if gpus else capacity.most_cpus
    # Beyond a few dozen at once, trials would start before there is anything to learn from.
    together = max(min(cluster.workers or min(int(slots), 32), len(numbers)), 1)
    tasks = max(capacity.cpus // together, 1) if not cluster.workers else 1
    trainable = tune.with_resources(
        tune.with_parameters(_Trials, bench=bench, tasks=tasks), {"cpu": 1, "gpu": gpus}
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory() as scratch,
        redirect_stdout(sys.stderr),
        mock.patch.dict(os.environ, _TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(together)}),
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(record, bench.config.seed, numbers, fixed, deadline, on_trial),
                num_samples=len(numbers),
                max_concurrent_trials=together,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=cluster.retries),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _Searcher(OptunaSearch):
    """Tune's snapshots lag behind a study, so neither is kept: both are rebuilt from the record."""

    def __init__(
        self,
        record: Record,
        seed: int,
        numbers: list[int],
        fixed: list[dict[str, Any]],
        deadline: float,
        on_trial: Callable[[Trial], None],
    ) -> None:
        storage, count = optuna.storages.InMemoryStorage(), 1 + record.space.speed
        self._study = build_study(record, seed, storage)
        metric, mode = (
            names[0] if count == 1 else list(names) for names in (_OBJECTIVES, ("max", "min"))
        )
        super().__init__(
            record.space.distributions(),
            metric,
            mode,
            sampler=self._study.sampler,
            study_name=record.id,
            storage=storage,
        )
        self._record, self._numbers, self._fixed, self._deadline, self._on_trial = (
            record,
            iter(numbers),
            fixed,
            deadline,
            on_trial,
        )
        self._running: dict[str, Trial] = {}

    def suggest(self, trial_id: str) -> Any:
        number = next(self._numbers, None)
        if number is None or (number and time.time() > self._deadline):
            return self.FINISHED
        is_fixed = number < len(self._fixed)
        settings = (
            self._fixed[number]
            if is_fixed
            else self._record.space.from_optuna(super().suggest(trial_id))
        )
        self._running[trial_id] = Trial(number, settings)
        return {
            "number": number,
            "settings": json.dumps(settings),
            "prune_above": None if is_fixed else self._record.prune_above(),
        }

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """A trial has one result, which comes with its completion."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial = self._running.pop(trial_id)
        if result and "trial" in result:
            trial = Trial(**json.loads(result["trial"]))
        else:
            trial.state, trial.error = "failed", "its process failed every time that it was tried"
        self._record.add(trial)
        if trial.number < len(self._fixed):
            tell(self._study, self._record, trial)
        else:
            values = dict(zip(_OBJECTIVES, objectives(self._record, trial), strict=False))
            super().on_trial_complete(trial_id, values or None, trial.state == "failed")
        self._on_trial(trial)

    def save(self, checkpoint_path: str) -> None:
        raise NotImplementedError  # Tune's way of being told not to

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Trials(tune.Trainable):
    """One process runs many trials, and keeps what they can share."""

    def setup(self, config: dict[str, Any], bench: Workbench, tasks: int) -> None:
        torch.set_num_threads(1)
        self._bench = copy.copy(bench)
        self._runtime = Runtime(run_loop=functools.partial(run_here, device=device()))
        if device() == "cuda":
            self._runtime.scorer = functools.partial(Scorer, device="cuda")
        else:
            # The tasks use the CPU that this trial holds while it waits. If they asked for one of
            # their own, a cluster full of trials would wait for ever.
            self._runtime.scorer = functools.partial(
                task_scorer, tasks=tasks, retries=bench.config.cluster.retries, cpus=0
            )

    def reset_config(self, config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        given = self.config
        trial = self._bench.run(
            given["number"], json.loads(given["settings"]), given["prune_above"], self._runtime
        )
        return {"trial": json.dumps(asdict(trial)), "done": True}
