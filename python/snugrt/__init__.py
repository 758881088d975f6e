"""Snug runs ONNX models on NVIDIA GPUs and CPUs, in only the memory that requests need.

Runtime().load("model.onnx").run({"image": array}) gives a dict of the model's outputs.
"""

from . import _nvidia, backend, onnxruntime
from ._context import Context
from ._engine import Engine
from ._errors import DeadlineExceeded, Error, OutOfMemory
from ._io_binding import IOBinding, OrtValue
from ._native import VERSION
from ._pictures import Picture, Preprocessor
from ._providers import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._reports import (
    CacheEntry,
    CalibratedLayer,
    Calibration,
    Device,
    EngineInfo,
    KernelTime,
    Memory,
    Need,
    Plan,
    PlanBuffer,
    Port,
    Stats,
)
from ._runtime import Runtime, cache_entries, load_operators, prune_cache
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._tensors import DeviceArray

__version__ = VERSION
_nvidia.announce_packages()

__all__ = [
    "CacheEntry",
    "CalibratedLayer",
    "Calibration",
    "Context",
    "DeadlineExceeded",
    "Device",
    "DeviceArray",
    "Engine",
    "EngineInfo",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "KernelTime",
    "Memory",
    "ModelMetadata",
    "Need",
    "NodeArg",
    "OrtValue",
    "OutOfMemory",
    "Picture",
    "Plan",
    "PlanBuffer",
    "Port",
    "RunOptions",
    "Preprocessor",
    "Runtime",
    "SessionOptions",
    "Stats",
    "backend",
    "cache_entries",
    "get_available_providers",
    "get_device",
    "load_operators",
    "onnxruntime",
    "prune_cache",
    "set_default_logger_severity",
]
