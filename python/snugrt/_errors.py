"""Snug's exceptions."""

import threading
import warnings

_STATUSES = {
    1: "invalid_argument",
    2: "not_found",
    3: "io_error",
    4: "invalid_model",
    5: "unsupported",
    6: "out_of_memory",
    7: "device_unavailable",
    8: "device_error",
    9: "buffer_too_small",
    10: "internal_error",
    11: "cancelled",
    12: "deadline_exceeded",
}

# Its `failure` is what a scratch allocator raised at its latest call on this thread.
allocator_state = threading.local()

# The same for a progress function.
progress_state = threading.local()


class Error(Exception):
    """A failure in Snug. `status` names its kind, such as "invalid_argument" or "unsupported"."""

    def __init__(self, message: str, status: str = "invalid_argument") -> None:
        super().__init__(message)
        self.status = status


class OutOfMemory(Error, MemoryError):
    """A request does not fit the budget or the device. The runtime stays usable."""

    def __init__(self, message: str, status: str = "out_of_memory") -> None:
        super().__init__(message, status)


class DeadlineExceeded(Error, TimeoutError):
    """A request's timeout ran out while it waited, or between two of its segments."""

    def __init__(self, message: str, status: str = "deadline_exceeded") -> None:
        super().__init__(message, status)


def from_status(status: int, message: str) -> BaseException:
    """The exception for a snug_status; the extension calls this."""
    name = _STATUSES[status]
    raised: BaseException | None = vars(progress_state).pop("failure", None)
    if name == "cancelled" and raised is not None:
        return raised
    if name == "deadline_exceeded":
        return DeadlineExceeded(message)
    if name != "out_of_memory":
        return Error(message, name)
    error = OutOfMemory(message)
    error.__cause__ = vars(allocator_state).pop("failure", None)
    return error


def warn(message: bytes) -> None:
    """Tells of what went wrong without failing a call; the extension calls this."""
    warnings.warn(message.decode(errors="replace"), RuntimeWarning, stacklevel=3)
