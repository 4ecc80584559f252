from typing import Annotated

from typer import Option

import flowsift
from flowsift.cli import options, printing


def compare(
    sources: options.Sources,
    output: options.Folder,
    models: Annotated[
        list[str] | None,
        Option(
            "-m",
            "--model",
            "--models",
            metavar="NAME",
            help="Run only these (repeat, or use commas).",
        ),
    ] = None,
    study: Annotated[
        str | None,
        Option(metavar="NAME_OR_FILE", help="Compare a study's variants, not the usual methods."),
    ] = None,
    folds: Annotated[int, Option(min=1, help="Stratified folds; 1 holds out test rows once.")] = 1,
    repeats: Annotated[int, Option(min=1, help="Times that the folds are drawn.")] = 1,
    bert: Annotated[
        str | None,
        Option(metavar="CHECKPOINT", help="Also fine-tune et-bert from this checkpoint folder."),
    ] = None,
    config: options.Preset = None,
    settings: options.Settings = None,
    seed: options.Seed = None,
    method: options.Method = None,
    test: options.Test = None,
    as_json: options.Json = False,
) -> None:
    """Run methods side by side on the same splits, and write report.html."""
    names = [name.strip() for given in models or () for name in given.split(",")]
    frame = flowsift.compare(
        sources,
        output,
        models=names,
        study=study,
        folds=folds,
        repeats=repeats,
        bert=bert,
        config=config,
        settings=settings or (),
        seed=seed,
        method=method,
        test=test or None,
    )
    printing.show({str(key): value for key, value in frame.attrs.items()}, as_json, _describe)


def _describe(result: printing.Result) -> list[str]:
    return [
        *printing.scores({row["model"]: row for row in result["rows"]}),
        *result["retest"],
        f"Split: {result['split']}",
        *printing.report(result),
    ]
