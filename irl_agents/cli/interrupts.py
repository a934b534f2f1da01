"""Unwind the stack on Ctrl-C and termination signals, so that workers and temporary files are cleaned up."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def unwrap_interrupts() -> Iterator[None]:
    """Re-raise a ``KeyboardInterrupt`` that compiled code or an import has wrapped in another exception."""
    try:
        yield
    except Exception as error:
        if not _is_caused_by_interrupt(error):
            raise
        raise KeyboardInterrupt from None


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    """Raise ``KeyboardInterrupt`` on SIGTERM and SIGHUP, and then exit with 128 plus the signal number.

    A signal that is ignored, as under ``nohup``, or that already has a handler is left unchanged.
    """
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if not _is_caused_by_interrupt(sys.exception()):  # a repeated signal must not abort the cleanup
            raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        number
        for number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in handled_signals:
        signal.signal(number, raise_interrupt)
    try:
        yield
    finally:
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)
        if received_signals:
            raise SystemExit(128 + received_signals[0])


def _is_caused_by_interrupt(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
