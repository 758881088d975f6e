"""The memory promises under load: the budget, sharing, profiles, tight plans and long runs."""

import argparse
import math
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np

import snugrt
from bench.fleet import answers, cases, rounds
from bench.fleet.cases import MIB
from bench.fleet.monitor import Mark, Trace, observe
from bench.timing import median_milliseconds

SMALL_MODELS = ("resnet18", "mobilenet_v2", "mobilenet_v3_small", "squeezenet1_1")
BUDGET = 1 << 30


def open_runtime(arguments: argparse.Namespace, budget: int | None = None) -> snugrt.Runtime:
    return snugrt.Runtime(
        arguments.device, budget=budget, cache_dir=arguments.cache_dir, idle_timeout=math.inf
    )


def load(
    runtime: snugrt.Runtime,
    arguments: argparse.Namespace,
    name: str,
    profiles: list[dict[str, list[cases.Shape]]] | None = None,
) -> snugrt.Engine:
    path = cases.model_path(arguments.folder, name)
    return runtime.load(path, precision="fp16", profiles=profiles)


class WarmRequest:
    """A model's usual request with its tensors on the device, tuned and replaying."""

    def __init__(
        self,
        runtime: snugrt.Runtime,
        engine: snugrt.Engine,
        arguments: argparse.Namespace,
        name: str,
    ) -> None:
        shape = cases.usual_shape(name)
        self._name = name
        self._expected = answers.reference(arguments.folder, name, shape)
        self.run = rounds.device_context(runtime, engine, cases.request(shape)).run
        rounds.warm_up(engine, self.run)

    def check(self) -> None:
        answers.require_close(self._name, answers.on_host(self.run()), self._expected, "fp16")


def budget(mark: Mark, arguments: argparse.Namespace) -> str:
    runtime = open_runtime(arguments, BUDGET)
    mark("start")
    engines = rounds.load_fleet(runtime, arguments, "fp16")
    shapes = {name: cases.usual_shape(name) for name in engines}
    expected = {name: answers.reference(arguments.folder, name, shapes[name]) for name in engines}

    def client(seed: int) -> int:
        names = random.Random(seed).sample(2 * list(engines), 2 * len(engines))
        for name in names:
            answer = engines[name].run(cases.equal_rows(shapes[name]))
            answers.require_close(name, answer, expected[name], "fp16")
        return len(names)

    with ThreadPoolExecutor(8) as pool:
        requests = sum(pool.map(client, range(8)))
    mark("end")
    evictions = sum(engine.stats().evictions for engine in engines.values())
    for engine in engines.values():
        engine.evict()
    runtime.trim()
    mark("emptied")
    return (
        f"{requests} right answers to 8 threads with {evictions} evictions; Snug counts a peak of "
        f"{runtime.memory().peak / MIB:.0f} MiB (budget: {BUDGET // MIB})"
    )


def eviction(mark: Mark, arguments: argparse.Namespace) -> str:
    runtime = open_runtime(arguments)
    engine = load(runtime, arguments, "resnet50")
    request = WarmRequest(runtime, engine, arguments, "resnet50")
    times = []
    for _ in range(60):
        engine.evict()
        if runtime.memory().weights != 0:
            raise ValueError("the weights are still on the device")
        start = time.perf_counter()
        request.run()
        times.append(time.perf_counter() - start)
    request.check()
    warm = median_milliseconds({"warm": request.run})["warm"]
    return f"resnet50 answers in {median(times) * 1000:.2f} ms (target: 1.7), {warm:.2f} when warm"


def _throughput(requests: list[WarmRequest], threads: int, seconds: float = 0.5) -> float:
    """Requests a second, with the models dealt out among the threads."""

    def client(first: int) -> int:
        count = 0
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            for request in requests[first::threads]:
                request.run()
                count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(client, range(threads))) / seconds


def sharing(mark: Mark, arguments: argparse.Namespace) -> str:
    shared = open_runtime(arguments)
    engines = rounds.load_fleet(shared, arguments, "fp16")
    requests = {name: WarmRequest(shared, engines[name], arguments, name) for name in engines}
    own = open_runtime(arguments)
    alone = WarmRequest(own, load(own, arguments, "resnet50"), arguments, "resnet50")
    times = median_milliseconds({"shared": requests["resnet50"].run, "alone": alone.run}, 0.6)

    small = [requests[name] for name in SMALL_MODELS]
    _throughput(small, 4, 0.1)
    one, four = _throughput(small, 1), _throughput(small, 4)
    for request in (alone, *requests.values()):
        request.check()
    return (
        f"resnet50 takes {times['shared']:.3f} ms among {len(engines)} models and "
        f"{times['alone']:.3f} alone, {times['shared'] / times['alone'] - 1:+.1%} (target: 3%); "
        f"four threads serve {four:.0f} a second and one {one:.0f}, {four / one:.2f}x (target: 2)"
    )


