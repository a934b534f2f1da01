"""Shared code of the studies: command-line options, grid runs, and tables of means with intervals."""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

import irl_agents as irl
from irl_agents.cli.display import show_sweep_progress
from irl_agents.evaluation.intervals import compute_half_width
from irl_agents.io.writing import write_csv


class Study:
    """A study's command-line options and output directory, from which an interrupted study resumes."""

    def __init__(
        self,
        name: str,
        description: str | None,
        seeds: int,
        first_seed: int = 10_000,
        parts: Sequence[str] = (),
    ) -> None:
        """Parse the command line. ``parts`` are the choices of ``--only``.

        The library's defaults were tuned on seeds below ``first_seed``.
        """
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--quick", action="store_true", help="smoke test: two seeds and few settings")
        parser.add_argument("--seeds", type=int, default=seeds)
        parser.add_argument("--output", type=Path, default=Path("runs") / name, help="the output directory")
        parser.add_argument("--workers", type=int, default=-1, help="processes; one per core by default")
        parser.add_argument("--scheduler", help="the address of a Dask scheduler to run on")
        if parts:
            parser.add_argument("--only", choices=parts, nargs="+", default=parts, help="the parts to run")
        self.options = parser.parse_args()
        self.parts = self.options.only if parts else ()
        self.quick = self.options.quick
        self.output_directory = self.options.output
        self.seeds = range(first_seed, first_seed + (2 if self.quick else max(self.options.seeds, 2)))
        self.output_directory.mkdir(parents=True, exist_ok=True)
        self.start_time = time.perf_counter()

    def run_grid(
        self, name: str, function: Callable[..., dict[str, Any]], **grid: Sequence[Any]
    ) -> pd.DataFrame:
        """Run ``function`` on every seed and combination in ``grid``, and save the rows as ``name``.csv."""
        with show_sweep_progress(name) as progress:
            rows = irl.sweep(
                function,
                {"seed": self.seeds, **grid},
                workers=self.options.workers,
                scheduler=self.options.scheduler,
                checkpoint=self.output_directory / "finished-runs.jsonl",
                context=[name, version("irl-suite")],
                callback=progress,
            )
        table = pd.DataFrame(rows)
        write_csv(table, self.output_directory / f"{name}.csv")
        return table

    def print_summary(self) -> None:
        seconds = time.perf_counter() - self.start_time
        print(f"\n{len(self.seeds)} seeds in {seconds:.0f} s; see {self.output_directory}")


def format_interval(samples: pd.Series, digits: int = 3) -> str:
    return f"{samples.mean():.{digits}f} ± {compute_half_width(samples):.{digits}f}"


def print_means(title: str, table: pd.DataFrame, by: list[str], columns: Mapping[str, int]) -> None:
    """Print a Markdown table of means with 95% intervals. ``columns`` maps names to decimal digits."""
    print(f"\n{title}\n\n| {' | '.join([*by, *columns])} |\n|{'---|' * (len(by) + len(columns))}")
    for key, group in table.groupby(by, sort=False):
        cells = [format_interval(group[name], digits) for name, digits in columns.items()]
        print(f"| {' | '.join([*map(str, key), *cells])} |")
