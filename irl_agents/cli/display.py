"""Print reports as text or JSON. Results go to standard output, and progress to standard error."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

Report = dict[str, Any]
MAX_ROWS = 12
MAX_UNWRAPPED_NAME_LENGTH = 34
MAX_OPTION_VALUE_LENGTH = 20
CONVERGED_DECREMENT = 1e-7  # the squared Newton decrement at which the progress bar is full
# The heading and the format of each metric. The columns of transfer scores go between the two groups.
_RETURN_COLUMNS = {
    "real_return": ("Real return", "{:.4g}"),
    "value": ("True value", "{:.4g}"),
    "share": ("Normalized return", "{:.1%}"),
}
_OTHER_COLUMNS = {
    "agreement": ("Action agreement", "{:.1%}"),
    "feature_distance": ("Feature distance", "{:.3f}"),
    "held_out_bits": ("Held-out bits", "{:.3f}"),
    "held_out_accuracy": ("Held-out accuracy", "{:.1%}"),
    "planner_calls": ("Planner calls", "{:.0f}"),
    "seconds": ("Seconds", "{:.3f}"),
}
# These replace the columns of the same keys if the model is only an estimate of the environment.
_ESTIMATED_MODEL_COLUMNS = {
    "value": ("Value in model", "{:.4g}"),
    "share": ("Normalized return in model", "{:.1%}"),
}


def print_json(report: object) -> None:
    """Print ``report`` as strict JSON."""
    print(json.dumps(_replace_non_finite(report), indent=2))


def print_environments(environments: list[Report]) -> None:
    """Print the id, description, sizes and options of each environment."""
    for env in environments:
        options = [
            name if value is None or len(str(value)) > MAX_OPTION_VALUE_LENGTH else f"{name}={value}"
            for name, value in env["options"].items()
        ]
        _create_console().print(Text(env["id"], style="bold"))
        _print_text(f"  {env['about']}")
        if "states" in env:
            actions = ", ".join(env["actions"])
            _print_text(f"  {env['states']:,} states, {env['features']} features; actions {actions}")
        _print_text(f"  --env-arg {', '.join(options)}\n" if options else "")


def print_report(report: Report) -> None:
    """Print the report of ``train``, ``compare`` or ``evaluate``, with the sections that it has."""
    _print_text(_format_heading(report))
    _print_results(report["results"])
    if "real_episodes" in report:
        _print_text(_describe_real_returns(report))
    if "optimal_value" in report:
        subject = "In the model, normalized return" if "real_episodes" in report else "Normalized return"
        _print_text(
            f"{subject} maps values from {report['random_value']:.4g} (random) "
            f"to {report['optimal_value']:.4g} (optimal) onto 0-100%."
        )
    elif any(row.get("feature_distance") is not None for row in report["results"]):
        _print_text("Feature distance is relative to the demonstrations' feature expectations; 0 is a match.")
    if held_out := report.get("held_out"):
        _print_text(f"\nHeld out, {held_out['decisions']:,} decisions ({held_out['split']}):")
        _print_held_out(held_out["scores"], held_out.get("leads", {}))
    if weights := report.get("weights"):
        _print_weights(weights, report["weight_notes"])
    print_footer(report)


def print_counterfactual(report: Report) -> None:
    """Print the tables of a counterfactual. A long table is reduced to its largest changes."""
    keys = ["before", "after", "change", "change_low_95", "change_high_95"]
    for name, rows in report["tables"].items():
        title = report["titles"][name]
        if len(rows) > MAX_ROWS:
            title += f", the {MAX_ROWS} of {len(rows):,} that change most"
            rows = sorted(rows, key=lambda row: -abs(row["change"]))[:MAX_ROWS]
        _print_text(f"\n{title}:")
        cells = [
            [row["name"], *("" if math.isnan(row[key]) else f"{row[key]:z.4g}" for key in keys)]
            for row in rows
        ]
        _print_table(["", "Before", "After", "Change", "Lower 95%", "Upper 95%"], cells)
    print_footer(report)


def print_footer(report: Report) -> None:
    """Print the notes of ``report`` and the paths of its saved files."""
    for note in report.get("notes", []):
        _print_text(note)
    if files := report.get("files"):
        _print_text(f"Saved {', '.join(files.values())}")


def print_warning(text: str) -> None:
    """Print ``text`` to standard error."""
    Console(stderr=True).print(Text(text), soft_wrap=True)


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as ``"1 step"`` or ``"2 steps"``."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


@contextmanager
def show_iteration_progress(title: str) -> Iterator[Callable[[dict[str, float]], None]]:
    """Show a progress bar with a learner's latest metrics, and yield the learner's callback.

    For a likelihood, progress is linear in the logarithm of the squared Newton decrement, the metric ``gap``.
    """
    console = Console(stderr=True)
    initial_decrement = 1.0
    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=None)

        def update_progress(metrics: dict[str, float]) -> None:
            nonlocal initial_decrement
            text = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in metrics.items())
            progress.update(task, description=f"{title}: {text}")
            if metrics.keys() >= {"iteration", "log_likelihood", "gap"}:
                if metrics["iteration"] == 1:
                    initial_decrement = max(metrics["gap"], 1)
                remaining = math.log(max(metrics["gap"] / CONVERGED_DECREMENT, 1.01))
                total = math.log(initial_decrement / CONVERGED_DECREMENT)
                progress.update(task, total=1, completed=max(1 - remaining / total, 0))

        yield update_progress


@contextmanager
def show_sweep_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar, and yield the callback for ``sweep``."""
    console = Console(stderr=True)
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title)
        yield lambda finished, total: progress.update(task, completed=finished, total=total)


