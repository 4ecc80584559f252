import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import pytest

import flowsift
import wire
from flowsift.errors import InputError
from flowsift.tracking.store import open_store, tracking_uri
from helpers import (
    QUICK_ELM,
    SAMPLE,
    answers,
    as_options,
    command,
    family,
    free_port,
    is_alive,
    kill_all,
    mlflow_runs,
    needs_data,
    run,
    run_json,
    unpacked,
    wait_for,
)

FLOWS = SAMPLE / "flows.csv.xz"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_run_holds_what_was_done(apps):
    (run_,) = mlflow_runs(f"attributes.run_id = '{apps['run_id']}'")
    client, (params, metrics) = open_store()[0], (run_.data.params, run_.data.metrics)
    assert (
        run_.info.status == "FINISHED"
        and params["ensemble.sb_weight"]
        and len(params["data.fingerprint"]) == 16
    )
    assert (metrics["accuracy"], metrics["xgboost.accuracy"]) == (
        apps["accuracy"],
        apps["xgboost"]["accuracy"],
    ) and apps["accuracy"] > 0.95
    assert sum(
        value for name, value in metrics.items() if name.startswith("share/")
    ) == pytest.approx(1)
    assert all(
        len(client.get_metric_history(apps["run_id"], f"loss_{name}")) > 3
        for name in ("ce", "sb", "sf")
    )
    capture = SAMPLE / "unseen.pcap.gz"
    pd.testing.assert_frame_equal(
        flowsift.classify(f"runs:/{apps['run_id']}/model", capture),
        flowsift.classify(apps["model"], capture),
    )


def test_logged_models_load_as_pyfuncs(apps, ddos):
    import mlflow

    mlflow.set_tracking_uri(tracking_uri())
    capture, table = SAMPLE / "unseen.pcap.gz", pd.read_csv(FLOWS)[::50]
    for result, rows, source in (
        (apps, pd.DataFrame({"capture": [capture.read_bytes()]}), capture),
        (ddos, table, table),
    ):
        model = mlflow.pyfunc.load_model(f"runs:/{result['run_id']}/model")
        assert (
            model.metadata.signature
            and model.predict(rows)["label"].tolist()
            == flowsift.classify(result["model"], source)["label"].tolist()
        )


def test_classes_that_differ_only_in_address_port_and_link_score_chance(tmp_path):
    dice = random.Random(0)
    for label, (network, port, link, wrap) in {
        "a": ("10.1.1", 443, 1, wire.ethernet),
        "b": ("172.16.9", 8443, 101, bytes),
    }.items():
        (tmp_path / label).mkdir()
        for file in range(5):
            talks = (
                wire.conversation(
                    dice.randbytes(dice.randint(20, 200)),
                    dice.randbytes(dice.randint(20, 900)),
                    client=f"{network}.{n}",
                    server=f"{network}.200",
                    ports=(40000 + n, port),
                )
                for n in range(100)
            )
            (tmp_path / label / f"{file}.pcap").write_bytes(
                wire.pcap((wrap(packet) for talk in talks for packet in talk), link)
            )
    result = flowsift.train(
        [tmp_path / "a", tmp_path / "b"],
        tmp_path / "m",
        settings=["ensemble.options.trees.rounds=10"],
    )
    assert 0.38 < result["accuracy"] < 0.62 and 0.38 < result["xgboost"]["accuracy"] < 0.62


def test_a_prepared_data_set_trains_the_same_model(apps, tmp_path):
    prepared = run_json("prepare", SAMPLE / "apps", "-o", tmp_path / "set")
    assert prepared["rows"] == sum(prepared["classes"].values()) == sum(apps["rows"].values())
    again = run_json("train", tmp_path / "set", "-o", tmp_path / "m")
    versions = [
        json.loads(Path(result["model"], "model.json").read_text())["version"]
        for result in (apps, again)
    ]
    assert (
        versions[0] == versions[1]
        and {"accuracy", "macro_f1", "run_id", "model", "seconds"} <= again.keys()
    )


