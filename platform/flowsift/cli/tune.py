from typing import Annotated

from typer import Option

import flowsift
from flowsift.cli import options, printing, train


def tune(
    sources: options.Sources,
    output: options.Folder,
    trials: Annotated[
        int | None, Option(min=1, help="Trials in all; 20 if no limit is given.")
    ] = None,
    seconds: Annotated[float | None, Option(min=0, help="Start no trial after this long.")] = None,
    space: Annotated[
        str | None,
        Option(metavar="NAME_OR_FILE", help="The search space; by default the method's own."),
    ] = None,
    choose: Annotated[
        int | None,
        Option(
            metavar="TRIAL",
            help="Train this trial, not the best: a point of the Pareto front, say.",
        ),
    ] = None,
    config: options.Preset = None,
    settings: options.Settings = None,
    seed: options.Seed = None,
    method: options.Method = None,
    test: options.Test = None,
    as_json: options.Json = False,
) -> None:
    """Search settings, then train the best. Run again, it resumes."""
    result = flowsift.tune(
        sources,
        output,
        trials=trials,
        seconds=seconds,
        space=space,
        choose=choose,
        config=config,
        settings=settings or (),
        seed=seed,
        method=method,
        test=test or None,
    )
    printing.show(result, as_json, _describe)


def _describe(result: printing.Result) -> list[str]:
    front = [
        (each["trial"], f"{each['score']:.4f}", f"{each['us_per_row']:.2f}")
        for each in result["pareto"]
    ]
    return [
        (
            f"{result['trials']} trials are finished, {result['resumed']} of them earlier. Trial"
            f" {result['best_trial']} was trained:"
        ),
        *(f"  {name} = {value}" for name, value in result["best"].items()),
        *(
            printing.table(("Pareto trial", result["objective"], "µs a row"), front)
            if front
            else []
        ),
        *train.describe(result),
    ]
