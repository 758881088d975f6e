"""A compiled model, and the pool of contexts behind its `run`."""

import os
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import TypeAlias

from . import _native
from ._context import Context, Location, Model, Outputs, profile_index
from ._errors import Error
from ._reports import (
    CalibratedLayer,
    Calibration,
    EngineInfo,
    Need,
    Plan,
    PlanBuffer,
    Port,
    Shape,
    Stats,
)
from ._tensors import Place, Stream, Tensor, stream_handle

Shapes: TypeAlias = Mapping[str, Sequence[int]]
Bound: TypeAlias = tuple[int | None, ...] | None
Path: TypeAlias = str | os.PathLike[str]

# A burst of enqueued runs makes many; those beyond this are dropped afterwards.
_MOST_IDLE_CONTEXTS = 64


def to_shape(name: str, sizes: Sequence[int]) -> Shape:
    """Checks that `sizes` can be the shape of the tensor `name`."""
    try:
        shape = tuple(size.__index__() for size in sizes)
    except (AttributeError, TypeError):
        raise Error(
            f"the shape of {name!r} is {sizes!r}: expected a sequence of integers"
        ) from None
    if not all(0 <= size < 2**63 for size in shape):
        raise Error(f"the shape of {name!r} is {shape}: expected sizes from 0 to below 2**63")
    return shape