def test_without_test_rows_the_scores_are_null(tmp_path):
    result = flowsift.train(
        FLOWS, tmp_path, test="none", settings=[*QUICK_ELM, "cluster.workers=1", "data.binary=true"]
    )
    assert (result["accuracy"], result["macro_f1"], result["rows"]["test"], result["classes"]) == (
        None,
        None,
        0,
        ["attack", "benign"],
    )
    assert flowsift.evaluate(tmp_path, FLOWS)["accuracy"] > 0.99


def test_the_elm_trains_on_captures(tmp_path):
    result = flowsift.train(
        SAMPLE / "apps", tmp_path, method="elm", settings=[*QUICK_ELM, "cluster.workers=1"]
    )
    assert result["split"] == "by file" and result["accuracy"] > 0.9


LOOK_UP = wire.pcap([wire.ip(wire.CLIENT, wire.SERVER, 17, wire.udp(4000, 53, b"query"))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "x.pcap: the file is empty"),
        (b"not packets", "x.pcap: not a capture"),
        (LOOK_UP, "class 'other' has no usable rows (name look-up: 1)"),
        (wire.pcap([]), "class 'other' has no usable rows"),
        (None, "only one class, 'ssh'"),
    ],
    ids=["empty file", "no capture", "class emptied", "class without packets", "single class"],
)
def test_bad_input_gets_one_message_and_harms_no_model(apps, tmp_path, content, message):
    shutil.copytree(SAMPLE / "apps/ssh", tmp_path / "in/ssh")
    if content is not None:
        (tmp_path / "in/other").mkdir()
        (tmp_path / "in/other/x.pcap").write_bytes(content)
    before = contents(model := shutil.copytree(apps["model"], tmp_path / "m"))
    done = run("train", tmp_path / "in", "-o", model)
    assert (done.returncode, done.stdout, contents(model)) == (2, "", before)
    assert message in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr


def test_a_failure_while_storing_leaves_the_old_model(apps, tmp_path, monkeypatch):
    before = contents(model := shutil.copytree(apps["model"], tmp_path / "m"))

    def full_disk(folder, *_):
        if folder.path == str(model):
            raise InputError("No space left on device")

    monkeypatch.setattr("flowsift.models.store.write_manifest", full_disk)
    with pytest.raises(InputError, match="No space"):
        flowsift.train(FLOWS, model, settings=[*QUICK_ELM, "cluster.workers=1"])
    assert contents(model) == before and mlflow_runs()[0].info.status == "FAILED"


def test_an_interrupted_prepare_goes_on_from_its_finished_files(tmp_path):
    source = shutil.copytree(SAMPLE / "apps", tmp_path / "in")
    good = (last := source / "web/web-5.pcap.gz").read_bytes()
    last.write_bytes(wire.pcap([]) + b"\xff" * 16)
    with pytest.raises(InputError, match="web-5"):
        flowsift.prepare(source, tmp_path / "set")
    with pytest.raises(InputError, match="unfinished"):
        flowsift.read(tmp_path / "set")
    last.write_bytes(good)
    assert flowsift.prepare(source, tmp_path / "set")["resumed"] == 29
    assert (
        flowsift.read(tmp_path / "set")["label"].tolist() == flowsift.read(source)["label"].tolist()
    )


