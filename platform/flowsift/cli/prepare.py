import flowsift
from flowsift.cli import options, printing


def prepare(
    sources: options.Sources,
    output: options.Folder,
    config: options.Preset = None,
    settings: options.Settings = None,
    method: options.Method = None,
    as_json: options.Json = False,
) -> None:
    """Store a data set. Run again, it skips finished files."""
    result = flowsift.prepare(
        sources, output, config=config, settings=settings or (), method=method
    )
    printing.show(result, as_json, _describe)


def _describe(result: printing.Result) -> list[str]:
    return [
        f"{result['rows']:,} rows are in {result['dataset']}",
        *printing.table(("Class", "Rows"), result["classes"].items()),
        *printing.counts("Dropped", result["dropped"]),
        *printing.counts("Packets not used", result["skipped_packets"]),
    ]
