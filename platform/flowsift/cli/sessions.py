from flowsift.cli import options, printing
from flowsift.io.interrupts import ending_streams


def sessions(
    captures: options.Captures,
    output: options.File = None,
    config: options.Preset = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """List each two-way TCP or UDP session."""
    with ending_streams(captures):
        from flowsift.workflows.listing import stream_sessions

        stream = stream_sessions(captures, config, settings or ())
        printing.show_rows(stream, output, as_json, printing.packets)