def swarming(output, *settings):
    """A training on Ray, once its swarm has left a checkpoint."""
    arguments = [
        "train",
        FLOWS,
        "-o",
        output,
        *as_options(
            [*QUICK_ELM, "elm.swarm.iterations=400", "cluster.checkpoint_s=0.2", *settings]
        ),
    ]
    checkpoints = lambda: set(flowsift.config.home().glob("ray/*/checkpoint.safetensors"))  # noqa: E731
    earlier = checkpoints()
    process = subprocess.Popen(
        command(*arguments), stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    wait_for(lambda: checkpoints() - earlier)
    return process, arguments


def test_ctrl_c_leaves_no_process_and_no_output(tmp_path):
    process, _ = swarming(tmp_path / "m")
    started = family(process.pid)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in errors and len(started) > 3
    assert (
        not list(filter(is_alive, started))
        and not list(tmp_path.iterdir())
        and mlflow_runs()[0].info.status == "KILLED"
    )


def test_a_killed_swarm_resumes_in_its_run_and_ends_as_on_one_worker(tmp_path):
    process, arguments = swarming(tmp_path / "m")
    kill_all(family(process.pid))
    process.communicate()
    killed = mlflow_runs()[0].info.run_id
    assert run_json(*arguments)["run_id"] == killed and mlflow_runs()[0].info.status == "FINISHED"
    assert (
        sum(point.step == 400 for point in open_store()[0].get_metric_history(killed, "fitness"))
        == 1
    )
    run_json(*arguments, "-o", tmp_path / "alone", "-s", "cluster.workers=1")
    assert (
        len(
            {
                json.loads((tmp_path / name / "model.json").read_text())["version"]
                for name in ("m", "alone")
            }
        )
        == 1
    )


def test_two_commands_can_create_the_store_at_once(tmp_path):
    fresh = os.environ | {"FLOWSIFT_HOME": str(tmp_path / "home")}
    script = (
        "from flowsift.tracking.runs import start_run\nwith start_run('x') as run: assert run.id"
    )
    assert [
        each.wait()
        for each in [subprocess.Popen([sys.executable, "-c", script], env=fresh) for _ in range(2)]
    ] == [0, 0]


def test_an_expert_from_another_package(tmp_path):
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    (tmp_path / "theirs-1.dist-info/entry_points.txt").write_text(
        "[flowsift.experts]\nfirst-byte = my_experts:FirstByte\n"
    )
    guide = (SAMPLE.parents[2] / "docs/experts.md").read_text()
    (tmp_path / "my_experts.py").write_text(guide.split("```python\n")[1].split("```")[0])
    installed = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert (
        run_json(
            "train",
            SAMPLE / "apps",
            "-o",
            tmp_path / "m",
            "-s",
            "ensemble.experts=[first-byte]",
            env=installed,
        )["accuracy"]
        > 0.9
    )
    assert (
        "first-byte"
        in run("classify", tmp_path / "m", SAMPLE / "unseen.pcap.gz", env=installed).stdout
    )
    with pytest.raises(InputError, match="no installed package has the expert 'first-byte'"):
        flowsift.classify(tmp_path / "m", SAMPLE / "unseen.pcap.gz")


@needs_data
def test_android_apps_across_an_upgrade(tmp_path):
    old, new = (
        unpacked(f"but-android/android{version}.tar.xz", tmp_path / version)
        for version in ("71", "81")
    )
    result = flowsift.train(old, tmp_path / "m", test=new)
    assert result["rows"]["test"] == 251 and result["accuracy"] >= 0.94
    assert flowsift.evaluate(tmp_path / "m", new)["unknown"]["false_alarms"] < 0.1
    hidden = flowsift.evaluate(tmp_path / "m", new, settings=["mask.server_name=true"])
    assert hidden["accuracy"] >= 0.88 and hidden["unknown"]["false_alarms"] < 0.1


def test_the_ui_serves_our_store_on_loopback_and_stops_cleanly(apps):
    port = free_port()
    process = subprocess.Popen(command("ui", "--port", port), stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/"))
        reply = httpx.get(
            f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get", params={"run_id": apps["run_id"]}
        )
        assert reply.json()["run"]["info"]["status"] == "FINISHED"
        assert run("ui", "--port", port).returncode == 2, "the port is taken"
    finally:
        started = family(process.pid)
        process.send_signal(signal.SIGINT)
        process.wait(30)
    wait_for(lambda: not any(map(is_alive, started)), 5)