def _format_heading(report: Report) -> str:
    template = "{world}: {states:,} states, {actions} actions, {features:,} features, discount {discount:g}."
    if "links" in report:
        template = (
            "{world}: {states:,} states, {links:,} links, {tasks:,} destinations, {features:,} features."
        )
    elif "tasks" in report:
        template = template.replace("{states:,} states", "{tasks:,} tasks, {states:,} states in total")
    heading = re.sub(r"(?<= )(1 [a-z]+)s\b", r"\1", template.format_map(report))  # "1 states" to "1 state"
    if "estimated_from" in report and "optimal_value" in report:
        heading += f"\nIts model is estimated from {report['estimated_from']:,} steps"
        heading += "." if "real_episodes" in report else "; so are the values below."
    if "episodes" not in report:
        return heading
    label = "Simulated episodes" if report["simulated"] else "Episodes"
    episode_counts = sorted({row.get("episodes", report["episodes"]) for row in report["results"]})
    expert_text = " or ".join(f"{count:,}" for count in episode_counts)
    unlabeled_text = f", {report['unlabeled']:,} unlabeled" if report["unlabeled"] else ""
    return f"{heading}\n{label}: {expert_text} expert{unlabeled_text}."


def _describe_real_returns(report: Report) -> str:
    text = (
        f"Real return is the mean undiscounted return of {report['real_episodes']} episodes of at most "
        f"{report['real_step_limit']:,} steps in the environment itself.\n"
        f"There, the random policy gets {report['random_real_return']:.4g} "
        f"and the model's optimal policy {report['optimal_real_return']:.4g}."
    )
    if report["reward_threshold"] is not None:
        text += f" The registered reward threshold is {report['reward_threshold']:g}."
    return text


def _select_columns(results: list[Report]) -> dict[str, tuple[str, str]]:
    """Return the heading and the format of each metric that has a value in some row."""
    columns = dict(_RETURN_COLUMNS)
    if any("real_return" in row for row in results):
        columns |= _ESTIMATED_MODEL_COLUMNS
    for row in results:
        for key in row:
            metric, separator, env_name = key.partition(" in ")
            if separator and metric in ("share", "real_return") and not key.endswith("_ci95"):
                heading, template = _RETURN_COLUMNS[metric]
                columns[key] = (f"{heading} in {env_name}", template)
    columns |= _OTHER_COLUMNS
    return {
        key: column for key, column in columns.items() if any(row.get(key) is not None for row in results)
    }


