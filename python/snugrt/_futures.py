"""The futures of submitted requests."""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from ._errors import Error

# NumPy arrays, DeviceArrays and the caller's own tensors, by name in the graph's order.
Outputs = dict[str, Any]

_unfinished: set["Submission"] = set()


class Submission(Future[Outputs]):
    """A request that a thread of the runtime's runs.

    Only the runtime knows whether the request has started, so the future counts as pending until
    it ends, and `cancel` asks the runtime.
    """

    def __init__(self, cancel: Callable[[], bool]) -> None:
        super().__init__()
        self._cancel: Callable[[], bool] | None = cancel
        _unfinished.add(self)

    def cancel(self) -> bool:
        """Stops the request. True if it had not started, and so never writes its outputs.

        One that has started stops after its present segment, and the future is then cancelled too,
        unless that was the last.
        """
        cancel = self._cancel
        if cancel is None or self.cancelled():
            return self.cancelled()
        # A request that had started may stop at once, which must not turn the answer into True.
        return cancel() and super().cancel()

    def running(self) -> bool:
        return not self.done()

    def end(self, outcome: Outputs | BaseException) -> None:
        """Called once, when the request is over."""
        self._cancel = None
        if isinstance(outcome, Error) and outcome.status == "cancelled":
            super().cancel()
        if self.set_running_or_notify_cancel():
            if isinstance(outcome, BaseException):
                self.set_exception(outcome)
            else:
                self.set_result(outcome)
        _unfinished.discard(self)


@atexit.register
def _await_unfinished() -> None:
    """A request that is still running needs the interpreter for its completion."""
    wait(_unfinished.copy())


def _disown_unfinished() -> None:
    """A forked child has none of the threads that would end them, or that held their locks."""
    while _unfinished:
        future = _unfinished.pop()
        vars(future).update(_condition=threading.Condition(), _done_callbacks=[], _waiters=[])
        future._cancel = None
        if not future.done():
            message = "the request was submitted before a fork, and runs only in the parent process"
            future.set_exception(Error(message, "unsupported"))


os.register_at_fork(after_in_child=_disown_unfinished)
