"""Takes in NumPy arrays, DLPack tensors and streams, and gives out arrays in device memory."""

import math
import operator
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _native
from ._errors import Error
from ._reports import Device, Shape

DLPACK_CPU = 1
DLPACK_CUDA = 2
DLPACK_PINNED = 3
DLPACK_OTHER = 12
DLPACK_MANAGED = 13
DLPACK_DEFAULT_STREAM = 1
DLPACK_NO_ORDERING = -1


class SupportsDLPack(Protocol):
    """A tensor of PyTorch, CuPy, JAX or any other library that follows DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


Tensor: TypeAlias = NDArray[Any] | np.generic | SupportsDLPack

# A cudaStream_t as an integer, or a stream object of PyTorch, CuPy or cuda.core.
Stream: TypeAlias = Any

# What the extension reads: an array and its type's number, or a DLPack capsule and 0. Then whether
# it is in device memory. The first member keeps the memory alive.
Source: TypeAlias = tuple[object, int, bool]


@dataclass(frozen=True)
class Place:
    """A runtime, as its engines, contexts and arrays need it."""

    handle: "_native.RuntimeHandle"
    device: Device

    @cached_property
    def cuda_ordinal(self) -> int:
        """-1 for any other device."""
        return self.device.ordinal if self.dlpack_device[0] == DLPACK_CUDA else -1

    @cached_property
    def dlpack_device(self) -> tuple[int, int]:
        if self.device.is_host:
            return DLPACK_CPU, 0
        is_cuda = self.device.name.startswith("cuda")
        return DLPACK_CUDA if is_cuda else DLPACK_OTHER, self.device.ordinal


def stream_handle(stream: Stream) -> int:
    """The cudaStream_t, with 0 for the default stream."""
    if type(stream) is not int:
        if hasattr(stream, "cuda_stream"):
            stream = stream.cuda_stream
        elif hasattr(stream, "__cuda_stream__"):
            stream = stream.__cuda_stream__()[1]
        else:
            stream = getattr(stream, "ptr", 0 if stream is None else stream)
    if not hasattr(stream, "__index__") or stream < 0:
        raise Error(f"the stream is {stream!r}: expected a CUDA stream or its handle")
    return 0 if stream == DLPACK_DEFAULT_STREAM else operator.index(stream)


class DeviceArray:
    """A dense array in a runtime's device memory. `torch.from_dlpack` takes it without a copy.

    The memory returns to the runtime once this object and every tensor made from it are gone, and
    is reused after the work then on the streams that it was handed to. Those must still exist.
    """

    __slots__ = (
        "__weakref__",
        "_address",
        "_device",
        "_dtype",
        "_home",
        "_owner",
        "_place",
        "_shape",
        "_stream",
        "_users",
    )

    def __init__(
        self, place: Place, owner: object, address: int, dtype: str, shape: Shape, stream: Stream
    ) -> None:
        """Arrays come from `Engine.run`, `Runtime.to_device` and `Runtime.empty`."""
        self._users: set[int] = set()
        self._place = place
        self._owner = owner
        self._address = address
        self._dtype = dtype
        self._shape = shape
        self._device = place.dlpack_device
        self._home = stream  # the memory is freed on this stream
        self._stream = stream  # the latest write is on this one

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtypes.numpy_dtype(self._dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * _dtypes.item_size(self._dtype)

    @property
    def address(self) -> int:
        """Where the first element is."""
        return self._address

    def numpy(self) -> NDArray[Any]:
        """A copy in host memory, made once the array is complete."""
        result = np.empty(self._shape, self.dtype)
        stream = stream_handle(self._stream)
        _native.runtime_copy(
            self._place.handle, result.ctypes.data, self._address, result.nbytes, stream
        )
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceArray becomes a NumPy array only by a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lends the memory, and makes `stream` wait until the array is complete."""
        if copy or (dl_device is not None and tuple(dl_device) != self._device):
            raise BufferError("a DeviceArray is only lent in place; numpy() makes a copy")
        if self._device[0] == DLPACK_CPU:
            _native.runtime_synchronize(self._place.handle, stream_handle(self._stream))
        elif stream != DLPACK_NO_ORDERING:
            user = stream_handle(stream)
            self._order_before(user)
            self._users.add(user)
        return self._export(self._device, max_version is not None and max_version[0] >= 1)

    def _order_before(self, stream: int) -> None:
        _native.runtime_order(self._place.handle, stream_handle(self._stream), stream)

    def _export(self, device: tuple[int, int], versioned: bool) -> object:
        number = _dtypes.NUMBERS_BY_NAME[self._dtype]
        return _native.tensor_export(self, self._address, number, self._shape, device, versioned)

    def __del__(self) -> None:
        for user in self._users:
            _native.runtime_order(self._place.handle, user, stream_handle(self._home))

    def __reduce__(self) -> Any:
        raise TypeError("a DeviceArray cannot be pickled or copied; numpy() makes a copy")

    def __repr__(self) -> str:
        return f"DeviceArray({self._dtype}, {self._shape}, {self._place.device.name})"


