"""A Ray Serve application that spreads a repository's models over replicas. Needs snugrt[ray].

handle = serve.run(snugrt.ray.application(Settings(repository="/models", replicas=4)))
handle.options(multiplexed_model_id="resnet50").remote({"image": array}).result()
"""

import asyncio
import json
import os
import re
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np

from . import _dtypes
from ._context import Outputs
from ._engine import Engine
from ._errors import Error
from ._reports import Memory
from ._runtime import Runtime, _limit

try:
    import pydantic
    import ray
    import safetensors.numpy
    from ray import serve
    from starlette.requests import Request
    from starlette.responses import Response
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"snugrt.ray needs {error.name}: pip install 'snugrt[ray]'", name=error.name
    ) from error

__all__ = ["ReplicaReport", "Settings", "application"]

_Result = TypeVar("_Result")

_SUFFIXES = (".onnx", ".snug")
_BINARY = "application/octet-stream"
_HTTP_STATUSES = {"invalid_argument": 400, "not_found": 404, "out_of_memory": 503}


class Settings(pydantic.BaseModel, extra="forbid", frozen=True):
    """The `args` of a Serve config file. All but `replicas` describe one replica."""

    repository: Path
    replicas: pydantic.PositiveInt = 1
    gpus: float = pydantic.Field(0, ge=0, le=1)
    cpus: pydantic.NonNegativeFloat = 1
    device: str | None = None
    budget: int | str | None = None
    precision: Literal["fp32", "tf32", "fp16", "bf16"] | None = None
    cache_dir: Path | None = None
    models_per_replica: pydantic.PositiveInt | None = None
    requests_per_replica: pydantic.PositiveInt = 8
    body_limit: int | str = "64MiB"

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not self.repository.is_absolute():
            raise ValueError(
                f"repository is {self.repository}: expected the same absolute path on every node"
            )
        try:
            _limit("budget", self.budget)
            _limit("body_limit", self.body_limit)
        except Error as error:
            raise ValueError(str(error)) from None
        return self


@dataclass(frozen=True)
class ReplicaReport:
    """Where a replica runs, and what it holds now."""

    node: str  # Ray's id for it
    process: int
    device: str
    models: tuple[str, ...]
    memory: Memory


def application(settings: Settings) -> serve.Application:
    """Builds the application, whose one deployment is named "snug"."""
    multiplexed = serve.multiplexed(max_num_models_per_replica=settings.models_per_replica or -1)

    # Ray takes the limit where the method is defined, so each application has its own class.
    class Snug(_Replica):
        @multiplexed  # type: ignore[untyped-decorator]
        async def _multiplexed(self, name: str) -> _Loaded:
            return await self._load(name)

    deployment: Any = serve.deployment(
        name="snug",
        num_replicas=settings.replicas,
        max_ongoing_requests=settings.requests_per_replica,
        ray_actor_options={"num_cpus": settings.cpus, "num_gpus": settings.gpus},
    )(Snug)
    built: serve.Application = deployment.bind(settings)
    return built


def _find_model(repository: Path, name: str) -> Path:
    """The name is only compared with the folder's entries, so it is never read as a path."""
    entries = {entry.name: entry for entry in repository.iterdir()}
    files = [entries[name + suffix] for suffix in _SUFFIXES if name + suffix in entries]
    if name in entries and entries[name].is_dir():
        versions = [
            entry
            for entry in entries[name].iterdir()
            if re.fullmatch("0|[1-9][0-9]*", entry.name) and entry.is_dir()
        ]
        if versions:
            latest = max(versions, key=lambda version: int(version.name))
            files += [latest / f"model{suffix}" for suffix in _SUFFIXES]
    for file in files:
        if file.is_file():
            if not file.resolve().is_relative_to(repository.resolve()):
                raise Error("its file is a link that leads out of the repository", "not_found")
            return file
    raise Error("the repository has no such model", "not_found")


