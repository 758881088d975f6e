"""A request's bindings, kept from run to run."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from . import _dtypes, _native
from ._errors import Error
from ._futures import Outputs as Outputs
from ._futures import Submission
from ._reports import KernelTime, Need, Port, Shape
from ._tensors import (
    DLPACK_CPU,
    DeviceArray,
    Place,
    Source,
    Stream,
    Tensor,
    borrow_scratch,
    source_of,
    stream_handle,
)

Location: TypeAlias = Literal["host", "device"] | None

# A context that is rebound faster than its runs finish waits once it holds this many old tensors.
_MOST_RETIRED = 64


@dataclass(frozen=True)
class Model:
    """An engine, as its contexts need it."""

    handle: "_native.EngineHandle"
    place: Place
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    progress: object  # the engine may call it until it is built


def profile_index(profile: int | None) -> int:
    """The extension's number for a profile, which is -1 for none in particular."""
    if profile is not None and profile < 0:
        raise Error(f"the profile is {profile}: expected an index from 0")
    return -1 if profile is None else profile


class Context:
    """Binds tensors once and runs many times. One thread at a time may use it.

    A run reads the bound inputs as they are at that run. The context keeps its tensors alive.
    """

    _in_flight = False

    def __init__(self, model: Model) -> None:
        """Contexts come from `Engine.context`."""
        self._handle = _native.context_create(model.handle)
        self._model = model
        self._inputs: dict[str, Source] = {}
        self._converted: dict[str, Any] = {}  # inputs that are copied afresh for each run
        self._outputs: dict[str, tuple[Any, Source, Shape | None]] = {}
        self._scratch: object = None
        self._retired: list[object] = []  # replaced, but an enqueued run may still use them
        self._stream: Stream = None
        self._has_device_input = False
        self._has_device_output = False

    def bind(
        self,
        inputs: Mapping[str, Tensor] | None = None,
        outputs: Mapping[str, Tensor | None] | None = None,
    ) -> Self:
        """Binds tensors by name until they are bound again; None unbinds an output.

        It waits for the work that makes the device tensors among them.
        """
        self._bind(inputs or {}, outputs or {}, 0)
        self._await_default_stream()
        return self

    def set_profile(self, profile: int | None) -> None:
        """Accepts only shapes within this profile; None accepts those within any."""
        _native.context_set_profile(self._handle, profile_index(profile))

    def set_priority(self, priority: int) -> None:
        """A higher priority goes first. Among equals, and so by default, smaller requests do."""
        if not hasattr(priority, "__index__") or not -(2**31) <= priority < 2**31:
            raise Error(f"the priority is {priority!r}: expected an integer of 32 bits")
        _native.context_set_priority(self._handle, priority)

    def set_timeout(self, seconds: float | None) -> None:
        """Has each later run raise DeadlineExceeded if it still waits after this long.

        It covers the waits for a thread, a lane, memory and weights, and is checked between a
        model's segments. What has been launched runs to its end.
        """
        if seconds is not None and not (isinstance(seconds, Real) and float(seconds) > 0):
            raise Error(f"the timeout is {seconds!r}: expected a positive number of seconds")
        _native.context_set_timeout(self._handle, seconds or 0)

    def cancel(self) -> bool:
        """From any thread: stops the run in progress where a timeout would, with an Error.

        True if it had launched nothing, and so will never write its outputs.
        """
        return _native.context_cancel(self._handle)

    def set_scratch(self, buffer: Tensor | None) -> None:
        """Runs in this dense device tensor instead of the runtime's pool; None returns to the pool.

        It must be aligned to 256 bytes and hold `memory().scratch` bytes.
        """
        place = self._model.place
        owner, address, size = (None, 0, 0) if buffer is None else borrow_scratch(buffer, place)
        _native.context_set_scratch(self._handle, address, size)
        self._retire(self._scratch)
        self._scratch = owner

    def memory(self) -> Need:
        """The need of the request as now bound, staging included."""
        return Need(*_native.context_memory(self._handle))

    def run(self, *, location: Location = None) -> Outputs:
        """Runs after the work on the default stream, and returns with the results complete.

        Unbound outputs are new DeviceArrays if an input is on the device, and else NumPy arrays;
        `location` chooses otherwise.
        """
        self._refresh()
        if self._in_flight:
            self.wait()
        return self._execute(None, location)

    def enqueue(self, stream: Stream, *, location: Location = None) -> Outputs:
        """Runs after the work on `stream`, and returns outputs that are complete in its order."""
        self._refresh()
        return self._execute(0 if stream is None else stream, location)

    def wait(self) -> None:
        """Waits for the latest `enqueue`; raises a fault that it met, such as a bad index."""
        try:
            _native.context_wait(self._handle)
        finally:
            self._in_flight = False
            self._stream = None
            self._retired.clear()

    def done(self) -> bool:
        """Whether the latest `enqueue` has finished, so that its tensors may be reused."""
        return _native.context_done(self._handle)

    def inputs_consumed(self) -> bool:
        """Whether the latest `enqueue` has read its inputs, so that they may be written again."""
        return _native.context_inputs_consumed(self._handle)

    def wait_for_inputs(self, stream: Stream = None) -> None:
        """Waits until that is so; or, without blocking, makes later work on `stream` wait."""
        _native.context_wait_for_inputs(
            self._handle, None if stream is None else stream_handle(stream)
        )

    def time_kernels(self) -> list[KernelTime]:
        """Runs once, timing each kernel apart."""
        self._refresh()
        if self._in_flight:
            self.wait()
        self._await_default_stream()
        return [KernelTime(*time) for time in _native.context_time_kernels(self._handle)]

    def __del__(self) -> None:
        if self._in_flight:
            with suppress(Error):
                self.wait()

    def __reduce__(self) -> Any:
        raise TypeError("a Context cannot be pickled or copied; Engine.context makes another")

    def _await_default_stream(self) -> None:
        if self._has_device_input or self._has_device_output:
            _native.runtime_synchronize(self._model.place.handle, 0)

    def _retire(self, owner: object) -> None:
        if self._in_flight and owner is not None:
            self._retired.append(owner)

    def _refresh(self) -> None:
        if self._retired and (len(self._retired) > _MOST_RETIRED or self.done()):
            self.wait()
        if self._converted:
            self._bind(dict(self._converted), {}, 0)

    def _source(self, role: str, name: str, tensor: Tensor, stream: int) -> Source:
        try:
            return source_of(tensor, self._model.place, stream, role == "output")
        except Error as error:
            ports = self._model.inputs if role == "input" else self._model.outputs
            expected = "".join(f": expected {port.dtype}" for port in ports if port.name == name)
            raise Error(f"{role} {name!r} {error}{expected}") from error.__cause__

    def _bind(
        self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor | None], stream: int
    ) -> None:
        try:
            for name, tensor in inputs.items():
                self._bind_input(name, tensor, stream)
            for name, output in outputs.items():
                self._bind_output(name, output, stream)
        finally:
            self._has_device_input = any([source[2] for source in self._inputs.values()])
            self._has_device_output = any([bound[1][2] for bound in self._outputs.values()])

    def _run_once(self, inputs: Mapping[str, Tensor], location: Location) -> Outputs:
        """The short way for a context that holds nothing, and is left so."""
        handle = self._handle
        sources = []  # they keep the memory alive
        uses_device = False
        for name, tensor in inputs.items():
            source = self._source("input", name, tensor, 0)
            _native.context_set_input(handle, name, source[0], source[1])
            sources.append(source)
            uses_device |= source[2]
        on_device = uses_device if location is None else self._outputs_on_device(location)
        return self._wrap(
            _native.context_run(handle, None, uses_device, on_device), None, on_device
        )

    def _bind_input(self, name: str, tensor: Tensor, stream: int) -> None:
        source = self._source("input", name, tensor, stream)
        _native.context_set_input(self._handle, name, source[0], source[1])
        self._retire(self._inputs.get(name))
        self._inputs[name] = source
        if source[0] is not tensor and isinstance(tensor, np.ndarray):
            self._converted[name] = tensor
        else:
            self._converted.pop(name, None)

    def _bind_output(self, name: str, tensor: Tensor | None, stream: int) -> None:
        source = (
            (None, 0, False) if tensor is None else self._source("output", name, tensor, stream)
        )
        shape = _native.context_set_output(self._handle, name, source[0], source[1])
        self._retire(self._outputs.pop(name, None))
        if tensor is not None:
            self._outputs[name] = tensor, source, shape

    def _forget(self) -> None:
        """Lets go of every tensor. All inputs must be bound again before the next run."""
        for name in self._outputs:
            _native.context_set_output(self._handle, name, None, 0)
        self._outputs.clear()
        self._inputs.clear()
        self._converted.clear()

    def _outputs_on_device(self, location: Location) -> bool:
        if location not in (None, "host", "device"):
            raise Error(f"the location is {location!r}: expected 'host', 'device' or None")
        return self._has_device_input if location is None else location == "device"

    def _submit(self, location: Location) -> Future[Outputs]:
        """The context is not used again."""
        on_device = self._outputs_on_device(location)
        future = Submission(self.cancel)

        def complete(outcome: Any) -> None:
            if not isinstance(outcome, BaseException):
                try:
                    outcome = self._wrap(outcome, None, on_device)
                except BaseException as error:
                    outcome = error
            future.end(outcome)

        try:
            _native.context_submit(self._handle, on_device, complete)
        except Error as error:
            future.end(error)
            raise
        return future

    def _configure(self, profile: int | None, priority: int, timeout: float | None) -> None:
        self.set_profile(profile)
        self.set_priority(priority)
        self.set_timeout(timeout)

    def _execute(self, stream: Stream, location: Location) -> Outputs:
        on_device = self._outputs_on_device(location)
        uses_device = self._has_device_input or self._has_device_output
        handle = None if stream is None else stream_handle(stream)
        if handle is not None and not self._model.place.device.is_host:
            self._follow(stream, handle)
        results = _native.context_run(self._handle, handle, uses_device, on_device)
        return self._wrap(results, stream, on_device)

    def _wrap(
        self, results: Sequence[tuple[_native.Block | None, Shape]], stream: Stream, on_device: bool
    ) -> Outputs:
        place = self._model.place
        outputs: Outputs = {}
        for index, port in enumerate(self._model.outputs):
            block, shape = results[index]
            if block is None:
                outputs[port.name] = self._bound_result(port, shape, stream)
            elif on_device:
                outputs[port.name] = DeviceArray(
                    place, block, block.address, port.dtype, shape, stream
                )
            else:
                buffer: Any = block
                outputs[port.name] = np.ndarray(shape, _dtypes.numpy_dtype(port.dtype), buffer)
        return outputs

    def _follow(self, stream: Stream, handle: int) -> None:
        """Orders a run after the one before, so that waiting for the latest covers them all."""
        if self._in_flight and self._stream is not stream:
            _native.runtime_order(self._model.place.handle, stream_handle(self._stream), handle)
        self._in_flight = True
        self._stream = stream

    def _bound_result(self, port: Port, shape: Shape, stream: Stream) -> Any:
        """The caller's tensor, or a view of its start if the result has another shape."""
        tensor, (owner, number, on_device), bound_shape = self._outputs[port.name]
        if isinstance(tensor, DeviceArray):
            tensor._stream = stream
        if shape == bound_shape:
            return tensor
        if isinstance(tensor, np.ndarray):
            return tensor.reshape(-1)[: math.prod(shape)].reshape(shape)
        address, _ = _native.tensor_extent(owner, number)
        view = DeviceArray(self._model.place, owner, address, port.dtype, shape, stream)
        if not on_device:
            view._device = DLPACK_CPU, 0
        return view
