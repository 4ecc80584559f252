"""`ray job submit` and `serve deploy` against `ray start --head`, with two logical GPUs."""

import shutil
import subprocess

import joblib
import pytest
import yaml

import flowsift
from clusters import cluster, result_of
from helpers import ROOT, SAMPLE, answers, free_port, wait_for

PLACEMENT = """
import ray, flowsift, threading, time, sys
ray.init(logging_level="ERROR")
used, done = set(), threading.Event()
def watch():
    while not done.wait(0.01):
        used.add(round(2 - ray.available_resources().get("GPU", 0), 2))
threading.Thread(target=watch, daemon=True).start()
quick = ["elm.polish_steps=50", "elm.swarm.iterations=60", "elm.selection.keep=1"]
flowsift.train(sys.argv[1], sys.argv[2] + "/fallback", settings=quick, test="none")
# From here on the driver takes the logical GPUs for real ones.
import flowsift.execution.tasks, flowsift.execution.train
flowsift.execution.tasks.worker_gpu_fault = lambda gpus: None
flowsift.execution.train.backend_for = lambda gpus: "gloo"
flowsift.train(sys.argv[1], sys.argv[2] + "/swarm", settings=quick, test="none")
print("swarm", max(used))
time.sleep(1)
used.clear()
quick += ["elm.swarm.iterations=3", "cluster.gpus=0.25"]
flowsift.tune(sys.argv[1], sys.argv[2] + "/search", trials=2, settings=quick, test="none")
print("trials", max(used))
time.sleep(1)
used.clear()
quick = ["ensemble.experts=[hast-1]", "ensemble.epochs=1"]
flowsift.train(sys.argv[3], sys.argv[2] + "/nets", settings=quick, test="none")
print("workers", max(used))
"""


@pytest.fixture(scope="module")
def head():
    with cluster() as started:
        started.add_node("--num-cpus", "2", "--num-gpus", "2")
        yield started


def test_a_job_leaves_a_model_that_outlives_it(head):
    result = result_of(head.submit("train", "platform/flowsift/sample/apps", "-o", "models/apps"))
    assert result["model"] == str(head.folder / "node0/models/apps") and result["accuracy"] > 0.95
    assert flowsift.evaluate(result["model"], SAMPLE / "apps/ssh")["accuracy"] == 1


def test_a_job_s_driver_gets_every_core(head):
    script = "import flowsift.cli.job as j, os; j._take_every_core(); print(os.environ[j._THREADS])"
    job = head.submit_command("python", "-c", script)
    assert str(joblib.cpu_count()) in job.communicate(timeout=120)[0].splitlines()


def test_swarm_tasks_trials_and_workers_are_placed_on_gpus(head, tmp_path):
    environment = head.environment | {"RAY_ADDRESS": head.address}
    done = subprocess.run(
        ["python", "-c", PLACEMENT, SAMPLE / "flows.csv.xz", tmp_path, SAMPLE / "apps"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert all(line in done.stdout for line in ("swarm 2", "trials 0.5", "workers 2")), (
        done.stdout + done.stderr
    )
    assert done.stderr.count("Training on the CPU, because torch cannot use the GPU") == 1


def test_serve_deploy_with_the_bundled_config(head, apps, ddos, tmp_path):
    for result in (apps, ddos):
        shutil.copytree(
            result["model"], head.folder / "node0/home/demo" / result["model"].rpartition("/")[2]
        )
    config = yaml.safe_load((ROOT / "serving/config.yaml").read_text())
    port = config["http_options"]["port"] = free_port()
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    subprocess.run(
        ["serve", "deploy", tmp_path / "config.yaml", "-a", f"http://127.0.0.1:{head.dashboard}"],
        env=head.environment,
        check=True,
    )
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/healthz"))
    assert set(
        flowsift.Client(f"http://127.0.0.1:{port}").classify(
            "apps", SAMPLE / "apps/ssh/ssh-1.pcap.gz"
        )["label"]
    ) == {"ssh"}
