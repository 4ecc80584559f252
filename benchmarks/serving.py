"""The server beside `mlflow models serve` and a Serve deployment that does nothing, and a soak."""

import asyncio
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress

import aiohttp
import numpy as np
import pandas as pd
import psutil

import flowsift
from common import FLOWSIFT, SCRATCH, fastest, report, run_parts, whole_command
from flowsift.execution.connection import connected
from flowsift.io.ports import check_free
from flowsift_serving.demo import SAMPLE
from flowsift_serving.launch import SERVE_ENVIRONMENT, running, server_config
from inputs import replayed

FLOWS = pd.read_csv(SAMPLE / "flows.csv.xz")
RECORDS = FLOWS.to_dict("records")
JSON = {"Content-Type": "application/json"}
SOAK_S = float(os.environ.get("SOAK_S", 600))


def trained(name, source, seed=0):
    if not (SCRATCH / name).exists():
        flowsift.train(SAMPLE / source, SCRATCH / name, settings={"cluster.workers": 1}, seed=seed)
    return SCRATCH / name


def load(url, body, clients, seconds=3):
    """Requests a second, and the median and 99th percentile of their latency in ms."""

    async def run():
        latencies, end = [], time.perf_counter() + seconds

        async def client():
            while (start := time.perf_counter()) < end:
                async with session.post(
                    url, data=body, headers=JSON, raise_for_status=True
                ) as reply:
                    await reply.read()
                latencies.append(time.perf_counter() - start)

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(client() for _ in range(clients)))
        return len(latencies) / seconds, *(1000 * np.quantile(latencies, [0.5, 0.99]))

    return np.round(max(asyncio.run(run()) for _ in range(2)), 1)


@contextmanager
def mlflow_server(features):
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow
    from xgboost import XGBClassifier

    shutil.rmtree(folder := SCRATCH / "xgboost", ignore_errors=True)
    trees = XGBClassifier().fit(features, FLOWS["Label"].factorize()[0])
    mlflow.xgboost.save_model(trees, folder, pip_requirements=[])
    port, path = check_free("127.0.0.1", 0), f"{FLOWSIFT.parent}:{os.environ['PATH']}"
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        folder,
        "-p",
        str(port),
        "--env-manager",
        "local",
    ]
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    server = subprocess.Popen(
        command, env=os.environ | {"PATH": path}, start_new_session=True, **quiet
    )
    try:
        subprocess.run(
            [
                "curl",
                "-s",
                "--retry",
                "60",
                "--retry-connrefused",
                "--retry-delay",
                "1",
                f"http://127.0.0.1:{port}/ping",
            ],
            check=True,
            **quiet,
        )
        yield f"http://127.0.0.1:{port}/invocations"
    finally:
        os.killpg(server.pid, signal.SIGKILL)


def speed():
    apps, ddos = trained("apps", "apps"), trained("ddos", "flows.csv.xz")
    features = FLOWS.iloc[:, 7:-1]
    rows = features.sample(1000, replace=True, random_state=0).to_dict("records")
    with mlflow_server(features) as url:
        peer = load(url, json.dumps({"dataframe_records": rows}).encode(), 4)
    os.environ.update(SERVE_ENVIRONMENT)
    capture, single = replayed(250_000), json.dumps({"rows": rows[:1]}).encode()
    with connected(), running(server_config([apps, ddos])) as url:
        from ray import serve

        @serve.deployment(
            max_ongoing_requests=320,
            ray_actor_options={"num_cpus": 0},
            logging_config={"enable_access_log": False},
        )
        async def nothing(request):
            await request.body()

        serve.run(nothing.bind(), name="nothing", route_prefix="/nothing")
        route = f"{url}/v1/models/ddos/classify"
        bulk = load(route, json.dumps({"rows": rows}).encode(), 4)
        idle, ours = load(f"{url}/nothing", single, 32), load(route, single, 32)
        post = [
            "curl",
            "-sf",
            "-H",
            "Content-Type: application/vnd.tcpdump.pcap",
            "-X",
            "POST",
            "-T",
            capture,
            f"{url}/v1/models/apps/classify",
        ]
        posted = fastest(lambda: whole_command(*post), 3)
    report("1,000 rows: requests a second, p50 and p99 ms; ours and MLflow's", (bulk, peer))
    report("1,000 rows, times as fast", bulk[0] / peer[0], at_least=2)
    report("single rows: the same; ours and doing nothing", (ours, idle))
    report("single rows, share of doing nothing", ours[0] / idle[0], at_least=0.8)
    offline, _ = whole_command(
        FLOWSIFT, "classify", apps, capture, "-o", SCRATCH / "rows.csv", runs=3
    )
    report(
        f"posting {capture.stat().st_size >> 20} MB ({posted:.2f} s), times classify",
        posted / offline,
        at_most=1.5,
    )


