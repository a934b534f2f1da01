"""Benchmark table rows and the Markdown report that collects them."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import machine
from benchmarks.peers.environments import describe_pinned_versions
from benchmarks.timing import TimedResult


@dataclass(frozen=True)
class Row:
    """A row of the table titled ``table``. ``has_failed`` means that a result failed its check."""

    table: str
    name: str
    cells: dict[str, str]
    has_failed: bool = False


@dataclass(frozen=True)
class AgreementCheck:
    """The ``difference`` between two implementations' values of ``quantity``, and its ``tolerance``."""

    quantity: str
    difference: float
    tolerance: float

    @property
    def passes(self) -> bool:
        return bool(self.difference <= self.tolerance)  # false for NaN

    def __str__(self) -> str:
        return f"{self.quantity} {'within' if self.passes else '**differ by**'} {self.difference:.1e}"


def format_number(number: float) -> str:
    """Format ``number`` with three significant digits and no exponent."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{format_number(seconds)} s"
    if seconds >= 1e-3:
        return f"{format_number(seconds * 1e3)} ms"
    return f"{format_number(seconds * 1e6)} µs"


def create_comparison_row(
    name: str,
    library_result: TimedResult,
    peer: str,
    peer_result: TimedResult | None,
    *agreements: AgreementCheck,
) -> Row:
    cells = {
        "irl-suite": format_duration(library_result.seconds),
        "Peer": peer,
        "Peer's time": format_duration(peer_result.seconds) if peer_result else "not run",
        "Times faster": format_number(peer_result.seconds / library_result.seconds) if peer_result else "",
        "Answers": ", ".join(map(str, agreements)),
    }
    return Row("Against the peers", name, cells, not all(agreement.passes for agreement in agreements))


def format_gigabytes(byte_count: float) -> str:
    return f"{format_number(byte_count / 1e9)} GB"


class Report:
    """A Markdown file that is rewritten after each row, so an interrupted run keeps its measurements."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tables: dict[str, list[Row]] = {}
        path.parent.mkdir(parents=True, exist_ok=True)

    def add_row(self, row: Row) -> None:
        self.tables.setdefault(row.table, []).append(row)
        self.path.write_text(self.format_markdown(), encoding="utf-8")
        print(_format_table_row(row.name, *row.cells.values()), file=sys.stderr)

    def format_markdown(self) -> str:
        lines = [
            f"- Hardware: {machine.describe_hardware()}.",
            f"- Versions: {machine.describe_versions()}.",
            f"- Peers: {describe_pinned_versions()}.",
        ]
        for title, rows in self.tables.items():
            columns = list(dict.fromkeys(column for row in rows for column in row.cells))
            lines += [
                "",
                f"### {title}",
                "",
                _format_table_row("Work", *columns),
                "|---" * (len(columns) + 1) + "|",
            ]
            lines += [
                _format_table_row(row.name, *(row.cells.get(column, "") for column in columns))
                for row in rows
            ]
        return "\n".join(lines) + "\n"


def _format_table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
