"""Times each operator alone: beside ONNX Runtime on the CPU, and beside eager PyTorch on the GPU.

Every answer is checked against ONNX Runtime's, or where that lacks the operator against PyTorch's.
On the CPU a time is the least processor time of a
request on one thread. On the GPU it is the median time of a request with tensors on the device,
from the call until its results are complete.
"""

import argparse
import math
import re
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as failures

import snugrt
from bench.fleet import answers
from bench.fleet.cases import Array
from bench.operators.cases import UNTIMED, Case, Weight, every_case
from bench.timing import median_milliseconds

MOST_RATIO = 3
LEAST_ROUNDS = 5  # the first few may touch fresh pages
MOST_ROUNDS = 20

Runners = dict[str, Callable[[], object]]


def least_processor_milliseconds(runners: Runners, seconds: float) -> dict[str, float]:
    least = dict.fromkeys(runners, math.inf)
    end = time.process_time() + seconds
    for turn in range(MOST_ROUNDS):
        for who, run in runners.items():
            start = time.process_time()
            run()
            least[who] = min(least[who], 1e3 * (time.process_time() - start))
        if turn + 1 >= LEAST_ROUNDS and time.process_time() > end:
            break
    return least


def eager_arguments(case: Case) -> list[Any]:
    import torch

    given = [item for item in case.arguments if item is not None]
    return [torch.tensor(item.array if isinstance(item, Weight) else item) for item in given]


def eager_answer(case: Case) -> list[Array]:
    import torch

    answer = case.eager(torch, *eager_arguments(case))
    return [tensor.numpy() for tensor in (answer if isinstance(answer, tuple) else [answer])]


def gpu_runners(case: Case, engine: snugrt.Engine) -> Runners:
    import torch

    tensors = [tensor.cuda() for tensor in eager_arguments(case)]
    feed = {name: torch.tensor(array).cuda() for name, array in case.feed.items()}

    stream = torch.cuda.current_stream()
    # Snug's outputs follow its inputs, of which some cases have none.
    location: Literal["device"] | None = None if feed else "device"
    return {
        "Snug": lambda: engine.run(feed, location=location),
        "peer": lambda: (case.eager(torch, *tensors), stream.synchronize()),
    }


def open_session(case: Case) -> Any:
    """None if ONNX Runtime lacks the operator."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(case.model(), options, ["CPUExecutionProvider"])
    except (failures.Fail, failures.InvalidGraph, failures.NotImplemented):
        return None


def check(case: Case, found: Iterable[Array], wanted: Iterable[Array]) -> None:
    for actual, expected in zip(found, wanted, strict=True):
        # A quantised result may round the other way at a tie.
        tolerance = 1e-3 if expected.dtype == np.uint8 else answers.TOLERANCES["fp32"]
        if case.is_random:
            actual, expected = (np.array([x.mean(), x.std()]) for x in (actual, expected))
            tolerance = 2e-2
        distance = answers.relative_l2(actual.astype(float), expected.astype(float))
        if distance > tolerance:
            sys.exit(f"{case.title} is {distance:.2g} from the expected answer")


def measure(runtime: snugrt.Runtime, case: Case, seconds: float) -> tuple[dict[str, float], str]:
    """The milliseconds of Snug and any peer, and Snug's kernels."""
    session = open_session(case)
    engine = runtime.load(case.model(), precision="fp32")
    wanted = session.run(None, case.feed) if session else eager_answer(case)
    check(case, answers.on_host(engine.run(case.feed)).values(), wanted)
    kernels = ", ".join(dict.fromkeys(it.kernel for it in engine.context(case.feed).time_kernels()))
    if not runtime.device.is_host:
        return median_milliseconds(gpu_runners(case, engine), seconds), kernels
    runners: Runners = {"Snug": lambda: engine.run(case.feed)}
    if session is not None:
        runners["peer"] = lambda: session.run(None, case.feed)
    return least_processor_milliseconds(runners, seconds), kernels


def operators_without_a_case(cases: list[Case]) -> list[str]:
    """The manual's table of operators is generated from the registry."""
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    listed = {
        name for row in re.findall(r"^\| [A-Z] \| (.*) \|$", page, re.M) for name in row.split(", ")
    }
    return sorted(
        listed - {case.operator for case in cases} - set(" ".join(UNTIMED.values()).split())
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("operators", nargs="*", help="default: all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each case")
    arguments = parser.parse_args()
    cases = list(every_case())
    chosen = [case for case in cases if case.operator in (arguments.operators or [case.operator])]
    if unknown := set(arguments.operators) - {case.operator for case in chosen}:
        parser.error(f"there is no case for {', '.join(sorted(unknown))}")
    runtime = snugrt.Runtime(arguments.device, threads=1, cache=False)
    peer = "ONNX Runtime" if runtime.device.is_host else "PyTorch"
    print(f"{runtime.device.description}, in fp32\n")
    print(f"| case | Snug, ms | {peer} | ratio | kernels |\n|---|---|---|---|---|")
    ratios = []
    for case in chosen:
        times, kernels = measure(runtime, case, arguments.seconds)
        versus = "| |"
        if "peer" in times:
            ratios.append((times["Snug"] / times["peer"], case.operator))
            versus = f"{times['peer']:.3f} | {ratios[-1][0]:.2f} |"
        print(f"| {case.title[:80]} | {times['Snug']:.3f} | {versus} {kernels} |", flush=True)
    slow = [name for ratio, name in sorted(ratios, reverse=True) if ratio > MOST_RATIO]
    print(f"\n{len(slow)} of {len(ratios)} cases take more than {MOST_RATIO} times {peer}'s time.")
    print(f"Slowest first: {', '.join(dict.fromkeys(slow)) or 'none'}.")
    for reason, names in UNTIMED.items():
        print(f"Not timed, since {reason}: {', '.join(names.split())}.")
    if missing := operators_without_a_case(cases):
        sys.exit(f"There is no case for {', '.join(missing)}.")


if __name__ == "__main__":
    main()
