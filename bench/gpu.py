"""Snug's fp16 latency on the GPU, from launch to synchronisation, beside PyTorch and any TensorRT.

Inputs are on the device. Snug takes the model's own float32 NCHW; PyTorch is handed fp16, channels
last. Cases are prepared side by side in processes of their own, then timed one at a time.
"""

import argparse
import fcntl
import multiprocessing
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from threading import Barrier
from typing import Any

import numpy as np

import snugrt
from bench.fleet import answers, cases, rounds
from bench.timing import median_milliseconds, sustained_milliseconds

HEADLINE = "resnet50 mobilenet_v3_large efficientnet_b0 convnext_tiny vit_b_16 bert_base".split()

Case = tuple[str, int]

ZOO_BATCHES = {"yolo_s": (1, 16), "hrnet_w32": (8,), "clip_l14": (32,), "swin_b": (8,)}
ZOO_CASES = [(name, rows) for name in cases.ZOO for rows in ZOO_BATCHES.get(name, (1,))]

# Untrained, its scores are so close that fp16 picks other queries, in PyTorch too.
CHECKED_IN_FP32 = "rt_detr_r50"


@dataclass
class Result:
    milliseconds: dict[str, float]
    floor: float | None
    remark: str
    kernels: str

    def speed_up(self, peer: str) -> float:
        return self.milliseconds[peer] / self.milliseconds["Snug"]

    def __str__(self) -> str:
        ours = self.milliseconds["Snug"]
        cells = [f"Snug {ours:7.3f} ms"]
        for peer, theirs in list(self.milliseconds.items())[1:]:
            cells.append(f"{peer} {theirs:7.3f} {self.speed_up(peer):5.2f}x")
        if self.floor is not None:
            cells.append(f"{self.floor / ours:4.0%} of the roofline")
        return "   ".join([*cells, self.remark])


def kernel_table(context: snugrt.Context) -> str:
    totals: Counter[str] = Counter()
    lines = []
    context.time_kernels()
    for kernel in context.time_kernels():
        totals[kernel.op] += round(kernel.microseconds)
        lines.append(f"{kernel.microseconds:9.1f}  {kernel.op:20}{kernel.kernel:36}{kernel.node}")
    return "\n".join([f"microseconds by operator: {dict(totals.most_common())}", *lines])


def on_new_pictures(runtime: snugrt.Runtime, engine: snugrt.Engine, image: cases.Array) -> float:
    """Median milliseconds over pictures seen once, whose counts of candidates need new plans."""
    times = []
    for shift in range(1, 31):
        picture = runtime.to_device(np.roll(image, (11 * shift, 17 * shift), (2, 3)))
        start = time.perf_counter()
        engine.run({"image": picture})
        times.append(time.perf_counter() - start)
    return median(times) * 1000


def prepare_peers(
    arguments: argparse.Namespace, name: str, request: cases.Request
) -> dict[str, Any]:
    peers: dict[str, Any] = {}
    if arguments.peer != "none":
        from bench.pytorch_peer import PyTorch

        peers["PyTorch"] = PyTorch(name, request, compiled=arguments.peer == "compile")
        if find_spec("tensorrt") and not arguments.no_tensorrt and name not in cases.DETECTORS:
            from bench.tensorrt_peer import TensorRT

            peers["TensorRT"] = TensorRT(cases.model_path(arguments.folder, name), request)
    return peers


def check_queries(runtime: snugrt.Runtime, path: Path, expected: answers.Answer) -> None:
    """In fp32, and with each query matched to its nearest, since near ties come in any order."""
    request = cases.request(cases.usual_shape(CHECKED_IN_FP32))
    found = runtime.load(path, precision="fp32", tuning=False).run(request)["logits"][0]
    wanted = expected["logits"][0]
    nearest = np.linalg.norm(wanted[:, None] - found[None], axis=2).argmin(1)
    answers.require_close("Snug", {"logits": found[nearest]}, {"logits": wanted}, "fp32")


class Subject:
    """Snug's side of a case, loaded but not yet tuned."""

    def __init__(self, arguments: argparse.Namespace, name: str, request: cases.Request) -> None:
        rows = len(next(iter(request.values())))
        path = cases.model_path(arguments.folder, name)
        one = answers.reference(arguments.folder, name, cases.usual_shape(name))
        self.expected = {key: np.repeat(array, rows, axis=0) for key, array in one.items()}
        self.runtime = snugrt.Runtime("cuda", cache_dir=arguments.cache_dir)
        if name == CHECKED_IN_FP32:
            check_queries(self.runtime, path, one)
        self.engine = self.runtime.load(path, precision=arguments.precision)


