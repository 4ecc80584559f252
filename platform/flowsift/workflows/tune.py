"""`tune`: search settings on validation rows, then train and test the best."""

import functools
import itertools
import math
import time
import uuid
from dataclasses import replace
from typing import Any

import numpy as np

from flowsift.compute.arrow import to_numpy
from flowsift.config import Config, ConfigSource, Overrides, flatten, load_config
from flowsift.data.sources import Sources
from flowsift.data.splits import Split, grouping_of, split_around
from flowsift.errors import InputError, redact
from flowsift.execution import connection
from flowsift.io.manifests import check_output
from flowsift.io.progress import bar
from flowsift.io.storage import Location, PathLike
from flowsift.models.kinds import check_model_settings
from flowsift.report.blocks import Section
from flowsift.search.record import SearchRecord
from flowsift.search.report import search_charts, search_section
from flowsift.search.space import Space
from flowsift.search.trial import Trial, TrialRunner
from flowsift.tracking.runs import Run, flat_parameters, start_run
from flowsift.workflows.train import Job, run_job
from flowsift.workflows.training_data import read_training_data

_USUAL_TRIALS, _MOST_TRIALS = 20, 100_000


def tune(
    sources: Sources,
    output: PathLike,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    space: PathLike | None = None,
    choose: int | None = None,
    config: ConfigSource = None,
    settings: Overrides = (),
    seed: int | None = None,
    method: str | None = None,
    test: Sources | None = None,
) -> dict[str, Any]:
    """Search until `trials` are finished or `seconds` have passed. The same call resumes.

    The model is the best trial's, or that of the trial numbered `choose`.
    """
    started = time.time()
    base = load_config(config, settings, seed, method)
    folder = Location.of(output)
    check_model_settings(base)
    check_output(folder)
    begun = SearchRecord.ensemble_of(folder)
    base = base.updated({name: begun[name] for name in begun.keys() - base.stated().keys()})
    data = read_training_data(sources, base, test, settings)
    base, split = data.config, data.split()
    searched = Space.load(str(space or base.method), base, data.kinds)
    parameters = flat_parameters(base)
    record = SearchRecord.resume_or_start(
        folder, uuid.uuid4().hex[:16], searched, split.train.fingerprint(), parameters
    )
    resumed = len(record.trials)
    defaults = searched.defaults(base, len(split.train.classes))
    fixed = redact([defaults, *searched.grid()])
    wanted = trials or (
        _MOST_TRIALS if seconds is not None else resumed if choose is not None else _USUAL_TRIALS
    )
    wanted = min(trials or len(fixed), len(fixed)) if searched.sampler == "grid" else wanted
    unused = (number for number in itertools.count() if number not in record.trials)
    numbers = list(itertools.islice(unused, max(wanted - resumed, 0)))
    reload = functools.partial(_reloaded, sources, test, split)
    choices = {
        name: [defaults[name], *(each.choices or ())] for name, each in searched.parameters.items()
    }
    runner = TrialRunner(base, split, reload, choices)
    if choose is not None and choose not in numbers:
        _chosen(record, choose)  # refused before a run is started

    # A run's metrics are its model's, so once it has any, the search goes on in a new run.
    with start_run(folder.base_name, key=record.id, resume_if=lambda metrics: not metrics) as run:
        run.log_parameters(flatten(searched.model_dump(exclude={"parameters"}), "search."))
        run.log_parameters(
            {name: value for name, value in parameters.items() if name not in searched.parameters}
            | {"data.fingerprint": data.rows.fingerprint()}
        )
        log_trial = functools.partial(_log_trial, run, record, parameters)
        logged = run.adopt(record.id) or ()
        for trial in record.trials.values():  # a crash may have come between the record and MLflow
            if _key(record, trial) not in logged:
                log_trial(trial)
        with connection.connected() as capacity:
            from flowsift.execution.tune import run_trials

            capacity.gpus_each(base.cluster, 1)
            with bar("Searching", len(numbers)) as advance:

                def on_trial(trial: Trial) -> None:
                    log_trial(trial)
                    advance(f"trial {trial.number} {trial.state}")

                deadline = started + (math.inf if seconds is None else seconds)
                if numbers:
                    run_trials(runner, record, numbers, fixed, deadline, on_trial)
            best = record.best() if choose is None else _chosen(record, choose)
            # A search's `workers` counts trials; one model is trained as `train` would.
            winner = runner.configured(best.settings | {"cluster.workers": None})
            final = split if winner.reads_like(base) else reload(winner)
            test_set = split.test.fingerprint() if split.test else None
            job = Job(replace(data, config=winner), final, folder, test_set)
            result = run_job(job, run, functools.partial(_search_sections, record, best, run))
        run.log_metrics({"trials": len(record.trials), "best_trial": best.number})
    front = [
        {
            "trial": each.number,
            "score": each.validation[searched.objective],
            "us_per_row": each.us_per_row,
            "settings": each.settings,
        }
        for each in record.pareto()
    ]
    return result | {
        "trials": len(record.trials),
        "resumed": resumed,
        "best": best.settings,
        "best_trial": best.number,
        "objective": f"validation {searched.objective}",
        "pareto": front if searched.speed else [],
        "failures": run.failures.messages(),
        "seconds": round(time.time() - started, 2),
    }


def _search_sections(record: SearchRecord, best: Trial, run: Run) -> list[Section]:
    with run.failures.tolerated("Plotting the search"):
        figures = search_charts(record)
        for name, figure in figures.items():
            run.log_text(f"plots/{name}.svg", figure.svg)
        return [search_section(record, best, figures)]
    return []


def _reloaded(sources: Sources, test: Sources | None, original: Split, config: Config) -> Split:
    """The rows as other settings read them, still without any of the search's test rows."""
    data = read_training_data(sources, config, test)
    if test is not None or original.test is None:
        return data.split()
    rows, grouping = data.rows, grouping_of(data.rows, config.split.by)
    # Row ids move if sessions are cut differently; whole groups, such as files, do not.
    was_test = np.isin(to_numpy(rows.table["row_id"]), to_numpy(original.test.table["row_id"]))
    is_test = np.isin(grouping.groups, grouping.groups[was_test])
    return split_around(rows, grouping, ~is_test, rows[is_test], config, data.counts)


def _chosen(record: SearchRecord, number: int) -> Trial:
    if number not in record.trials or record.trials[number].state != "complete":
        raise InputError(f"{record.folder}: there is no completed trial {number}")
    return record.trials[number]


def _key(record: SearchRecord, trial: Trial) -> str:
    return f"{record.id}-{trial.number}"


def _log_trial(parent: Run, record: SearchRecord, parameters: dict[str, Any], trial: Trial) -> None:
    period = trial.started, trial.started + trial.seconds
    with start_run(
        f"trial {trial.number}",
        key=_key(record, trial),
        parent=parent,
        period=period,
        failed=trial.state == "failed",
    ) as run:
        run.log_parameters(
            parameters | trial.settings | {"trial": trial.number, "state": trial.state}
        )
        for step, metrics in enumerate(trial.steps):
            curves = {name: each for name, each in metrics.items() if not name.startswith("share/")}
            run.log_metrics(flatten(curves, "curve_"), step)
        scores = {
            f"validation_{name}": trial.validation.get(name, math.nan)
            for name in ("loss", "accuracy", "macro_f1")
        }
        run.log_metrics(
            scores | {"us_per_row": trial.us_per_row or math.nan, "seconds": trial.seconds}
        )
