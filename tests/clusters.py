"""Real `ray start` clusters on loopback addresses, each node with folders of its own."""

import json
import os
import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from helpers import BIN, ROOT, family, free_port, kill_all, wait_for


class Cluster:
    def __init__(self, stack, environment):
        self._stack, self.nodes = stack, []
        self.address, self.dashboard = f"127.0.0.2:{free_port()}", free_port()
        self.folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", prefix="ray"))
        )
        # With this file in its home, Ray's dashboard asks no cloud metadata address where it runs.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = os.environ | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "GLOO_SOCKET_IFNAME": "lo",
            **environment,
        }

    def add_node(self, *options):
        number = len(self.nodes)
        (folder := self.folder / f"node{number}").mkdir()
        role = (
            ["--address", self.address]
            if number
            else [
                "--head",
                "--port",
                self.address.split(":")[1],
                "--dashboard-port",
                str(self.dashboard),
            ]
        )
        ports = [
            "--dashboard-agent-listen-port",
            str(free_port()),
            "--min-worker-port",
            "0",
            "--max-worker-port",
            "0",
        ]
        command = [
            "ray",
            "start",
            "--block",
            "--node-ip-address",
            f"127.0.0.{2 + number}",
            "--temp-dir",
            str(self.folder / str(number)),  # by default every node would use the head's
            "--object-store-memory",
            "300000000",
            *role,
            *ports,
            *options,
        ]
        with open(folder / "log", "w") as log:
            environment = self.environment | {
                "FLOWSIFT_HOME": str(folder / "home"),
                "PYTHONUNBUFFERED": "1",
            }
            node = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        self._stack.callback(self.kill, node)
        wait_for(lambda: "block forever" in (folder / "log").read_text() or node.poll() is not None)
        assert node.poll() is None, (folder / "log").read_text()
        self.nodes.append(node)
        return node

    def kill(self, node):
        if node.poll() is None:
            kill_all(family(node.pid))
            node.wait()

    def submit(self, job, *arguments):
        return self.submit_command("python", f"jobs/{job}.py", *map(str, arguments), "--json")

    def submit_command(self, *entrypoint):
        submit = [
            "ray",
            "job",
            "submit",
            "--address",
            f"http://127.0.0.1:{self.dashboard}",
            "--runtime-env",
            "jobs/runtime_env.yaml",
        ]
        command = [*submit, "--", *entrypoint]
        return subprocess.Popen(
            command,
            cwd=ROOT,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


def result_of(job):
    output, _ = job.communicate(timeout=900)
    assert job.returncode == 0, output
    return json.loads(next(line for line in output.splitlines() if line.startswith('{"')))


@contextmanager
def cluster(**environment):
    with ExitStack() as stack:
        yield Cluster(stack, environment)
