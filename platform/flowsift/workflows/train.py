"""`train`: learn, test beside XGBoost, track, and store a model."""

import hashlib
import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowsift import tracking
from flowsift.checkpoint import Hooks
from flowsift.config import ConfigSource, Method, Overrides, load_config
from flowsift.data.partition import REPEAT, Partition
from flowsift.data.sources import Sources, describe
from flowsift.evaluation.audit import audit
from flowsift.evaluation.baselines import Baseline
from flowsift.evaluation.outcome import Outcome
from flowsift.evaluation.report import scores
from flowsift.evaluation.report.methods import method_sections
from flowsift.evaluation.report.page import Section, render
from flowsift.evaluation.standings import REFERENCE, standings
from flowsift.folders import check_output
from flowsift.learning import check_settings, learn
from flowsift.model_folder import Packed
from flowsift.storage import Location, PathLike
from flowsift.workflows.loading import Loaded, load
from flowsift.workflows.placement import placed

REPORT = "report.html"
_OURS = "flowsift"

log = logging.getLogger(__name__)


def train(
    sources: Sources,
    output: PathLike,
    *,
    config: ConfigSource = None,
    settings: Overrides = (),
    seed: int | None = None,
    method: Method | None = None,
    test: Sources | None = None,
) -> dict[str, Any]:
    """Train a model into the folder `output`.

    `test` names the test rows, or is "none" for no test; by default some rows are held out.
    """
    started, chosen, folder = (
        time.perf_counter(),
        load_config(config, settings, seed, method),
        Location.of(output),
    )
    check_settings(chosen)
    check_output(folder)
    loaded = load(sources, chosen, test)
    parts = loaded.split(test)
    key = work_key(loaded, parts, folder)
    with tracking.start_run(folder.base_name, key=key, resume_finished=False) as run:
        run.log_parameters(
            tracking.flat_parameters(loaded.config) | data_parameters(loaded, parts, sources)
        )
        result = train_and_store(loaded, parts, folder, run, key)
    return result | {"seconds": round(time.perf_counter() - started, 2)}


def work_key(loaded: Loaded, parts: Partition, folder: Location) -> str:
    """The same for a command that is run again on the same rows."""
    what = (
        folder.path,
        parts.learn.fingerprint(),
        loaded.config.model_dump_json(exclude={"cluster"}),
    )
    return hashlib.sha256(repr(what).encode()).hexdigest()[:16]


def data_parameters(loaded: Loaded, parts: Partition, sources: Sources) -> dict[str, Any]:
    described = {
        "fingerprint": loaded.data.fingerprint(),
        "rows": len(loaded.data),
        "classes": len(loaded.data.classes),
    }
    return {f"data.{name}": value for name, value in described.items()} | {
        "data.sources": describe(sources),
        "split.rule": parts.rule,
    }


def train_and_store(
    loaded: Loaded,
    parts: Partition,
    folder: Location,
    run: tracking.Run,
    key: str,
    extra: Sequence[Section] = (),
) -> dict[str, Any]:
    config, started = loaded.config, time.perf_counter()
    with placed(
        config, folder, key, Hooks(lambda step, metrics: run.log_metrics(metrics, step))
    ) as runtime:
        model = learn(parts, config, runtime)
    outcomes: dict[str, Outcome] = {}
    if parts.test:
        outcomes[_OURS] = Outcome.of(
            _OURS, model.predict, model.classes, parts.test, time.perf_counter() - started
        )
        log.info("Training XGBoost on the same rows")
        trees = Baseline(REFERENCE, config).fit(parts.learn)
        outcomes[REFERENCE] = Outcome.of(
            REFERENCE, trees.predict, model.classes, parts.test, trees.seconds
        )
    rows, ours = (
        standings({name: [outcome] for name, outcome in outcomes.items()}),
        outcomes.get(_OURS),
    )
    found = audit(loaded.data, config, loaded.census.dropped[REPEAT])
    found.findings += [
        f"The model lacks the class {label}, which has no usable rows ({reasons})."
        for label, reasons in loaded.census.emptied().items()
    ]
    tested = ours.summary() if ours else dict.fromkeys(("accuracy", "macro_f1", "us_per_row"))
    result = {
        **tested,
        "xgboost": outcomes[REFERENCE].summary() if outcomes else None,
        "validation": model.facts["validation"],
        "method": model.method,
        "classes": model.classes,
        "rows": {
            "train": int((~parts.is_validation).sum()),
            "validation": int(parts.is_validation.sum()),
            "test": len(parts.test or ()),
        },
        "split": parts.rule,
        "dropped": dict(loaded.census.dropped),
        "audit": found.findings,
    }
    if not model.dialect:
        result["expert_shares"] = model.facts["shares"]
    model.facts |= {
        "run_id": run.id,
        "fingerprint": loaded.data.fingerprint(),
        "test": tested,
        "background": loaded.background.servers,
    }

    verdict = (
        scores.verdict(rows, _OURS, parts.rule)
        if ours
        else [
            "No rows were held out for a test. Validation accuracy is"
            f" {model.facts['validation']['accuracy']:.2%}."
        ]
    )
    sections = (
        [
            scores.standings_section(rows),
            scores.classes_section(_OURS, ours.confusion(), ours.classes),
        ]
        if ours
        else []
    )
    counts = dict(zip(loaded.data.classes, np.bincount(loaded.data.labels).tolist(), strict=True))
    sections += [
        *extra,
        *method_sections(model, parts.test, ours),
        scores.audit_section(found),
        scores.data_section(counts, loaded.census.dropped, config),
    ]
    report, packed = (
        render(f"Model {folder.base_name}", verdict, found.findings, sections),
        Packed.of(model),
    )

    run.log_metrics(
        tested
        | {
            "expert_share": result.get("expert_shares", {}),
            "xgboost": result["xgboost"] or {},
            "validation": model.facts["validation"],
        }
    )
    run.log_text(REPORT, report)
    run.log_model(packed)
    packed.write(folder)
    (folder / REPORT).write(report.encode())
    return result | {"run_id": run.id, "model": folder.name, "report": (folder / REPORT).name}
