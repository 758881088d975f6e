"""Makes an engine a function that Apache TVM's Relax programs call with DLPack tensors.

Only `Function.relax_function` needs TVM's compiler; the rest works with its runtime alone.
"""

import threading
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from . import _dtypes, _native
from ._engine import Engine, Path
from ._errors import Error
from ._reports import Port
from ._runtime import Runtime
from ._tensors import DLPACK_CPU, DLPACK_CUDA, DLPACK_DEFAULT_STREAM, DeviceArray

try:
    import tvm
    import tvm_ffi
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "snugrt.tvm needs Apache TVM: pip install 'snugrt[tvm]'", name=missing.name
    ) from missing

__all__ = ["Function", "register"]

# The kernels that TVM generates assume this of every tensor.
_TVM_ALIGNMENT = 64

# TVM carries only an exception's kind and message through its virtual machine. So the exception
# itself waits here, and takes the place of its stand-in when that comes out on the same thread.
_waiting = threading.local()


class _StandIn(Exception):
    """What TVM carries."""


class _Reclaimed(Exception):
    """What TVM makes of a stand-in: it wants a class, but takes any exception from it."""

    def __new__(cls, message: str) -> Any:
        failure = vars(_waiting).pop("failure", None)
        return failure if failure is not None and str(failure) == message else RuntimeError(message)


# The first gives the stand-in its kind, and the second says what to make of that kind.
tvm_ffi.register_error("snugrt.Error", _StandIn)
tvm_ffi.register_error("snugrt.Error", _Reclaimed)


def _current_stream(tensors: Sequence[Any]) -> int | None:
    """TVM's stream on this thread if a tensor is on a GPU; else None, for a call that waits."""
    for tensor in tensors:
        if isinstance(tensor, tvm_ffi.Tensor) and tensor.__dlpack_device__()[0] == DLPACK_CUDA:
            return int(tvm_ffi.get_raw_stream(tensor.device))
    return None


def _hand_over(result: Any, port: Port, stream: int | None) -> Any:
    """A tensor of TVM's that owns the result's memory."""
    if isinstance(result, DeviceArray):
        capsule = result.__dlpack__(stream=stream or DLPACK_DEFAULT_STREAM)
    else:
        # NumPy's own export refuses bfloat16.
        number = _dtypes.NUMBERS_BY_NAME[port.dtype]
        capsule = _native.tensor_export(
            result, result.ctypes.data, number, result.shape, (DLPACK_CPU, 0), False
        )
    tensor = tvm_ffi.from_dlpack(capsule, require_alignment=_TVM_ALIGNMENT)
    if 0 in result.shape:
        # TVM's kernels refuse an empty tensor unless it has the strides that TVM would give it.
        return tvm.runtime.empty(result.shape, port.dtype, tensor.device)
    return tensor


def _by_name(ports: Sequence[Port], tensors: Sequence[Any]) -> dict[str, Any]:
    return {port.name: tensor for port, tensor in zip(ports, tensors, strict=False)}


def _listed(ports: Sequence[Port]) -> str:
    return "(" + ", ".join(repr(port.name) for port in ports) + ")"


def _run(engine: Engine, tensors: Sequence[Any]) -> Any:
    inputs, outputs = engine.inputs, engine.outputs
    if len(tensors) not in (len(inputs), len(inputs) + len(outputs)):
        raise Error(
            f"the call has {len(tensors)} arguments: expected the inputs {_listed(inputs)}, "
            f"alone or followed by the outputs {_listed(outputs)}"
        )
    for index, tensor in enumerate(tensors):
        # A call from a TIR function passes a bare DLTensor, which cannot be lent on.
        if isinstance(tensor, tvm_ffi.Tensor) and not tensor.__chandle__():
            raise Error(f"argument {index} is a bare DLTensor: expected a call from Relax")
    destinations = _by_name(outputs, tensors[len(inputs) :])
    stream = _current_stream(tensors)
    results = engine.run(_by_name(inputs, tensors), outputs=destinations, stream=stream)
    if not destinations:
        handed = [_hand_over(results[port.name], port, stream) for port in outputs]
        return handed[0] if len(handed) == 1 else handed
    # Snug may fill just the start of a larger tensor, but the program would read all of it.
    for name, destination in destinations.items():
        if results[name] is not destination:
            raise Error(
                f"output {name!r} has shape {tuple(results[name].shape)}, "
                f"but the program expects {tuple(destination.shape)}"
            )
    return None