def _to_array(name: str, values: object, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Refuses what NumPy would convert in silence, such as 1.5 to 1 or null to NaN."""
    kinds = {bool} if dtype.kind == "b" else {int} if dtype.kind in "iu" else {int, float}
    try:
        items = np.array(values, object)
        if set(map(type, items.ravel())) <= kinds:
            with np.errstate(over="raise"):
                return items.astype(dtype)
    except (ArithmeticError, ValueError):
        pass
    raise Error(f"input {name!r}: expected evenly nested lists of values that fit {dtype}")


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise Error("the body gives an input twice")
    return members


def _run_json(body: bytes, engine: Engine) -> bytes:
    try:
        given = json.loads(body, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Error(f"the body is not JSON ({error}); safetensors go as {_BINARY}") from None
    types = {port.name: _dtypes.numpy_dtype(port.dtype) for port in engine.inputs}
    if not isinstance(given, dict) or given.keys() != types.keys():
        raise Error(f"expected a JSON object with exactly the inputs {list(types)}")
    outputs = engine.run({name: _to_array(name, given[name], types[name]) for name in types})
    lists = {name: np.asarray(array).tolist() for name, array in outputs.items()}
    try:
        return json.dumps(lists, allow_nan=False).encode()
    except ValueError:
        raise Error("an output is infinite or NaN, which JSON lacks: send safetensors") from None


def _run_safetensors(body: bytes, engine: Engine) -> bytes:
    try:
        inputs = safetensors.numpy.load(body)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise Error(f"the body is not safetensors that NumPy can hold: {error}") from None
    outputs = engine.run(inputs)
    return safetensors.numpy.save({name: np.asarray(array) for name, array in outputs.items()})


def _run_arrays(inputs: Mapping[str, Any], engine: Engine) -> Outputs:
    return engine.run(inputs, location="host")


def _naming(name: str, work: Callable[..., _Result], *arguments: object) -> _Result:
    """Calls `work`. Its failure names the model, and keeps no engine alive by a traceback."""
    try:
        return work(*arguments)
    except (Error, OSError) as error:
        del arguments
        traceback.clear_frames(error.__traceback__)
        message = f"model {name!r}: {error}"
        if isinstance(error, Error):
            raise type(error)(message, error.status) from None
        raise Error(message, "io_error") from None


class _Loaded:
    """A model as the multiplexer holds it, which unloads it by calling `__del__` on a thread."""

    def __init__(self, name: str, engine: Engine, engines: dict[str, Engine]) -> None:
        self._name = name
        self._engines: dict[str, Engine] | None = engines
        engines[name] = engine

    def __del__(self) -> None:
        engines, self._engines = self._engines, None
        if engines is not None:
            del engines[self._name]


class _Replica:
    """One runtime and the models loaded into it.

    Only `_engines` and the work handed to threads refer to an engine. So a request in flight
    outlives its model's unloading, and the event loop never waits for an engine's release.
    """

    def __init__(self, settings: Settings) -> None:
        if not settings.repository.is_dir():
            raise Error(f"the repository {settings.repository} is not a folder", "not_found")
        # Ray's grant counts, because a config file may override the deployment's resources.
        context: Any = ray.get_runtime_context()
        granted = context.get_assigned_resources()
        self._settings = settings
        self._runtime = Runtime(
            settings.device or ("cuda" if granted.get("GPU") else "cpu"),
            threads=max(1, int(granted.get("CPU", 1))),
            budget=settings.budget,
            cache_dir=settings.cache_dir,
        )
        self._engines: dict[str, Engine] = {}
        self._sound: set[str] = set()
        self._checking = asyncio.Lock()
        self._threads = ThreadPoolExecutor(settings.requests_per_replica, "snug")

    async def __call__(self, request: Request | Mapping[str, Any]) -> Response | Outputs:
        """Answers an HTTP request, or a handle's call with a dict of arrays."""
        if not isinstance(request, Request):
            return await self._run(partial(_run_arrays, request))
        if request.method != "POST":
            return _refusal(405, f"the method is {request.method}: expected POST")
        limit = _limit("body_limit", self._settings.body_limit)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                return _refusal(413, f"the body is larger than body_limit, {limit} bytes")
        binary = request.headers.get("content-type", "").lower().startswith(_BINARY)
        try:
            answer = await self._run(
                partial(_run_safetensors if binary else _run_json, bytes(body))
            )
        except Error as error:
            return _refusal(_HTTP_STATUSES.get(error.status, 500), str(error))
        return Response(answer, media_type=_BINARY if binary else "application/json")

    async def report(self) -> ReplicaReport:
        """What `handle.broadcast("report")` gives for each replica."""
        memory = await asyncio.to_thread(self._runtime.memory)
        node = ray.get_runtime_context().get_node_id()
        models = tuple(sorted(self._engines))
        return ReplicaReport(node, os.getpid(), self._runtime.device.name, models, memory)

    async def check_health(self) -> None:
        """Ray calls this periodically, and replaces a replica whose device is lost."""
        await asyncio.to_thread(self._runtime.check_health)

    async def _run(self, work: Callable[[Engine], _Result]) -> _Result:
        name = serve.get_multiplexed_model_id()
        if not name:
            raise Error(
                "no model is named: set the header serve_multiplexed_model_id, or the handle's "
                "option multiplexed_model_id"
            )
        # Ray's metrics would raise when it unloads the model, in another model's request.
        if not name.isascii():
            raise Error(f"the model's name is {name!r}: Ray takes only ASCII")
        await self._check(name)
        await self._multiplexed(name)
        return await self._start(name, work, self._engines[name])

    async def _check(self, name: str) -> None:
        """Ray unloads a model before it loads another. A broken or absent one must not cause it."""
        if name in self._sound:
            return
        async with self._checking:
            if name not in self._sound:
                await self._start(name, self._read, name)
                self._sound.add(name)

    async def _multiplexed(self, name: str) -> _Loaded:
        """`_load` behind Ray's multiplexer, which `application` supplies."""
        raise NotImplementedError

    async def _load(self, name: str) -> _Loaded:
        try:
            return _Loaded(name, await self._start(name, self._open, name), self._engines)
        except Error:
            self._sound.discard(name)
            raise

    def _read(self, name: str) -> None:
        self._open(name, deferred=True)

    def _open(self, name: str, deferred: bool = False) -> Engine:
        file = _find_model(self._settings.repository, name)
        return self._runtime.load(file, precision=self._settings.precision, deferred=deferred)

    def _start(
        self, name: str, work: Callable[..., _Result], *arguments: object
    ) -> asyncio.Future[_Result]:
        return asyncio.wrap_future(self._threads.submit(_naming, name, work, *arguments))


def _refusal(status: int, cause: str) -> Response:
    return Response(json.dumps({"error": cause}), status, media_type="application/json")
