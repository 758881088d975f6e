"""Times Snug on the CPU beside ONNX Runtime and any OpenVINO, in fp32 on the same threads.

They take short turns in one process, and a speed-up is the median over the rounds of the ratio
within a round, so a machine whose speed drifts treats them alike. Every timed answer is checked.
The zoo's models run at the sizes of small_zoo.py, and are exported when they are first needed.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from operator import truediv
from pathlib import Path

import numpy as np
import onnxruntime

import snugrt
from bench import small_zoo
from bench.fleet import answers, cases

MODELS = "resnet50 mobilenet_v3_large efficientnet_b0 convnext_tiny vit_b_32 densenet121".split()
LEAST_ROUNDS = 5
TURN_SECONDS = 0.03
LONG_RUN_SECONDS = 0.25
GLANCE_SECONDS = 0.012  # longer than a tick of the scheduler, which updates process_time
MOST_GLANCES = 100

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


def wait_for_idle_threads() -> None:
    """A runtime's threads spin for a while after a run, which must not count against the next."""
    for _ in range(MOST_GLANCES):
        before = time.process_time()
        time.sleep(GLANCE_SECONDS)
        if time.process_time() - before < GLANCE_SECONDS / 10:
            return
    sys.exit("threads keep spinning between turns; is OMP_WAIT_POLICY set to active?")


def take_turn(who: str, runner: Runner, expected: answers.Answer) -> float:
    """The median milliseconds of a run. The first only wakes the threads and warms the caches,
    unless it is so long that this makes no difference."""
    wait_for_idle_threads()
    start = time.perf_counter()
    found = [runner()]
    first = time.perf_counter() - start
    times = [first] if first > LONG_RUN_SECONDS else []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        found.append(runner())
        times.append(time.perf_counter() - start)
    for answer in found:
        answers.require_close(who, answer, expected, "fp32")
    return statistics.median(times) * 1e3


def race(runners: dict[str, Runner], seconds: float) -> dict[str, list[float]]:
    """Each runner's milliseconds in every round. The order of turns alternates."""
    expected = runners["ONNX Runtime"]()
    times: dict[str, list[float]] = {who: [] for who in runners}
    order = list(runners)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times["Snug"]) < LEAST_ROUNDS:
        for who in order:
            times[who].append(take_turn(who, runners[who], expected))
        order.reverse()
    return times


def in_any_order(runner: Runner) -> Runner:
    """For a detector whose untrained queries all but tie, so that rounding swaps their rows."""
    return lambda: {name: np.sort(array, axis=1) for name, array in runner().items()}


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
    if name in small_zoo.SIZES:
        path = small_zoo.model_path(arguments.folder, name)
        request = cases.request((1, 3, *small_zoo.SIZES[name]))
    else:
        path = cases.model_path(arguments.folder, name)
        request = cases.request((arguments.batch, *cases.usual_shape(name)[1:]))
    threads = runtime.device.threads
    engine = runtime.load(path, precision="fp32")
    runners: dict[str, Runner] = {"Snug": lambda: engine.run(request)}
    runners["ONNX Runtime"] = onnx_runtime(path, request, threads)
    if find_spec("openvino") and not arguments.no_openvino:
        runners["OpenVINO"] = open_vino(path, request, threads)
    if name == "rt_detr_r50":
        runners = {who: in_any_order(runner) for who, runner in runners.items()}
    times = race(runners, arguments.seconds)
    ours = times.pop("Snug")
    gains = {who: statistics.median(map(truediv, theirs, ours)) for who, theirs in times.items()}
    peers = "".join(
        f"   {who} {statistics.median(times[who]):7.2f} {gain:5.2f}x" for who, gain in gains.items()
    )
    print(f"{name:30}Snug {statistics.median(ours):7.2f} ms{peers}", flush=True)
    if arguments.kernels:
        print_kernels(engine, request)
    return gains


def main() -> None:
    parser = cases.fleet_parser(__doc__, MODELS)
    parser.epilog = (
        "Target against ONNX Runtime: 1.15x in the geometric mean, none below 0.9x; "
        "and 1x on the zoo."
    )
    parser.add_argument("--zoo", action="store_true", help="the zoo's twelve models instead")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10, help="for each model and thread count")
    parser.add_argument("--kernels", action="store_true", help="also list Snug's time by kernel")
    parser.add_argument("--no-openvino", action="store_true", help="even if it is installed")
    arguments = parser.parse_args()
    names = list(small_zoo.SIZES) if arguments.zoo else arguments.names
    if arguments.batch != 1 and small_zoo.SIZES.keys() & names:
        parser.error("the zoo's models take one picture")
    for threads in arguments.threads:
        runtime = snugrt.Runtime(device="cpu", threads=threads)
        print(f"{runtime.device.description}; ONNX Runtime {onnxruntime.__version__}")
        rows = [measure(runtime, name, arguments) for name in names]
        for who in rows[0]:
            mean = statistics.geometric_mean(row[who] for row in rows)
            print(f"against {who}: {mean:.2f}x in the geometric mean")


if __name__ == "__main__":
    main()
