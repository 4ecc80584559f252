"""The sections on what happened inside an ensemble or an ELM."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flowsift.data import labels
from flowsift.data.dataset import Dataset
from flowsift.evaluation.outcome import Outcome
from flowsift.evaluation.report import charts
from flowsift.evaluation.report.page import Chart, Section, Table, percent
from flowsift.model import FlowModel, Model, SessionModel

Facts = Mapping[str, Any]
_SAMPLE = 2000
_FALSE_ALARM_RATES = (0.0001, 0.001, 0.01, 0.05)


def method_sections(model: Model, test: Dataset | None, outcome: Outcome | None) -> list[Section]:
    if isinstance(model, SessionModel):
        section = Section(
            "Experts",
            [selection_history(model.facts, "Each expert's share of the training rows, by epoch.")],
        )
        if test and outcome:
            section.blocks += _coverage(model, test, outcome)
        return [section]
    assert isinstance(model, FlowModel)
    sections = [
        features_section(model.facts),
        Section("Swarm", [convergence({model.config.elm.swarm.algorithm: model.facts})]),
    ]
    return (
        [detection_section(outcome, model.config.data.benign), *sections] if outcome else sections
    )


def selection_history(facts: Facts, caption: str) -> Chart:
    epochs = facts["epochs"]
    return Chart(
        caption,
        charts.shares(
            {
                name.removeprefix("share/"): [epoch[name] for epoch in epochs]
                for name in epochs[0]
                if name.startswith("share/")
            }
        ),
    )


def _coverage(model: SessionModel, test: Dataset, outcome: Outcome) -> list[str | Table | Chart]:
    assert outcome.prediction.expert is not None
    sample = np.arange(len(test)) % (len(test) // _SAMPLE + 1) == 0
    sessions, truth, chosen = (
        model.inputs(test[sample].table),
        outcome.truth[sample],
        outcome.prediction.expert[sample],
    )
    ensemble, names = model.ensemble, [route.name for route in model.ensemble.routes]
    is_open = ensemble.open_routes(ensemble.view_sets(sessions)).T
    right = is_open & [
        ensemble.answer(sessions, np.full(len(truth), route)).argmax(axis=1) == truth
        for route in range(len(names))
    ]
    rows = [
        (
            name,
            percent(own.mean()),
            percent(right[route].mean()),
            percent(right[route, own].mean() if own.any() else None),
        )
        for route, name in enumerate(names)
        for own in [chosen == route]
    ]
    everyone = np.vstack([right, outcome.right[sample]])
    shades = (
        np.vstack(
            [np.where(chosen == np.arange(len(names))[:, None], 1, 0.45), np.ones(len(truth))]
        )
        * everyone
    )
    order = np.lexsort((*~everyone[::-1], chosen))
    caption = (
        "Coverage: a column for each test row. Colour is a right answer, dark where that expert was"
        " the one chosen."
    )
    return [
        Table(
            ("Expert", "Share of test rows", "Accuracy on all rows", "Accuracy on its own"), rows
        ),
        Chart(
            caption,
            charts.heat_map(
                shades[:, order],
                None,
                [*names, "ensemble"],
                [],
                "Test rows, grouped by the chosen expert",
                "",
            ),
        ),
    ]


def features_section(facts: Facts) -> Section:
    selection = facts["selection"]
    section = Section(
        "Features", [f"{len(selection['kept'])} of {len(selection['fisher'])} columns were kept."]
    )
    if len(selection["curve"]) > 1:
        counts, accuracies = np.array(selection["curve"]).T
        chart = charts.lines(
            {"": (counts, 100 * accuracies)}, "Features left", "Validation accuracy, %", marked=True
        )
        section.blocks.append(
            Chart("Backward elimination, on a sample with balanced classes.", chart)
        )
    best = dict(sorted(selection["fisher"].items(), key=lambda item: -item[1])[:25])
    cap = 100 * max(
        np.median(list(best.values())), 0.01
    )  # a perfect separator scores near infinity
    chart = charts.bars(
        {name: min(score, cap) for name, score in best.items()},
        "Fisher score",
        list(selection["removed"]),
    )
    section.blocks.append(Chart("The highest Fisher scores. Grey columns were removed.", chart))
    section.blocks.append(
        Table(
            ("Column", "Why"),
            list((selection["removed"] | selection["left_out"]).items()),
            "Columns not used",
        )
    )
    return section


def convergence(facts_by_name: Mapping[str, Facts]) -> Chart:
    series = {
        name: (range(len(facts["swarm"]["fitness"])), facts["swarm"]["fitness"])
        for name, facts in facts_by_name.items()
    }
    return Chart(
        "The best particle's mean squared error.", charts.lines(series, "Iteration", "Fitness")
    )


def detection_section(outcome: Outcome, benign_names: list[str]) -> Section:
    from sklearn.metrics import auc, roc_curve

    section, benign = (
        Section("Attack against benign"),
        labels.find_benign(outcome.classes, benign_names),
    )
    is_attack = outcome.truth != benign
    if (
        benign is None
        or benign >= outcome.prediction.probabilities.shape[1]
        or is_attack.all()
        or not is_attack.any()
    ):
        return section
    flagged, probabilities = (
        outcome.predicted != benign,
        outcome.prediction.probabilities.astype(np.float64),
    )
    suspicion = np.delete(probabilities, benign, axis=1).sum(axis=1) / (
        probabilities[:, benign] + 1e-38
    )
    false_alarms, detected, _ = roc_curve(is_attack, suspicion)
    hits, misses, least = (
        detected[1:] * is_attack.sum(),
        false_alarms[1:] * (~is_attack).sum(),
        1 / (~is_attack).sum(),
    )
    rates = [
        (percent(rate), percent(detected[false_alarms <= rate].max()))
        for rate in _FALSE_ALARM_RATES
        if rate >= least
    ]
    section.blocks += [
        (
            f"As labelled, {outcome.name} has a sensitivity of {flagged[is_attack].mean():.2%} and"
            f" a specificity of {1 - flagged[~is_attack].mean():.2%}. The area under the ROC curve"
            f" is {auc(false_alarms, detected):.5f}. To make a false-alarm rate the model's"
            " threshold, train with elm.false_alarms."
        ),
        Table(("False alarms at most", "Attacks detected"), rates),
        Chart(
            "ROC curve.",
            charts.lines(
                {"": (false_alarms[1:].clip(least / 2), detected[1:])},
                "False-alarm rate",
                "Detection rate",
                log="x",
            ),
        ),
        Chart(
            "Precision against recall.",
            charts.lines({"": (detected[1:], hits / (hits + misses))}, "Recall", "Precision"),
        ),
    ]
    return section
