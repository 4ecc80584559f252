from flowsift.cli import options, printing


def sessions(
    captures: options.Captures,
    output: options.File = None,
    config: options.Preset = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """List each two-way TCP or UDP session."""
    from flowsift.workflows.listing import stream_sessions

    printing.show_rows(
        stream_sessions(captures, config, settings or ()), output, as_json, printing.packets
    )
