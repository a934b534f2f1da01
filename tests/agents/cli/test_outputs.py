"""No input or earlier result is overwritten by accident, and a bad path fails before the work."""

import io
import os
import sys
from importlib.metadata import version
from itertools import count
from pathlib import Path

import pytest

import irl_agents as irl
from irl_agents.cli import main, outputs
from irl_agents.evaluation import figures
from irl_agents.evaluation.registry import Learner

SMALL_ENV = "TwoGoals-v0 --env-arg size=8"


def test_default_output_names_are_unique(command, plotted_panels):
    saved = [command.get_json(f"train {SMALL_ENV} -l bc")["files"]["fit"] for _ in range(2)]
    assert list(map(Path, saved)) == [Path(f"runs/TwoGoals-v0-{number}.npz") for number in (1, 2)]
    assert len(list(Path("runs").iterdir())) == 6


def test_concurrent_commands_reserve_different_names(command):
    with (
        outputs.reserve_output_path(None, "a:b", ".npz") as first,
        outputs.reserve_output_path(None, "a:b", ".npz") as second,
    ):
        assert (first.name, second.name) == ("a_b-1.npz", "a_b-2.npz")
    assert not any(Path("runs").iterdir())


@pytest.mark.parametrize(
    "line",
    [
        f"train {SMALL_ENV} -o fit.npz",
        f"train {SMALL_ENV} -o fit.bin",
        f"compare {SMALL_ENV} -o link/fit.png",
    ],
)
def test_output_of_a_running_command_is_rejected(command, line):
    Path("link").symlink_to(".")
    with outputs.reserve_output_path(Path("fit.npz"), "name", ".npz"):
        assert "Another irl command is writing" in command.get_error(line)
    assert list(Path().iterdir()) == [Path("link")]


def test_path_arguments_expand_home(command, plotted_panels, demo_files, monkeypatch):
    home = Path("home").resolve()
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    Path("expert.csv").rename(home / "expert.csv")
    command.get_output(f"train {SMALL_ENV} -l bc --demos=~/expert.csv --output=~/fit.npz")
    command.get_output("watch ~/fit.npz --gif ~/fit.gif --steps 1")
    assert {path.name for path in home.glob("fit.*")} == {"fit.npz", "fit.png", "fit.gif"}
    assert "would overwrite an input" in command.get_error("evaluate ~/fit.npz -o home/fit.npz")
    assert "would overwrite an input" in command.get_error("watch ~/fit.npz --gif home/fit.npz")


def test_missing_argument_is_a_usage_error(command):
    code, _, error = command.run_command("record")
    assert code == 2 and "Missing argument" in error


def test_existing_fit_is_replaced_with_its_sidecar_files(command, plotted_panels):
    command.get_output(f"train {SMALL_ENV} -l scirl -o fit.npz")
    assert Path("fit-weights.csv").exists()
    command.get_output(f"train {SMALL_ENV} -l bc -o fit.npz")
    assert irl.Fit.load("fit.npz").learner == "behavior_cloning"
    assert sorted(path.name for path in Path().iterdir()) == ["fit-states.csv", "fit.npz", "fit.png"]


def test_only_unmodified_sidecar_files_are_replaced(command, plotted_panels):
    command.get_output(f"train {SMALL_ENV} -l scirl -o a.npz")
    Path("a-pooled.csv").write_text("file,episode,performer,pooled\n")
    edited = Path("a-weights.csv").read_text() + "my note\n"
    Path("a-weights.csv").write_text(edited)
    assert "a-weights.csv would be overwritten" in command.get_error(f"train {SMALL_ENV} -l scirl -o a.npz")
    command.get_output(f"train {SMALL_ENV} -l bc -o a.npz")
    assert Path("a-pooled.csv").exists() and Path("a-weights.csv").read_text() == edited


def test_sidecar_files_are_identified_by_header_without_manifest(command, table_options):
    command.get_output(f"train {table_options} -o a.npz")
    irl.Fit.load("a.npz").save("a.npz")
    Path("a-pooled.csv").write_text("my notes")
    command.get_output(f"train {table_options} -l bc -o a.npz")
    assert Path("a-pooled.csv").exists() and not Path("a-weights.csv").exists()


