"""Ctrl-C and termination signals stop a command, remove temporary files and preserve earlier output."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from irl_agents.cli.interrupts import handle_termination_signals
from irl_agents.evaluation import figures
from irl_agents.evaluation.registry import Learner

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
# A test runner started in the background ignores SIGINT, and its subprocesses would inherit that.
LAUNCH_SCRIPT = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "from irl_agents.cli import main; main()"
)


def run_and_interrupt(line, is_ready, signal_number=signal.SIGINT):
    """Send a signal to the command once ``is_ready(stderr)`` is true, and return the remaining stderr."""
    environ = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen(
        [sys.executable, "-c", LAUNCH_SCRIPT, *line.split()],
        env=environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        watchdog = threading.Timer(240, process.kill)
        watchdog.start()
        try:
            stderr = b""
            while not is_ready(stderr):
                chunk = process.stderr.read1()
                assert chunk, stderr
                stderr += chunk
            process.send_signal(signal_number)
            # Workers inherit the pipes, so this returns only after all of them have exited.
            out, err = process.communicate(timeout=120)
        finally:
            watchdog.cancel()
            process.kill()
    assert (process.returncode, out) == (128 + signal_number, b"") and b"Traceback" not in err, err
    return err.decode()


@posix_only
def test_interrupted_train_preserves_previous_fit(command, plotted_panels):
    command.get_output("train TwoGoals-v0 --env-arg size=8 -o fit.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    line = "train TwoGoals-v0 --env-arg size=256 -l projection --learner-arg tol=1e-9 -o fit.npz"
    run_and_interrupt(line, lambda stderr: b"projection: " in stderr)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@posix_only
@pytest.mark.parametrize(("workers", "signal_number"), [(1, signal.SIGINT), (2, signal.SIGTERM)])
def test_interrupted_compare_resumes(command, plotted_panels, workers, signal_number):
    line = "compare TwoGoals-v0 --env-arg size=8 -l max-margin -o all.png"
    command.get_output(line)
    image_bytes = Path("all.png").read_bytes()
    checkpoint = Path("all.jsonl")
    printed = run_and_interrupt(
        f"{line} --seeds 5000 --workers {workers}",
        lambda _: checkpoint.read_text().count("\n") > 6,
        signal_number,
    )
    assert "repeat the command with --output all.png" in printed
    assert Path("all.png").read_bytes() == image_bytes
    assert {path.name for path in Path().iterdir()} == {"all.png", "all.jsonl"}
    saved_seconds = [json.loads(row)[1]["seconds"] for row in checkpoint.read_text().splitlines()[1:6]]
    resumed = command.get_json(f"{line} --seeds 12 --workers 1")["runs"]
    assert len(resumed) == 12 and sum(run["seconds"] in saved_seconds for run in resumed) >= 4


@pytest.mark.parametrize("subcommand", ["train", "compare"])
def test_interrupt_inside_compiled_code_exits_with_130(command, monkeypatch, subcommand):
    def raise_wrapped_interrupt(*arguments, **options):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt as interrupt:
            raise SystemError("returned a result with an exception set") from interrupt

    monkeypatch.setattr(Learner, "time_fit", raise_wrapped_interrupt)
    code, _, err = command.run_command(f"{subcommand} TwoGoals-v0 --env-arg size=8")
    assert code == 130 and ("To resume" in err) == (subcommand == "compare")


@pytest.fixture
def default_signal_handlers():
    """Install the default handlers, because the test runner may have inherited ignored signals."""
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def call_handler(signal_number):
    """Simulate a signal. A real one would kill the test runner if no handler were installed."""
    signal.getsignal(signal_number)(signal_number, None)


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_signal_while_saving_leaves_no_temporary_file(command, monkeypatch, default_signal_handlers, name):
    signal_number = getattr(signal, name)
    monkeypatch.setattr(figures, "plot_panels", lambda *arguments: call_handler(signal_number))
    assert command.run_command("train TwoGoals-v0 --env-arg size=8 -l bc")[0] == 128 + signal_number
    assert list(Path().rglob("*")) == [Path("runs")]
    assert signal.getsignal(signal_number) == signal.SIG_DFL


@posix_only
def test_repeated_signal_does_not_abort_cleanup(default_signal_handlers):
    with pytest.raises(SystemExit, match="143"), handle_termination_signals():
        try:
            call_handler(signal.SIGTERM)
        finally:
            call_handler(signal.SIGTERM)
            is_cleaned_up = True
    assert is_cleaned_up


@posix_only
def test_ignored_signal_stays_ignored(default_signal_handlers):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with handle_termination_signals():
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
