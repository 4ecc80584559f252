"""The docs' commands run, their links lead somewhere, and the references are current."""

import gzip
import re
import runpy
import shlex
import shutil

import pandas as pd
import pytest
from typer.main import get_command

from flowsift.cli.main import app
from helpers import QUICK_ELM, ROOT, SAMPLE, as_options, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_HERE = ("sessions", "flows", "prepare", "train", "evaluate", "classify", "register")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = (
        line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()
    )
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("flowsift ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]
    for name, *arguments in commands(page):
        get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.parametrize("name", ["captures.md", "ddos.md"])
def test_the_guides_run(name, tmp_path, monkeypatch):
    """Searching, comparing and serving have tests of their own."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLE / "apps", "captures")
    (tmp_path / "new.pcap").write_bytes(gzip.decompress((SAMPLE / "flood.pcap.gz").read_bytes()))
    pd.read_csv(SAMPLE / "flows.csv.xz").to_csv("flows.csv", index=False)
    shown = [each for each in commands(ROOT / "docs" / name) if each[0] in RUN_HERE]
    assert len(shown) >= 3
    for arguments in shown:
        trains_elm = arguments[0] == "train" and name == "ddos.md"
        quick = as_options([*QUICK_ELM, "cluster.workers=1"]) if trains_elm else []
        done = run(*arguments, *quick)
        assert done.returncode == 0, done.stderr
    for code in blocks(ROOT / "docs" / name, "python"):
        exec(code, {})


def test_the_references_are_current():
    for page, write in runpy.run_path(ROOT / "scripts/write_references.py")["PAGES"].items():
        assert (ROOT / "docs" / page).read_text() == "\n".join(write()) + "\n", "run `make docs`"
