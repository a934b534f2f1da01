"""The client side of the pipe to a peer process."""

import multiprocessing
import subprocess
import sys
from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from benchmarks.peers.environments import ensure_interpreter
from benchmarks.timing import Timer

Settings = dict[str, Any]
JOB_PACKAGE = "benchmarks.peers"
TIMEOUT_SECONDS = 600


@dataclass(frozen=True, order=True)
class TimedSettings:
    """A peer's settings, their time in a trial run, and a timer that repeats the measurement."""

    seconds: float
    settings: Settings = field(compare=False)
    timer: Timer = field(compare=False)

    def __str__(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items())


class Peer:
    """A subprocess in ``environment`` that constructs ``job``, such as ``discrete_dp.Planner``."""

    def __init__(self, environment: str, job: str, **problem: Any) -> None:
        self.job = job
        self.pipe, server_connection = multiprocessing.Pipe()
        with server_connection:
            self.process = subprocess.Popen(
                [
                    ensure_interpreter(environment),
                    "-m",
                    "benchmarks.peers.server",
                    str(server_connection.fileno()),
                ],
                cwd=Path(__file__).parents[2],
                pass_fds=[server_connection.fileno()],
                stdout=sys.__stderr__,  # stdout is reserved for the tables
            )
        self._send_request(f"{JOB_PACKAGE}.{job}", problem)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()

    def create_timer(self, settings: Settings | None = None) -> Timer:
        return lambda: self._send_request(settings or {}, None)

    def rank_settings(
        self, candidates: list[Settings], is_correct: Callable[[Any], bool]
    ) -> list[TimedSettings]:
        """Return the settings whose output satisfies ``is_correct``, fastest first.

        Settings that take over twice as long as the fastest so far time out and are omitted.
        """
        ranked: list[TimedSettings] = []
        for settings in candidates:
            result = self._send_request(settings, 2 * ranked[0].seconds + 0.05 if ranked else TIMEOUT_SECONDS)
            if result and is_correct(result.output):
                insort(ranked, TimedSettings(result.seconds, settings, self.create_timer(settings)))
        if not ranked:
            raise RuntimeError(f"No setting of {self.job} matched this library's result.")
        return ranked

    def _send_request(self, *message: Any) -> Any:
        try:
            self.pipe.send(message)
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError(f"The peer {self.job} stopped; see its traceback above.") from None
