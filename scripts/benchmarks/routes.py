"""Route choice benchmarks: a town-sized network against a SciPy baseline, and scaling to a city-sized one."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import irl_agents as irl
from benchmarks.machine import measure_peak_memory
from benchmarks.options import Options
from benchmarks.peers import one_lu
from benchmarks.report import (
    AgreementCheck,
    Row,
    create_comparison_row,
    format_duration,
    format_gigabytes,
    format_number,
)
from benchmarks.timing import TimedResult, create_local_timer, time_call, time_interleaved
from benchmarks.towns import WEIGHTS, Town, generate_town

TABLE_TITLE = "Routes and life cycles"
# The numbers of segments, destinations and trips, and the maximum trip span in blocks along each axis.
TOWN_SIZE = (7400, 466, 1832, 18)
CITY_SIZE = (100_000, 2000, 50_000, 50)
QUICK_SIZE = (200, 8, 200, 4)
PEER_INITIAL_WEIGHT = -1.5  # for every weight, because zero is infeasible


def benchmark_town(options: Options) -> Iterator[Row]:
    problem = generate_town(*options.select_size(TOWN_SIZE, quick=QUICK_SIZE))
    trips = problem.trips.to_dataframe().astype({"state": int})
    peer_timer = create_local_timer(
        one_lu.estimate_weights, problem.links, trips, np.full(len(WEIGHTS), PEER_INITIAL_WEIGHT)
    )
    library_result, peer_result = time_interleaved(
        create_local_timer(_fit_with_errors, problem), peer_timer, round_count=options.round_count
    )
    fit = library_result.output
    weights, _, log_likelihood = peer_result.output
    yield create_comparison_row(
        f"Route choice with errors, {_describe_problem(problem)}",
        library_result,
        "SciPy, one LU and outer-product steps",
        peer_result,
        AgreementCheck("log-likelihoods", abs(fit.log_likelihood - log_likelihood), 1e-6),
        AgreementCheck("weights", np.abs(fit.weights - weights).max(), 1e-3),
    )


def benchmark_city(options: Options) -> Iterator[Row]:
    for name, size in (("Town", TOWN_SIZE), ("City", CITY_SIZE)):
        problem = generate_town(*options.select_size(size, quick=QUICK_SIZE))
        result, peak_memory = measure_peak_memory(partial(_time_fit, problem))
        link_destination_count = len(problem.links) * len(set(problem.trips.tasks))
        cells = {
            "Time": format_duration(result.seconds),
            "Per link and destination": f"{format_number(result.seconds / link_destination_count * 1e9)} ns",
            "Largest error": f"{format_number(result.output)} standard errors",
            "Peak memory": format_gigabytes(peak_memory),
        }
        yield Row(
            TABLE_TITLE, f"{name}, {_describe_problem(problem)}", cells, has_failed=not result.output < 4
        )


def _fit_with_errors(problem: Town) -> irl.Fit:
    fit = irl.max_causal_entropy(irl.route_network(*problem), problem.trips, l2=0)
    fit.summary()
    return fit


def _time_fit(problem: Town) -> TimedResult:
    _fit_with_errors(generate_town(*QUICK_SIZE))  # warm up: load the libraries and the compiled kernels
    seconds, fit = time_call(partial(_fit_with_errors, problem))
    return TimedResult(seconds, np.abs((fit.weights - list(WEIGHTS.values())) / fit.standard_errors).max())


def _describe_problem(problem: Town) -> str:
    return (
        f"{problem.links['state'].nunique():,} segments, {len(problem.links):,} links, "
        f"{len(set(problem.trips.tasks)):,} destinations, {problem.trips.states.size:,} decisions"
    )
