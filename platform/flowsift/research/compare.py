"""`compare`: methods side by side on the same splits."""

import functools
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from flowsift.config import ConfigSource, Overrides, as_mapping, load_config
from flowsift.data.counts import RowCounts
from flowsift.data.groups import fold_numbers
from flowsift.data.sources import Sources, describe
from flowsift.data.splits import Split, grouping_of, split_around
from flowsift.errors import InputError
from flowsift.evaluation.audit import Audit
from flowsift.evaluation.peer import xgboost_caveats
from flowsift.evaluation.report_sections import classes_section, score_table_section, verdict_lines
from flowsift.evaluation.score_table import REFERENCE, pooled_confusion, score_table
from flowsift.execution import connection
from flowsift.io.manifests import check_output
from flowsift.io.progress import bar
from flowsift.io.storage import Location, PathLike
from flowsift.models.flows.report import convergence
from flowsift.models.kinds import check_model_settings
from flowsift.models.sessions.report import shares_chart
from flowsift.report.blocks import Section
from flowsift.report.page import render
from flowsift.research.methods import COMBINERS, NETWORKS, study_candidates, usual_candidates
from flowsift.research.running import CandidateResult, run_candidates
from flowsift.tracking.runs import flat_parameters, start_run
from flowsift.workflows.reporting import (
    REPORT,
    audited,
    data_parameters,
    data_sections,
    retest_notes,
    store_report,
)
from flowsift.workflows.training_data import NO_TEST, TrainingData, read_training_data


def compare(
    sources: Sources,
    output: PathLike,
    *,
    models: Sequence[str] = (),
    study: PathLike | None = None,
    folds: int = 1,
    repeats: int = 1,
    bert: PathLike | None = None,
    config: ConfigSource = None,
    settings: Overrides = (),
    seed: int | None = None,
    method: str | None = None,
    test: Sources | None = None,
) -> pd.DataFrame:
    """A row for each method, and `report.html` in `output`. `attrs` holds all that `--json` prints.

    With `folds` above 1, stratified k-fold is drawn `repeats` times.
    """
    started = time.perf_counter()
    chosen = load_config(config, settings, seed, method)
    folder = Location.of(output)
    if (
        test in (NO_TEST, [NO_TEST])
        or (test is not None and folds > 1)
        or (repeats > 1 and folds == 1)
    ):
        raise InputError(
            "compare needs test rows: held out, from --test, or by --folds (which --repeats needs)"
        )
    if folds > 1 and "split.test" in as_mapping(settings):
        raise InputError("settings: split.test has no effect with --folds")
    check_model_settings(chosen)
    check_output(folder)
    loaded = read_training_data(sources, chosen, test, settings)
    chosen, first = loaded.config, _split(loaded, folds, 0)
    shown = (
        study_candidates(str(study), chosen, settings)
        if study
        else usual_candidates(chosen, settings, models, str(bert) if bert else None)
    )
    names = [each.name for each in shown]
    hidden = [name for name in NETWORKS if name not in names and set(names) & set(COMBINERS)]
    everyone = shown + (usual_candidates(chosen, settings, hidden, None) if hidden else [])
    results: dict[str, dict[int, CandidateResult]] = {each.name: {} for each in everyone}
    rule = first.rule if folds == 1 else f"{repeats} × {folds} stratified folds, {first.rule}"

    with start_run(folder.base_name) as run:
        run.log_parameters(
            data_parameters(loaded, first, sources) | {"split.rule": rule, "seed": chosen.seed}
        )
        with connection.connected(), bar("Comparing", len(everyone) * folds * repeats) as advance:
            splits = functools.partial(_split, loaded, folds)
            for (name, number), each in run_candidates(
                everyone, splits, folds * repeats, chosen.cluster
            ):
                if isinstance(each, Exception):
                    run.failures.note(name, each)
                else:  # the report shows only the first split's models
                    results[name][number] = replace(each, model=None) if number else each
                advance(name)
        ordered = {
            name: [each for _, each in sorted(results[name].items())]
            for name in names
            if len(results[name]) == folds * repeats
        }
        if not ordered:
            raise InputError(f"{names[0]}: {run.failures.causes[names[0]]}")
        rows = score_table(
            {name: [each.scored for each in own] for name, own in ordered.items()}, folds
        )
        tested = first.test if first.test and folds == 1 else loaded.rows
        scorings = (run.claim_test_set(tested.fingerprint()) or 0) + 1
        run.log_metrics({"test_scorings": scorings})
        result: dict[str, Any] = {
            "rows": rows,
            "split": rule,
            "test_scorings": scorings,
            "retest": retest_notes(scorings),
            "run_id": run.id,
            "report": None,
        }
        _store(result, folder)
        (folder / REPORT).remove()  # an earlier comparison's

        configs = {candidate.name: candidate.config for candidate in shown}
        for row in rows:
            with start_run(name := row["model"], parent=run) as child:
                child.log_parameters(flat_parameters(configs[name]) | {"model": name})
                child.log_metrics(row)
        found = audited(loaded, run.failures)
        with run.failures.tolerated("The report"):
            verdict, sections = _report(loaded, first, rule, rows, ordered, bert, found)
            findings = found.findings if found else []
            warnings = result["retest"] + findings + run.failures.messages()
            report = render(f"Comparison on {describe(sources)}", verdict, warnings, sections)
            result["report"] = store_report(report, folder, run)
        run.log_notes(result["retest"] + run.failures.messages())
    result["seconds"] = round(time.perf_counter() - started, 2)
    with run.failures.tolerated("Completing comparison.json"):
        _store(result | {"failures": run.failures.messages()}, folder)
    result["failures"] = run.failures.messages()
    frame = pd.DataFrame(rows)
    frame.attrs.update(result.items())
    return frame


