"""Large pictures in small budgets, beside the same models with no budget.

Tensors are on the host, and pinned on a GPU. A budget is what a request has beyond the weights.
"""

import argparse
import math
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import snugrt
from bench.fleet import answers, cases, rounds
from bench.fleet.cases import MIB, Array
from bench.fleet.monitor import Mark, observe


class Case(NamedTuple):
    model: str
    side: int
    budget_mib: int
    peer_side: int  # of the picture that runs with no budget
    target: float | None = None  # for the ratio of their times per pixel
    strip: int | None = None  # columns that can run whole, if the picture cannot


CASES = {
    "unet": Case("unet", 4096, 512, 4096, 1.25),
    "unet_8k": Case("unet", 8192, 512, 1024, 1.5, strip=512),
    "esrgan": Case("esrgan", 2048, 512, 256, 1.5, strip=256),
    "resnet50": Case("resnet50", 16384, 512, 1024, 1.5),
    "efficientnet_b4": Case("efficientnet_b4", 4096, 256, 4096),
    "latent_decoder": Case("latent_decoder", 256, 1024, 256),
}
FLEET_BUDGET_MIB = 2400

HEADING = (
    f"{'':16}{'side':>6}{'budget':>7}{'peak':>6}{'first ms':>9}{'ms':>8}"
    f"{'peer side':>10}{'ms':>8}{'ratio':>6}{'target':>7}{'worst row':>10}"
)


def precision_of(arguments: argparse.Namespace) -> str:
    return "fp32" if arguments.device == "cpu" else "fp16"


def open_runtime(
    arguments: argparse.Namespace, budget: int | None, shrink_context: bool = False
) -> snugrt.Runtime:
    return snugrt.Runtime(
        arguments.device,
        budget=budget,
        cache_dir=arguments.cache_dir,
        idle_timeout=math.inf,
        shrink_context=shrink_context,
    )


def host_array(arguments: argparse.Namespace, shape: cases.Shape) -> Array:
    if arguments.device != "cuda":
        return np.empty(shape, np.float32)
    import torch

    array: Array = torch.empty(shape, pin_memory=True).numpy()
    return array


def picture(arguments: argparse.Namespace, side: int) -> Array:
    """Repeats a pattern whose sides are primes, so that no two bands are alike."""
    pattern = cases.pictures((1, 3, 509, 521))[..., np.arange(side) % 521]
    image = host_array(arguments, (1, 3, side, side))
    for top in range(0, side, pattern.shape[2]):
        rows = image[:, :, top : top + pattern.shape[2]]
        rows[...] = pattern[:, :, : rows.shape[2]]
    return image


class Timed:
    """A request that has run once, and then for some seconds more."""

    def __init__(
        self, arguments: argparse.Namespace, engine: snugrt.Engine, image: Array, shape: cases.Shape
    ) -> None:
        self.answer = host_array(arguments, shape)
        self.context = engine.context({"image": image}, {"logits": self.answer})
        self.first = self._milliseconds()
        if arguments.tune:
            rounds.warm_up(engine, self.context.run)
        times = [self._milliseconds()]
        while sum(times) < 1000 * arguments.seconds:
            times.append(self._milliseconds())
        self.usual = median(times)

    def _milliseconds(self) -> float:
        start = time.perf_counter()
        self.context.run()
        return 1000 * (time.perf_counter() - start)

    def kernels(self) -> str:
        """Each is timed between events, so copies do not overlap and small steps look slower."""
        times: dict[str, float] = {}
        counts: Counter[str] = Counter()
        for step in self.context.time_kernels():
            name = f"{step.op} ({step.kernel})"
            times[name] = times.get(name, 0) + step.microseconds / 1000
            counts[name] += 1
        slowest = sorted(times, key=lambda name: -times[name])[:8]
        return "; ".join(f"{counts[name]} x {name} {times[name]:.1f}" for name in slowest)


def worst_row(actual: Array, expected: Array) -> float:
    """The largest relative L2 of any row, so that a seam cannot hide among the rest."""
    if actual.ndim != 4:
        return answers.relative_l2(actual, expected)
    rows = range(actual.shape[2])
    return max(answers.relative_l2(actual[:, :, row], expected[:, :, row]) for row in rows)


def distance_from_whole(engine: snugrt.Engine, image: Array, answer: Array, case: Case) -> float:
    """A strip crosses every seam, and its left half does not see where it was cut."""
    if case.strip is None or case.strip >= image.shape[3]:
        return worst_row(answer, engine.run({"image": image})["logits"])
    whole = engine.run({"image": image[..., : case.strip]})["logits"]
    half = whole.shape[3] // 2
    return worst_row(answer[..., :half], whole[..., :half])


