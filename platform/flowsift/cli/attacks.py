import sys
from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Option

from flowsift.cli import options, printing
from flowsift.io.interrupts import ending_streams, until_interrupted


def attacks(
    captures: Annotated[
        list[str],
        Argument(metavar="INPUT...", help="Captures, flow logs, folders, or - for standard input."),
    ],
    output: options.File = None,
    quiet: Annotated[
        list[str] | None,
        Option(
            metavar="CAPTURE",
            help="Fit the detector to this capture of your network without an attack. Repeatable.",
        ),
    ] = None,
    sampling: Annotated[int, Option(metavar="N", help="The input holds one packet in N.")] = 1,
    as_json: options.Json = False,
) -> None:
    """Find floods, with no model. Each comes with rules that match it; none is applied."""
    with ending_streams(captures):
        from flowsift.workflows.attacks import stream_attacks

        stream = stream_attacks(captures, quiet, sampling)
        if output is None and not as_json and sys.stdout.isatty():  # the account says it all
            rows = sum(map(len, until_interrupted(stream.tables)))
            printing.show({"rows": rows} | stream.summary(), False, _describe)
        else:
            printing.show_rows(stream, output, as_json, _describe)


def _describe(result: printing.Result) -> list[str]:
    count, shown = result["rows"], result["largest"]
    title = f"{count or 'No'} incident{'s' * (count > 1)} in {result['packets']:,} packets"
    return [
        title + (f"; the {len(shown)} largest:" if count > len(shown) else ""),
        *(line for row in shown for line in ("", *account(row))),
        *printing.counts("Packets not used", result["skipped_packets"]),
    ]


def account(row: printing.Result) -> list[str]:
    began = datetime.fromtimestamp(row["start"], UTC)
    return [
        f"{row['target']} was hit by {row['vector']} from {row['sources']:,}"
        f" source{'s' * (row['sources'] != 1)}",
        f"  When      {began:%Y-%m-%d %H:%M:%S} UTC, for {row['end'] - row['start']:,.2f} s",
        f"  How hard  {row['packets']:,} packets and {_scaled(row['bytes'])}B; at its peak"
        f" {row['peak_pps']:,} packets and {_scaled(row['peak_bps'])}bit a second",
        f"  tcpdump   {row['filter']}",
        f"  FlowSpec  {row['flowspec']}",
        f"  nftables  {row['nftables']}",
    ]


def _scaled(amount: int) -> str:
    step = min((len(str(amount)) - 1) // 3, 4)
    return f"{amount / 1000**step:.{min(step, 1)}f} {('', 'k', 'M', 'G', 'T')[step]}"
