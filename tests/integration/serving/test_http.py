import gzip
import io
import json
import lzma
import os
import re
import shutil
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from urllib.parse import urlsplit

import jsonschema
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

import flowsift
from flowsift.client import ARROW, ServerError
from flowsift.errors import InputError
from helpers import QUICK_ELM, SAMPLE, answers, command, family, run, wait_for
from logs import FLOOD, ORDINARY, zeek, zeek_json
from sequences import sequences

CAPTURE, CSV, JSON = "application/vnd.tcpdump.pcap", "text/csv", "application/json"
UNSEEN = gzip.decompress((SAMPLE / "unseen.pcap.gz").read_bytes())
TABLE = lzma.decompress((SAMPLE / "flows.csv.xz").read_bytes())
FRAME = pd.read_csv(io.BytesIO(TABLE))
RECORDS = FRAME.to_dict("records")


def post(server, model, content, kind=JSON, **options):
    content = json.dumps({"rows": content}) if isinstance(content, list) else content
    return server.http.post(
        f"/v1/models/{model}/classify",
        content=content,
        headers={"Content-Type": kind, **options.pop("headers", {})},
        **options,
    )


def offline(model, source):
    rows = flowsift.classify(model, source).assign(file="request").astype(object)
    return rows.where(rows.notna(), None).to_dict("records")


