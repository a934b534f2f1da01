"""The server side of the pipe: it receives one problem, then times it with each requested setting.

A job is a class in this package. It is constructed from the problem, and its ``prepare_job(**settings)``
returns the callable to time.
"""

import multiprocessing
import signal
import sys
from functools import partial
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

from benchmarks.timing import time_repeatedly


def serve_requests(pipe: Connection) -> None:
    name, problem = pipe.recv()
    job = resolve_name(name)(**problem)
    pipe.send("ready")

    def send_timing(settings: dict[str, Any], timeout: float | None) -> None:
        pipe.send(time_repeatedly(partial(job.prepare_job, **settings), timeout))

    while True:
        settings, timeout = pipe.recv()
        if timeout is None:
            send_timing(settings, None)
            continue
        # A slow setting can run for hours, so it runs in a forked process that SIGALRM can kill.
        trial = multiprocessing.get_context("fork").Process(target=send_timing, args=(settings, timeout))
        trial.start()
        trial.join()
        if trial.exitcode == -signal.SIGALRM:
            pipe.send(None)
        elif trial.exitcode:
            sys.exit(f"{name} failed with {settings}.")


if __name__ == "__main__":
    serve_requests(Connection(int(sys.argv[1])))
