"""Snug as an execution provider of ONNX Runtime 1.23 or later."""

import os
import threading
from pathlib import Path
from typing import Any

from ._errors import Error

NAME = "SnugExecutionProvider"

_registering = threading.Lock()


def library_path() -> str:
    """The library to give to `onnxruntime.register_execution_provider_library`."""
    path = Path(__file__).resolve().with_name("libsnug_onnxruntime.so")
    if not path.exists():
        raise Error(
            "this snugrt was built without ONNX Runtime's headers, so it has no execution "
            "provider: in Snug's source folder, run `scripts/setup.sh onnxruntime` and install "
            "again, or pass pip `-C cmake.define.SNUG_ONNXRUNTIME_INCLUDE=FOLDER`",
            "not_found",
        )
    return str(path)


def register() -> list[Any]:
    """Registers the library unless that is done, and gives the provider's `OrtEpDevice`s."""
    import onnxruntime

    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23):
        found = onnxruntime.__version__
        raise Error(f"the provider needs ONNX Runtime 1.23 or later, not {found}", "unsupported")

    def devices() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]

    with _registering:
        if not devices():
            onnxruntime.register_execution_provider_library(NAME, library_path())
        return devices()[:1]


def session(
    model: str | os.PathLike[str] | bytes,
    options: Any = None,
    **provider_options: str | int | os.PathLike[str] | None,
) -> Any:
    """An `onnxruntime.InferenceSession` in which Snug runs all that it supports.

    The provider is added to `options`, an `onnxruntime.SessionOptions` that must not have it yet.
    The provider's own options are device, precision, budget, cache_dir and threads.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions() if options is None else options
    texts = {key: str(value) for key, value in provider_options.items() if value is not None}
    options.add_provider_for_devices(register(), texts)
    # With its fallback, ONNX Runtime would answer a mistaken option by running without Snug.
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)
