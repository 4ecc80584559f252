"""Runs a search's trials on Ray Tune, with Optuna choosing their settings."""

import copy
import functools
import json
import logging
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any
from unittest import mock

import optuna
import torch
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from flowsift.config import Config
from flowsift.errors import InputError
from flowsift.execution.connection import Capacity
from flowsift.execution.swarm import task_scorer
from flowsift.execution.tasks import task_device
from flowsift.models.kinds import model_class
from flowsift.models.runtime import Runtime
from flowsift.search.record import SearchRecord
from flowsift.search.study import build_study, objectives, tell
from flowsift.search.trial import Trial, TrialRunner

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
    runner: TrialRunner,
    record: SearchRecord,
    numbers: list[int],
    fixed: list[dict[str, Any]],
    deadline: float,
    on_trial: Callable[[Trial], None],
) -> None:
    """Run the trials with these numbers, starting none after `deadline`.

    Trial n takes `fixed[n]` as its settings if there is one.
    """
    cluster, capacity = runner.config.cluster, Capacity.now()
    needs_gpu = model_class(runner.config.method).needs_gpu(runner.config)
    gpus = capacity.gpus_each(cluster, 1, wanted=needs_gpu)
    slots = min(capacity.most_cpus, capacity.most_gpus / gpus) if gpus else capacity.most_cpus
    # Beyond a few dozen at once, trials would start before there is anything to learn from.
    together = max(min(cluster.workers or min(int(slots), 32), len(numbers)), 1)
    tasks = max(capacity.cpus // together, 1) if not cluster.workers else 1
    trainable = tune.with_resources(
        tune.with_parameters(_Trials, runner=runner, tasks=tasks), {"cpu": 1, "gpu": gpus}
    )
    searcher = _Searcher(record, runner.config, numbers, fixed, deadline, on_trial)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory() as scratch,
        redirect_stdout(sys.stderr),
        mock.patch.dict(os.environ, _TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(together)}),
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,  # the searcher says when to stop
                max_concurrent_trials=together,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if searcher.failure:
        raise searcher.failure


class _Searcher(OptunaSearch):
    """Tune's snapshots lag behind a study, so neither is kept: both are rebuilt from the record.

    It also retries a trial whose process died, which Tune does not do for one that was starting.
    """

    def __init__(
        self,
        record: SearchRecord,
        config: Config,
        numbers: list[int],
        fixed: list[dict[str, Any]],
        deadline: float,
        on_trial: Callable[[Trial], None],
    ) -> None:
        storage, count = optuna.storages.InMemoryStorage(), 1 + record.space.speed
        self._study = build_study(record, config.seed, storage)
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
        self._record = record
        self._numbers = iter(numbers)
        self._fixed = fixed
        self._deadline = deadline
        self._on_trial = on_trial
        self._running: dict[str, Trial] = {}
        self._suggested: set[str] = set()  # the trials that Optuna chose
        self.failure: InputError | None = None  # Tune would bury it in tracebacks
        self._again: list[Trial] = []
        self._deaths, self._retries = Counter[int](), config.cluster.retries

    def suggest(self, trial_id: str) -> Any:
        trial = self._again.pop() if self._again else self._new(trial_id)
        if trial is None:
            return None if self._running else self.FINISHED
        self._running[trial_id] = trial
        is_fixed = trial.number < len(self._fixed)
        return {
            "number": trial.number,
            "settings": json.dumps(trial.settings),
            "rivals": None if is_fixed else self._record.rivals(),
        }

    def _new(self, trial_id: str) -> Trial | None:
        number = next(self._numbers, None)
        if number is None or self.failure or (number and time.time() > self._deadline):
            return None
        if number < len(self._fixed):
            return Trial(number, self._fixed[number])
        self._suggested.add(trial_id)
        return Trial(number, self._record.space.from_optuna(super().suggest(trial_id)))

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """A trial has one result, which comes with its completion."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial = self._running.pop(trial_id)
        report = (result or {}).get("trial")
        if report:
            trial = Trial(**json.loads(report))
        else:
            trial.state, trial.error = "failed", "its process failed every time that it was tried"
            self._deaths[trial.number] += 1
        if trial_id in self._suggested:
            values = dict(zip(_OBJECTIVES, objectives(self._record, trial), strict=False))
            super().on_trial_complete(trial_id, values or None, trial.state == "failed")
        else:
            tell(self._study, self._record, trial)
        if not report and self._deaths[trial.number] <= self._retries:
            self._again.append(Trial(trial.number, trial.settings))
        else:
            try:
                self._record.add(trial)
                self._on_trial(trial)
            except InputError as error:
                self.failure = error

    def save(self, checkpoint_path: str) -> None:
        raise NotImplementedError  # Tune's way of being told not to

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Trials(tune.Trainable):
    """One process runs many trials, and keeps what they can share."""

    def setup(self, config: dict[str, Any], runner: TrialRunner, tasks: int) -> None:
        torch.set_num_threads(1)
        self._runner = copy.copy(runner)
        self._runtime = Runtime(device=task_device())
        if self._runtime.device == "cpu":
            # The tasks use the CPU that this trial holds while it waits. If they asked for one of
            # their own, a cluster full of trials would wait for ever.
            self._runtime.scorer = functools.partial(
                task_scorer, tasks=tasks, retries=runner.config.cluster.retries, cpus=0
            )

    def reset_config(self, config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        given = self.config
        trial = self._runner.run(
            given["number"], json.loads(given["settings"]), given["rivals"], self._runtime
        )
        return {"trial": json.dumps(asdict(trial)), "done": True}