def run_case(arguments: argparse.Namespace, name: str) -> None:
    case = CASES[name]
    side, peer_side = (size // arguments.shrink for size in (case.side, case.peer_side))
    budget = case.budget_mib * MIB // arguments.shrink

    def load(runtime: snugrt.Runtime) -> snugrt.Engine:
        path = cases.model_path(arguments.folder, case.model)
        return runtime.load(path, precision=precision_of(arguments), tuning=arguments.tune)

    def timed(engine: snugrt.Engine, image: Array) -> Timed:
        shape = whole.output_bounds({"image": image.shape})["logits"] or ()
        return Timed(arguments, engine, image, tuple(size or 0 for size in shape))

    free = open_runtime(arguments, None)
    whole = load(free)
    weights = free.memory().weights
    tight = open_runtime(arguments, weights + budget)
    image = picture(arguments, side)
    peer = timed(whole, image if peer_side == side else picture(arguments, peer_side))
    tiled = timed(load(tight), image)
    distance = distance_from_whole(whole, image, tiled.answer, case)
    ratio = tiled.usual / peer.usual * (peer_side / side) ** 2
    print(
        f"{name:16}{side:6}{budget // MIB:7}{(tight.memory().peak - weights) // MIB:6}"
        f"{tiled.first:9.0f}{tiled.usual:8.1f}{peer_side:10}{peer.usual:8.2f}{ratio:6.2f}"
        f"{case.target or '':>7}{distance:10.1e}",
        flush=True,
    )
    if arguments.kernels:
        print(f"    tiled, ms: {tiled.kernels()}\n    peer, ms: {peer.kernels()}", flush=True)
    if distance > answers.TOLERANCES[precision_of(arguments)]:
        raise ValueError("the answer is wrong")


def sample_of(answer: answers.Answer) -> answers.Answer:
    """Little enough to send to another process: the last picture's, and of that one column."""
    if "logits" not in answer:
        return {key: answer[key] for key in ("boxes", "labels", "scores")}
    logits = answer["logits"][-1]
    return {"logits": np.array(logits[..., logits.shape[-1] // 2] if logits.ndim > 1 else logits)}


def large_requests(mark: Mark, arguments: argparse.Namespace, budget: int | None) -> dict[str, Any]:
    runtime = open_runtime(arguments, budget, shrink_context=True)
    engines = rounds.load_fleet(runtime, arguments, precision_of(arguments))
    seconds = {}
    samples = {}
    evictions: dict[str, int] = {}
    for name, engine in engines.items():
        batch, channels, height, width = cases.large_shape(name)
        shrink = 1 if name in cases.FIXED_SIZE else arguments.shrink
        request = cases.equal_rows((batch, channels, height // shrink, width // shrink))
        start = time.perf_counter()
        answer = engine.run(request)
        seconds[name] = time.perf_counter() - start
        samples[name] = sample_of(answer)
        caused = sum(it.stats().evictions for it in engines.values()) - sum(evictions.values())
        evictions |= {name: caused} if caused else {}
    return {"seconds": seconds, "samples": samples, "evictions": evictions}


def run_fleet(arguments: argparse.Namespace) -> None:
    gpu = arguments.device == "cuda"
    free, tight = (
        observe(large_requests, arguments, budget, gpu=gpu)
        for budget in (None, arguments.fleet_budget * MIB)
    )
    before, after = (trace.result["seconds"] for trace in (free, tight))
    peaks = [max(sample.gpu_mib for sample in trace.samples) for trace in (tight, free)]
    losers = sorted(after, key=lambda name: before[name] - after[name])[:4]
    evictions = tight.result["evictions"]
    print(
        f"{len(after)} models' large requests in {arguments.fleet_budget} MiB: "
        f"{sum(evictions.values())} evictions (target: 10); {sum(after.values()):.2f} s against "
        f"{sum(before.values()):.2f} with no budget, "
        f"{sum(after.values()) / sum(before.values()):.2f}x (target: 1.3); the driver's peak is "
        f"{peaks[0]:.0f} MiB against {peaks[1]:.0f} (target: 2900)\n    slowed most, ms: "
        + ", ".join(f"{it} {1000 * before[it]:.0f} to {1000 * after[it]:.0f}" for it in losers)
        + "\n    evictions were for: "
        + (", ".join(f"{name} {count}" for name, count in evictions.items()) or "none"),
        flush=True,
    )
    for name, expected in free.result["samples"].items():
        answers.require_close(
            name, tight.result["samples"][name], expected, precision_of(arguments)
        )


def main() -> None:
    parser = cases.fleet_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "fleet"], default=[*CASES, "fleet"])
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seconds", type=float, default=1, help="of repeats for each time")
    parser.add_argument("--tune", action="store_true", help="tune both sides first")
    parser.add_argument("--kernels", action="store_true", help="list the slowest kernels")
    parser.add_argument("--shrink", type=int, default=1, help="divides the sides and the budgets")
    parser.add_argument("--fleet-budget", type=int, default=FLEET_BUDGET_MIB, help="in all, in MiB")
    parser.add_argument("--loaders", type=int, default=8, help="threads that load the fleet")
    parser.add_argument("--cache-dir", type=Path)
    arguments = parser.parse_args()
    failed = False
    # The fleet goes first, since the driver's figures count this process too.
    names = sorted(arguments.cases, key=lambda name: name != "fleet")
    for index, name in enumerate(names):
        if index == names.count("fleet"):
            print(HEADING, flush=True)
        try:
            if name == "fleet":
                run_fleet(arguments)
            else:
                run_case(arguments, name)
        except (snugrt.Error, RuntimeError, ValueError, OSError) as error:
            print(f"{name}: failed: {error}", flush=True)
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
