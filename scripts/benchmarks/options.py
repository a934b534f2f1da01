"""The command-line options that are passed to each benchmark group."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    quick: bool
    peers: bool
    bus_csv: Path | None

    def select_size(self, full: T, *, quick: T) -> T:
        return quick if self.quick else full

    @property
    def round_count(self) -> int:
        """The number of timing rounds."""
        return self.select_size(7, quick=1)
