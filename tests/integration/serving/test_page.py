import gzip
import shlex
import subprocess

import pandas as pd
import pytest
from playwright.sync_api import expect

import wire
from helpers import SAMPLE, open_browser

MARKUP = "=<img/src=x/onerror=alert(1)>"


@pytest.fixture
def page(server):
    with open_browser() as browser:
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda request: (
                request.url.startswith((server.url, "blob:", "data:")) or faults.append(request.url)
            ),
        )
        yield page
        assert not faults


def drop(page, server, model, file):
    page.goto(server.url)
    page.select_option("#model", model)
    page.set_input_files("#file", file)
    expect(page.locator("#results")).to_be_visible(timeout=30_000)


def column(page, name):
    place = page.locator("#rows th").all_inner_texts().index(name)
    return page.locator(f"#rows td:nth-child({place + 1})").all_inner_texts()


def test_a_capture_can_be_sorted_filtered_explained_and_downloaded(page, server):
    drop(page, server, "apps", SAMPLE / "unseen.pcap.gz")
    assert page.locator("#labels button").count() == 6 and page.locator("#timeline i").count() >= 6
    page.click("#rows th >> text=dst_port")
    ports = list(map(int, column(page, "dst_port")))
    assert ports == sorted(ports)
    page.fill("#filter", ".test")
    assert column(page, "label") == ["web"] * 3
    page.click("#rows tbody tr")
    expect(page.locator("#explanation")).to_contain_text("selector")
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.click("#download")
    assert pd.read_csv(download.value.path())["label"].tolist() == ["web"] * 3
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_table_and_a_refusal(page, server):
    drop(page, server, "ddos", SAMPLE / "flows.csv.xz")
    page.click("#labels >> text=port-scan")
    assert set(column(page, "label")) == {"port-scan"}
    page.select_option("#model", "apps")
    expect(page.locator("#status.error")).to_contain_text("flows.csv.xz: this is a flow table")


def test_names_stay_text(page, server):
    content = wire.pcap(wire.conversation(f"GET / HTTP/1.1\r\nHost: {MARKUP}\r\n\r\n".encode()))
    drop(
        page,
        server,
        "apps",
        {"name": "<b>x.pcap", "mimeType": "application/octet-stream", "buffer": content},
    )
    assert column(page, "server_name") == [MARKUP] and page.locator("img, b").count() == 0
    with page.expect_download() as download:
        page.click("#download")
    assert pd.read_csv(download.value.path())["server_name"][0] == f"'{MARKUP}"


def test_the_examples_in_the_docs_work(page, server, tmp_path):
    page.goto(f"{server.url}/docs")
    page.select_option("#model", "ddos")
    page.click("#send")
    expect(page.locator("#reply")).to_contain_text('"label"')
    expect(page.locator("#routes")).to_contain_text("GET /healthz")
    (tmp_path / "capture.pcap").write_bytes(
        gzip.decompress((SAMPLE / "unseen.pcap.gz").read_bytes())
    )
    pd.read_csv(SAMPLE / "flows.csv.xz").to_csv(tmp_path / "flows.csv")
    examples = [
        line for line in page.inner_text("#examples").splitlines() if line.startswith("curl")
    ]
    assert len(examples) == 3
    for example in examples:
        assert (
            '"label"'
            in subprocess.run(
                [*shlex.split(example), "--noproxy", "*"],
                cwd=tmp_path,
                capture_output=True,
                text=True,
            ).stdout
        )
