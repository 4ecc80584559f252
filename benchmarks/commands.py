"""Start-up, and each feature through the command, Python and HTTP, at two sizes."""

import shutil
from functools import partial

import flowsift
from common import FLOWSIFT, SCRATCH, fastest, report, run_parts, whole_command
from flowsift_serving.launch import running, server_config
from inputs import paper_sized, replayed
from serving import SAMPLE, trained

OUTPUT, STORED = SCRATCH / "rows.csv", SCRATCH / "prepared"


def start_up():
    capture, apps = SAMPLE / "unseen.pcap.gz", trained("apps", "apps")
    cases = {
        "--help": (["--help"], 0.3),
        "sessions on a small capture": (["sessions", capture], 1),
        "classify on a small capture": (["classify", apps, capture], 2),
    }
    for name, (arguments, target) in cases.items():
        report(f"{name}, s", whole_command(FLOWSIFT, *arguments, runs=3)[0], at_most=target)


def labelled(capture):
    """The capture in a folder for its label."""
    link = SCRATCH / f"labelled-{capture.stem}" / "web" / capture.name
    if not link.exists():
        link.parent.mkdir(parents=True)
        link.hardlink_to(capture)
    return link.parents[1]


def features():
    """Beside the time to read the same file, which nothing can beat."""
    apps, ddos = trained("apps", "apps"), SCRATCH / "original"
    flowsift.train(paper_sized(22_571), ddos, settings={"cluster.workers": 1})
    captures, tables = [replayed(60_000), replayed(600_000)], [paper_sized(22_571), paper_sized()]
    posts = []
    for kind, model, files in (("capture", apps, captures), ("table", ddos, tables)):
        for file in files:
            source = labelled(file) if kind == "capture" else file
            cases = {
                "classify": ([model, file], OUTPUT),
                "evaluate": ([model, source], None),
                "prepare": ([source], STORED),
            }
            if kind == "capture":
                cases |= dict.fromkeys(("sessions", "flows"), ([file], OUTPUT))
            title = f"{kind} of {file.stat().st_size >> 20} MB"
            report(f"{title}, cat, s", whole_command("cat", file, runs=2)[0])
            for name, (arguments, output) in cases.items():
                report(f"{title}, {name}", both_ways(name, arguments, output))
            posts.append((title, model.name, file))
    with running(server_config([apps, ddos], ["limits.rows=300000"])) as url:
        for title, name, file in posts:
            seconds = fastest(partial(flowsift.Client(url).classify, name, file), 3)
            report(f"{title}, classify over HTTP, s", seconds)


def both_ways(name, arguments, output):
    commands, calls = [], []
    written = [output] * (output == STORED)  # the other functions return their rows
    for _ in range(2):
        shutil.rmtree(STORED, ignore_errors=True)  # or `prepare` would resume
        commands.append(whole_command(FLOWSIFT, name, *arguments, *["-o", output] * bool(output)))
        shutil.rmtree(STORED, ignore_errors=True)
        calls.append(fastest(partial(getattr(flowsift, name), *arguments, *written), 1))
    seconds, megabytes = min(commands)
    return f"command {seconds:.2f} s and {megabytes:.0f} MB, Python {min(calls):.2f} s"


if __name__ == "__main__":
    run_parts(start_up, features)
