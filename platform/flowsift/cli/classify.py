from typing import Annotated

from typer import Argument, Option

from flowsift.cli import options, printing
from flowsift.io.interrupts import ending_streams

_SHOWN = 10


def classify(
    model: options.Model,
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Captures, flow tables, folders of them, or - for standard input.",
        ),
    ],
    output: options.File = None,
    explain: Annotated[bool, Option("--explain", help="Add why each row got its label.")] = False,
    server: Annotated[
        str | None, Option(metavar="URL", help="Ask the model of this name on a server.")
    ] = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Label every session or row."""
    with ending_streams(inputs):
        from flowsift.workflows.classify import stream_labels

        stream = stream_labels(model, inputs, explain, server, settings or ())
        printing.show_rows(stream, output, as_json, _describe)


def _describe(result: printing.Result) -> list[str]:
    labels = [
        (label, f"{own['rows']:,}", "" if own["bytes"] is None else f"{own['bytes']:,}")
        for label, own in result["labels"].items()
    ]
    labels += [("(unknown)", f"{result['unknown']:,}", "")] * bool(result["unknown"])
    lines = [
        f"{result['rows']:,} rows, {result['unknown']:,} of them unlike anything in training",
        *printing.table(("Label", "Rows", "Bytes"), labels),
    ]
    for key, title in (
        ("hosts", "Host"),
        ("attack_sources", "Attack source"),
        ("attack_targets", "Attack target"),
    ):
        if hosts := result.get(key, [])[:_SHOWN]:
            lines += printing.table(
                (title, "Verdict", "Votes", "Rows", "Unknown"),
                [
                    (
                        host["host"],
                        host["label"],
                        f"{host['share']:.0%}",
                        f"{host['rows']:,}",
                        f"{host['unknown']:.0%}",
                    )
                    for host in hosts
                ],
            )[1:]
    return [
        *lines,
        *printing.counts("Flows of incidents", result.get("incidents", {})),
        *printing.counts("Without a label", result["unjudged"]),
        *printing.counts("Packets not used", result.get("skipped_packets", {})),
    ]
