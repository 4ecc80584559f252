import flowsift
from flowsift.cli import options, printing
from flowsift.report.blocks import context_lines


def evaluate(
    model: options.Model,
    sources: options.Sources,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on every usable row."""
    printing.show(flowsift.evaluate(model, sources, settings=settings or ()), as_json, _describe)


def _describe(result: printing.Result) -> list[str]:
    classes = [
        (name, own["rows"], f"{own['precision']:.2%}", f"{own['recall']:.2%}")
        for name, own in result["per_class"].items()
    ]
    lines = [
        (
            f"{result['rows']:,} rows: accuracy {result['accuracy']:.2%}, macro F1"
            f" {result['macro_f1']:.3f}, {result['us_per_row']:.2f} µs a row"
        ),
        *context_lines(result["context"]),
        *printing.table(("Class", "Rows", "Precision", "Recall"), classes),
        *printing.counts("Dropped", result["dropped"]),
    ]
    unknown, drift = result["unknown"], result["drift"]
    if unknown["rows"]:
        lines.append(
            f"Classes that the model lacks: {', '.join(unknown['classes'])};"
            f" {unknown['flagged']:.1%} of their rows were flagged unknown"
        )
    if unknown["false_alarms"] is not None:
        lines.append(f"Flagged unknown among its own classes: {unknown['false_alarms']:.1%}")
    shifted = (
        f"{len(drift['shifted'])} of {drift['features']} features have shifted, most of all"
        f" {', '.join(list(drift['shifted'])[:3])}"
    )
    return [*lines, f"Drift: {shifted if drift['drifted'] else 'none found'}"]