def compare(
    arguments: argparse.Namespace,
    name: str,
    request: cases.Request,
    subject: Subject,
    peers: dict[str, Any],
) -> Result:
    runtime, engine, expected = subject.runtime, subject.engine, subject.expected
    context = rounds.device_context(runtime, engine, request)
    rounds.warm_up(engine, context.run)

    calls = {"Snug": context.run} | {who: peers[who].ready() for who in peers}
    times = median_milliseconds(calls)
    found = {"Snug": answers.on_host(context.run())} | {who: peers[who].answer() for who in peers}
    floor = peers["PyTorch"].floor_milliseconds() if peers else None
    result = Result(times, floor, "", kernel_table(context) if arguments.kernels else "")
    if name in cases.DETECTORS:
        stats = engine.stats()
        shares = ", ".join(f"{who} {answers.recall(found[who], expected):.0%}" for who in found)
        result.remark = f"{stats.size_waits / stats.runs:.0f} waits; fp32's boxes found: {shares}"
        fresh = on_new_pictures(runtime, engine, request["image"])
        result.remark += f"; {fresh:.2f} ms on new pictures"
    elif arguments.sustained:
        result.remark = f"sustained: {Result(sustained_milliseconds(calls), None, '', '')}"
    precisions = dict.fromkeys(found, "fp16") | {"Snug": arguments.precision}
    for who, answer in found.items():
        if name != CHECKED_IN_FP32:
            answers.require_close(f"{who} ({result})", answer, expected, precisions[who])
    return result


def run_case(arguments: argparse.Namespace, case: Case, all_prepared: Barrier) -> Result:
    name, rows = case
    try:
        request = cases.equal_rows((rows, *cases.usual_shape(name)[1:]))
        peers = prepare_peers(arguments, name, request)
        subject = Subject(arguments, name, request)
    finally:
        all_prepared.wait()
    with arguments.lock.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return compare(arguments, name, request, subject, peers)


def run_side_by_side(arguments: argparse.Namespace, group: list[Case]) -> dict[Case, Result]:
    """Prints each case as it ends, and gives those that succeeded."""
    spawn = multiprocessing.get_context("spawn")
    results = {}
    with spawn.Manager() as manager, ProcessPoolExecutor(len(group), spawn) as pool:
        barrier = manager.Barrier(len(group))
        futures = {pool.submit(run_case, arguments, case, barrier): case for case in group}
        for future in as_completed(futures):
            label = "{}:{}".format(*futures[future])
            if error := future.exception():
                print(f"{label:36}failed: {error}", flush=True)
                continue
            result = results[futures[future]] = future.result()
            print(f"{label:36}{result}", flush=True)
            if arguments.kernels:
                with arguments.kernels.open("a") as file:
                    file.write(f"{label}\n{result.kernels}\n\n")
    return results


def print_means(results: dict[Case, Result]) -> None:
    speed_ups = defaultdict(list)
    for (name, rows), result in results.items():
        for peer in list(result.milliseconds)[1:]:
            kind = "detectors" if name in cases.DETECTORS else f"batch {rows}"
            kind = "the zoo" if name in cases.ZOO else kind
            speed_ups[f"{kind} against {peer}"].append(result.speed_up(peer))
    for title, found in sorted(speed_ups.items()):
        mean = geometric_mean(found)
        print(
            f"{title}: {mean:.2f}x in the geometric mean of {len(found)}, least {min(found):.2f}x"
        )


def parse_case(text: str) -> Case:
    name, _, rows = text.partition(":")
    if name not in cases.MODELS or not rows.isdecimal() or int(rows) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a model and a batch, like resnet50:8")
    if name in cases.DETECTORS and int(rows) != 1:
        raise argparse.ArgumentTypeError(f"{name} takes one picture at a time")
    return name, int(rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Targets against torch.compile: 2.2x at batch 1 and 1.8x at batch 32, none below "
        "1.2x; 1.7x on the zoo, none below 1.15x. "
        "For detectors, 1.5x against eager PyTorch.",
    )
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    default = [(name, rows) for name in HEADLINE for rows in (1, 32)]
    parser.add_argument("cases", nargs="*", type=parse_case, default=default, metavar="NAME:BATCH")
    parser.add_argument("--fleet", action="store_true", help="the whole fleet at batch 1 instead")
    parser.add_argument("--zoo", action="store_true", help="the zoo's thirteen cases instead")
    parser.add_argument(
        "--peer",
        choices=("compile", "graph", "none"),
        default="compile",
        help="torch.compile with frozen weights, or the plain model; both replay as a CUDA graph. "
        "Detectors cannot, and run eagerly.",
    )
    parser.add_argument("--precision", choices=answers.TOLERANCES, default="fp16", help="Snug's")
    parser.add_argument("--sustained", action="store_true", help="also time each alone, at length")
    parser.add_argument("--no-tensorrt", action="store_true", help="even if it is installed")
    parser.add_argument("--jobs", type=int, default=14, help="cases prepared at once")
    parser.add_argument("--kernels", type=Path, help="a file for Snug's time per kernel")
    parser.add_argument("--cache-dir")
    parser.add_argument(
        "--lock",
        type=Path,
        default=Path(tempfile.gettempdir(), "snug-bench.lock"),
        help="timing waits for flock on this file",
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    wanted = [(name, 1) for name in cases.FLEET] if arguments.fleet else arguments.cases
    wanted = ZOO_CASES if arguments.zoo else wanted
    if arguments.kernels:
        arguments.kernels.write_text("")
    results: dict[Case, Result] = {}
    for first in range(0, len(wanted), arguments.jobs):
        results |= run_side_by_side(arguments, wanted[first : first + arguments.jobs])
    print_means(results)
    print("on", snugrt.Runtime("cuda").device.description)
    sys.exit(len(results) != len(set(wanted)))


if __name__ == "__main__":
    main()
