"""One day of the fleet, for each contender: load, usual requests, large ones, then give back.

Each sets the marks "loaded", "usual", "large" and "trimmed".
"""

import argparse
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import snugrt
from bench.fleet import answers, cases
from bench.fleet.monitor import Mark

# Enough for Snug to take a shape as recurring.
USUAL_REPEATS = 5


def large_shape(arguments: argparse.Namespace, name: str) -> cases.Shape:
    batch, *rest = cases.large_shape(name)
    return min(batch, arguments.largest_batch), *rest


def load_fleet(
    runtime: snugrt.Runtime, arguments: argparse.Namespace, precision: str
) -> dict[str, snugrt.Engine]:
    def load(name: str) -> snugrt.Engine:
        return runtime.load(cases.model_path(arguments.folder, name), precision=precision)

    with ThreadPoolExecutor(arguments.loaders) as pool:
        return dict(zip(arguments.names, pool.map(load, arguments.names), strict=True))


def device_context(
    runtime: snugrt.Runtime, engine: snugrt.Engine, request: cases.Request
) -> snugrt.Context:
    """A request with its tensors on the device. Outputs whose size is known are bound."""
    shapes = engine.plan({name: array.shape for name, array in request.items()}).output_shapes
    outputs = {
        port.name: runtime.empty(shapes[port.name], port.dtype)
        for port in engine.outputs
        if port.name in shapes
    }
    return engine.context(
        {name: runtime.to_device(array) for name, array in request.items()}, outputs
    )


def warm_up(engine: snugrt.Engine, run: Callable[[], object]) -> None:
    """Repeats a request until it is tuned and replays as a graph."""
    for _ in range(2):
        for _ in range(USUAL_REPEATS):
            run()
        engine.wait_tuned()


def snug(mark: Mark, arguments: argparse.Namespace) -> dict[str, Any]:
    """Requests come from host arrays, so their staging counts too."""
    precision = "fp32" if arguments.device == "cpu" else "fp16"
    runtime = snugrt.Runtime(
        device=arguments.device, cache_dir=arguments.cache_dir, idle_timeout=math.inf
    )
    engines = load_fleet(runtime, arguments, precision)
    mark("loaded")
    for name, engine in engines.items():
        shape = cases.usual_shape(name)
        run = partial(engine.run, cases.equal_rows(shape))
        if arguments.device != "cpu":
            warm_up(engine, run)
        answer = run()
        expected = answers.reference(arguments.folder, name, shape)
        answers.require_close(name, answer, expected, precision)
    mark("usual")
    for name, engine in engines.items():
        answer = engine.run(cases.equal_rows(large_shape(arguments, name)))
        if "logits" in answer:
            last, first = ({"logits": answer["logits"][row]} for row in (-1, 0))
            answers.require_close(f"{name}'s last row", last, first, precision)
    answer.clear()
    mark("large")
    runtime.trim()
    mark("trimmed")
    replaying = sum(engine.stats().replays > 0 for engine in engines.values())
    return {"weights, MiB": runtime.memory().weights // cases.MIB, "models replayed": replaying}


def _pytorch(mark: Mark, arguments: argparse.Namespace, graphs: bool) -> None:
    """Detectors cannot be captured, so they always run eagerly."""
    import torch

    from bench.fleet import networks

    with torch.device("cuda"):
        models = {name: networks.on_gpu(networks.skeleton(name)) for name in arguments.names}
    torch.cuda.empty_cache()
    mark("loaded")
    captured = []
    for phase in ("usual", "large"):
        for name, model in models.items():
            shape = cases.usual_shape(name) if phase == "usual" else large_shape(arguments, name)
            batch = networks.on_gpu(torch.from_numpy(cases.equal_rows(shape)["image"]))
            if graphs and name not in cases.DETECTORS:
                graph, output = networks.capture(model, [batch])
                graph.replay()
                captured.append((graph, batch, output))
            else:
                with torch.no_grad():
                    model(batch)
            torch.cuda.synchronize()
        mark(phase)
    torch.cuda.empty_cache()
    mark("trimmed")


def pytorch_eager(mark: Mark, arguments: argparse.Namespace) -> None:
    _pytorch(mark, arguments, graphs=False)


def pytorch_graphs(mark: Mark, arguments: argparse.Namespace) -> None:
    _pytorch(mark, arguments, graphs=True)


def onnx_runtime(mark: Mark, arguments: argparse.Namespace) -> None:
    """With its default settings, under which nothing is given back."""
    import onnxruntime

    sessions = {
        name: onnxruntime.InferenceSession(
            cases.model_path(arguments.folder, name), providers=["CPUExecutionProvider"]
        )
        for name in arguments.names
    }
    mark("loaded")
    for name, session in sessions.items():
        session.run(None, cases.equal_rows(cases.usual_shape(name)))
    mark("usual")
    for name, session in sessions.items():
        session.run(None, cases.equal_rows(large_shape(arguments, name)))
    mark("large")
    mark("trimmed")