def arrow(table, **options):
    with pa.ipc.new_stream(
        sink := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        writer.write_table(table)
    return sink.getvalue()


def test_a_model_that_judges_by_host_does_so_over_http(server, devices):
    rows = post(server, "devices", (devices / "both.pcap").read_bytes(), CAPTURE).json()["rows"]
    assert rows == offline(devices / "devices", devices / "both.pcap")
    assert [row["unknown"] for row in rows] == [False] * 5 + [True] * 5


def test_http_and_classify_give_the_same_rows(server, apps, ddos):
    for name, result in (("apps", apps), ("ddos", ddos)):
        for content in (UNSEEN, gzip.compress(UNSEEN)):
            assert post(server, name, content, CAPTURE).json()["rows"] == offline(
                result["model"], SAMPLE / "unseen.pcap.gz"
            )
    expected = offline(ddos["model"], SAMPLE / "flows.csv.xz")
    for content, kind in (
        (TABLE, CSV),
        (gzip.compress(TABLE), CSV),
        (RECORDS, JSON),
        (FRAME.to_parquet(), "application/vnd.apache.parquet"),
        (arrow(pa.table(FRAME)), ARROW),
    ):
        assert post(server, "ddos", content, kind).json()["rows"] == expected, kind
    assert pd.read_csv(
        io.BytesIO(post(server, "ddos", RECORDS[:9], headers={"Accept": CSV}).content)
    )["label"].tolist() == [row["label"] for row in expected[:9]]


def test_attacks_needs_no_model_and_gives_the_command_s_rows(serve):
    flood = SAMPLE / "flood.pcap.gz"
    expected = flowsift.attacks(flood)
    with serve() as bare, flowsift.Client(bare.url) as client:
        pd.testing.assert_frame_equal(client.attacks(flood), expected)
        send = partial(bare.http.post, "/v1/attacks")
        reply = send(content=flood.read_bytes()).json()
        assert reply["rows"] == expected.assign(file="request").to_dict("records") != []
        header = send(content=UNSEEN, headers={"Accept": CSV}).text
        assert header == ",".join(expected.columns) + "\n"
        assert send(content=zeek(FLOOD).encode()).json()["rows"][0]["vector"] == "syn-flood"
        assert send(content=b"\0").json()["error"].startswith("request: not a capture")
        assert send(content=TABLE, headers={"Content-Type": JSON}).status_code == 415
        assert send(content=UNSEEN, params={"row": 1}).status_code == 400
        assert bare.http.get("/v1/attacks").status_code == 405


def test_a_session_model_takes_packet_sequences(server, apps, tmp_path):
    table = sequences(0, captures=1)
    table.to_parquet(tmp_path / "t.parquet")
    table.to_csv(tmp_path / "t.csv", index=False)
    columns = ["label", "confidence", "unknown"]
    expected = flowsift.classify(apps["model"], table)[columns]
    with flowsift.Client(server.url) as client:
        for source in (table, tmp_path / "t.parquet", tmp_path / "t.csv"):
            assert client.classify("apps", source)[columns].equals(expected)


def test_one_row_is_explained_among_its_neighbours(server):
    def rows(**parameters):
        path, parameters = "/v1/models/apps/classify", parameters | {"explain": True}
        return server.http.post(path, content=UNSEEN, params=parameters).json()["rows"]

    every = rows()
    for place in (0, len(every) // 2, len(every) - 1):
        assert rows(row=place + 1) == [every[place]]


def test_a_model_of_a_log_gives_one_answer_through_every_interface(serve, tmp_path):
    (log := tmp_path / "conn.log").write_text(zeek(ORDINARY + FLOOD[:200]))
    trained = flowsift.train(log, tmp_path / "log", settings=[*QUICK_ELM, "cluster.workers=1"])
    assert trained["accuracy"] > 0.95 and "conn_state=s0" in trained["columns"]
    expected = flowsift.classify(trained["model"], log)[["uid", "label"]].to_dict("records")
    lines = zeek_json(ORDINARY + FLOOD[:200])
    with serve(trained["model"]) as served:
        for body in (log.read_text(), lines, f'{{"rows": [{",".join(lines.splitlines())}]}}'):
            rows = served.http.post("/v1/models/log/classify", content=body).json()["rows"]
            assert [{"uid": row["uid"], "label": row["label"]} for row in rows] == expected


def test_json_takes_what_tables_hold(server):
    odd = [
        RECORDS[0] | {"Flow Bytes/s": value}
        for value in (float("inf"), "Infinity", float("nan"), None, "")
    ]
    confidences = [row["confidence"] for row in post(server, "ddos", odd).json()["rows"]]
    assert confidences[0] == confidences[1] and len(set(confidences[2:])) == 1
    assert post(server, "ddos", []).json()["rows"] == []


def test_the_client_and_classify_with_a_server(server, apps):
    with flowsift.Client(server.url) as client:
        assert {model["name"] for model in client.models()} == {
            "apps",
            "ddos",
            "devices",
            "swapped",
        }
        assert (client.classify("ddos", FRAME)["label"] == FRAME["Label"]).mean() > 0.99
        with pytest.raises(ServerError, match="Did you mean 'apps'"):
            client.classify("aps", FRAME)
    capture = SAMPLE / "unseen.pcap.gz"
    assert (
        run("classify", "apps", capture, "--server", server.url).stdout
        == run("classify", apps["model"], capture).stdout
        != ""
    )


BAD = {
    "unknown model": ("nope", b"{}", JSON, 404, "no model"),
    "no capture": ("apps", b"some text", CAPTURE, 400, "not a capture"),
    "empty": ("apps", b"", CAPTURE, 400, "empty"),
    "table for sessions": ("apps", TABLE, CSV, 400, "this is a flow table"),
    "json for sessions": ("apps", b"{}", JSON, 415, "takes application/vnd.tcpdump.pcap"),
    "broken json": ("ddos", b"{", JSON, 400, "not valid JSON"),
    "deep json": ("ddos", b"[" * 100_000, JSON, 400, "not valid JSON"),
    "a path": ("ddos", b'{"rows": "/etc/hostname"}', JSON, 400, "expected"),
    "missing column": ("ddos", [{"Flow Duration": 1}], JSON, 400, "missing columns"),
    "ragged": ("ddos", [RECORDS[0], {}], JSON, 400, "row 2 lacks"),
    "text for a number": (
        "ddos",
        [RECORDS[0], RECORDS[0] | {"Flow Duration": "long"}],
        JSON,
        400,
        "row 2.*Flow Duration",
    ),
    "list for a number": (
        "ddos",
        [RECORDS[0] | {"Flow Duration": [1]}],
        JSON,
        400,
        "Flow Duration",
    ),
    "cut gzip": ("ddos", gzip.compress(TABLE)[:999], CSV, 400, "decompressed"),
    "gzip in gzip": ("ddos", gzip.compress(gzip.compress(TABLE)), CSV, 400, "request"),
    "broken parquet": ("ddos", b"PAR1" * 9, CSV, 400, "Parquet"),
    "broken arrow": ("ddos", b"\xff" * 99, ARROW, 400, "Arrow"),
    "compressed arrow": (
        "ddos",
        arrow(pa.table(FRAME), compression="zstd"),
        ARROW,
        400,
        "gzip the body",
    ),
    "large": ("apps", bytes(5 << 20), CAPTURE, 413, "4 MiB"),
    "large once unpacked": ("apps", gzip.compress(bytes(50 << 20)), CAPTURE, 413, "decompressed"),
    "large parquet text": (
        "ddos",
        FRAME.assign(note="x" * 9000).to_parquet(),
        CSV,
        413,
        "decompressed",
    ),
    "many rows": ("ddos", pd.concat([FRAME] * 4).to_csv(), CSV, 413, "3000 rows"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_gets_its_cause(server, case):
    model, content, kind, status, cause = BAD[case]
    reply = post(server, model, content, kind)
    assert reply.status_code == status and re.search(cause, reply.json()["error"]), reply.text


def test_a_body_of_unstated_length_is_limited_too(server):
    assert post(server, "apps", iter([bytes(1 << 20)] * 6), CAPTURE).status_code == 413


def test_concurrent_requests_each_get_their_own_rows(server, ddos):
    alone = offline(ddos["model"], FRAME.drop(columns="Timestamp"))  # a few rows show no flood
    expected = [(row["Flow ID"], row["label"], row["confidence"]) for row in alone]

    def ask(number):
        rows = slice(3 * number, 3 * number + 1 + number % 7)
        if number % 10 == 0:
            return post(server, "ddos", [{"x": 1}]).status_code == 400
        return [
            (row["Flow ID"], row["label"], row["confidence"])
            for row in post(server, "ddos", RECORDS[rows]).json()["rows"]
        ] == expected[rows]

    with ThreadPoolExecutor(24) as pool:
        assert all(pool.map(ask, range(300)))


def test_a_full_queue_says_when_to_retry_and_stalled_clients_are_dropped(server):
    address = urlsplit(server.url)
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection((address.hostname, address.port)))
            for _ in range(70)  # well past the limit, since the probe below takes a place too
        ]
        for each in stalled:
            each.sendall(
                b"POST /v1/models/ddos/classify HTTP/1.1\r\nHost: localhost\r\nContent-Length:"
                b" 999\r\n\r\n{"
            )
        refusal = wait_for(
            lambda: (reply := post(server, "ddos", RECORDS[:1])).status_code == 503 and reply, 10
        )
        assert (
            refusal.headers["Retry-After"]
            and "full" in refusal.json()["error"]
            and server.http.get("/healthz").is_success
        )
        for each in stalled[1:]:
            each.close()
        wait_for(lambda: post(server, "ddos", RECORDS[:1]).is_success, 2)
        assert stalled[0].recv(99).startswith((b"HTTP/1.1 408", b"HTTP/1.1 503"))


def test_a_swap_fails_no_request_and_a_broken_version_is_refused(server):
    seen, done = [], threading.Event()
    version = lambda: server.http.get("/v1/models/swapped").json()  # noqa: E731
    old = version()["version"]

    def keep_asking():
        while not done.wait(0.01):
            reply = post(server, "swapped", RECORDS[:1])
            seen.append(
                (reply.status_code, reply.json().get("version"), reply.json()["rows"][0]["label"])
            )

    asker = threading.Thread(target=keep_asking)
    asker.start()
    try:
        flowsift.train(
            SAMPLE / "flows.csv.xz",
            server.swapped,
            test="none",
            settings=[*QUICK_ELM, "cluster.workers=1", "data.binary=true"],
        )
        new = wait_for(lambda: seen[-1][1] != old and seen[-1][1])
        (server.swapped / "model.json").write_text("{")
        assert "damaged" in wait_for(lambda: version()["refused_update"])
    finally:
        done.set()
        asker.join()
    assert set(seen) == {(200, old, "BENIGN"), (200, new, "benign")}

    # A replica that dies comes back by itself, even while a model's folder is broken.
    (replica,) = (each for each in family(server.pid) if "ingress" in " ".join(each.cmdline()))
    replica.kill()
    wait_for(lambda: not replica.is_running() and answers(f"{server.url}/healthz"))
    assert post(server, "swapped", RECORDS[:1]).json()["version"] == new


def test_metrics_and_the_api_description(server):
    reply = post(server, "apps", UNSEEN, CAPTURE).json()
    text = server.http.get("/metrics").text
    for series in (
        'flowsift_requests_total{model="apps",status="200"}',
        'flowsift_rows_total{label="ssh",model="apps"}',
        "flowsift_expert_rows_total{expert=",
        "flowsift_request_seconds_bucket",
        'flowsift_unknown_share{model="apps"}',
    ):
        assert series in text
    route = server.http.get("/openapi.json").json()["paths"]["/v1/models/{name}/classify"]["post"]
    jsonschema.validate(reply, route["responses"]["200"]["content"][JSON]["schema"])
    assert (
        server.http.get("/v1/models/apps/classify").status_code == 405
        and server.http.get("/static/../api.py").status_code == 404
    )


def test_two_replicas_share_their_counts_even_when_one_dies(serve, ddos):
    def counted(server):
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        totals = Counter()
        for sample in (sample for each in families for sample in each.samples):
            totals[sample.name] += sample.value
        names = ("requests_total", "request_seconds_count", "rows_total")
        return [totals[f"flowsift_{name}"] for name in names]

    with serve(ddos["model"], "-s", "replicas=2") as server, ThreadPoolExecutor(8) as pool:
        replicas = [each for each in family(server.pid) if "ingress" in " ".join(each.cmdline())]
        assert len(replicas) == 2
        for sent in (40, 80):
            list(pool.map(lambda _: post(server, "ddos", RECORDS[:3]), range(40)))
            assert list(pool.map(counted, [server] * 8)) == [[sent, sent, 3 * sent]] * 8
        replicas[0].kill()
        wait_for(lambda: not replicas[0].is_running() and answers(f"{server.url}/metrics"))
        assert counted(server) == [80, 80, 240]


def test_web_pages_from_elsewhere_are_refused(server):
    for header in ({"Host": "rebound.example"}, {"Origin": "https://other.example"}):
        assert server.http.get("/v1/models", headers=header).status_code == 403


def test_ports_that_ray_opens_wider_refuse_callers_without_its_token(server):
    import grpc

    ports = set()
    for process in family(server.pid):
        with suppress(psutil.Error):
            ports |= {
                each.laddr
                for each in process.net_connections("tcp")
                if each.status == psutil.CONN_LISTEN
            }
    assert ("127.0.0.1", urlsplit(server.url).port) in ports
    for address, port in ports:
        if not address.removeprefix("::ffff:").startswith(("127.", "::1")):
            with (
                grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
                pytest.raises(grpc.RpcError) as refusal,
            ):
                channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=10)
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_the_split_layout_with_a_token_and_an_alias(serve, apps, tmp_path):
    with pytest.raises(InputError, match="FLOWSIFT_TOKEN"):
        flowsift.serve(apps["model"], host="0.0.0.0")
    settings = ["ensemble.experts=[sizes, ngrams]", "ensemble.sb_weight=3"]
    first = flowsift.train(SAMPLE / "apps", tmp_path / "first", settings=settings, test="none")[
        "model"
    ]
    assert flowsift.register(first, "sample", alias="live")["uri"] == "models:/sample@live"
    token = "a-secret-of-some-length"
    with serve(
        "models:/sample@live", "--layout", "split", env=os.environ | {"FLOWSIFT_TOKEN": token}
    ) as server:
        for wrong in ({}, {"Authorization": "Bearer guess"}):
            assert post(server, "sample", UNSEEN, CAPTURE, headers=wrong).status_code == 401
        server.http.headers["Authorization"] = f"Bearer {token}"
        reply = post(server, "sample", UNSEEN, CAPTURE).json()
        assert reply["rows"] == offline(first, SAMPLE / "unseen.pcap.gz") and {
            row["expert"] for row in reply["rows"]
        } == {"sizes", "ngrams"}
        assert sum("ServeReplica" in " ".join(each.cmdline()) for each in family(server.pid)) == 4
        flowsift.register(apps["model"], "sample", alias="live")
        later = wait_for(
            lambda: (
                (now := post(server, "sample", UNSEEN, CAPTURE).json())["version"]
                != reply["version"]
                and now
            )
        )
        assert later["rows"] == offline(apps["model"], SAMPLE / "unseen.pcap.gz")


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_the_demo_contacts_no_other_host_and_writes_nothing_in_the_user_s_home(tmp_path):
    (tmp_path / "user").mkdir()
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,sendto,sendmsg",
        "-s",
        "0",
        "-o",
        tmp_path / "trace",
    ]
    environment = os.environ | {
        "HOME": str(tmp_path / "user"),
        "FLOWSIFT_HOME": str(tmp_path / "home"),
        "MPLCONFIGDIR": str(tmp_path),
    }
    done = subprocess.run(
        [*trace, *command("demo", "--json")],
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["models"]["ddos"]["labels"]["http-flood"] == 300
    assert [each["vector"] for each in result["incidents"]] == ["connection-flood"]
    calls = set(
        re.findall(r'port=htons\((\d+)\).*?"([\d.:a-f]+)"', (tmp_path / "trace").read_text())
    )
    assert calls and not [
        (address, port)
        for port, address in calls
        if port == "53" or not address.removeprefix("::ffff:").startswith(("127.", "::1"))
    ]
    assert not [path for path in (tmp_path / "user").rglob("*") if path.is_file()]
