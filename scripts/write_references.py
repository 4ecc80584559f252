"""Writes docs/commands.md and docs/settings.md from the code."""

import inspect
import json
from pathlib import Path

import typer.main
from pydantic import BaseModel

import flowsift
from flowsift import experts
from flowsift.cli.main import app
from flowsift.config import Config
from flowsift_serving.settings import ServerConfig

DOCS = Path(__file__).parents[1] / "docs"
MADE = "`make docs` writes this page from the code."


def commands():
    lines = [
        "# Commands\n",
        f"{MADE} Exit status 2 means bad input. Progress goes to standard error.",
        "Each command is also a function in `flowsift`, in which `settings` is a dict or a list of",
        "`key=value` texts. Those that give rows return a DataFrame, with the summary in `attrs`.",
    ]
    for name, command in typer.main.get_command(app).commands.items():
        lines += [
            f"\n## {name}\n",
            inspect.cleandoc(command.help),
            "\n|Argument|Meaning|",
            "|---|---|",
        ]
        for each in command.params:
            written = ", ".join(each.opts) if each.opts[0].startswith("-") else each.metavar
            lines.append(f"|`{written}`|{each.help}|")
        parameters = inspect.signature(getattr(flowsift, name)).parameters
        lines.append(f"\nIn Python: `flowsift.{name}({', '.join(parameters)})`")
    return lines


def rows(settings, prefix=""):
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, BaseModel):
            yield from rows(value, f"{prefix}{name}.")
        else:
            yield f"|`{prefix}{name}`|`{json.dumps(value)}`|{field.description}|"


def settings():
    head = ["|Setting|Default|Meaning|", "|---|---|---|"]
    options = (
        rows(experts.create(name, 2).options, f"ensemble.options.{name}.")
        for name in ("trees", "ngrams")
    )
    return [
        "# Settings\n",
        f"{MADE} Give settings as `-s key=value`, or in a YAML file with `-c`.",
        "The presets in `configs/` are such files, which may be 256 KiB long.\n",
        "A setting given with `-s` that would have no effect is an error. A file may also hold",
        "settings for other commands and for the other method.\n",
        *head,
        *rows(Config()),
        "\n## Experts' own settings\n\n`sizes` and `name` take the same as `ngrams`,"
        " with a `min_rows` of 2.\n",
        *head,
        *(row for each in options for row in each),
        "\n## The server\n",
        *head,
        *rows(ServerConfig()),
    ]


PAGES = {"commands.md": commands, "settings.md": settings}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (DOCS / page).write_text("\n".join(write()) + "\n")
