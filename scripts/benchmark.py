"""Generate the tables in docs/speed.md: comparisons with peer libraries, and scaling measurements."""

import argparse
import sys
import time
import traceback
from pathlib import Path

from benchmarks import (
    edge_cases,
    entropy,
    horizons,
    planning,
    routes,
    shapes,
    stepping,
)
from benchmarks.machine import use_one_core
from benchmarks.options import Options
from benchmarks.report import Report

GROUPS = {
    "grids": planning.benchmark_grids,
    "unstructured": planning.benchmark_unstructured,
    "entropy": entropy.benchmark_small_grid,
    "bus": entropy.benchmark_bus,
    "imitation": entropy.benchmark_imitation_iteration,
    "horizon": horizons.benchmark_finite_horizon,
    "life-cycle": horizons.benchmark_life_cycle,
    "town": routes.benchmark_town,
    "city": routes.benchmark_city,
    "max-margin": planning.benchmark_max_margin,
    "stepping": stepping.benchmark_stepping,
    "cliffs": edge_cases.benchmark_edge_cases,
    "shapes": shapes.benchmark_scaling,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=GROUPS, help="run this group; repeat it for more")
    parser.add_argument("--quick", action="store_true", help="a smoke test: small sizes and no peers")
    parser.add_argument(
        "--peers",
        action=argparse.BooleanOptionalAction,
        help="whether to run the peer libraries, which are installed into .benchmark-envs/ on first use",
    )
    parser.add_argument("--bus-csv", type=Path, help="your copy of Rust's bus data; see docs/speed.md")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("runs") / time.strftime("benchmark-%Y%m%d-%H%M%S.md"),
        help="the Markdown file that receives each row as it is measured",
    )
    arguments = parser.parse_args()
    if arguments.bus_csv and not arguments.bus_csv.is_file():
        parser.error(f"--bus-csv: {arguments.bus_csv} is not a file")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    use_peers = not arguments.quick if arguments.peers is None else arguments.peers
    options = Options(arguments.quick, use_peers, arguments.bus_csv)
    report = Report(arguments.output)
    use_one_core()
    failures = []
    for name in arguments.only or GROUPS:
        start_time = time.perf_counter()
        try:
            for row in GROUPS[name](options):
                report.add_row(row)
                if row.has_failed:
                    failures.append(f"{row.name}: the results differ")
        except Exception as error:  # a failure in one group must not abort the remaining groups
            traceback.print_exc()
            failures.append(f"{name}: {error!r}")
        print(f"{name} took {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
    print(report.format_markdown())
    print(f"Saved to {arguments.output}", file=sys.stderr)
    if failures:
        sys.exit("\n".join(["Failed:", *failures]))


if __name__ == "__main__":
    main()
