"""InferenceSession: ONNX Runtime's interface on a Snug engine."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _dtypes, _native
from ._context import Outputs
from ._engine import Engine, Path
from ._errors import Error
from ._io_binding import IOBinding, OrtValue, type_text, unwrap
from ._providers import Providers, RunOptions, SessionOptions, choose
from ._reports import Port


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A size that varies is its name or formula, or None if it has neither."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of itself."""

    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_args(ports: Sequence[Port]) -> list[NodeArg]:
    return [
        NodeArg(
            port.name,
            type_text(port.dtype),
            [None if size == "?" else size for size in port.shape or ()],
        )
        for port in ports
    ]


class InferenceSession:
    """Takes the place of onnxruntime.InferenceSession. Sessions on a device share one runtime."""

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Runs on the first of `providers` that is available; by default a GPU, else the CPU.

        ONNX Runtime's further keywords steer its optimiser and fallback, and have no effect.
        """
        self._source = path_or_bytes
        self._options = SessionOptions() if sess_options is None else sess_options
        self._loading = threading.Lock()
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model again for other providers."""
        choice = choose(providers, provider_options, self._options)
        engine = choice.load(self._source)
        *texts, properties, overridable = _native.engine_metadata(engine._handle)
        self._choice, self._engine = choice, engine
        self._metadata: tuple[Any, ...] = (*texts, properties)
        self._overridable = overridable
        self._overriding: dict[frozenset[str], Engine] = {frozenset(): engine}
        self._input_types = {port.name: port.dtype for port in engine.inputs}
        self._output_names = dict.fromkeys(port.name for port in engine.outputs)

    @property
    def engine(self) -> Engine:
        """The engine behind the session, for Snug's own calls."""
        return self._engine

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._engine.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._engine.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The initializers that the file also lists as inputs, which a run may replace."""
        if not self._overridable:
            return []
        engine = self._choice.load(self._source, overridable=self._overridable, deferred=True)
        return _node_args(engine.inputs[len(self._engine.inputs) :])

    def get_modelmeta(self) -> ModelMetadata:
        *texts, properties = self._metadata
        fields: list[Any] = [*texts, dict(properties)]
        return ModelMetadata(*fields)

    def get_providers(self) -> list[str]:
        """The provider that stands for the device in use comes first."""
        return list(self._choice.providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._choice.providers.items()}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """Does nothing: a run that fails is never repeated on another device."""

    enable_fallback = disable_fallback

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the named outputs, or all of them, as NumPy arrays."""
        names = self._checked_names(output_names)
        outputs = self._engine_for(input_feed).run(self._tensors(input_feed), location="host")
        return [outputs[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls back with the outputs, `user_data`, and an error's text, which is empty if none."""
        names = self._checked_names(output_names)

        def finish(future: Future[Outputs]) -> None:
            error = future.exception()
            outputs = [] if error else [future.result()[name] for name in names]
            callback(outputs, user_data, str(error or ""))

        engine = self._engine_for(input_feed)
        engine.submit(self._tensors(input_feed), location="host").add_done_callback(finish)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values)]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Returns with the outputs complete."""
        if not iobinding._wanted:
            raise Error("no output is bound")
        self._checked_names(list(iobinding._wanted))
        iobinding._run(self._engine_for(iobinding._inputs))

    def _checked_names(self, names: Sequence[str] | None) -> Sequence[str]:
        for name in names or ():
            if name not in self._output_names:
                known = ", ".join(map(repr, self._output_names))
                raise Error(f"the model has no output {name!r}: it has {known}", "not_found")
        return names or list(self._output_names)

    def _tensors(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """As in ONNX Runtime, a list takes the type of its input."""
        tensors = {name: unwrap(value) for name, value in feed.items()}
        for name, value in tensors.items():
            if isinstance(value, list) and name in self._input_types:
                tensors[name] = np.array(value, _dtypes.numpy_dtype(self._input_types[name]))
        return tensors

    def _engine_for(self, feed: Mapping[str, Any]) -> Engine:
        """Initializers fold into the engine, so replacing some takes an engine of its own."""
        names = frozenset(name for name in self._overridable if name in feed)
        if names not in self._overriding:
            with self._loading:
                if names not in self._overriding:
                    engine = self._choice.load(self._source, overridable=sorted(names))
                    self._overriding[names] = engine
        return self._overriding[names]
