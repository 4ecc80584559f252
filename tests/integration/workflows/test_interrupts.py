"""Ctrl-C on a stream, outputs that are not plain files, and a full disk."""

import fcntl
import io
import json
import os
import resource
import signal
import subprocess
import termios
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import flowsift
import wire
from helpers import SAMPLE, command, run, wait_for

UNSEEN = SAMPLE / "unseen.pcap.gz"
READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}
QUERIES = [wire.ip(wire.CLIENT, wire.SERVER, 17, wire.udp(4000 + n, 9, b"hello")) for n in range(9)]
OPEN_SESSIONS = wire.pcap(QUERIES)  # nothing closes a UDP session


def feed(pipe, content):
    """Returns once the command has read it all."""
    pipe.write(content)
    pipe.flush()
    wait_for(lambda: not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))))


@pytest.mark.parametrize(
    ("verb", "kind", "number"),
    [
        ("classify", "csv", signal.SIGINT),
        ("sessions", "parquet", signal.SIGTERM),
        ("flows", "jsonl", signal.SIGINT),
    ],
)
def test_an_interrupt_finishes_open_sessions(apps, tmp_path, verb, kind, number):
    model = [apps["model"]] * (verb == "classify")
    output = tmp_path / f"out.{kind}"
    with subprocess.Popen(
        command(verb, *model, "-", "-o", output), stdin=subprocess.PIPE, bufsize=0
    ) as process:
        feed(process.stdin, OPEN_SESSIONS[:-60])
        process.send_signal(number)
        process.send_signal(number)  # as `timeout` does
        time.sleep(0.05)
        process.stdin.write(OPEN_SESSIONS[-60:])  # what the writer still had in its buffer
        assert process.wait(60) == 0
    assert len(READERS[kind](output)) == 9 and list(tmp_path.iterdir()) == [output]


def test_an_interrupt_keeps_a_named_pipe_s_rows_though_a_later_pipe_never_opens(tmp_path):
    pipes = [tmp_path / "first", tmp_path / "second"]
    for pipe in pipes:
        os.mkfifo(pipe)
    process = subprocess.Popen(command("sessions", *pipes, "-o", tmp_path / "out.csv"))
    with pipes[0].open("wb") as pipe:
        feed(pipe, OPEN_SESSIONS)
        process.terminate()
        assert process.wait(60) == 0
    assert len(pd.read_csv(tmp_path / "out.csv")) == 9


def test_an_interrupt_before_any_row_leaves_the_old_output(tmp_path):
    (output := tmp_path / "out.csv").write_text("earlier")
    with subprocess.Popen(command("sessions", "-", "-o", output), stdin=subprocess.PIPE) as process:
        feed(process.stdin, OPEN_SESSIONS[:10])
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert output.read_text() == "earlier"


@pytest.mark.parametrize("name", ["pipe", "pipe.parquet"])
def test_a_named_pipe_is_written_through(tmp_path, name):
    os.mkfifo(pipe := tmp_path / name)
    with ThreadPoolExecutor() as pool:
        content = pool.submit(pipe.read_bytes)
        rows = flowsift.sessions(UNSEEN, pipe)
    read = READERS[pipe.suffix[1:] or "csv"]
    assert len(read(io.BytesIO(content.result()))) == len(rows) > 0 and pipe.is_fifo()


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "target").write_text("earlier")
    (link := tmp_path / "link.csv").symlink_to("target")
    rows = flowsift.sessions(UNSEEN, link)
    assert link.is_symlink() and len(pd.read_csv(tmp_path / "target")) == len(rows)


def test_standard_output_by_another_name_gets_the_rows_alone(tmp_path):
    (log := tmp_path / "log").write_text("{}\n")
    (link := tmp_path / "link.jsonl").symlink_to("/dev/stdout")
    with log.open("a") as appended:
        subprocess.run(command("sessions", UNSEEN, "-o", link), stdout=appended, check=True)
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    assert rows[0] == {} and len(rows) == 1 + len(flowsift.sessions(UNSEEN))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_full_standard_output_gets_one_message(options):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            command("sessions", UNSEEN, *options), stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 2
    assert done.stderr == "flowsift: standard output: No space left on device\n"


@pytest.mark.parametrize("kind", READERS)
def test_an_output_that_does_not_fit_gets_one_message_and_harms_nothing(tmp_path, kind):
    flowsift.sessions(UNSEEN, output := tmp_path / f"out.{kind}")
    before = output.read_bytes()
    done = run(
        *("sessions", UNSEEN, "-o", output),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert (done.returncode, done.stderr) == (2, f"flowsift: {output}: File too large\n")
    assert output.read_bytes() == before and list(tmp_path.iterdir()) == [output]
