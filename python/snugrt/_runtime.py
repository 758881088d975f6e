"""A device with its memory pool and budget."""

import math
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _dtypes, _native
from ._engine import Engine, Path, encode_path, to_shape
from ._errors import Error, OutOfMemory, allocator_state, progress_state, warn
from ._reports import CacheEntry, Device, Memory, Shape
from ._tensors import DeviceArray, Place, Stream, Tensor, borrow_scratch, source_of, stream_handle

Profile: TypeAlias = Mapping[str, Sequence[Sequence[int]]]
Progress: TypeAlias = Callable[[str, float], bool | None]

_LARGEST = 2**63 - 1


class _ScratchLender:
    """Turns a function from a size to a tensor into snug_allocator's two calls."""

    def __init__(self, allocator: Callable[[int], Tensor]) -> None:
        self._allocator = allocator
        self._loans: dict[int, object] = {}
        self.find_place: Callable[[], Place | None] = lambda: None

    def allocate(self, size: int) -> int:
        allocator_state.failure = None
        try:
            return self._borrow(size)
        except Exception as error:
            allocator_state.failure = error
            return 0

    def __call__(self, address: int) -> None:
        """Ends a loan."""
        del self._loans[address]

    def _borrow(self, size: int) -> int:
        place = self.find_place()
        assert place is not None, "whatever runs holds its place"
        padded = size + _native.SCRATCH_ALIGNMENT
        owner, start, given = borrow_scratch(self._allocator(padded), place)
        address = start + -start % _native.SCRATCH_ALIGNMENT
        if address + size > start + given:
            raise Error(f"the allocator gave {given} bytes: expected {padded}")
        if address in self._loans:
            raise Error("the allocator gave memory that is still in use")
        self._loans[address] = owner
        return address


def _bytes(size: int | str) -> int:
    return min(_native.parse_size(size) if isinstance(size, str) else size, _LARGEST)


def _limit(name: str, size: int | str | None) -> int:
    """The extension takes 0 for the default."""
    if size is not None and _bytes(size) <= 0:
        raise Error(f"{name} is {size!r}: expected a positive size, or None")
    return 0 if size is None else _bytes(size)


def _folder(path: Path | None) -> bytes:
    return b"" if path is None else encode_path(path)


def cache_entries(folder: Path | None = None) -> list[CacheEntry]:
    """The files of a cache, or of the default one, with the most recently used first."""
    return [CacheEntry(*entry) for entry in _native.cache_list(_folder(folder))]


def prune_cache(limit: int | str, folder: Path | None = None) -> int:
    """Removes the least recently used files until `limit` bytes remain; gives the bytes freed."""
    if _bytes(limit) < 0:
        raise Error(f"the limit is {limit}: expected 0 or more bytes")
    return _native.cache_prune(_folder(folder), _bytes(limit))


def load_operators(library: Path) -> None:
    """Loads a shared library of custom operators, for every model that this process loads later."""
    _native.operators_load(encode_path(library))


def _reporter(progress: Progress) -> Callable[[str, float], bool]:
    def report(stage: str, fraction: float) -> bool:
        try:
            return progress(stage, fraction) is not False
        except BaseException as error:
            progress_state.failure = error
            return False

    return report


def _timeout_ms(seconds: float | None) -> int:
    if seconds is None:
        return 0
    if not seconds >= 0:
        raise Error(f"idle_timeout is {seconds}: expected 0 or more seconds, or math.inf")
    return -1 if seconds * 1000 >= _LARGEST else max(1, math.ceil(seconds * 1000))


def _ranges(profile: Profile) -> tuple[tuple[str, Shape, Shape, Shape], ...]:
    if not isinstance(profile, Mapping):
        raise Error("profiles must be a list of dicts from an input's name to (min, opt, max)")
    ranges = []
    for name, shapes in profile.items():
        if len(shapes) != 3:
            raise Error(f"the profile of {name!r} is {shapes!r}: expected (min, opt, max) shapes")
        low, best, high = (to_shape(name, shape) for shape in shapes)
        ranges.append((name, low, best, high))
    return tuple(ranges)


