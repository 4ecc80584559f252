"""Records the bundled sample: real programs talking over loopback, captured with tcpdump.

Run it as root in a network namespace of its own, so that nothing else is recorded or reached:

    unshare --net --pid --fork --mount-proc .venv/bin/python scripts/record_sample.py

It needs Debian's tcpdump, iproute2, curl, nginx-light, openssh-server, redis-server, mosquitto,
mosquitto-clients, ffmpeg and rsync. Its keys are made for the recording and thrown away.
"""

import gzip
import lzma
import random
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

import pandas as pd

import flowsift

SAMPLE = Path(__file__).parents[1] / "platform/flowsift/sample"
FILES_A_CLASS, SESSIONS_A_FILE = 5, 10
HOSTS = ("www.shop.test", "static.shop.test", "news.portal.test", "api.portal.test")
dice = random.Random(0)

CONFIGS = {
    "nginx.conf": """daemon off; user root; pid nginx.pid; error_log /dev/null;
        events { worker_connections 2048; }
        http { access_log off; server { listen 80; listen 443 ssl http2; root www;
        ssl_certificate tls.crt; ssl_certificate_key tls.key; } }""",
    "sshd.conf": (
        "HostKey {work}/host\nAuthorizedKeysFile {work}/user.pub\nStrictModes no\nPidFile none\n"
    ),
    "rsyncd.conf": "use chroot = no\nuid = root\n[files]\npath = {work}/www\n",
}
SERVERS = (
    "nginx -p {work} -c {work}/nginx.conf",
    "/usr/sbin/sshd -D -f sshd.conf",
    "redis-server --save ''",
    "mosquitto",
    "rsync --daemon --no-detach --config rsyncd.conf",
)


def run(command):
    subprocess.run(
        shlex.split(command), check=True, capture_output=True, stdin=subprocess.DEVNULL, timeout=30
    )


def web():
    host = dice.choice(HOSTS)
    pages = " ".join(f"https://{host}/{dice.randrange(20)}" for _ in range(dice.randint(1, 3)))
    run(
        f"curl -sk --noproxy '*' {dice.choice(['--http1.1', '--http2'])} --resolve"
        f" {host}:443:127.0.0.1 {pages}"
    )


def ssh():
    command = dice.choice(["true", "ls /", "seq 300", "date", "df"])
    run(
        "ssh -F none -i user -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null 127.0.0.1"
        f" {command}"
    )


def database():
    key, value = f"cart:{dice.randrange(30)}", "x" * dice.randint(5, 300)
    run(
        f"redis-cli -r {dice.randint(1, 4)} "
        + dice.choice([f"rpush {key} {value}", f"lrange {key} 0 5", f"llen {key}"])
    )


def messaging():
    topic = f"home/{dice.choice(['hall', 'attic', 'garden'])}/temperature"
    run(
        f"mosquitto_pub -h 127.0.0.1 -q {dice.randrange(3)} -t {topic} -m {dice.uniform(5, 30):.1f}"
        f" --repeat {dice.randint(1, 4)}"
    )


def audio_stream():
    codec, port = dice.choice(["libopus", "pcm_mulaw -ar 8000"]), 2 * dice.randrange(8000, 9000)
    run(
        f"ffmpeg -re -f lavfi -i sine={dice.randrange(200, 900)}:d={dice.uniform(0.3, 0.6):.2f}"
        f" -c:a {codec} -f rtp rtp://127.0.0.1:{port}?rtcpport=5005&localrtcpport=5007"
    )


def file_sync():
    run(f"rsync -Wt{dice.choice(['', 'z'])}I rsync://127.0.0.1/files/{dice.randrange(20)} copy")


APPLICATIONS = (web, ssh, database, messaging, audio_stream, file_sync)


def http_flood():
    for _ in range(300):
        with socket.create_connection(("127.0.0.1", 80)) as client:
            client.sendall(
                f"GET /{dice.randrange(3)}?{'q' * dice.randrange(40)} HTTP/1.0\r\n\r\n".encode()
            )
            client.recv(dice.choice([1, 65536]))


def slow_headers():
    with ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", 80))) for _ in range(150)
        ]
        for turn in range(5):
            for client in clients:
                client.sendall(
                    f"X-{dice.randrange(9999)}: 1\r\n".encode() if turn else b"GET / HTTP/1.1\r\n"
                )
            time.sleep(1.2)


def port_scan():
    for port in dice.sample(range(1000, 5000), 200):
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", port)).close()


@contextmanager
def recording(file):
    command = [
        "tcpdump",
        "-i",
        "lo",
        "-Z",
        "root",
        "-B",
        "65536",
        "-s",
        "1600",
        "--immediate-mode",
        "-w",
        file,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tcpdump:
        tcpdump.stderr.readline()
        yield
        time.sleep(0.2)
        tcpdump.terminate()


def keep(capture, name):
    (SAMPLE / name).parent.mkdir(parents=True, exist_ok=True)
    (SAMPLE / name).write_bytes(gzip.compress(Path(capture).read_bytes(), mtime=0))


def start_servers(stack, work):
    if subprocess.check_output(["ip", "route"]):
        raise SystemExit("Run this in a network namespace of its own; see the top of the file.")
    run("ip link set lo up mtu 1500 gso_max_segs 1")
    run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sample.test"
        " -keyout tls.key -out tls.crt"
    )
    for key in ("host", "user"):
        run(f"ssh-keygen -t ed25519 -N '' -C sample -f {key}")
    Path("www").mkdir()
    Path("/run/sshd").mkdir(exist_ok=True)
    for page in range(20):
        Path(f"www/{page}").write_text(" ".join(map(str, range(dice.randint(50, 1200)))))
    for name, text in CONFIGS.items():
        Path(name).write_text(text.replace("{work}", work))
    for command in SERVERS:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        stack.callback(subprocess.Popen(shlex.split(command.format(work=work)), **quiet).terminate)
    time.sleep(1)


def main():
    with tempfile.TemporaryDirectory() as work, chdir(work), ExitStack() as stack:
        start_servers(stack, work)
        shutil.rmtree(SAMPLE / "apps", ignore_errors=True)
        tables = []
        for application in APPLICATIONS:
            name = application.__name__.replace("_", "-")
            for number in range(1, FILES_A_CLASS + 1):
                with recording("now.pcap"):
                    for _ in range(SESSIONS_A_FILE):
                        application()
                keep("now.pcap", f"apps/{name}/{name}-{number}.pcap.gz")
                tables.append(flowsift.flows("now.pcap").assign(Label="BENIGN"))
        for attack in (http_flood, slow_headers, port_scan):
            with recording("now.pcap"):
                attack()
            tables.append(
                flowsift.flows("now.pcap").assign(Label=attack.__name__.replace("_", "-"))
            )
        (SAMPLE / "flows.csv.xz").write_bytes(
            lzma.compress(pd.concat(tables).to_csv(index=False, float_format="%.8g").encode())
        )

        with recording("now.pcap"), ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda application: application(), APPLICATIONS * 3))
        keep("now.pcap", "unseen.pcap.gz")
        with recording("now.pcap"):
            for application in (*APPLICATIONS, http_flood, *APPLICATIONS):
                application()
        keep("now.pcap", "flood.pcap.gz")


if __name__ == "__main__":
    main()
