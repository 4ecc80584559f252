"""Start-up, and `classify` through the command and Python on small and large inputs."""

import flowsift
from common import FLOWSIFT, SCRATCH, fastest, report, run_parts, whole_command
from inputs import paper_sized, replayed
from serving import SAMPLE, trained

OUTPUT = SCRATCH / "rows.csv"


def start_up():
    capture, apps = SAMPLE / "unseen.pcap.gz", trained("apps", "apps")
    report("--help, s", whole_command(FLOWSIFT, "--help", runs=3)[0], at_most=0.3)
    report(
        "sessions on a small capture, s",
        whole_command(FLOWSIFT, "sessions", capture, runs=3)[0],
        at_most=1,
    )
    report(
        "classify on a small capture, s",
        whole_command(FLOWSIFT, "classify", apps, capture, runs=3)[0],
        at_most=2,
    )


def classifying():
    """Beside the time to read the same file, which no classifier can beat."""
    flowsift.train(paper_sized(22_571), SCRATCH / "original", settings={"cluster.workers": 1})
    cases = {
        "sessions": (trained("apps", "apps"), [replayed(600_000), replayed(6_000_000)]),
        "table rows": (SCRATCH / "original", [paper_sized(22_571), paper_sized()]),
    }
    for name, (model, files) in cases.items():
        for file in files:
            seconds, megabytes = whole_command(
                FLOWSIFT, "classify", model, file, "-o", OUTPUT, runs=2
            )
            in_python = fastest(lambda model=model, file=file: flowsift.classify(model, file), 2)
            found = (
                f"command {seconds:.2f} s and {megabytes:.0f} MB, Python {in_python:.2f} s, cat"
                f" {whole_command('cat', file)[0]:.2f} s"
            )
            report(f"{name}, {file.stat().st_size >> 20} MB", found)


if __name__ == "__main__":
    run_parts(start_up, classifying)
