"""`train`: read, split, fit, store, score beside XGBoost, and report."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from flowsift.config import ConfigSource, Overrides, load_config
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.sources import Sources
from flowsift.data.splits import Split
from flowsift.errors import InputError
from flowsift.evaluation.audit import Audit
from flowsift.evaluation.context_scores import ContextScores
from flowsift.evaluation.peer import fit_xgboost, xgboost_caveats
from flowsift.evaluation.report_sections import classes_section, score_table_section, verdict_lines
from flowsift.evaluation.score_table import REFERENCE, score_table
from flowsift.evaluation.scoring import Scored, score_model, score_peer
from flowsift.execution.placement import placed
from flowsift.io.checkpoints import Hooks
from flowsift.io.manifests import check_output, manifest_of, read_manifest, write_manifest
from flowsift.io.storage import Location, PathLike
from flowsift.models.base import Model
from flowsift.models.kinds import check_model_settings, fit_model
from flowsift.models.store import PackedModel
from flowsift.report.blocks import Section, context_lines
from flowsift.report.page import render
from flowsift.tracking.runs import Run, flat_parameters, start_run
from flowsift.workflows.reporting import (
    REPORT,
    audited,
    data_parameters,
    data_sections,
    retest_notes,
    store_report,
)
from flowsift.workflows.training_data import TrainingData, read_training_data

_OURS = "flowsift"

log = logging.getLogger(__name__)


def train(
    sources: Sources,
    output: PathLike,
    *,
    config: ConfigSource = None,
    settings: Overrides = (),
    seed: int | None = None,
    method: str | None = None,
    test: Sources | None = None,
) -> dict[str, Any]:
    """Train a model into the folder `output`.

    `test` names the test rows, or is "none" for no test; by default some rows are held out.
    """
    started, folder = time.perf_counter(), Location.of(output)
    chosen = load_config(config, settings, seed, method)
    check_model_settings(chosen)
    check_output(folder)
    data = read_training_data(sources, chosen, test, settings)
    split = data.split()
    job = Job(data, split, folder, split.test.fingerprint() if split.test else None)
    # A run that holds a model's final figures is closed for good.
    with start_run(
        folder.base_name,
        key=job.key,
        resume_if=lambda metrics: "validation.accuracy" not in metrics,
    ) as run:
        run.log_parameters(flat_parameters(data.config) | data_parameters(data, split, sources))
        result = run_job(job, run)
    seconds = round(time.perf_counter() - started, 2)
    return result | {"failures": run.failures.messages(), "seconds": seconds}


@dataclass
class Job:
    data: TrainingData
    split: Split
    folder: Location
    test_set: str | None  # what tells its test rows from others

    @cached_property
    def key(self) -> str:
        """The same for a command that is run again on the same rows."""
        settings = self.data.config.model_dump_json(exclude={"cluster"})
        what = self.folder.path, self.split.train.fingerprint(), settings
        return hashlib.sha256(repr(what).encode()).hexdigest()[:16]


@dataclass
class Trained:
    model: Model
    packed: PackedModel
    seconds: float


def run_job(
    job: Job, run: Run, more_sections: Callable[[], Sequence[Section]] = tuple
) -> dict[str, Any]:
    """The model is stored as soon as it is fitted. Each later step can cost only itself."""
    trained = _fit_and_store(job, run)
    test = job.split.test.numbered_after(trained.model.classes) if job.split.test else None
    ours = _score(job, trained, test, run) if test else None
    _track(trained, run)
    peer = _score_peer(job, test, run) if ours and test else None
    audit = audited(job.data, run.failures)
    result = _describe(job, trained.model, peer, audit)
    with run.failures.tolerated("The report"):
        verdict, sections = _score_sections(job, trained.model, ours, peer)
        sections += [*more_sections(), *trained.model.report_sections(test if ours else None)]
        sections += data_sections(job.data, audit)
        warnings = result["retest"] + result["audit"] + run.failures.messages()
        report = render(f"Model {job.folder.base_name}", verdict, warnings, sections)
        result["report"] = store_report(report, job.folder, run)
    run.log_notes(result["retest"] + run.failures.messages())
    return result


def _fit_and_store(job: Job, run: Run) -> Trained:
    config, started = job.data.config, time.perf_counter()
    hooks = Hooks(lambda step, metrics: run.log_metrics(metrics, step))
    with placed(config, job.folder, job.key, hooks) as runtime:
        if save := runtime.hooks.save:
            runtime.hooks.save = run.failures.tolerated("Saving a checkpoint")(save)
        model = fit_model(job.split, config, runtime)
        seconds = time.perf_counter() - started
        model.training |= {
            "run_id": run.id,
            "fingerprint": job.data.rows.fingerprint(),
            "test": dict.fromkeys(("accuracy", "macro_f1", "us_per_row", "context")),
            "test_set": job.test_set,
            "test_scorings": _earlier_scorings(job) + 1 if job.test_set else 0,
            "background": job.data.background.servers,
        }
        packed = PackedModel.of(model)
        packed.write(job.folder)  # inside the block, so that the checkpoint outlives a failure here
        (job.folder / REPORT).remove()  # an earlier model's
    return Trained(model, packed, seconds)


def _score(job: Job, trained: Trained, test: LabelledRows, run: Run) -> Scored | None:
    record, scored = trained.packed.manifest["training"], None  # the model's own `training`
    tracked = run.claim_test_set(job.test_set) or 0
    record["test_scorings"] = max(record["test_scorings"], tracked + 1)
    with run.failures.tolerated("Testing"):
        scored = score_model(trained.model, test, trained.seconds)
        (context := ContextScores(trained.model)).add(test.table)
        record["test"] = scored.summary() | {"context": context.result()}
    with run.failures.tolerated("Adding the scores to the model"):
        write_manifest(job.folder, "model", trained.packed.manifest)
    return scored


def _track(trained: Trained, run: Run) -> None:
    record = trained.model.training
    run.log_metrics(record["test"] | {"test_scorings": record["test_scorings"]})
    run.log_metrics({"expert_share": record.get("shares"), "validation": record["validation"]})
    run.flush()  # first, since these figures are what keeps a later model out of this run
    run.log_model(trained.packed)


def _score_peer(job: Job, test: LabelledRows, run: Run) -> Scored | None:
    log.info("Training XGBoost on the same rows")
    with run.failures.tolerated("XGBoost"):
        rows, started = job.split.train, time.perf_counter()
        predict = fit_xgboost(rows, job.data.config)
        scored = score_peer(predict, rows.classes, test, time.perf_counter() - started)
        run.log_metrics({REFERENCE: scored.summary()})
        return scored
    return None


def _describe(job: Job, model: Model, peer: Scored | None, audit: Audit | None) -> dict[str, Any]:
    record, held = model.training, job.split.is_validation
    lacking = [
        f"The model lacks the class {label}, which has no usable rows ({reasons})."
        for label, reasons in job.data.counts.emptied().items()
    ]
    caveats = xgboost_caveats(len(model.classes)) if peer else []
    return {
        **record["test"],
        "test_scorings": record["test_scorings"],
        "retest": retest_notes(record["test_scorings"]),
        REFERENCE: peer and peer.summary(),
        "validation": record["validation"],
        "method": model.config.method,
        "classes": model.classes,
        "columns": list(model.schema.columns),
        "rows": {
            "train": int((~held).sum()),
            "validation": int(held.sum()),
            "test": len(job.split.test or ()),
        },
        "split": job.split.rule,
        "dropped": dict(job.data.counts.dropped),
        "audit": (audit.findings if audit else []) + lacking + caveats,
        "run_id": record["run_id"],
        "model": job.folder.name,
        "report": None,
        **({"expert_shares": record["shares"]} if model.experts else {}),
    }


def _score_sections(
    job: Job, model: Model, ours: Scored | None, peer: Scored | None
) -> tuple[list[str], list[Section]]:
    if not ours:
        cause = "The test failed" if job.split.test else "No rows were held out for a test"
        return [
            f"{cause}. Validation accuracy is {model.training['validation']['accuracy']:.2%}."
        ], []
    rows = score_table({_OURS: [ours]} | ({REFERENCE: [peer]} if peer else {}))
    classes = classes_section(_OURS, ours.confusion(), ours.classes)
    verdict = verdict_lines(rows, _OURS, job.split.rule) + context_lines(
        model.training["test"]["context"]
    )
    return verdict, [score_table_section(rows), classes]


def _earlier_scorings(job: Job) -> int:
    """How often these rows had been scored when the folder's present model was stored."""
    with suppress(InputError, KeyError):
        record = read_manifest(job.folder, "model")["training"]
        if "test_set" in record:
            return record["test_scorings"] if record["test_set"] == job.test_set else 0
        # Earlier versions did not note which rows they tested on.
        is_search = manifest_of(job.folder, "search").exists()
        has_same_rows = is_search or record["fingerprint"] == job.data.rows.fingerprint()
        return int(has_same_rows and record["test"]["accuracy"] is not None)
    return 0
