"""Long calls that Ctrl-C can still stop."""

import os
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread, current_thread, main_thread
from typing import Any


class _Worker:
    """A thread that runs one call at a time, until it is given None."""

    def __init__(self) -> None:
        self.calls: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self.outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while call := self.calls.get():
            try:
                self.outcomes.put((call(), None))
            except BaseException as error:
                self.outcomes.put((None, error))
            del call  # It holds the caller's templates.


# Starting a thread takes longer than a small call does.
_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


def interruptible[T](call: Callable[[], T]) -> T:
    """Runs a native call off the main thread, which alone gets Ctrl-C. The call then ends unobserved."""
    if current_thread() is not main_thread():
        return call()
    worker = _idle.pop() if _idle else _Worker()
    try:
        worker.calls.put(call)
        outcome: T
        outcome, error = worker.outcomes.get()
    except BaseException:
        worker.calls.put(None)
        raise
    _idle.append(worker)
    if error is not None:
        raise error
    return outcome