@pytest.mark.parametrize("successful_renames", range(7))
def test_interruption_never_mixes_files_of_two_fits(command, plotted_panels, monkeypatch, successful_renames):
    command.get_output(f"train {SMALL_ENV} -l scirl -o a.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    replace = Path.replace
    call_indices = count()

    def replace_or_interrupt(source, target):
        if next(call_indices) == successful_renames:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_interrupt)
        command.run_command(f"train {SMALL_ENV} -l projection -o a.npz")
    assert len({path.read_bytes() == before[path] for path in Path().iterdir()}) == 1
    command.get_output(f"train {SMALL_ENV} -l bc -o a.npz")


@pytest.mark.parametrize(
    "line",
    [f"train {SMALL_ENV} -l bc -o a.npz", f"compare {SMALL_ENV} -l bc -o b.png", "evaluate a.npz -o b.png"],
)
def test_plot_failure_preserves_previous_figure_and_results(command, plotted_panels, monkeypatch, line):
    command.get_output(f"train {SMALL_ENV} -l scirl -o a.npz")
    Path("b.png").write_text("1")
    with monkeypatch.context() as patch:
        patch.setattr(figures, "plot_panels", lambda *arguments: 1 / 0)
        code, out, err = command.run_command(line)
    assert code == 0 and "Normalized return" in out and ".png" not in out
    assert "could not be saved (ZeroDivisionError" in err and "from an earlier run" in err
    assert Path("a.png").read_text() == Path("b.png").read_text() == "1"
    command.get_output(line)


def test_unencodable_labels_are_escaped_on_stdout(command, plotted_panels, table_options, monkeypatch):
    features = Path("features.csv").read_text("utf-8").replace("price", "цена")
    Path("features.csv").write_text(features, encoding="gb18030")
    buffer = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer, "ascii", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main(f"train {table_options} --encoding gb18030".split())
    assert "цена".encode("ascii", "backslashreplace") in buffer.getvalue()


def test_version_option_prints_version(command):
    assert command.get_output("--version") == f"irl-suite {version('irl-suite')}\n"


def test_inputs_named_like_fit_are_preserved(command, plotted_panels, table_options):
    Path("dynamics.csv").rename("log-transitions.csv")
    before = Path("log-transitions.csv").read_bytes()
    command.get_output(
        "train --demos log.csv --transitions log-transitions.csv --discount 0.9 -l bc -o log.npz"
    )
    command.get_output("train --demos log.csv --discount 0.9 -l bc -o log.npz")
    assert Path("log-transitions.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"train {SMALL_ENV} -o missing/fit.npz", "the directory missing does not exist"),
        (f"train {SMALL_ENV} -o .", "it is a directory"),
        (f"train {SMALL_ENV} -o new.png", "such as new.npz"),
        (f"train {SMALL_ENV} -o arrays.npz", "arrays.npz exists and is not a fit"),
        (f"train {SMALL_ENV} -o photo.npz", "photo.png would be overwritten"),
        (f"train {SMALL_ENV} --demos expert.csv -o expert.csv", "would overwrite an input"),
        (f"train {SMALL_ENV} --demos fit-states.csv -o fit.npz", "fit-states.csv would overwrite an input"),
        (f"train {SMALL_ENV}", "runs"),
        (f"compare {SMALL_ENV} -o missing/all.png", "the directory missing does not exist"),
        (f"compare {SMALL_ENV} -o all.txt", "must end in .png"),
        (f"compare {SMALL_ENV} -o fit.png", "fit.png is the figure of fit.npz"),
        (f"compare {SMALL_ENV} -o notes.png", "notes.jsonl is not a checkpoint"),
        ("evaluate fit.npz -o fit.npz", "would overwrite an input"),
        ("evaluate fit.npz -o fit.png", "fit.png is the figure of fit.npz"),
        ("watch fit.npz --gif fit.npz", "would overwrite an input"),
        ("watch fit.npz --gif expert.csv", "must end in .gif"),
    ],
)
def test_invalid_output_path_raises_before_fitting(command, plotted_panels, monkeypatch, line, message):
    command.get_output(f"train {SMALL_ENV} -l bc -o fit.npz")
    for name in ("arrays.npz", "photo.png", "expert.csv", "fit-states.csv", "notes.jsonl", "runs"):
        Path(name).write_text("user data")
    monkeypatch.setattr(Learner, "time_fit", lambda *arguments, **options: pytest.fail("a fit was started"))
    assert message in command.get_error(line)


@pytest.mark.skipif(
    os.name != "posix" or os.geteuid() == 0, reason="permissions are not enforced for this user"
)
def test_read_only_directory_is_rejected(command):
    Path("locked").mkdir(mode=0o555)
    assert "permission denied" in command.get_error(f"train {SMALL_ENV} -o locked/fit.npz")
