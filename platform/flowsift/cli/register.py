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
    result = flowsift.register(model, name, alias=alias)
    printing.show(result, as_json, lambda _: [f"Version {result['version']} is {result['uri']}"])
