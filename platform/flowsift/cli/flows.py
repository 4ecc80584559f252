from flowsift.cli import options, printing
from flowsift.io.interrupts import ending_streams


def flows(
    captures: options.Captures,
    output: options.File = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Compute CICFlowMeter's features.

    They are the corrected meter's. For the original's, set data.dialect to
    cicids2017, ids2018 or ddos2019.
    """
    with ending_streams(captures):
        from flowsift.workflows.listing import stream_flows

        stream = stream_flows(captures, None, settings or ())
        printing.show_rows(stream, output, as_json, printing.packets)