def encode_path(path: Path) -> bytes:
    """The path as the system takes it."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error(f"the path {path!r} holds a zero byte")
    return encoded


def _named_shapes(shapes: Shapes | None) -> tuple[tuple[str, Shape], ...]:
    return tuple((name, to_shape(name, sizes)) for name, sizes in (shapes or {}).items())


class Engine:
    """A model that is ready to run at any input size, from any number of threads."""

    def __init__(self, handle: "_native.EngineHandle", place: Place, progress: object) -> None:
        """Engines come from `Runtime.load`."""
        inputs, outputs, self._profiles = _native.engine_interface(handle)
        self._handle = handle
        self._model = Model(
            handle,
            place,
            tuple(Port(*port) for port in inputs),
            tuple(Port(*port) for port in outputs),
            progress,
        )
        self._idle: deque[Context] = deque(maxlen=_MOST_IDLE_CONTEXTS)
        self._in_flight: deque[Context] = deque()
        self._collecting = threading.Lock()
        self._fault: tuple[str, str] | None = None

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._model.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._model.outputs

    @property
    def profiles(self) -> list[dict[str, tuple[Shape, Shape, Shape]]]:
        """For each profile, the (min, opt, max) shapes of the inputs that it names."""
        return [dict(profile) for profile in self._profiles]

    @property
    def info(self) -> EngineInfo:
        return EngineInfo(*_native.engine_describe(self._handle))

    @property
    def calibration(self) -> Calibration | None:
        """What calibration found, also for an engine from a .snug file. None if there was none."""
        requests, distance, layers = _native.engine_calibration(self._handle)
        ranked = tuple(CalibratedLayer(*layer) for layer in layers)
        return Calibration(requests, distance, ranked) if requests > 0 else None

    @property
    def metadata(self) -> dict[str, str]:
        """The file's metadata_props, such as a detector's class names."""
        return dict(_native.engine_metadata(self._handle)[6])

    @property
    def origin(self) -> str:
        """Where the engine came from: "built", "cache" or "file"; "deferred" until then."""
        return self.info.origin

    def run(
        self,
        inputs: Mapping[str, Tensor],
        *,
        outputs: Mapping[str, Tensor] | None = None,
        stream: Stream = None,
        profile: int | None = None,
        location: Location = None,
        priority: int = 0,
        timeout: float | None = None,
    ) -> Outputs:
        """Runs the model, and gives its outputs by name in the graph's order.

        Results go into the tensors of `outputs`. The rest are DeviceArrays if an input is on the
        device, and else NumPy arrays; `location` chooses otherwise. With a `stream` the call only
        enqueues, and holds the tensors until a later `run` or `wait` finds them used.
        `priority` and `timeout` are as in `Context.set_priority` and `Context.set_timeout`.
        """
        if type(inputs) is not dict:
            self._check_named(inputs)
        # A failure drops the context, so nothing that it has bound reaches another request.
        context = self._take_context(len(inputs))
        has_settings = profile is not None or priority != 0 or timeout is not None
        if stream is None and not outputs and not has_settings:
            results = context._run_once(inputs, location)
            self._idle.append(context)
            return results
        context._bind(inputs, outputs or {}, 0 if stream is None else stream_handle(stream))
        if has_settings:
            context._configure(profile, priority, timeout)
        results = context._execute(stream, location)
        if has_settings:
            context._configure(None, 0, None)
        if context._in_flight:
            self._in_flight.append(context)
        else:
            context._forget()
            self._idle.append(context)
        return results

    def submit(
        self,
        inputs: Mapping[str, Tensor],
        *,
        outputs: Mapping[str, Tensor] | None = None,
        profile: int | None = None,
        location: Location = None,
        priority: int = 0,
        timeout: float | None = None,
    ) -> Future[Outputs]:
        """Has a thread of the runtime's do `run`. The tensors must stay as they are until then.

        The future can be cancelled while the request waits, and between a model's segments.
        """
        self._check_named(inputs)
        context = self.context(inputs, outputs, profile=profile, priority=priority, timeout=timeout)
        return context._submit(location)

    def wait(self) -> None:
        """Waits for the runs that `run` has enqueued, and raises the first fault that they met."""
        with self._collecting:
            for _ in range(len(self._in_flight)):
                self._collect_oldest()
            fault, self._fault = self._fault, None
        if fault is not None:
            raise Error(*fault)

    def context(
        self,
        inputs: Mapping[str, Tensor] | None = None,
        outputs: Mapping[str, Tensor] | None = None,
        *,
        profile: int | None = None,
        scratch: Tensor | None = None,
        priority: int = 0,
        timeout: float | None = None,
    ) -> Context:
        """A new context with these bindings, for running the same tensors many times."""
        context = Context(self._model).bind(inputs, outputs)
        context._configure(profile, priority, timeout)
        context.set_scratch(scratch)
        return context

    def memory_for(self, shapes: Shapes | None = None) -> Need:
        """What a request of these input shapes needs. Inputs of fixed shape may be left out."""
        return Need(*_native.engine_memory_for(self._handle, _named_shapes(shapes)))

    def memory(self, profile: int | None = None) -> Need:
        """What a profile's largest request needs; by default the most over all profiles."""
        return Need(*_native.engine_memory(self._handle, profile_index(profile)))

    def plan(self, shapes: Shapes | None = None, *, scratch: int | None = None) -> Plan:
        """The plan behind `memory_for`, or the one that would run in `scratch` bytes.

        That may be the plan of a part of the batch, and tiled. If nothing fits, it is the smallest.
        """
        if scratch is not None and scratch < 0:
            raise Error(f"scratch is {scratch}: expected a number of bytes, or None")
        room = sys.maxsize if scratch is None else min(scratch, sys.maxsize)
        steps, buffers, output_shapes = _native.engine_plan(
            self._handle, room, _named_shapes(shapes)
        )
        return Plan(
            steps,
            tuple(PlanBuffer(*buffer) for buffer in buffers),
            {port.name: shape for port, shape in zip(self.outputs, output_shapes, strict=False)},
        )

    def output_bounds(self, shapes: Shapes | None = None) -> dict[str, Bound]:
        """Each output's largest shape at these input shapes, with None where there is no bound."""
        named = _named_shapes(shapes)
        bounds: dict[str, Bound] = {}
        for index, port in enumerate(self.outputs):
            bound = _native.engine_output_bound(self._handle, index, named)
            bounds[port.name] = bound and tuple(None if size < 0 else size for size in bound)
        return bounds

    def build(self) -> None:
        """Builds a deferred engine now."""
        _native.engine_build(self._handle)

    def tune(self, shapes: Shapes | None = None) -> None:
        """Tunes for these input shapes now. A shape that recurs is tuned anyway."""
        _native.engine_tune(self._handle, _named_shapes(shapes))

    def wait_tuned(self) -> None:
        """Waits for the tuning that recurring shapes have started in the background."""
        _native.engine_wait_tuned(self._handle)

    def evict(self) -> None:
        """Gives the weights' device memory back. The next request restores it."""
        _native.engine_evict(self._handle)

    def stats(self) -> Stats:
        return Stats(*_native.engine_statistics(self._handle))

    def dump(self) -> str:
        """The compiled graph as text, a node per line."""
        return _native.engine_dump(self._handle)

    def save(self, path: Path) -> None:
        """Writes a self-contained .snug file, which appears whole or not at all."""
        _native.engine_save(self._handle, encode_path(path))

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"Engine({inputs} -> {outputs}, {self._model.place.device.name!r})"

    def _check_named(self, inputs: object) -> None:
        if not isinstance(inputs, Mapping):
            names = ", ".join(repr(port.name) for port in self.inputs)
            raise Error(f"the inputs are a {type(inputs).__name__}: expected a dict of {names}")

    def _take_context(self, input_count: int) -> Context:
        if self._in_flight and self._collecting.acquire(blocking=False):
            try:
                while self._in_flight and self._in_flight[0].done():
                    self._collect_oldest()
                # One slow stream must not keep the tensors of all others alive.
                self._in_flight.rotate(-1)
            finally:
                self._collecting.release()
        # A used context would take a missing input from the request before.
        if input_count == len(self._model.inputs):
            try:
                return self._idle.pop()
            except IndexError:
                pass
        return Context(self._model)

    def _collect_oldest(self) -> None:
        context = self._in_flight.popleft()
        try:
            context.wait()
        except Error as error:
            self._fault = self._fault or (str(error), error.status)
        context._forget()
        self._idle.append(context)