def _print_results(results: list[Report]) -> None:
    columns = _select_columns(results)
    has_several_sizes = len({row.get("episodes") for row in results}) > 1
    table_rows = []
    for row in results:
        name = row["learner"]
        if has_several_sizes:
            name += f" ({format_count(row['episodes'], 'episode')})"
        if not row["converged"]:
            name += " (unconverged)"
        labels_by_prefix = {"": name}
        if any(key.startswith("nearest_") for key in row):
            labels_by_prefix["nearest_"] = "  its nearest policy"
        for prefix, label in labels_by_prefix.items():
            cells = [_format_estimate(row, prefix + key, template) for key, (_, template) in columns.items()]
            table_rows.append([label, *cells])
    _print_table(["Learner", *(heading for heading, _ in columns.values())], table_rows)


def _print_held_out(scores: dict[str, Report], differences: dict[str, Report]) -> None:
    rows = [
        [name, _format_number(row["bits"], "{:.3f}") or "none", f"{row['accuracy']:.1%}"]
        for name, row in scores.items()
    ]
    headings = ["Predictor", "Bits per decision", "Accuracy"]
    if differences:
        metric, template = ("bits", "{:.3f}") if "bits" in differences["uniform"] else ("accuracy", "{:.1%}")
        headings.append(f"Learner's gain in {metric}")
        for row, name in zip(rows, scores, strict=True):
            row.append(_format_estimate(differences.get(name, {}), metric, template))
    _print_table(headings, rows)


def _print_weights(weights: list[Report], notes: list[str]) -> None:
    components = dict.fromkeys(row.get("component") for row in weights)
    for component in components:
        title = "Weights" if component is None else f"Weights of reward {component}"
        _print_weight_table(title, [row for row in weights if row.get("component") == component])
    for note in notes:
        _print_text(note)


def _print_weight_table(title: str, weights: list[Report]) -> None:
    headings = {
        "weight": "Weight",
        "standard_error": "Standard error",
        "low_95": "Lower 95%",
        "high_95": "Upper 95%",
    }
    keys = [key for key in headings if key in weights[0]]
    if len(weights) > MAX_ROWS:
        title += f", the highest and lowest of {len(weights):,}"
        ranked = sorted(weights, key=lambda row: -row["weight"])
        weights = ranked[: MAX_ROWS // 2] + ranked[-MAX_ROWS // 2 :]
    _print_text(f"\n{title}:")
    rows = [[row["feature"], *(_format_weight(row[key]) for key in keys)] for row in weights]
    _print_table(["Feature", *(headings[key] for key in keys)], rows)


def _print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    # In a narrow terminal, headings and intervals wrap before a name does.
    has_short_names = all(len(row[0]) <= MAX_UNWRAPPED_NAME_LENGTH for row in rows)
    table.add_column(headings[0], overflow="fold", no_wrap=has_short_names)
    for heading in headings[1:]:
        table.add_column(heading, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    _create_console().print(table)


def _print_text(text: str) -> None:
    _create_console().print(Text(text), soft_wrap=True)


def _format_estimate(row: Report, key: str, template: str) -> str:
    """Format ``row[key]``, with the half-width of its interval if that is finite."""
    text = _format_number(row.get(key), template)
    half_width = row.get(f"{key}_ci95")
    return text if half_width is None or math.isinf(half_width) else f"{text} ±{template.format(half_width)}"


def _format_number(value: float | None, template: str) -> str:
    return "" if value is None else template.format(value)


def _format_weight(value: float) -> str:
    return f"{value:.4f}" if 1e-3 < abs(value) < 1e6 else f"{value:.3g}"


def _create_console() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=160)


def _replace_non_finite(value: object) -> object:
    """Replace infinities and NaNs, such as an unbounded standard error, by None. JSON has neither."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
