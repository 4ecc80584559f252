"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Captures = Annotated[
    list[str],
    Argument(metavar="CAPTURE...", help="Captures, folders of them, or - for standard input."),
]
Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE...",
        help="A data set, captures in a folder per label, flow tables, or idx rows.",
    ),
]
Model = Annotated[
    str, Argument(metavar="MODEL", help="A model folder, or an MLflow runs:/ or models:/ URI.")
]
Folder = Annotated[str, Option("-o", "--output", metavar="DIR", help="The folder or URI to write.")]
File = Annotated[
    str | None,
    Option(
        "-o",
        "--output",
        metavar="FILE",
        help="A .csv, .parquet or .jsonl file; standard output by default.",
    ),
]
Preset = Annotated[
    str | None,
    Option(
        "-c",
        "--config",
        metavar="PRESET_OR_FILE",
        help="default, paper, fast, accurate, or a YAML file.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option("-s", "--set", metavar="KEY=VALUE", help="Change one setting. Repeatable."),
]
Seed = Annotated[int | None, Option(help="Seed of every random choice.")]
Method = Annotated[
    str | None,
    Option(help="By default, ensemble for captures and elm for tables."),
]
Test = Annotated[
    list[str] | None,
    Option(
        metavar="SOURCE",
        help="Test on these rows (repeatable), or on none. By default rows are held out.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