def _store(result: dict[str, Any], folder: Location) -> None:
    (folder / "comparison.json").write(json.dumps(result, indent=1).encode())


def _split(loaded: TrainingData, folds: int, number: int) -> Split:
    if folds == 1:
        return loaded.split()
    data, config, (repeat, fold) = loaded.rows, loaded.config, divmod(number, folds)
    grouping = grouping_of(data, config.split.by)
    if grouping.times is not None:
        raise InputError("folds cannot be cut by time: leave out --folds, or change split.by")
    is_test = fold_numbers(data.labels, grouping.groups, folds, config.seed + repeat) == fold
    if not is_test.any():
        raise InputError(f"there are too few groups of rows for {folds} folds {grouping.rule}")
    return split_around(data, grouping, ~is_test, data[is_test], config, RowCounts())


def _report(
    loaded: TrainingData,
    first: Split,
    rule: str,
    rows: list[dict[str, Any]],
    results: dict[str, list[CandidateResult]],
    bert: PathLike | None,
    found: Audit | None,
) -> tuple[list[str], list[Section]]:
    leader = max(rows, key=lambda row: (row["accuracy"], row["model"] == "default"))["model"]
    ours = max(rows, key=lambda row: (row["model"] != REFERENCE, row["accuracy"]))["model"]
    subject = "default" if "default" in results else ours
    verdict = [
        f"Of {len(rows)} methods, {leader} is the most accurate.",
        *verdict_lines(rows, subject, rule),
        "Each method was timed on one core.",
        *(xgboost_caveats(len(loaded.rows.classes)) if REFERENCE in results else ()),
    ]
    verdict += [
        f"et-bert was fine-tuned from {bert}, and is the published model only if that is."
    ] * bool(bert)
    own = results[subject]
    sections = [
        score_table_section(rows),
        classes_section(subject, *pooled_confusion([each.scored for each in own])),
    ]
    if (model := own[0].model) and first.test:
        sections += model.report_sections(first.test.numbered_after(model.classes))
    records = {name: each[0].model.training for name, each in results.items() if each[0].model}
    histories = [
        shares_chart(record, f"{name}: each expert's share")
        for name, record in records.items()
        if name != subject and len(record.get("shares", ())) > 1
    ]
    swarms = {name: record["swarm"] for name, record in records.items() if "swarm" in record}
    swarms = {name: swarm for name, swarm in swarms.items() if len(swarm["fitness"]) > 1}
    # The paper's particle has another objective, and many more iterations.
    paper = {"paper": swarms.pop("paper")} if "paper" in swarms else {}
    curves = [convergence(group) for group in (swarms, paper) if group]
    others_section = Section("The other methods, on the first split", [*histories, *curves])
    return verdict, [*sections, others_section, *data_sections(loaded, found)]