def array_source(array: NDArray[Any], writable: bool) -> Source:
    """Copies only an input whose byte order or strides Snug's interface cannot express."""
    number = _dtypes.NUMBERS.get(array.dtype, 0)
    if number and (array.flags.c_contiguous or not any(s % array.itemsize for s in array.strides)):
        return array, number, False
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if native not in _dtypes.NUMBERS:
        raise Error(f"has type {array.dtype}")
    if writable:
        raise Error("has the other byte order, or strides that are not whole elements")
    return array.astype(native, order="C"), _dtypes.NUMBERS[native], False


def _capsule(tensor: SupportsDLPack, stream: int | None) -> object:
    try:
        try:
            return tensor.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            return tensor.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise Error(f"cannot be lent through DLPack ({error})") from error


def _device_capsule(tensor: SupportsDLPack, ordinal: int, stream: int) -> object:
    """PyTorch lends only the tensors of its current GPU, so that is changed for the moment."""
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor) and torch.cuda.current_device() != ordinal:
        with torch.cuda.device(ordinal):
            return _capsule(tensor, stream)
    return _capsule(tensor, stream)


def _own_source(array: DeviceArray, place: Place, stream: int) -> Source:
    """The binding holds the array until its run is over, so the stream needs no record."""
    kind, ordinal = array._device
    if kind == DLPACK_OTHER and array._place is not place:
        raise Error("is on the device of another runtime")
    if array._stream is not None or stream != 0:
        array._order_before(stream)
    return array._export((DLPACK_CUDA, ordinal), True), 0, True


def source_of(tensor: Any, place: Place, stream: int, writable: bool) -> Source:
    """Prepares a tensor for work on `stream`. An error's message continues the tensor's name."""
    if isinstance(tensor, np.ndarray):
        return array_source(tensor, writable)
    if isinstance(tensor, DeviceArray) and tensor._device == place.dlpack_device:
        return _own_source(tensor, place, stream)
    # The quick way, which leaves subclasses and refusals to `__dlpack__`.
    table = type(tensor).__dict__.get("__dlpack_c_exchange_api__")
    if table is not None and not getattr(tensor, "requires_grad", False):
        source = _native.tensor_borrow(tensor, table, place.cuda_ordinal, stream)
        if source is not None:
            return source
    if isinstance(tensor, np.generic) and not writable:
        return array_source(np.asarray(tensor), writable)
    if not hasattr(tensor, "__dlpack_device__"):
        raise Error(f"is a {type(tensor).__name__}, not a NumPy array or a DLPack tensor")
    kind, ordinal = tensor.__dlpack_device__()
    if kind in (DLPACK_CPU, DLPACK_PINNED):
        return _capsule(tensor, None), 0, False
    if kind in (DLPACK_CUDA, DLPACK_MANAGED) and ordinal == place.cuda_ordinal:
        return _device_capsule(tensor, ordinal, stream or DLPACK_DEFAULT_STREAM), 0, True
    where = f"cuda:{ordinal}" if kind == DLPACK_CUDA else f"a device of DLPack type {int(kind)}"
    raise Error(f"is on {where}, but the runtime is on {place.device.name}")


def borrow_scratch(tensor: Tensor, place: Place) -> tuple[object, int, int]:
    """The owner, address and size of dense device memory that no earlier work still uses."""
    try:
        owner, number, on_device = source_of(tensor, place, 0, True)
    except Error as error:
        raise Error(f"the scratch buffer {error}") from error.__cause__
    if not on_device and not place.device.is_host:
        raise Error(f"the scratch buffer is on the host: expected memory of {place.device.name}")
    _native.runtime_synchronize(place.handle, 0)
    return owner, *_native.tensor_extent(owner, number)