def _call(name: str, engine: Engine, *tensors: Any) -> Any:
    try:
        return _run(engine, tensors)
    except Exception as failure:
        failure.add_note(f"in the function {name!r}, which TVM called")
        _waiting.failure = failure
        raise _StandIn(str(failure)) from None


class Function:
    """An engine under a name in TVM's table of global functions, for any number of threads.

    Called with the model's inputs, it returns the output, or a tuple of several. Called with the
    inputs and then a tensor for each output, it fills those. Both follow the graph's order.
    """

    def __init__(self, name: str, engine: Engine, *, override: bool = False) -> None:
        """Registers `engine`, which TVM then keeps alive. `override` takes a name that is in use.

        A virtual machine looks its functions up when it is made.
        """
        if not name or "\0" in name:
            raise Error(f"the name is {name!r}: expected some text without a zero byte")
        if not override and tvm_ffi.get_global_func(name, allow_missing=True) is not None:
            raise Error(f"TVM already has a function {name!r}; override=True replaces it")
        self.name = name
        self.engine = engine
        # The collector cannot see a cycle through TVM, so the callback must not hold `self`.
        self._packed = tvm_ffi.convert(partial(_call, name, engine))
        tvm_ffi.register_global_func(name, self._packed, override=override)

    def unregister(self) -> None:
        """Frees the name, unless another function has taken it. Virtual machines keep working."""
        current = tvm_ffi.get_global_func(self.name, allow_missing=True)
        if current is not None and current.same_as(self._packed):
            tvm_ffi.remove_global_func(self.name)

    def relax_function(self, symbol: str = "main") -> Any:
        """A `relax.Function` named `symbol` that takes the model's inputs and calls this one.

        It passes destinations if every size of every output is fixed or is a size of an input.
        """
        from tvm import relax, tirx

        if symbol == self.name:
            raise Error(f"the symbol is {symbol!r}: expected another name than the one it calls")
        inputs, outputs = self.engine.inputs, self.engine.outputs
        # Two sizes with one name may differ, so only a name that occurs once identifies a size.
        uses = Counter(size for port in inputs for size in port.shape or ())
        variables = {
            size: tirx.Var(size, "int64")
            for size, count in uses.items()
            if isinstance(size, str) and size.isidentifier() and count == 1
        }

        def sizes_of(port: Port) -> list[Any]:
            return [s if isinstance(s, int) else variables.get(s) for s in port.shape or ()]

        def is_known(port: Port) -> bool:
            return port.shape is not None and all(size is not None for size in sizes_of(port))

        def type_of(port: Port) -> Any:
            if port.shape is None:
                return relax.TensorType(None, port.dtype)
            sizes = [tirx.Var("size", "int64") if s is None else s for s in sizes_of(port)]
            return relax.TensorType(sizes, port.dtype)

        parameters = [relax.Var(port.name, type_of(port)) for port in inputs]
        if all(is_known(port) for port in outputs):
            call = relax.op.call_dps_packed(self.name, parameters, [type_of(p) for p in outputs])
        else:
            types = [
                type_of(port)
                if is_known(port) or port.shape is None
                else relax.TensorType(None, port.dtype, ndim=len(port.shape))
                for port in outputs
            ]
            returned = types[0] if len(types) == 1 else relax.TupleType(types)
            call = relax.op.call_pure_packed(self.name, *parameters, ty_args=returned)
        builder = relax.BlockBuilder()
        with builder.function(symbol, parameters):
            builder.emit_func_output(builder.emit(call))
        return builder.get()[symbol]


def register(
    name: str, runtime: Runtime, model: Path | bytes, *, override: bool = False, **options: Any
) -> Function:
    """Checks `model` and registers it under `name`; its first call builds it.

    `options` are those of `Runtime.load`, with `deferred` on by default.
    """
    return Function(name, runtime.load(model, **{"deferred": True, **options}), override=override)
