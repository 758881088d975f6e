"""Times Snug against ONNX Runtime on the CPU, in fp32 and on the same number of threads.

    python -m bench.cpu FOLDER resnet50 vit_b_32 --threads 1 2

The two take turns in one process, so a busy machine slows both. Every timed answer is checked.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import snugrt
from bench.fleet.cases import pictures

TOLERANCE = 1e-4
RUNS_PER_TURN = 3
# Both runtimes' threads spin for a while after a run, which must not count against the other.
PAUSE_SECONDS = 0.06

Array = NDArray[np.float32]
Runner = Callable[[], list[Array]]


def peer_runner(path: Path, inputs: dict[str, Array], threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    return lambda: list(session.run(None, inputs))


def check(name: str, actual: list[Array], expected: list[Array]) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.shape != theirs.shape:
            sys.exit(f"{name}: an output is {ours.shape}, not {theirs.shape}")
        difference = np.sqrt(np.square(ours - theirs, dtype=np.float64).sum())
        size = np.sqrt(np.square(theirs, dtype=np.float64).sum())
        if not difference <= TOLERANCE * size:
            sys.exit(f"{name}: relative L2 {difference / size:.3g} is above {TOLERANCE:g}")


def race(name: str, ours: Runner, peer: Runner, seconds: float, threads: int) -> list[float]:
    """The median milliseconds of each runner. The first run of a turn only warms the caches."""
    expected = peer()
    times: dict[Runner, list[float]] = {ours: [], peer: []}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or not times[peer]:
        for runner, samples in times.items():
            time.sleep(PAUSE_SECONDS if threads > 1 else 0)
            runner()
            for _ in range(RUNS_PER_TURN):
                start = time.perf_counter()
                outputs = runner()
                samples.append((time.perf_counter() - start) * 1e3)
                check(name, outputs, expected)
    return [statistics.median(samples) for samples in times.values()]


def print_kernels(engine: snugrt.Engine, inputs: dict[str, Array]) -> None:
    context = engine.context(inputs)
    totals: Counter[str] = Counter()
    for samples in zip(*(context.time_kernels() for _ in range(5)), strict=True):
        median = statistics.median(sample.microseconds for sample in samples)
        totals[f"{samples[0].op} ({samples[0].kernel})"] += round(median)
    for kernel, microseconds in totals.most_common():
        print(f"    {kernel:<40}{microseconds / 1e3:9.2f}")


def measure(runtime: snugrt.Runtime, name: str, arguments: argparse.Namespace) -> None:
    path = arguments.folder / f"{name}.onnx"
    threads = runtime.device.threads
    engine = runtime.load(path, precision="fp32")
    shape = (arguments.batch, 3, arguments.size, arguments.size)
    inputs = {engine.inputs[0].name: pictures(shape)}
    ours, peer = race(
        name,
        lambda: [np.asarray(output) for output in engine.run(inputs).values()],
        peer_runner(path, inputs, threads),
        arguments.seconds,
        threads,
    )
    print(f"{name:<30}{ours:10.2f}{peer:10.2f}{peer / ours:9.2f}x", flush=True)
    if arguments.kernels:
        print_kernels(engine, inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Snug against ONNX Runtime on the CPU.")
    parser.add_argument("folder", type=Path, help="holds NAME.onnx for each name")
    parser.add_argument("names", nargs="+", help="models that take one batch of pictures")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--size", type=int, default=224, help="height and width")
    parser.add_argument("--seconds", type=float, default=5, help="for each model and thread count")
    parser.add_argument("--kernels", action="store_true", help="also list Snug's time by kernel")
    arguments = parser.parse_args()
    for name in arguments.names:
        if not (arguments.folder / f"{name}.onnx").is_file():
            parser.error(f"there is no {name}.onnx in {arguments.folder}")
    for threads in arguments.threads:
        runtime = snugrt.Runtime(device="cpu", threads=threads)
        print(f"{runtime.device.description}; ONNX Runtime {onnxruntime.__version__}")
        print(f"{'median ms':<30}{'Snug':>10}{'peer':>10}{'speed':>10}")
        for name in arguments.names:
            measure(runtime, name, arguments)


if __name__ == "__main__":
    main()
