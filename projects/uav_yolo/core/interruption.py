"""Deferring termination signals to the points at which a job can stop without losing work."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")


class Interrupted(KeyboardInterrupt):
    """A command was stopped by the signal `signal_number`."""

    def __init__(self, signal_number: int, message: str = "") -> None:
        super().__init__(message)
        self.signal_number = signal_number


@dataclass
class StopRequest:
    signal_number: int | None = None

    def is_set(self) -> bool:
        return self.signal_number is not None

    def raise_if_set(self) -> None:
        if self.signal_number is not None:
            raise Interrupted(self.signal_number)


@contextmanager
def defer_signals() -> Iterator[StopRequest]:
    """In the main thread, the first signal only sets the yielded request. A further Ctrl-C raises `Interrupted`."""
    request = StopRequest()

    def handle_signal(signal_number: int, _frame: object) -> None:
        # Supervisors and `timeout` repeat SIGTERM, which must not abort the saving of results.
        if request.is_set() and signal_number == signal.SIGINT:
            raise Interrupted(signal_number)
        request.signal_number = signal_number

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in SIGNAL_NAMES if hasattr(signal, name)):
                if signal.getsignal(number) is not signal.SIG_IGN:  # As under `nohup`.
                    stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield request
