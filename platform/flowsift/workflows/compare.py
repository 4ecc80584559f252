"""`compare`: methods side by side on the same splits."""

import functools
import json
import time
from collections.abc import Sequence
from typing import Any

import pandas as pd

from flowsift import tracking
from flowsift.cluster import connection
from flowsift.config import ConfigSource, Method, Overrides, as_mapping, load_config
from flowsift.data.labelled import Census
from flowsift.data.partition import Partition, around, grouping_of
from flowsift.data.sources import Sources, describe
from flowsift.data.splits import fold_numbers
from flowsift.errors import InputError
from flowsift.evaluation.audit import Audit
from flowsift.evaluation.baselines import xgboost_caveats
from flowsift.evaluation.contestants import (
    COMBINERS,
    NETWORKS,
    Entry,
    study_contestants,
    usual_contestants,
)
from flowsift.evaluation.report import methods, scores
from flowsift.evaluation.report.page import Section, render
from flowsift.evaluation.standings import REFERENCE, pooled_confusion, standings
from flowsift.folders import check_output
from flowsift.learning import check_settings
from flowsift.progress import bar
from flowsift.storage import Location, PathLike
from flowsift.workflows.loading import NO_TEST, Loaded, load
from flowsift.workflows.train import (
    REPORT,
    audited,
    data_parameters,
    data_sections,
    retest_notes,
    store_report,
)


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
    method: Method | None = None,
    test: Sources | None = None,
) -> pd.DataFrame:
    """A row for each method, and `report.html` in `output`. `attrs` holds all that `--json` prints.

    With `folds` above 1, stratified k-fold is drawn `repeats` times.
    """
    started, chosen, folder = (
        time.perf_counter(),
        load_config(config, settings, seed, method),
        Location.of(output),
    )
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
    check_settings(chosen)
    check_output(folder)
    loaded = load(sources, chosen, test, settings)
    chosen, first = loaded.config, _split(loaded, test, folds, 0)
    shown = (
        study_contestants(str(study), chosen, settings)
        if study
        else usual_contestants(chosen, settings, models, str(bert) if bert else None)
    )
    names = [each.name for each in shown]
    hidden = [name for name in NETWORKS if name not in names and set(names) & set(COMBINERS)]
    everyone = shown + (usual_contestants(chosen, settings, hidden, None) if hidden else [])
    entries: dict[str, dict[int, Entry]] = {each.name: {} for each in everyone}
    rule = first.rule if folds == 1 else f"{repeats} × {folds} stratified folds, {first.rule}"

    with tracking.start_run(folder.base_name) as run:
        run.log_parameters(
            data_parameters(loaded, first, sources) | {"split.rule": rule, "seed": chosen.seed}
        )
        with connection.connected(), bar("Comparing", len(everyone) * folds * repeats) as advance:
            from flowsift.cluster.contest import run_contest

            for name, number, entry in run_contest(
                everyone,
                functools.partial(_split, loaded, test, folds),
                folds * repeats,
                chosen.cluster,
            ):
                if isinstance(entry, Exception):
                    run.setbacks.note(name, entry)
                else:
                    entries[name][number] = entry
                advance(name)
        ordered = {
            name: [entry for _, entry in sorted(entries[name].items())]
            for name in names
            if len(entries[name]) == folds * repeats
        }
        if not ordered:
            raise InputError(f"{names[0]}: {run.setbacks.causes[names[0]]}")
        rows = standings(
            {name: [entry.outcome for entry in own] for name, own in ordered.items()}, folds
        )
        tested = first.test if first.test and folds == 1 else loaded.data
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

        configs = {contestant.name: contestant.config for contestant in shown}
        for row in rows:
            with tracking.start_run(name := row["model"], parent=run) as child:
                child.log_parameters(tracking.flat_parameters(configs[name]) | {"model": name})
                child.log_metrics(row)
        found = audited(loaded, run.setbacks)
        with run.setbacks.tolerated("The report"):
            verdict, sections = _report(loaded, first, rule, rows, ordered, bert, found)
            findings = found.findings if found else []
            warnings = result["retest"] + findings + run.setbacks.messages()
            report = render(f"Comparison on {describe(sources)}", verdict, warnings, sections)
            result["report"] = store_report(report, folder, run)
        run.log_notes(result["retest"] + run.setbacks.messages())
    result["seconds"] = round(time.perf_counter() - started, 2)
    with run.setbacks.tolerated("Completing comparison.json"):
        _store(result | {"failures": run.setbacks.messages()}, folder)
    result["failures"] = run.setbacks.messages()
    frame = pd.DataFrame(rows)
    frame.attrs.update(result.items())
    return frame


def _store(result: dict[str, Any], folder: Location) -> None:
    (folder / "comparison.json").write(json.dumps(result, indent=1).encode())


def _split(loaded: Loaded, test: Sources | None, folds: int, number: int) -> Partition:
    if folds == 1:
        return loaded.split(test)
    data, config, (repeat, fold) = loaded.data, loaded.config, divmod(number, folds)
    grouping = grouping_of(data, config.split.by)
    if grouping.times is not None:
        raise InputError("folds cannot be cut by time: leave out --folds, or change split.by")
    is_test = fold_numbers(data.labels, grouping.groups, folds, config.seed + repeat) == fold
    if not is_test.any():
        raise InputError(f"there are too few groups of rows for {folds} folds {grouping.rule}")
    return around(data, grouping, ~is_test, data[is_test], config, Census())


def _report(
    loaded: Loaded,
    first: Partition,
    rule: str,
    rows: list[dict[str, Any]],
    entries: dict[str, list[Entry]],
    bert: PathLike | None,
    found: Audit | None,
) -> tuple[list[str], list[Section]]:
    leader = max(rows, key=lambda row: (row["accuracy"], row["model"] == "default"))["model"]
    subject = (
        "default"
        if "default" in entries
        else max(rows, key=lambda row: (row["model"] != REFERENCE, row["accuracy"]))["model"]
    )
    verdict = [
        f"Of {len(rows)} methods, {leader} is the most accurate.",
        *scores.verdict(rows, subject, rule),
        "Each method was timed on one core.",
        *(xgboost_caveats(len(loaded.data.classes)) if REFERENCE in entries else ()),
    ]
    verdict += [
        f"et-bert was fine-tuned from {bert}, and is the published model only if that is."
    ] * bool(bert)
    own = entries[subject]
    sections = [
        scores.standings_section(rows),
        scores.classes_section(subject, *pooled_confusion([entry.outcome for entry in own])),
    ]
    if own[0].model:
        sections += methods.method_sections(own[0].model, first.test, own[0].outcome)
    others = {name: each[0].facts for name, each in entries.items() if name != subject}
    histories = [
        methods.selection_history(facts, f"{name}: each expert's share, by epoch.")
        for name, facts in others.items()
        if len(facts.get("shares", ())) > 1
    ]
    swarms = {
        name: each[0].facts
        for name, each in entries.items()
        if len(each[0].facts.get("swarm", {}).get("fitness", ())) > 1
    }
    # The paper's particle has another objective, and many more iterations.
    curves = [
        methods.convergence(group)
        for is_paper in (False, True)
        if (
            group := {
                name: facts for name, facts in swarms.items() if (name == "paper") == is_paper
            }
        )
    ]
    others_section = Section("The other methods, on the first split", [*histories, *curves])
    return verdict, [*sections, others_section, *data_sections(loaded, found)]
