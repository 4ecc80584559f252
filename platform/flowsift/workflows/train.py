"""`train`: learn, test beside XGBoost, track, and store a model."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from flowsift import tracking
from flowsift.checkpoint import Hooks
from flowsift.config import ConfigSource, Method, Overrides, load_config
from flowsift.data.partition import REPEAT, Partition
from flowsift.data.sources import Sources, describe
from flowsift.errors import InputError
from flowsift.evaluation.audit import Audit, audit
from flowsift.evaluation.baselines import Baseline, xgboost_caveats
from flowsift.evaluation.outcome import Outcome
from flowsift.evaluation.report import scores
from flowsift.evaluation.report.methods import method_sections
from flowsift.evaluation.report.page import Section, render
from flowsift.evaluation.standings import REFERENCE, standings
from flowsift.folders import check_output, manifest_of, read_manifest, write_manifest
from flowsift.learning import check_settings, learn
from flowsift.model import Model
from flowsift.model_folder import Packed
from flowsift.setbacks import Setbacks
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
    loaded = load(sources, chosen, test, settings)
    parts = loaded.split(test)
    key = work_key(loaded, parts, folder)
    # A run that holds a model's final figures is closed for good.
    with tracking.start_run(
        folder.base_name, key=key, resume_if=lambda metrics: "validation.accuracy" not in metrics
    ) as run:
        run.log_parameters(
            tracking.flat_parameters(loaded.config) | data_parameters(loaded, parts, sources)
        )
        result = train_and_store(loaded, parts, folder, run, fingerprint_of_test(parts))
    return result | {
        "failures": run.setbacks.messages(),
        "seconds": round(time.perf_counter() - started, 2),
    }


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


def fingerprint_of_test(parts: Partition) -> str | None:
    return parts.test.fingerprint() if parts.test else None


def retest_notes(scorings: int) -> list[str]:
    note = (
        f"These test rows have now been scored {scorings} times. If an earlier score guided the"
        " choice of this model or its settings, this score is too high: test on new rows."
    )
    return [note] if scorings > 1 else []


def train_and_store(
    loaded: Loaded,
    parts: Partition,
    folder: Location,
    run: tracking.Run,
    test_set: str | None,
    more_sections: Callable[[], Sequence[Section]] = tuple,
) -> dict[str, Any]:
    """The model is stored as soon as it is learned. Each later step can cost only itself."""
    config, setbacks = loaded.config, run.setbacks
    tested = dict.fromkeys(("accuracy", "macro_f1", "us_per_row"))
    started = time.perf_counter()
    hooks = Hooks(lambda step, metrics: run.log_metrics(metrics, step))
    with placed(config, folder, work_key(loaded, parts, folder), hooks) as runtime:
        _tolerate_checkpoint_failures(runtime.hooks, setbacks)
        model = learn(parts, config, runtime)
        seconds = time.perf_counter() - started
        scorings = _scorings_in(folder, test_set, loaded) + 1 if test_set else 0
        model.facts |= {
            "run_id": run.id,
            "fingerprint": loaded.data.fingerprint(),
            "test": tested,
            "test_set": test_set,
            "test_scorings": scorings,
            "background": loaded.background.servers,
        }
        packed = Packed.of(model)
        packed.write(folder)  # inside the block, so that the checkpoint outlives a failure here
        (folder / REPORT).remove()  # an earlier model's

    outcomes: dict[str, Outcome] = {}
    if parts.test:
        scorings = max(scorings, (run.claim_test_set(test_set) or 0) + 1)
        with setbacks.tolerated("Testing"):
            outcomes[_OURS] = Outcome.of(_OURS, model.predict, model.classes, parts.test, seconds)
            tested = outcomes[_OURS].summary()
        with setbacks.tolerated("Adding the scores to the model"):
            packed.manifest["training"] |= {"test": tested, "test_scorings": scorings}
            write_manifest(folder, "model", packed.manifest)
    result: dict[str, Any] = {
        **tested,
        "test_scorings": scorings,
        "xgboost": None,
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
        "run_id": run.id,
        "model": folder.name,
        "report": None,
    }
    if not model.dialect:
        result["expert_shares"] = model.facts["shares"]
    run.log_metrics(
        tested
        | {
            "test_scorings": scorings,
            "expert_share": result.get("expert_shares", {}),
            "validation": model.facts["validation"],
        }
    )
    run.flush()  # first, since these figures are what keeps a later model out of this run
    run.log_model(packed)

    if parts.test and outcomes:
        log.info("Training XGBoost on the same rows")
        with setbacks.tolerated("XGBoost"):
            trees = Baseline(REFERENCE, config).fit(parts.learn)
            outcomes[REFERENCE] = Outcome.of(
                REFERENCE, trees.predict, model.classes, parts.test, trees.seconds
            )
            result["xgboost"] = outcomes[REFERENCE].summary()
            run.log_metrics({"xgboost": result["xgboost"]})
    found = audited(loaded, setbacks)
    result["audit"] = (found.findings if found else []) + [
        f"The model lacks the class {label}, which has no usable rows ({reasons})."
        for label, reasons in loaded.census.emptied().items()
    ]
    result["audit"] += xgboost_caveats(len(model.classes)) if result["xgboost"] else []
    result["retest"] = retest_notes(scorings)
    with setbacks.tolerated("The report"):
        verdict, sections = _scores(model, parts, outcomes)
        sections += [
            *more_sections(),
            *method_sections(model, parts.test if outcomes else None, outcomes.get(_OURS)),
            *data_sections(loaded, found),
        ]
        warnings = result["retest"] + result["audit"] + setbacks.messages()
        report = render(f"Model {folder.base_name}", verdict, warnings, sections)
        result["report"] = store_report(report, folder, run)
    run.log_notes(result["retest"] + setbacks.messages())
    return result


def audited(loaded: Loaded, setbacks: Setbacks) -> Audit | None:
    with setbacks.tolerated("The audit"):
        return audit(loaded.data, loaded.config, loaded.census.dropped[REPEAT])
    return None


def data_sections(loaded: Loaded, found: Audit | None) -> list[Section]:
    counts = dict(zip(loaded.data.classes, np.bincount(loaded.data.labels).tolist(), strict=True))
    data = scores.data_section(counts, loaded.census.dropped, loaded.config)
    return [scores.audit_section(found), data] if found else [data]


def store_report(report: str, folder: Location, run: tracking.Run) -> str:
    run.log_text(REPORT, report)
    (folder / REPORT).write(report.encode())
    return (folder / REPORT).name


def _scores(
    model: Model, parts: Partition, outcomes: dict[str, Outcome]
) -> tuple[list[str], list[Section]]:
    if not outcomes:
        cause = "The test failed" if parts.test else "No rows were held out for a test"
        return [f"{cause}. Validation accuracy is {model.facts['validation']['accuracy']:.2%}."], []
    rows = standings({name: [outcome] for name, outcome in outcomes.items()})
    ours = outcomes[_OURS]
    return scores.verdict(rows, _OURS, parts.rule), [
        scores.standings_section(rows),
        scores.classes_section(_OURS, ours.confusion(), ours.classes),
    ]


def _scorings_in(folder: Location, test_set: str, loaded: Loaded) -> int:
    """How often these rows had been scored when the folder's present model was stored."""
    with suppress(InputError, KeyError):
        facts = read_manifest(folder, "model")["training"]
        if "test_set" in facts:
            return facts["test_scorings"] if facts["test_set"] == test_set else 0
        # Earlier versions did not note which rows they tested on.
        is_search = manifest_of(folder, "search").exists()
        has_same_rows = is_search or facts["fingerprint"] == loaded.data.fingerprint()
        return int(has_same_rows and facts["test"]["accuracy"] is not None)
    return 0


def _tolerate_checkpoint_failures(hooks: Hooks, setbacks: Setbacks) -> None:
    if save := hooks.save:
        hooks.save = setbacks.tolerated("Saving a checkpoint")(save)
