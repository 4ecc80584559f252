"""The entry point: the list of commands, logging, and exit statuses."""

import atexit
import gc
import logging
import os
import signal
import sys

import typer

from flowsift.cli import (
    attacks,
    classify,
    compare,
    demo,
    evaluate,
    flows,
    prepare,
    register,
    serve,
    sessions,
    train,
    tune,
    ui,
)
from flowsift.cli.printing import printable
from flowsift.errors import InputError, cause_of, redact

BAD_INPUT = 2

app = typer.Typer(
    help="Train, measure and serve classifiers of network traffic.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(
        demo.demo,
        sessions.sessions,
        flows.flows,
        prepare.prepare,
        train.train,
        tune.tune,
        compare.compare,
    ),
    *(evaluate.evaluate, classify.classify, attacks.attacks, serve.serve, register.register, ui.ui),
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    # Logs, usage errors and other libraries' tracebacks all leave by this one stream.
    write = sys.stderr.write
    sys.stderr.write = lambda text: write(redact(text))  # type: ignore[method-assign, assignment]
    log = logging.getLogger("flowsift")
    log.addHandler(logging.StreamHandler(sys.stderr))
    log.setLevel(logging.INFO)
    log.propagate = False
    # torch's and XGBoost's threads spin for milliseconds by default, which makes two commands
    # at once many times slower than one after the other.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Looking for garbage among the objects that imports make is a fifth of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app(arguments, prog_name="flowsift")
    except (InputError, OSError) as error:
        # What standard output could not take would be tried again, and fail, as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has seen enough
            message = str(error) if isinstance(error, InputError) else cause_of(error)
            print(f"flowsift: {printable(message)}", file=sys.stderr)
            sys.exit(BAD_INPUT)
