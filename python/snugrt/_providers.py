"""Turns ONNX Runtime's providers and options into a shared runtime and an engine's options."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, TypeAlias

from ._engine import Engine, Path
from ._errors import Error
from ._runtime import Runtime

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None

TENSORRT = "TensorrtExecutionProvider"
CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"

_runtimes: dict[str, tuple[Runtime, str | None]] = {}  # each with its cache's folder
_opening = threading.Lock()


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class RunOptions:
    """Takes any of ONNX Runtime's settings for a run. None has an effect."""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


class SessionOptions:
    """Takes any of ONNX Runtime's settings for a session. These two have an effect."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0  # if the session is the first on its device
        self.use_deterministic_compute = False
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Does nothing: an engine takes any size."""


def set_default_logger_severity(severity: int) -> None:
    """Does nothing: Snug reports through exceptions and Python's warnings."""


def shared_runtime(device: str, threads: int = 0, cache_dir: str | None = None) -> Runtime:
    """The runtime of all sessions on "cpu" or "cuda:N". The first of them sets its options."""
    with _opening:
        if device not in _runtimes:
            _runtimes[device] = Runtime(device, threads=threads, cache_dir=cache_dir), cache_dir
        runtime, first_dir = _runtimes[device]
    if cache_dir not in (None, first_dir):
        folder = first_dir or "its default folder"
        _warn(f"the cache stays in {folder}, as the first session on {device} had it")
    return runtime


@cache
def _has_gpu() -> bool:
    return not Runtime("auto", cache=False).device.is_host


def get_available_providers() -> list[str]:
    """ONNX Runtime's names for the devices that Snug can use."""
    return [TENSORRT, CUDA, CPU] if _has_gpu() else [CPU]


def get_device() -> str:
    return "GPU" if _has_gpu() else "CPU"


@dataclass(frozen=True)
class Choice:
    """Where and how a session runs."""

    runtime: Runtime
    providers: dict[str, dict[str, str]]
    precision: str | None
    deterministic: bool

    def load(self, source: Path | bytes, **options: Any) -> Engine:
        return self.runtime.load(
            source, precision=self.precision, deterministic=self.deterministic, **options
        )


def choose(
    providers: Providers,
    provider_options: Sequence[Mapping[str, Any]] | None,
    session: SessionOptions,
) -> Choice:
    """Takes the first provider that is available, and warns of those that it passes over."""
    listed = _listed(providers or get_available_providers(), provider_options)
    listed.setdefault(CPU, {})
    while True:
        name, options = next(iter(listed.items()))
        try:
            runtime = _open(name, options, session)
            return Choice(runtime, listed, _precision(options), session.use_deterministic_compute)
        except Error as error:
            if name == CPU or error.status != "device_unavailable":
                raise
            del listed[name]
            _warn(f"{name} is not available, so the next provider is used: {error}")


def _listed(
    providers: Sequence[Any], provider_options: Sequence[Mapping[str, Any]] | None
) -> dict[str, dict[str, str]]:
    if isinstance(providers, str):
        raise Error(f"providers is {providers!r}: expected a list of names")
    if provider_options is not None and len(provider_options) != len(providers):
        raise Error("provider_options needs a dict for each provider")
    listed: dict[str, dict[str, str]] = {}
    for index, item in enumerate(providers):
        name, options = (
            (item, provider_options[index] if provider_options else {})
            if isinstance(item, str)
            else item
        )
        listed.setdefault(name, {key: str(value) for key, value in options.items()})
    return listed


def _open(name: str, options: Mapping[str, str], session: SessionOptions) -> Runtime:
    if name == CPU:
        return shared_runtime("cpu", session.intra_op_num_threads)
    if name not in (TENSORRT, CUDA):
        raise Error("Snug runs on NVIDIA GPUs and CPUs", "device_unavailable")
    cache_dir = (
        options.get("trt_engine_cache_path") if _is_on(options, "trt_engine_cache_enable") else None
    )
    return shared_runtime(f"cuda:{options.get('device_id', 0)}", cache_dir=cache_dir or None)


def _is_on(options: Mapping[str, str], key: str, default: str = "0") -> bool:
    return options.get(key, default).lower() in ("1", "true")


def _precision(options: Mapping[str, str]) -> str | None:
    if _is_on(options, "trt_int8_enable"):
        _warn("trt_int8_enable has no effect: the model runs in floating point")
    if _is_on(options, "trt_fp16_enable"):
        return "fp16"
    if _is_on(options, "trt_bf16_enable"):
        return "bf16"
    return None if _is_on(options, "use_tf32", "1") else "fp32"


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)
