"""What the report shows of an ELM's features, swarm and alarms."""

from collections.abc import Mapping

import numpy as np

from flowsift.compute.probabilities import log_odds
from flowsift.models.record import SelectionRecord, SwarmRecord
from flowsift.report import charts
from flowsift.report.blocks import Chart, Section, Table, percent

_FALSE_ALARM_RATES = (0.0001, 0.001, 0.01, 0.05)


def features_section(selection: SelectionRecord) -> Section:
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
    unused = selection["removed"] | selection["left_out"]
    section.blocks.append(Table.of(unused, "Column", "Why", "Columns not used"))
    return section


def convergence(swarms: Mapping[str, SwarmRecord]) -> Chart:
    series = {name: (range(len(own["fitness"])), own["fitness"]) for name, own in swarms.items()}
    return Chart(
        "The best particle's mean squared error.", charts.lines(series, "Iteration", "Fitness")
    )


def detection_section(probabilities: np.ndarray, truth: np.ndarray, benign: int) -> Section:
    from sklearn.metrics import auc, roc_curve

    section, is_attack = Section("Attack against benign"), truth != benign
    if is_attack.all() or not is_attack.any():
        return section
    flagged = probabilities.argmax(axis=1) != benign
    suspicion = -log_odds(probabilities, benign)
    false_alarms, detected, _ = roc_curve(is_attack, suspicion)
    hits = detected[1:] * is_attack.sum()
    misses = false_alarms[1:] * (~is_attack).sum()
    least = 1 / (~is_attack).sum()
    limits = [rate for rate in _FALSE_ALARM_RATES if rate >= least]
    rates = {percent(rate): percent(detected[false_alarms <= rate].max()) for rate in limits}
    roc = {"": (false_alarms[1:].clip(least / 2), detected[1:])}
    precision = {"": (detected[1:], hits / (hits + misses))}
    section.blocks += [
        (
            f"As labelled, the model has a sensitivity of {flagged[is_attack].mean():.2%} and"
            f" a specificity of {1 - flagged[~is_attack].mean():.2%}. The area under the ROC curve"
            f" is {auc(false_alarms, detected):.5f}. To make a false-alarm rate the model's"
            " threshold, train with elm.false_alarms."
        ),
        Table.of(rates, "False alarms at most", "Attacks detected"),
        Chart("ROC curve.", charts.lines(roc, "False-alarm rate", "Detection rate", log="x")),
        Chart("Precision against recall.", charts.lines(precision, "Recall", "Precision")),
    ]
    return section