def profiles(mark: Mark, arguments: argparse.Namespace) -> str:
    usual: cases.Shape = (1, 3, 224, 224)
    middle: cases.Shape = (4, 3, 512, 512)
    huge: cases.Shape = (64, 3, 4096, 4096)
    two: list[dict[str, list[cases.Shape]]] = [
        {"image": [(1, 3, 64, 64), usual, usual]},
        {"image": [usual, usual, middle]},
    ]
    three = [*two, {"image": [middle, middle, huge]}]
    requests = {}
    held = {}
    for label, given in (("two", two), ("three", three)):
        runtime = open_runtime(arguments)
        engine = load(runtime, arguments, "resnet50", given)
        requests[label] = WarmRequest(runtime, engine, arguments, "resnet50")
        requests[label].check()
        held[label] = runtime.memory().total / MIB
        mark(label)
    times = median_milliseconds({label: request.run for label, request in requests.items()}, 0.6)
    return (
        f"a third profile of {engine.memory(2).scratch / MIB:,.0f} MiB takes resnet50 from "
        f"{held['two']:.0f} to {held['three']:.0f} MiB, and from {times['two']:.3f} to "
        f"{times['three']:.3f} ms"
    )


def plans(mark: Mark, arguments: argparse.Namespace) -> str:
    excesses = []
    for name, engine in rounds.load_fleet(open_runtime(arguments), arguments, "fp16").items():
        for shape in (cases.usual_shape(name), cases.large_shape(name)):
            need = engine.memory_for({"image": shape})
            excesses.append((need.scratch / need.live - 1, name))
    loosest = ", ".join(f"{name} {excess:.2%}" for excess, name in sorted(excesses)[:-4:-1])
    return f"the loosest of {len(excesses)}, above their live bytes (target: 2%): {loosest}"


def _in_tenths(mark: Mark, runtime: snugrt.Runtime, count: int, step: Callable[[], object]) -> None:
    for tenth in range(1, 11):
        for _ in range(count // 10):
            step()
        runtime.trim()
        mark(f"{tenth}0%")


def shapes(mark: Mark, arguments: argparse.Namespace) -> str:
    runtime = open_runtime(arguments)
    engine = load(runtime, arguments, "squeezenet1_1")
    picture = cases.pictures((2, 3, arguments.side, arguments.side))
    generator = random.Random(0)

    def request() -> None:
        height, width = (generator.randint(32, arguments.side) for _ in range(2))
        rows = generator.randint(1, 2)
        if not np.isfinite(
            engine.run({"image": picture[:rows, :, :height, :width]})["logits"]
        ).all():
            raise ValueError(f"the answer at {height}x{width} is not finite")

    _in_tenths(mark, runtime, arguments.requests, request)
    return (
        f"{arguments.requests} requests to squeezenet1_1 built {engine.stats().plans_built} plans"
    )


def reloads(mark: Mark, arguments: argparse.Namespace) -> str:
    runtime = open_runtime(arguments)
    name = "mobilenet_v3_small"

    def serve() -> None:
        WarmRequest(runtime, load(runtime, arguments, name), arguments, name).check()

    _in_tenths(mark, runtime, 200, serve)
    return f"200 loads, runs and unloads of {name}"


TRIALS = {
    trial.__name__: trial for trial in (budget, eviction, sharing, profiles, plans, shapes, reloads)
}


def outside_view(trace: Trace, gpu: bool) -> list[str]:
    lines = []
    for measure in ("gpu_mib", "host_mib") if gpu else ("host_mib",):
        marks = ", ".join(f"{name} {getattr(at, measure):.0f}" for name, at in trace.marks.items())
        peak = max(getattr(sample, measure) for sample in trace.samples)
        lines.append(
            f"    {measure.removesuffix('_mib')} MiB from outside: peak {peak:.0f}; {marks}"
        )
    return lines if trace.marks else []


def main() -> None:
    parser = cases.fleet_parser(__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--requests", type=int, default=10_000, help="of random shapes")
    parser.add_argument("--side", type=int, default=256, help="the longest of those shapes")
    parser.add_argument("--loaders", type=int, default=1, help="threads that load the models")
    parser.add_argument("--cache-dir")
    arguments = parser.parse_args()
    gpu = arguments.device == "cuda"
    failed = False
    for name in arguments.trials:
        try:
            trace = observe(TRIALS[name], arguments, gpu=gpu)
        except RuntimeError as error:
            print(f"{name}: failed: {error}", flush=True)
            failed = True
            continue
        heading = f"{name} ({trace.samples[-1].seconds:.0f} s): {trace.result}"
        print(heading, *outside_view(trace, gpu), sep="\n", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
