"""`tune`: search settings on validation rows, then train and test the best."""

import functools
import itertools
import math
import time
import uuid
from dataclasses import replace
from typing import Any

import numpy as np

from flowsift import tracking
from flowsift.arrays import to_numpy
from flowsift.cluster import connection
from flowsift.config import Config, ConfigSource, Method, Overrides, load_config
from flowsift.data.partition import Partition, around, grouping_of
from flowsift.data.sources import Sources
from flowsift.errors import InputError
from flowsift.evaluation.report.page import Section
from flowsift.evaluation.report.search import search_charts, search_section
from flowsift.folders import check_output
from flowsift.learning import check_settings
from flowsift.progress import bar
from flowsift.redaction import redact
from flowsift.search.record import Record
from flowsift.search.space import Space
from flowsift.search.trial import Trial, Workbench
from flowsift.storage import Location, PathLike
from flowsift.workflows.loading import load
from flowsift.workflows.train import fingerprint_of_test, train_and_store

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
    method: Method | None = None,
    test: Sources | None = None,
) -> dict[str, Any]:
    """Search until `trials` are finished or `seconds` have passed. The same call resumes.

    The model is the best trial's, or that of the trial numbered `choose`.
    """
    started, base, folder = (
        time.time(),
        load_config(config, settings, seed, method),
        Location.of(output),
    )
    check_settings(base)
    check_output(folder)
    loaded = load(sources, base, test, settings)
    base, parts = loaded.config, loaded.split(test)
    searched, parameters = (
        Space.load(str(space or base.method), base, loaded.kinds),
        tracking.flat_parameters(base),
    )
    record = Record.resume_or_start(
        folder, uuid.uuid4().hex[:16], searched, parts.learn.fingerprint(), parameters
    )
    resumed = len(record.trials)
    defaults = searched.defaults(base, len(parts.learn.classes))
    fixed = redact([defaults, *searched.grid()])
    wanted = trials or (
        _MOST_TRIALS if seconds is not None else resumed if choose is not None else _USUAL_TRIALS
    )
    wanted = min(trials or len(fixed), len(fixed)) if searched.sampler == "grid" else wanted
    numbers = list(
        itertools.islice(
            (number for number in itertools.count() if number not in record.trials),
            max(wanted - resumed, 0),
        )
    )
    reload = functools.partial(_reloaded, sources, test, parts)
    choices = {
        name: [defaults[name], *(each.choices or ())] for name, each in searched.parameters.items()
    }
    bench = Workbench(base, parts, reload, choices)
    if choose is not None and choose not in numbers:
        _chosen(record, choose)  # refused before a run is started

    # A run's metrics are its model's, so once it has any, the search goes on in a new run.
    with tracking.start_run(
        folder.base_name, key=record.id, resume_if=lambda metrics: not metrics
    ) as run:
        run.log_parameters(
            {
                f"search.{name}": value
                for name, value in searched.model_dump(exclude={"parameters"}).items()
            }
        )
        run.log_parameters(
            {name: value for name, value in parameters.items() if name not in searched.parameters}
            | {"data.fingerprint": loaded.data.fingerprint()}
        )
        log_trial = functools.partial(_log_trial, run, record, parameters)
        logged = run.adopt(record.id) or ()
        for trial in record.trials.values():  # a crash may have come between the record and MLflow
            if _key(record, trial) not in logged:
                log_trial(trial)
        with connection.connected() as capacity:
            from flowsift.cluster.tune import run_trials

            capacity.gpus_each(base.cluster, 1)
            with bar("Searching", len(numbers)) as advance:

                def on_trial(trial: Trial) -> None:
                    log_trial(trial)
                    advance(f"trial {trial.number} {trial.state}")

                if numbers:
                    run_trials(
                        bench,
                        record,
                        numbers,
                        fixed,
                        started + (math.inf if seconds is None else seconds),
                        on_trial,
                    )
            best = record.best() if choose is None else _chosen(record, choose)
            # A search's `workers` counts trials; one model is trained as `train` would.
            winner = bench.configured(best.settings | {"cluster.workers": None})
            final, final_parts = (
                replace(loaded, config=winner),
                parts if winner.reads_like(base) else reload(winner),
            )
            result = train_and_store(
                final,
                final_parts,
                folder,
                run,
                fingerprint_of_test(parts),
                functools.partial(_search_sections, record, best, run),
            )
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
        "failures": run.setbacks.messages(),
        "seconds": round(time.time() - started, 2),
    }


def _search_sections(record: Record, best: Trial, run: tracking.Run) -> list[Section]:
    with run.setbacks.tolerated("Plotting the search"):
        figures = search_charts(record)
        for name, figure in figures.items():
            run.log_text(f"plots/{name}.svg", figure.svg)
        return [search_section(record, best, figures)]
    return []


def _reloaded(
    sources: Sources, test: Sources | None, original: Partition, config: Config
) -> Partition:
    """The rows as other settings read them, still without any of the search's test rows."""
    loaded = load(sources, config, test)
    if test is not None or original.test is None:
        return loaded.split(test)
    data, grouping = loaded.data, grouping_of(loaded.data, config.split.by)
    # Row ids move if sessions are cut differently; whole groups, such as files, do not.
    was_test = np.isin(to_numpy(data.table["row_id"]), to_numpy(original.test.table["row_id"]))
    is_test = np.isin(grouping.groups, grouping.groups[was_test])
    return around(data, grouping, ~is_test, data[is_test], config, loaded.census)


def _chosen(record: Record, number: int) -> Trial:
    if number not in record.trials or record.trials[number].state != "complete":
        raise InputError(f"{record.folder}: there is no completed trial {number}")
    return record.trials[number]


def _key(record: Record, trial: Trial) -> str:
    return f"{record.id}-{trial.number}"


def _log_trial(
    parent: tracking.Run, record: Record, parameters: dict[str, Any], trial: Trial
) -> None:
    period = trial.started, trial.started + trial.seconds
    with tracking.start_run(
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
            run.log_metrics(
                {
                    f"curve_{name}": value
                    for name, value in metrics.items()
                    if not name.startswith("share/")
                },
                step,
            )
        scores = {
            f"validation_{name}": trial.validation.get(name, math.nan)
            for name in ("loss", "accuracy", "macro_f1")
        }
        run.log_metrics(
            scores | {"us_per_row": trial.us_per_row or math.nan, "seconds": trial.seconds}
        )
