from typing import Annotated

from typer import Option

import flowsift
from flowsift.cli import options, printing
from flowsift.cli.attacks import account


def demo(
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="DIR",
            help="Where to keep the models; by default under FLOWSIFT_HOME.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train both methods on the bundled sample, serve them, classify, and find a flood."""
    printing.show(flowsift.demo(output), as_json, _describe)


def _describe(result: printing.Result) -> list[str]:
    lines = []
    for name, part in result["models"].items():
        lines += [
            "",
            f"{name}: {part['trained_on']}",
            *printing.scores({"flowsift": part, "xgboost": part["xgboost"]}),
            *part["failures"],
        ]
        lines += printing.counts(f"Over HTTP, {part['posted']}", part["labels"])
    return [
        *lines,
        "",
        "The sample is small and easy, so these scores say little. Try next:",
        *(f"  {command}" for command in result["next"]),
        "",
        "Last, `flowsift attacks` looked for floods in flood.pcap.gz, with no model:",
        *(line for incident in result["incidents"] for line in account(incident)),
    ]
