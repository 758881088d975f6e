"""Times quantised files on the CPU beside ONNX Runtime, and beside Snug on their fp32 originals.

The three take short turns in one process, and a ratio is the median over the rounds.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from operator import truediv
from pathlib import Path

import numpy as np
import onnxruntime

import snugrt
from bench.cpu import LEAST_ROUNDS, Runner, onnx_runtime, print_kernels, wait_for_idle_threads
from bench.fleet import cases
from bench.quantized.files import FORMS, quantized

MODELS = "resnet50 mobilenet_v2 vit_b_32 yolo_s".split()


def take_turn(runner: Runner, clock: Callable[[], float]) -> float:
    """Milliseconds. The first run only wakes the threads and warms the caches."""
    wait_for_idle_threads()
    runner()
    start = clock()
    runner()
    return (clock() - start) * 1e3


def race(runners: dict[str, Runner], seconds: float, threads: int) -> dict[str, list[float]]:
    """One thread is timed by its own clock, which other processes disturb less."""
    clock = time.thread_time if threads == 1 else time.perf_counter
    times: dict[str, list[float]] = {who: [] for who in runners}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times["Snug"]) < LEAST_ROUNDS:
        for who, runner in runners.items():
            times[who].append(take_turn(runner, clock))
    return times


def distance(runner: Runner, original: Runner) -> float:
    found, expected = (next(iter(run().values())) for run in (runner, original))
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def measure(runtime: snugrt.Runtime, source: Path, arguments: argparse.Namespace) -> None:
    request = cases.request((arguments.batch, *cases.usual_shape(source.stem)[1:]))
    original = runtime.load(source, precision="fp32")
    for form in arguments.forms:
        path = quantized(source, form, [request])
        engine = runtime.load(path, precision="fp32")
        runners: dict[str, Runner] = {
            "Snug": lambda engine=engine: engine.run(request),  # type: ignore[misc]
            "ONNX Runtime": onnx_runtime(path, request, runtime.device.threads),
            "fp32": lambda: original.run(request),
        }
        times = race(runners, arguments.seconds, arguments.threads)
        ours = times.pop("Snug")
        row = f"{source.stem:16}{form:10}Snug {statistics.median(ours):7.2f} ms"
        for who, theirs in times.items():
            gain = statistics.median(map(truediv, theirs, ours))
            row += f"   {who} {statistics.median(theirs):7.2f} {gain:5.2f}x"
        errors = [distance(runners[who], runners["fp32"]) for who in ("Snug", "ONNX Runtime")]
        print(f"{row}   from fp32: {errors[0]:.3f}, ONNX Runtime {errors[1]:.3f}", flush=True)
        if arguments.kernels:
            print_kernels(engine, request)


def main() -> None:
    parser = cases.fleet_parser(__doc__, MODELS)
    parser.epilog = "Target: 0.9x ONNX Runtime in every form, and 1x the fp32 original."
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5, help="for each model and form")
    parser.add_argument("--kernels", action="store_true", help="also list Snug's time by kernel")
    arguments = parser.parse_args()
    runtime = snugrt.Runtime(device="cpu", threads=arguments.threads)
    print(f"{runtime.device.description}; ONNX Runtime {onnxruntime.__version__}")
    for name in arguments.names:
        measure(runtime, cases.model_path(arguments.folder, name), arguments)


if __name__ == "__main__":
    main()
