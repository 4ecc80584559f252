"""`attacks` as a command, and on the public captures."""

import gzip
import os
import pty
import socket
import subprocess
import sys

import pandas as pd
import pytest

import flowsift
import mixing
from helpers import DATA, ROOT, SAMPLE, command, needs_data, run, unpacked

FLOOD = SAMPLE / "flood.pcap.gz"


def test_a_file_a_pipe_and_a_job_give_the_same_row(tmp_path):
    done = run("attacks", FLOOD, "-o", tmp_path / "file.csv")
    assert "127.0.0.1 was hit by connection-flood from 1 source" in done.stdout
    content = gzip.decompress(FLOOD.read_bytes())
    subprocess.run(command("attacks", "-", "-o", tmp_path / "pipe.csv"), input=content, check=True)
    job = [sys.executable, ROOT / "jobs/attacks.py", FLOOD, "-o", tmp_path / "job.csv"]
    subprocess.run(job, check=True)
    file, *others = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("file", "pipe", "job"))
    assert len(file) == 1
    assert all(file.drop(columns="file").equals(each.drop(columns="file")) for each in others)


def test_a_terminal_gets_the_account_alone_and_nothing_heavy_is_imported():
    screen, terminal = pty.openpty()
    timed = [sys.executable, "-X", "importtime", *command("attacks", FLOOD)[1:]]
    log = subprocess.run(
        timed, stdout=terminal, stderr=subprocess.PIPE, text=True, check=True
    ).stderr
    shown = os.read(screen, 10_000).decode()
    os.close(screen), os.close(terminal)
    assert shown.startswith("1 incident in") and "nftables" in shown and "peak_pps" not in shown
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numba" in imported and not imported & {"torch", "pandas", "ray", "sklearn", "mlflow"}


def test_a_table_shows_its_flood_unless_it_lacks_times(tmp_path):
    assert flowsift.attacks(SAMPLE / "flows.csv.xz")["target"].unique().tolist() == ["127.0.0.1"]
    pd.read_csv(SAMPLE / "flows.csv.xz").drop(columns="Timestamp").to_csv(tmp_path / "t.csv")
    done = run("attacks", tmp_path / "t.csv")
    assert done.returncode == 2 and "t.csv: to find floods, rows need" in done.stderr


@needs_data
@pytest.mark.parametrize("name", mixing.ATTACKS)
def test_a_real_attack_is_one_incident(name):
    (row,) = flowsift.attacks(mixing.public(DATA, name)).itertuples()
    assert (row.target, row.vector.split("+")[0]) == mixing.ATTACKS[name]


@needs_data
def test_real_ordinary_traffic_is_none(tmp_path):
    half = mixing.incoming(whole := mixing.frames(mixing.public(DATA, "dns-server")))
    variants = half, mixing.faster(whole, 100), mixing.faster(half, 100)
    files = [mixing.write(tmp_path / f"{n}.pcap", each) for n, each in enumerate(variants)]
    for source in (*files, DATA / "floods/benign", unpacked("ndpi/ndpi.tar.xz", tmp_path / "ndpi")):
        assert flowsift.attacks(source).empty


@needs_data
@pytest.mark.parametrize("name", mixing.VOLUMETRIC)
def test_a_real_attack_is_told_from_a_real_server_s_traffic(name, tmp_path):
    ordinary = mixing.frames(mixing.public(DATA, "dns-server"))
    attack = mixing.moved(mixing.frames(mixing.public(DATA, name)), ordinary)
    both = sorted(ordinary + attack)
    for mixture in (both[::10], ordinary + mixing.paced(attack, 200), both):
        (row,) = flowsift.attacks(mixing.write(tmp_path / "both.pcap", mixture)).itertuples()
        assert row.target == socket.inet_ntoa(mixing.busiest(ordinary))
    hit, harmed = (
        mixing.matched(mixing.write(tmp_path / "part.pcap", part), row.filter) / len(part)
        for part in (attack, ordinary)
    )
    assert hit > 0.97 and harmed < 0.01
