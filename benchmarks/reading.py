"""`sessions` and `flows` beside NFStream, whole command against whole command."""

from common import FLOWSIFT, SCRATCH, peer_python, report, run_parts, whole_command
from inputs import replayed, synthetic

NFSTREAM = """
import sys, nfstream
nfstream.NFStreamer(sys.argv[1], statistical_analysis=True, n_dissections=0).to_csv(sys.argv[2])
"""
OUTPUT = SCRATCH / "rows.csv"


def speed():
    capture = replayed(6_000_000)
    peer, peer_mb = whole_command(peer_python(), "-c", NFSTREAM, capture, OUTPUT)
    report("NFStream on 6 million packets, s and MB", (round(peer, 1), round(peer_mb)))
    for command, target in (("sessions", 10), ("flows", 8)):
        seconds, _ = whole_command(FLOWSIFT, command, capture, "-o", OUTPUT, runs=3)
        report(f"{command}, s", seconds)
        report(f"{command}, times as fast as NFStream", peer / seconds, at_least=target)


def growth():
    inputs = {
        "real packets": replayed,
        "a flood": lambda packets: synthetic(packets, one_flow=False),
        "one flow": lambda packets: synthetic(packets, one_flow=True),
    }
    for name, make in inputs.items():
        for command in ("sessions", "flows"):
            (small, small_mb), (large, large_mb) = (
                whole_command(FLOWSIFT, command, make(packets), "-o", SCRATCH / "rows.parquet")
                for packets in (600_000, 6_000_000)
            )
            title = f"{command} on {name}, 0.6 and 6 million"
            report(f"{title}: {small:.2f} and {large:.2f} s; ratio", large / small, at_most=10)
            report(
                f"{title}: {small_mb:.0f} and {large_mb:.0f} MB; ratio",
                large_mb / small_mb,
                at_most=1.5,
            )


if __name__ == "__main__":
    run_parts(speed, growth)
