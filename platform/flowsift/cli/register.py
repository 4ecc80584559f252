from typing import Annotated

from typer import Argument, Option

import flowsift
from flowsift.cli import options, printing


def register(
    model: options.Model,
    name: Annotated[str, Argument(metavar="NAME", help="Its name in the registry.")],
    alias: Annotated[str | None, Option(help="Point this alias at the new version.")] = None,
    as_json: options.Json = False,
) -> None:
    """Add a model to MLflow's registry."""
    printing.show(
        flowsift.register(model, name, alias=alias),
        as_json,
        lambda result: [f"Version {result['version']} is {result['uri']}"],
    )