def soak():
    """Eight clients. A tenth of requests are bad, cancelled or oversized."""
    versions = [
        trained("ddos", "flows.csv.xz"),
        trained("ddos-1", "flows.csv.xz", 1),
        trained("ddos-2", "flows.csv.xz", 2),
    ]
    expected = {
        json.loads((each / "model.json").read_text())["version"]: flowsift.classify(each, FLOWS)[
            ["label", "confidence"]
        ].values.tolist()
        for each in versions
    }
    shutil.rmtree(live := SCRATCH / "live", ignore_errors=True)
    shutil.copytree(versions[0], live)
    results, memory, failures, start = Counter(), [], [], time.time()

    def family():
        return psutil.Process().children(recursive=True)

    async def client(session, route, dice):
        while time.time() < start + SOAK_S:
            await asyncio.sleep(0.1)
            first = dice.randrange(len(RECORDS))
            kind = dice.choices(["good", "bad", "cancelled", "oversized"], [27, 1, 1, 1])[0]
            rows = slice(first, first + dice.choice([1, 1, 5, 60]))
            body = {"bad": b"{", "oversized": bytes(3 << 20)}.get(kind) or json.dumps(
                {"rows": RECORDS[rows]}
            )
            with suppress(TimeoutError):
                async with (
                    asyncio.timeout(0.002 if kind == "cancelled" else 60),
                    session.post(route, data=body, headers=JSON) as reply,
                ):
                    results[kind, reply.status] += 1
                    if reply.status == 200:
                        answer = await reply.json()
                        results["version", answer["version"]] += 1
                        results["wrong"] += [
                            [row["label"], row["confidence"]] for row in answer["rows"]
                        ] != expected[answer["version"]][rows]
                    elif kind == "good":
                        failures.append(time.time() - start)

    async def disturb():
        for twentieth in range(1, 20):
            await asyncio.sleep(start + twentieth * SOAK_S / 20 - time.time())
            memory.append(
                round(
                    sum(
                        each.memory_info().rss
                        for each in family()
                        if "ray::" in " ".join(each.cmdline())
                    )
                    / 2**20
                )
            )
            if twentieth in (4, 8):
                from flowsift.io.storage import Location
                from flowsift.models.store import PackedModel

                PackedModel.read(Location.of(versions[twentieth // 4])).write(Location.of(live))
            elif twentieth == 14:
                next(each for each in family() if "ingress" in " ".join(each.cmdline())).kill()

    async def run(route):
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(
                disturb(), *(client(session, route, random.Random(seed)) for seed in range(8))
            )

    with running(server_config([live], ["limits.body_mb=2"])) as url:
        start = time.time()
        asyncio.run(run(f"{url}/v1/models/live/classify"))
    report("outcomes", dict(results))
    report("wrong answers", results["wrong"], at_most=0)
    report("failures before the kill", sum(at < 0.7 * SOAK_S for at in failures), at_most=0)
    report("failures after it, s later", [round(at - 0.7 * SOAK_S, 1) for at in failures])
    report(
        f"memory of Serve's processes {memory}, growth before the kill",
        memory[13] / memory[2],
        at_most=1.1,
    )


if __name__ == "__main__":
    run_parts(speed, soak)
