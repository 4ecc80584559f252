"""Jobs on three nodes that share only S3 and an MLflow server, with a node killed in each."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from pyarrow import fs

import flowsift
from clusters import cluster, result_of
from flowsift.io.storage import Location
from helpers import (
    QUICK_ELM,
    SAMPLE,
    answers,
    as_options,
    family,
    free_port,
    kill_all,
    mlflow_runs,
    wait_for,
)

pytestmark = pytest.mark.skipif(
    not shutil.which("weed"),
    reason="it needs SeaweedFS's `weed` as its S3 server, and takes several minutes",
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, s3, tracker = tmp_path_factory.mktemp("site"), free_port(), free_port()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{tracker}",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    servers = (
        (
            f"weed server -dir={folder} -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false"
            f" -master.volumeSizeLimitMB=64 -s3 -s3.port={s3} -s3.port.grpc={free_port()}"
        ),
        (
            f"{sys.executable} -m mlflow server --backend-store-uri sqlite:///{folder}/m.db --port"
            f" {tracker} --workers 1"
        ),
    )
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        for server in servers:
            process = subprocess.Popen(
                server.split(), cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            stack.callback(lambda pid=process.pid: kill_all(family(pid)))
        wait_for(
            lambda: (
                answers(environment["AWS_ENDPOINT_URL"])
                and answers(environment["MLFLOW_TRACKING_URI"])
            )
        )
        fs.S3FileSystem(
            endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True
        ).create_dir("site")
        for file in Location.of(SAMPLE).files():
            (Location.of("s3://site/in") / file).write((SAMPLE / file).read_bytes())
        nodes = stack.enter_context(
            cluster(
                **environment,
                RAY_health_check_failure_threshold="2",
                RAY_health_check_period_ms="1000",
            )
        )
        nodes.add_node("--num-cpus", "0")
        for _ in range(2):
            nodes.add_node("--num-cpus", "2")
        yield nodes


def with_a_node_killed(site, job, has_begun, title):
    """Kills a worker node that is running `title`, and replaces it once the job has finished."""
    wait_for(lambda: job.poll() is not None or has_begun(), 400)

    def busy():
        alive = (node for node in site.nodes[1:] if node.poll() is None)
        return job.poll() is not None or next(
            (
                node
                for node in alive
                if title
                in subprocess.run(
                    ["ps", "-o", "args=", *(str(each.pid) for each in family(node.pid))],
                    capture_output=True,
                    text=True,
                ).stdout
            ),
            None,
        )

    victim = wait_for(busy)
    assert victim is not True, job.communicate()[0]
    site.kill(victim)
    result = result_of(job)
    site.add_node("--num-cpus", "2")
    return result


def stored(prefix):
    return Location.of(prefix).files() if Location.of(prefix).exists() else []


def test_an_output_too_large_to_copy_in_one_request_arrives_whole(site, monkeypatch):
    monkeypatch.setattr("flowsift.io.storage._LARGEST_MOVE", 1000)
    (Location.of("s3://site/large") / "rows.gz").write(content := os.urandom(20 << 20))
    assert Location.of("s3://site/large/rows.gz").read() == content
    listed = fs.FileSystem.from_uri("s3://site")[0].get_file_info(fs.FileSelector("site/large"))
    assert [each.base_name for each in listed] == ["rows.gz"]


def test_a_small_read_fetches_enough_for_the_next_ones(site):
    Location.of("s3://site/read").write(bytes(3 << 20))
    with Location.of("s3://site/read").open() as stream:
        assert stream.read(8192) and stream.raw.tell() == 1 << 20


def test_prepare_and_a_two_worker_training(site):
    assert (
        result_of(site.submit("prepare", "s3://site/in/apps", "-o", "s3://site/apps"))["rows"] > 300
    )
    settings = [
        "ensemble.experts=[hast-1,sizes]",
        "ensemble.epochs=60",
        "ensemble.patience=60",
        "cluster.workers=2",
        "cluster.checkpoint_s=1",
        "cluster.storage=s3://site/work",
    ]
    job = site.submit("train", "s3://site/apps", "-o", "s3://site/model", *as_options(settings))
    result = with_a_node_killed(
        site,
        job,
        lambda: any("safetensors" in name for name in stored("s3://site/work")),
        "RayTrainWorker",
    )
    assert (
        flowsift.evaluate("s3://site/model", SAMPLE / "apps")["accuracy"] > 0.9
        and result["accuracy"] > 0.9
    )


@pytest.mark.parametrize(
    ("source", "settings"),
    [("apps", ["ensemble.options.trees.rounds=5"]), ("flows.csv.xz", QUICK_ELM)],
    ids=["ensemble", "elm"],
)
def test_a_search(site, source, settings):
    output = f"s3://site/search-{source}"
    job = site.submit(
        "tune", f"s3://site/in/{source}", "-o", output, "--trials", 24, *as_options(settings)
    )
    result = with_a_node_killed(site, job, lambda: len(stored(output)) > 3, "_Trials")
    children = mlflow_runs(f"tags.`mlflow.parentRunId` = '{result['run_id']}'")
    assert (
        sorted(int(run.data.params["trial"]) for run in children) == list(range(24))
        and result["trials"] == 24
    )
    assert {run.info.status for run in children} == {"FINISHED"} and not mlflow_runs(
        "attributes.status = 'RUNNING'"
    )
