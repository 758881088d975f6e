"""ONNX's standard Backend interface: `snugrt.backend.prepare(model).run([array])`.

The module itself is the backend, as in `onnx.backend.test.BackendTest(snugrt.backend)`. It imports
onnx only when it is called. Devices have ONNX's names: "CPU", "CUDA" or "CUDA:1".
"""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._engine import Engine
from ._errors import Error
from ._runtime import Runtime

if TYPE_CHECKING:
    import onnx


class BackendRep:
    """A prepared model."""

    def __init__(self, engine: Engine) -> None:
        from onnx.backend.base import namedtupledict

        self.engine = engine
        self._outputs = namedtupledict("Outputs", [port.name for port in engine.outputs])

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes arrays in order, by name, or one alone; the result is indexed by place or name."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            names = [port.name for port in self.engine.inputs]
            if len(arrays) != len(names):
                raise Error(f"there are {len(arrays)} inputs: expected {len(names)}, for {names}")
            inputs = dict(zip(names, arrays, strict=True))
        results = self.engine.run(inputs, **options)
        return self._outputs(*(results[port.name] for port in self.engine.outputs))


@functools.cache
def _runtime(device: str) -> Runtime:
    return Runtime(device)


def supports_device(device: str) -> bool:
    """Whether a runtime can be made on the device."""
    try:
        _runtime(device.lower())
    except Error:
        return False
    return True


def prepare(model: "onnx.ModelProto", device: str = "CPU", **options: Any) -> BackendRep:
    """Compiles a model. The options are those of `Runtime.load`; the precision defaults to fp32."""
    # ONNX's test runner passes each case's tolerances to the backend too.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    options.setdefault("precision", "fp32")
    return BackendRep(_runtime(device.lower()).load(model.SerializeToString(), **options))


def is_compatible(model: "onnx.ModelProto", device: str = "CPU", **options: Any) -> bool:
    """False if the model has an operator or a type that Snug lacks."""
    try:
        prepare(model, device, **options | {"deferred": True})
    except Error as error:
        if error.status != "unsupported":
            raise
        return False
    return True


def run_model(
    model: "onnx.ModelProto", inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    """Prepares a model and runs it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: "onnx.NodeProto",
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node. Snug computes the outputs' types, so it ignores `outputs_info`."""
    from onnx import defs, helper

    names = [name for name in node.input if name]
    given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
    arrays = {name: np.asarray(array) for name, array in given.items()}
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in arrays.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    if opset_version is None:
        known = defs.has(node.op_type)
        opset_version = max(defs.get_schema(node.op_type).since_version if known else 0, 7)
    model = helper.make_model(
        helper.make_graph([node], node.op_type, ports, results),
        opset_imports=[helper.make_opsetid("", opset_version)],
    )
    return run_model(model, arrays, device, **options)
