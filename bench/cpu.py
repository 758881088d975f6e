"""Times Snug on the CPU beside ONNX Runtime and any OpenVINO, in fp32 on the same threads.

They take turns in one process, so a busy machine slows them all. Every timed answer is checked.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import onnxruntime

import snugrt
from bench.fleet import answers, cases

MODELS = "resnet50 mobilenet_v3_large efficientnet_b0 convnext_tiny vit_b_32 densenet121".split()
RUNS_PER_TURN = 3
# A runtime's threads spin for a while after a run, which must not count against the next.
PAUSE_SECONDS = 0.06

Runner = Callable[[], answers.Answer]


def onnx_runtime(path: Path, request: cases.Request, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, request), strict=True))


def open_vino(path: Path, request: cases.Request, threads: int) -> Runner:
    # Importing OpenVINO would otherwise report to Intel.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in request.items()})
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    options |= {"ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(model, "CPU", options)
    return lambda: {port.any_name: array for port, array in compiled(request).items()}


def race(runners: dict[str, Runner], seconds: float, threads: int) -> dict[str, float]:
    """The median milliseconds of each runner. The first run of a turn only warms the caches."""
    expected = runners["ONNX Runtime"]()
    times: dict[str, list[float]] = {who: [] for who in runners}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or not times["Snug"]:
        for who, runner in runners.items():
            time.sleep(PAUSE_SECONDS if threads > 1 else 0)
            runner()
            for _ in range(RUNS_PER_TURN):
                start = time.perf_counter()
                answer = runner()
                times[who].append((time.perf_counter() - start) * 1e3)
                answers.require_close(who, answer, expected, "fp32")
    return {who: statistics.median(samples) for who, samples in times.items()}


def print_kernels(engine: snugrt.Engine, request: cases.Request) -> None:
    context = engine.context(request)
    totals: Counter[str] = Counter()
    for samples in zip(*(context.time_kernels() for _ in range(5)), strict=True):
        median = statistics.median(sample.microseconds for sample in samples)
        totals[f"{samples[0].op} ({samples[0].kernel})"] += round(median)
    for kernel, microseconds in totals.most_common():
        print(f"    {kernel:<40}{microseconds / 1e3:9.2f}")


def measure(runtime: snugrt.Runtime, name: str, arguments: argparse.Namespace) -> dict[str, float]:
    """Prints the model's row, and gives the speed-up over each peer."""
    path = cases.model_path(arguments.folder, name)
    threads = runtime.device.threads
    engine = runtime.load(path, precision="fp32")
    request = cases.request((arguments.batch, *cases.usual_shape(name)[1:]))
    runners: dict[str, Runner] = {"Snug": lambda: engine.run(request)}
    runners["ONNX Runtime"] = onnx_runtime(path, request, threads)
    if find_spec("openvino") and not arguments.no_openvino:
        runners["OpenVINO"] = open_vino(path, request, threads)
    times = race(runners, arguments.seconds, threads)
    ours = times.pop("Snug")
    peers = "".join(f"   {who} {time:7.2f} {time / ours:5.2f}x" for who, time in times.items())
    print(f"{name:30}Snug {ours:7.2f} ms{peers}", flush=True)
    if arguments.kernels:
        print_kernels(engine, request)
    return {who: time / ours for who, time in times.items()}


def main() -> None:
    parser = cases.fleet_parser(__doc__, MODELS)
    parser.epilog = "Target against ONNX Runtime: 1.15x in the geometric mean, none below 0.9x."
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5, help="for each model and thread count")
    parser.add_argument("--kernels", action="store_true", help="also list Snug's time by kernel")
    parser.add_argument("--no-openvino", action="store_true", help="even if it is installed")
    arguments = parser.parse_args()
    for threads in arguments.threads:
        runtime = snugrt.Runtime(device="cpu", threads=threads)
        print(f"{runtime.device.description}; ONNX Runtime {onnxruntime.__version__}")
        rows = [measure(runtime, name, arguments) for name in arguments.names]
        for who in rows[0]:
            mean = statistics.geometric_mean(row[who] for row in rows)
            print(f"against {who}: {mean:.2f}x in the geometric mean")


if __name__ == "__main__":
    main()
