"""ONNX Runtime's OrtValue and IOBinding, over NumPy arrays and DeviceArrays."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _native
from ._engine import Engine, to_shape
from ._errors import Error
from ._providers import shared_runtime
from ._runtime import Runtime
from ._tensors import DeviceArray

Array = NDArray[Any] | DeviceArray

_NAMES_BY_NUMBER = {number: name for name, number in _dtypes.NUMBERS_BY_NAME.items()}


def type_text(dtype: str) -> str:
    """ONNX Runtime's name for tensors of one of NumPy's types."""
    return "tensor({})".format({"float32": "float", "float64": "double"}.get(dtype, dtype))


def _type_name(element_type: Any) -> str:
    """From a NumPy type or ONNX's number for it."""
    is_number = isinstance(element_type, int)
    name = _NAMES_BY_NUMBER.get(element_type) if is_number else np.dtype(element_type).name
    if name is None or name not in _dtypes.NUMBERS_BY_NAME:
        raise Error(f"the element type {element_type!r} is not supported", "unsupported")
    return name


def _gpu(device_type: str, device_id: int) -> Runtime | None:
    if device_type not in ("cpu", "cuda"):
        raise Error(f"the device type is {device_type!r}: expected 'cpu' or 'cuda'")
    return shared_runtime(f"cuda:{device_id}") if device_type == "cuda" else None


def _at_address(
    device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int
) -> Array:
    """A view of the caller's memory, which the caller keeps alive."""
    name, sizes = _type_name(element_type), to_shape("the buffer", shape)
    size = math.prod(sizes) * _dtypes.item_size(name)
    if not address and size > 0:
        raise Error("buffer_ptr is null")
    if runtime := _gpu(device_type, device_id):
        return DeviceArray(runtime._place, None, address, name, sizes, None)
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.ndarray(sizes, _dtypes.numpy_dtype(name), memory)


class OrtValue:
    """A tensor on the host or on a GPU."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """On the CPU it shares the memory of a dense array; for a GPU it copies."""
        runtime = _gpu(device_type, device_id)
        return cls(runtime.to_device(numpy_obj) if runtime else np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        runtime, dtype = _gpu(device_type, device_id), _dtypes.numpy_dtype(_type_name(element_type))
        return cls(runtime.empty(shape, dtype) if runtime else np.empty(shape, dtype))

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self._array)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_text(self._array.dtype.name)

    def element_type(self) -> int:
        return _dtypes.NUMBERS[self._array.dtype]

    def data_ptr(self) -> int:
        array = self._array
        return array.address if isinstance(array, DeviceArray) else int(array.ctypes.data)

    def device_name(self) -> str:
        return "cuda" if isinstance(self._array, DeviceArray) else "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        """Copies in an array of the same shape and type."""
        array = self._array
        if (np_arr.shape, np_arr.dtype) != (array.shape, array.dtype):
            raise Error(
                f"the array is {np_arr.dtype} {np_arr.shape}: expected {array.dtype} {array.shape}"
            )
        if isinstance(array, DeviceArray):
            dense = np.asarray(np_arr, order="C")
            _native.runtime_copy(
                array._place.handle, array.address, dense.ctypes.data, dense.nbytes, 0
            )
        else:
            array[...] = np_arr


def unwrap(value: Any) -> Any:
    """The tensor within an OrtValue, be it Snug's or ONNX Runtime's on the CPU; else the value."""
    if isinstance(value, OrtValue):
        return value._array
    return value.numpy() if type(value).__name__ == "OrtValue" else value


class IOBinding:
    """Inputs and outputs that stay bound from one `run_with_iobinding` to the next."""

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        # The caller's tensor, or the runtime of the GPU that is to hold it, or None for the host.
        self._wanted: dict[str, Array | Runtime | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = unwrap(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output on that device."""
        if buffer_ptr is None:
            self._wanted[name] = _gpu(device_type, device_id)
        elif element_type is None or shape is None:
            raise Error(f"output {name!r} has a buffer_ptr, so it needs element_type and shape too")
        else:
            self._wanted[name] = _at_address(
                device_type, device_id, element_type, shape, buffer_ptr
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._wanted[name] = unwrap(ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """The latest run's outputs, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(value._array) for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._wanted.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Does nothing: a run follows the default stream, and returns with its outputs complete."""

    synchronize_outputs = synchronize_inputs

    def _run(self, engine: Engine) -> None:
        given = {
            name: item
            for name, item in self._wanted.items()
            if isinstance(item, np.ndarray | DeviceArray)
        }
        on_gpu = not engine._model.place.device.is_host and any(
            isinstance(item, Runtime) for item in self._wanted.values()
        )
        outputs = engine.run(self._inputs, outputs=given, location="device" if on_gpu else "host")
        self._results = []
        for name, wanted in self._wanted.items():
            array = outputs[name]
            if name in given and array.shape != given[name].shape:
                raise Error(
                    f"output {name!r} has the shape {array.shape}, "
                    f"but is bound as {given[name].shape}"
                )
            if isinstance(wanted, Runtime) and not on_gpu:
                array = wanted.to_device(array)
            self._results.append(OrtValue(np.asarray(array) if wanted is None else array))
