import flowsift
from flowsift.cli import options, printing
from flowsift.report.blocks import context_lines


def train(
    sources: options.Sources,
    output: options.Folder,
    config: options.Preset = None,
    settings: options.Settings = None,
    seed: options.Seed = None,
    method: options.Method = None,
    test: options.Test = None,
    as_json: options.Json = False,
) -> None:
    """Train, test, track and store a model."""
    result = flowsift.train(
        sources,
        output,
        config=config,
        settings=settings or (),
        seed=seed,
        method=method,
        test=test or None,
    )
    printing.show(result, as_json, describe)


def describe(result: printing.Result) -> list[str]:
    run = f"MLflow run {result['run_id']}" if result["run_id"] else "not tracked"
    return [
        *printing.scores({"flowsift": result, "xgboost": result["xgboost"]}),
        *context_lines(result["context"]),
        *result["retest"],
        *printing.counts("Rows", result["rows"]),
        f"Split: {result['split']}",
        *[f"Columns: {', '.join(result['columns'])}"] * bool(result["columns"]),
        *printing.counts("Dropped", result["dropped"]),
        *(f"Audit: {finding}" for finding in result["audit"]),
        (
            f"Model: {result['model']} ({len(result['classes'])} classes, {result['seconds']:.0f}"
            f" s, {run})"
        ),
        *printing.report(result),
    ]
