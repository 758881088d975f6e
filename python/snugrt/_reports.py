"""What runtimes, engines and contexts say about themselves. Sizes are in bytes."""

from dataclasses import dataclass
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Device:
    """A runtime's device."""

    name: str  # "cpu" or "cuda:N"
    description: str  # the processor's name
    reason: str  # why "auto" passed over the GPU, or ""
    ordinal: int
    threads: int
    is_host: bool  # it computes in host memory


@dataclass(frozen=True)
class Memory:
    """The device memory that a runtime holds now."""

    weights: int
    scratch: int
    buffers: int  # of DeviceArrays
    total: int
    peak: int  # the highest total so far
    budget: int  # 0 for none
    replays: int  # an estimate for the driver's graphs: in the budget, but not in the total
    # Sums so far, which show what pressure on the budget costs.
    copied_weights: int = 0  # bytes brought to the device, at loads and after evictions
    mappings: int = 0  # times that pages were taken from the device
    mapping_microseconds: int = 0  # spent taking pages and giving them back, on all threads


@dataclass(frozen=True)
class Need:
    """The device memory that a request needs."""

    scratch: int
    live: int  # the most bytes alive at one time: no placement can use less
    weights: int
    complete: bool  # False if scratch covers only the part before a data-dependent size
    least: int = 0  # the scratch that would do under a budget, by splitting and tiling


@dataclass(frozen=True)
class Port:
    """An input or output of a model."""

    name: str
    dtype: str  # NumPy's name for it
    shape: tuple[int | str, ...] | None  # a name or formula where it varies; None if the rank does


@dataclass(frozen=True)
class EngineInfo:
    """How a model was compiled."""

    precision: str  # the one in use: on a CPU, fp32 unless it has the bf16 asked for
    origin: str
    imported_nodes: int
    device_nodes: int  # after folding and fusion
    host_nodes: int  # shape arithmetic, evaluated once per plan
    data_dependent: bool  # a size or a branch depends on the inputs' values
    splits_batches: bool  # rows along the first axis are independent, by proof or by option
    batch_obstacle: str | None = None  # why batches are not split


@dataclass(frozen=True)
class CalibratedLayer:
    """A layer that calibration could quantise."""

    name: str
    loss: float  # the outputs' error over their deviation, if only its input is rounded
    quantized: bool  # or else left in floating point
    low: float  # the range of its input
    high: float


@dataclass(frozen=True)
class Calibration:
    """What calibration found."""

    requests: int
    distance: float  # of the outputs from fp32's, in relative L2, on some of the requests
    layers: tuple[CalibratedLayer, ...]  # the largest loss first


@dataclass(frozen=True)
class PlanBuffer:
    """A part of the scratch, alive from first_step to last_step, both included."""

    name: str
    offset: int
    bytes: int
    first_step: int
    last_step: int


@dataclass(frozen=True)
class Plan:
    """The steps and buffers of a request."""

    steps: tuple[str, ...]
    buffers: tuple[PlanBuffer, ...]
    output_shapes: dict[str, Shape]  # empty if they depend on data


@dataclass(frozen=True)
class Stats:
    """An engine's counters since it was loaded."""

    runs: int
    failures: int
    plans_built: int
    replays: int  # runs that used a captured graph
    evictions: int  # times the weights left the device
    splits: int  # runs whose batch was split to fit the budget
    memory_waits: int  # runs that waited for other requests' memory
    size_waits: int  # waits for a size that depends on data
    staged_bytes: int  # inputs and outputs copied on the caller's behalf
    weights: int
    peak_scratch: int
    resident: bool  # the weights are on the device


@dataclass(frozen=True)
class KernelTime:
    """One kernel's share of a run."""

    node: str
    op: str
    kernel: str
    microseconds: float


@dataclass(frozen=True)
class CacheEntry:
    """A file of the cache."""

    kind: str  # "engine", "kernel" or "tuning"
    path: str
    label: str  # an engine's file name, device and precision when it was built; else ""
    bytes: int
    last_use: int  # seconds since 1970
