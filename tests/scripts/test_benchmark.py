"""Smoke tests of the benchmark script and its result checks. No test asserts a running time."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
EXPECTED_ROWS = {
    "Against the peers": [
        "`solve`, 16 x 16 grid",
        "5 successors",
        "80 successors",
        "Taxi",
        "highway",
        "63 features",
        "The bus fit, 1,960 months",
        "a whole fit",
        "Finite horizon",
        "Route choice",
        "Max-margin",
        "`env.step`",
        "`gym.make_vec`",
    ],
    "Edge cases": ["features", "first iteration", "non-zeros"],
    "Shapes": ["Chain", "Hub", "Tree", "Roads", "Many actions"],
    "Routes and life cycles": ["Town", "City", "Life cycle"],
}
# A stub peer that sleeps for `seconds` and adds `error` to its output.
STUB_PEER_SOURCE = """
import time

class Sleeper:
    def __init__(self, output):
        self.output = output

    def prepare_job(self, seconds=0, error=0):
        def run_job():
            time.sleep(seconds)
            return self.output + error

        return run_job
"""


def run_benchmark(*arguments, cwd):
    command = [sys.executable, SCRIPTS / "benchmark.py", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)


def simulate_bus_data():
    rng = np.random.default_rng(0)
    rows = []
    for bus in range(40):
        state = 0
        increment = None
        for step in range(50):
            is_replaced = int(rng.random() < state / 200)
            rows.append((bus, step, state, is_replaced, increment))
            increment = rng.integers(3)
            state = (0 if is_replaced else state) + increment
    return pd.DataFrame(rows, columns=["episode", "step", "state", "action", "increment"])


@pytest.fixture
def import_benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.fixture
def stub_peer(import_benchmark_module, monkeypatch, tmp_path):
    client = import_benchmark_module("peers.client")
    (tmp_path / "sleeper.py").write_text(STUB_PEER_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(client, "ensure_interpreter", lambda name: sys.executable)
    monkeypatch.setattr(client, "JOB_PACKAGE", "sleeper")
    with client.Peer("any", "Sleeper", output=42) as peer:
        yield peer


def test_quick_run_prints_and_saves_all_tables(tmp_path):
    simulate_bus_data().to_csv(tmp_path / "buses.csv", index=False)
    process = run_benchmark("--quick", "--bus-csv", "buses.csv", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert "Installing" not in process.stderr
    (saved,) = (tmp_path / "runs").iterdir()
    assert saved.read_text(encoding="utf-8").strip() == process.stdout.strip()
    heading, *sections = process.stdout.split("\n### ")
    assert "Hardware" in heading
    assert f"numpy {np.__version__}" in heading
    tables = dict(section.split("\n", 1) for section in sections)
    assert [row for title, rows in EXPECTED_ROWS.items() for row in rows if row not in tables[title]] == []


def test_only_option_selects_groups_and_continues_after_failure(tmp_path):
    (tmp_path / "empty.csv").touch()
    process = run_benchmark(
        "--quick", "--only", "bus", "--only", "stepping", "--bus-csv", "empty.csv", cwd=tmp_path
    )
    assert process.returncode == 1
    assert "Failed:\nbus" in process.stderr
    assert [line for line in process.stdout.splitlines() if "###" in line] == ["### Against the peers"]


@pytest.mark.parametrize(("difference", "has_failed"), [(0.5, False), (2, True), (np.nan, True)])
def test_comparison_row_fails_if_difference_exceeds_tolerance(
    import_benchmark_module, difference, has_failed
):
    report = import_benchmark_module("report")
    timed_result = import_benchmark_module("timing").TimedResult
    row = report.create_comparison_row(
        "work",
        timed_result(1, None),
        "peer",
        timed_result(6, None),
        report.AgreementCheck("values", difference, tolerance=1),
    )
    assert (row.cells["Times faster"], row.has_failed) == ("6", has_failed)


def test_timers_are_interleaved_and_slow_timer_runs_twice(import_benchmark_module):
    timing = import_benchmark_module("timing")
    call_order = []

    def create_timer(name, *seconds):
        def measure_once():
            call_order.append(name)
            return timing.TimedResult(seconds[call_order.count(name) - 1], name)

        return measure_once

    fastest_results = timing.time_interleaved(
        create_timer("a", 0.3, 0.1, 0.2), create_timer("b", 90, 60), round_count=3
    )
    assert call_order == list("ababa")
    assert fastest_results == [(0.1, "a"), (60, "b")]


def test_rank_settings_omits_incorrect_and_timed_out_settings(stub_peer):
    ranked = stub_peer.rank_settings(
        [{"seconds": 0.1}, {"seconds": 3600}, {"error": 1}], lambda output: output == 42
    )
    assert [entry.settings for entry in ranked] == [{"seconds": 0.1}]
    assert ranked[0].timer().output == 42
    with pytest.raises(RuntimeError, match="No setting"):
        stub_peer.rank_settings([{"error": 1}], lambda output: output == 42)


def test_peer_failure_raises_runtime_error(stub_peer):
    with pytest.raises(RuntimeError, match="Sleeper stopped"):
        stub_peer.rank_settings([{"unknown": 1}], bool)
