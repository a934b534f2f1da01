"""The ``irl`` command, which parses arguments, calls the library and prints the results.

Each command imports its dependencies when it runs, so that ``irl --help`` is fast.
"""

import atexit
import gc
import io
import os
import re
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import gymnasium as gym
import typer

from irl_agents.cli import compare, counterfactual, envs, evaluate, record, train, watch
from irl_agents.cli.interrupts import handle_termination_signals, unwrap_interrupts
from irl_agents.cli.options import expand_path_arguments

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    envs.envs,
    train.train,
    compare.compare,
    evaluate.evaluate,
    counterfactual.counterfactual,
    record.record,
    watch.watch,
):
    app.command()(expand_path_arguments(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"irl-suite {version('irl-suite')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn rewards from demonstrations in tabular environments."""


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    text = re.sub(r"\x1b\[\d+m(WARN: )?", "", str(message))  # removes Gymnasium's color codes
    print(f"Warning: {text}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run the command with ``arguments``, or with ``sys.argv``, and raise ``SystemExit`` with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the terminal cannot encode
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # stops pygame from opening an audio device
    if arguments is None:  # garbage collection of imported modules would take a quarter of the run time
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            with handle_termination_signals(), unwrap_interrupts():
                app(arguments, prog_name="irl")
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except (ValueError, OSError, MemoryError, ImportError, gym.error.Error) as error:
            print(f"Error: {str(error) or 'out of memory.'}", file=sys.stderr)
            raise SystemExit(1) from None