def _calibration_request(
    index: int, request: Mapping[str, Tensor], place: Place
) -> tuple[tuple[str, object, int], ...]:
    if not isinstance(request, Mapping):
        raise Error(
            f"calibration request {index} is a {type(request).__name__}: "
            "expected a dict from each input's name to a tensor"
        )
    described = []
    for name, tensor in request.items():
        try:
            # A generator may fill one array again and again.
            own = tensor.copy() if isinstance(tensor, np.ndarray) else tensor
            source = source_of(own, place, 0, False)
        except Error as error:
            raise Error(f"calibration request {index}: input {name!r} {error}") from error.__cause__
        described.append((name, source[0], source[1]))
    return tuple(described)


def _dtype_name(dtype: DTypeLike) -> str:
    name = "bfloat16" if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype).name
    if name not in _dtypes.NUMBERS_BY_NAME:
        raise Error(f"the type is {name}: expected one of {', '.join(_dtypes.NUMBERS_BY_NAME)}")
    return name


class Runtime:
    """One device, and the memory that all its engines share. Any thread may use it."""

    def __init__(
        self,
        device: str = "auto",
        *,
        threads: int | None = None,
        budget: int | str | None = None,
        cache_dir: Path | None = None,
        cache: bool = True,
        cache_limit: int | str | None = None,
        lanes: int | None = None,
        idle_timeout: float | None = None,
        allocator: Callable[[int], Tensor] | None = None,
        shrink_context: bool = False,
    ) -> None:
        """Opens "auto", "cpu", "cuda" or "cuda:N".

        threads: CPU threads per request; by default all that the process may use.
        budget: a cap on the device memory that Snug takes, in bytes or as text such as "4GiB".
        cache_dir: where engines, kernels and tuning results are kept; by default $SNUG_CACHE_DIR,
            else "snug" in the user's cache folder.
        cache: False keeps nothing on disk.
        cache_limit: the size beyond which the least recently used files go.
        lanes: how many requests may run at once.
        idle_timeout: seconds until idle scratch goes back; math.inf leaves that to `trim`.
        allocator: supplies scratch in place of the pool. Given a number of bytes, it returns a
            dense device tensor that large, which Snug drops once the device is done with it.
        shrink_context: gives back the CUDA context's unused stack, some 260 MiB on a large GPU.
            The context is the whole process's, so use it where Snug does all the GPU work.
        """
        lender = None if allocator is None else _ScratchLender(allocator)
        self._handle = _native.runtime_create(
            device,
            threads or 0,
            lanes or 0,
            _limit("budget", budget),
            _timeout_ms(idle_timeout),
            _folder(cache_dir),
            cache,
            _limit("cache_limit", cache_limit),
            lender,
            warn,
            shrink_context,
        )
        self._place = Place(self._handle, Device(*_native.runtime_device(self._handle)))
        if lender is not None:
            # The handle owns the lender, and the collector cannot see a cycle through a handle.
            lender.find_place = weakref.ref(self._place)

    @property
    def device(self) -> Device:
        """The device in use, and why "auto" chose it."""
        return self._place.device

    def load(
        self,
        model: Path | bytes | bytearray | memoryview,
        *,
        precision: str | None = None,
        profiles: Sequence[Profile] | None = None,
        tuning: bool = True,
        replay: bool = True,
        fusion: bool = True,
        deterministic: bool = False,
        fp32_nodes: Sequence[str] = (),
        loop_limit: int | None = None,
        independent_rows: bool = False,
        overridable: Sequence[str] = (),
        calibration: Iterable[Mapping[str, Tensor]] | None = None,
        calibration_tolerance: float | None = None,
        deferred: bool = False,
        progress: Progress | None = None,
    ) -> Engine:
        """Loads an ONNX model or a .snug file, given as a path or as its content.

        precision: "fp32", "tf32", "fp16", "bf16", "int8" or "fp8". Inputs and outputs keep their
            declared types.
        profiles: dicts from an input's name to its (min, opt, max) shapes. They say what to tune
            ahead and what to refuse.
        tuning: False keeps the first choice of kernels when a shape recurs.
        replay: False launches kernels one by one, never as a CUDA graph.
        fusion: False runs the graph as written, for finding faults.
        deterministic: equal inputs give the same bits in every run and process; nothing is tuned.
        fp32_nodes: names of nodes that keep their declared types under fp16 and bf16.
        loop_limit: the most iterations of all Loop and Scan nodes in one request.
        independent_rows: vouches that each row of a batch depends on no other, so that batches may
            be split where Snug cannot prove it.
        overridable: names of initializers that a request may replace, as further inputs.
        calibration: typical requests, from which a float model is quantised to "int8" or "fp8".
        calibration_tolerance: the error, relative to the outputs' deviation, beyond which the
            layers that lose most stay in floating point; by default 0.05, or 0.1 for "fp8".
        deferred: only checks the model; the first run, or `Engine.build`, builds it.
        progress: called with a stage and a fraction while building. Returning False cancels the
            build, and so does an exception, which reaches the caller.
        """
        if not isinstance(model, str | os.PathLike | bytes | bytearray | memoryview):
            raise Error(f"the model is a {type(model).__name__}: expected a path or bytes")
        for option, names in (("fp32_nodes", fp32_nodes), ("overridable", overridable)):
            if isinstance(names, str):
                raise Error(f"{option} is {names!r}: expected a list of names")
        if isinstance(calibration, Mapping | str | bytes | os.PathLike):
            raise Error(
                f"calibration is a {type(calibration).__name__}: expected a list of requests"
            )
        if calibration_tolerance is not None and not calibration_tolerance > 0:
            raise Error(f"calibration_tolerance is {calibration_tolerance}: expected above 0")
        requests = None
        if calibration is not None:
            requests = tuple(
                _calibration_request(index, request, self._place)
                for index, request in enumerate(calibration)
            )
        report = None if progress is None else _reporter(progress)
        source: Any = model
        is_path = isinstance(model, str | os.PathLike)
        handle = _native.engine_load(
            self._handle,
            encode_path(source) + b"\0" if is_path else source,
            is_path,
            "default" if precision is None else precision,
            tuple(_ranges(profile) for profile in profiles or ()),
            tuple(fp32_nodes),
            _limit("loop_limit", loop_limit),
            tuning,
            replay,
            fusion,
            deterministic,
            deferred,
            report,
            independent_rows,
            tuple(overridable),
            requests,
            calibration_tolerance or 0,
        )
        return Engine(handle, self._place, report)

    def memory(self) -> Memory:
        """The device memory held now."""
        return Memory(*_native.runtime_memory(self._handle))

    def check_health(self) -> None:
        """Raises if the device is lost for good, so that only a new process can use it again."""
        _native.runtime_health(self._handle)

    def trim(self) -> None:
        """Gives idle memory back to the system. Weights stay."""
        _native.runtime_trim(self._handle)

    def synchronize(self, stream: Stream = None) -> None:
        """Waits for the work on a stream, or on the default one."""
        _native.runtime_synchronize(self._handle, stream_handle(stream))

    def empty(
        self, shape: Sequence[int], dtype: DTypeLike = np.float32, *, stream: Stream = None
    ) -> DeviceArray:
        """An array in device memory with any content. It counts against the budget."""
        sizes, name = to_shape("the array", shape), _dtype_name(dtype)
        size = math.prod(sizes) * _dtypes.item_size(name)
        if math.prod(filter(None, sizes)) * _dtypes.item_size(name) > _LARGEST:
            raise OutOfMemory(f"out of memory: no device holds an array of shape {sizes}")
        block = _native.runtime_allocate(self._handle, size, stream_handle(stream))
        return DeviceArray(self._place, block, block.address, name, sizes, stream)

    def to_device(self, array: ArrayLike, *, stream: Stream = None) -> DeviceArray:
        """A copy of a host array in device memory, complete on return."""
        array = np.asarray(array)
        result = self.empty(array.shape, array.dtype, stream=stream)
        dense = np.asarray(array, result.dtype, order="C")
        _native.runtime_copy(
            self._handle, result.address, dense.ctypes.data, dense.nbytes, stream_handle(stream)
        )
        return result

    def __repr__(self) -> str:
        return f"Runtime({self.device.name!r})"
