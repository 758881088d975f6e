"""Snug's fp16 latency on the GPU beside PyTorch, from launch to synchronisation.

Inputs are on the device. Snug takes the model's own float32 NCHW; PyTorch is handed fp16, channels
last. Cases are prepared side by side in processes of their own, then timed one at a time.
"""

import argparse
import fcntl
import multiprocessing
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from threading import Barrier
from typing import TYPE_CHECKING

import numpy as np

import snugrt
from bench.fleet import cases
from bench.timing import median_milliseconds

if TYPE_CHECKING:
    from bench.pytorch_peer import Peer


def kernel_table(context: snugrt.Context) -> str:
    totals: Counter[str] = Counter()
    lines = []
    for kernel in context.time_kernels():
        totals[kernel.op] += round(kernel.microseconds)
        lines.append(f"{kernel.microseconds:9.1f}  {kernel.op:18}{kernel.kernel:44}{kernel.node}")
    return "\n".join([f"microseconds by operator: {dict(totals.most_common())}", *lines])


def compare(
    arguments: argparse.Namespace, name: str, batch: cases.Array, peer: "Peer | None"
) -> tuple[dict[str, float], str]:
    row = cases.reference(arguments.folder, name, cases.usual_shape(name))
    expected = np.repeat(row, len(batch), axis=0)

    runtime = snugrt.Runtime("cuda", cache_dir=arguments.cache_dir)
    engine = runtime.load(cases.model_path(arguments.folder, name), precision="fp16")
    engine.tune({"image": batch.shape})
    logits = runtime.empty(expected.shape)
    context = engine.context({"image": runtime.to_device(batch)}, {"logits": logits})

    contenders = {"snug": context.run} | ({"peer": peer.capture()} if peer else {})
    times = median_milliseconds(contenders)
    cases.require_close(f"{name} in Snug", logits.numpy(), expected, "fp16")
    if peer:
        cases.require_close(f"{name} in PyTorch", peer.answer(), expected, "fp16")
    return times, kernel_table(context) if arguments.kernels else ""


def run_case(
    arguments: argparse.Namespace, name: str, rows: int, all_prepared: Barrier
) -> tuple[dict[str, float], str]:
    peer = None
    try:
        batch = cases.equal_rows((rows, *cases.usual_shape(name)[1:]))
        if arguments.peer != "none":
            from bench.pytorch_peer import Peer

            peer = Peer(name, batch, compiled=arguments.peer == "compile")
    finally:
        all_prepared.wait()
    with arguments.lock.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return compare(arguments, name, batch, peer)


def parse_case(text: str) -> tuple[str, int]:
    name, _, rows = text.partition(":")
    if name not in cases.FLEET or not rows.isdecimal() or int(rows) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a fleet model and a batch: resnet50:8")
    return name, int(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    default = [("resnet50", rows) for rows in (1, 8, 32, 128)]
    parser.add_argument("cases", nargs="*", type=parse_case, default=default, metavar="NAME:BATCH")
    parser.add_argument(
        "--peer",
        choices=("compile", "graph", "none"),
        default="compile",
        help="torch.compile with frozen weights, or the plain model; both replay as a CUDA graph",
    )
    parser.add_argument("--kernels", type=Path, help="a file for Snug's time per kernel")
    parser.add_argument("--cache-dir")
    parser.add_argument(
        "--lock",
        type=Path,
        default=Path(tempfile.gettempdir(), "snug-bench.lock"),
        help="timing waits for flock on this file",
    )
    arguments = parser.parse_args()

    spawn = multiprocessing.get_context("spawn")
    failed = False
    if arguments.kernels:
        arguments.kernels.write_text("")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(arguments.cases), spawn) as pool:
        barrier = manager.Barrier(len(arguments.cases))
        labels = {
            pool.submit(run_case, arguments, name, rows, barrier): f"{name}:{rows}"
            for name, rows in arguments.cases
        }
        print(f"{'ms':32}{'Snug':>8}{arguments.peer:>9}  speed-up (target: 1 or more)")
        for future in as_completed(labels):
            if error := future.exception():
                print(f"{labels[future]:32}failed: {error}", flush=True)
                failed = True
                continue
            times, table = future.result()
            ours, theirs = times["snug"], times.get("peer")
            against = f"{theirs:9.3f}{theirs / ours:10.2f}" if theirs else ""
            print(f"{labels[future]:32}{ours:8.3f}{against}", flush=True)
            if arguments.kernels:
                with arguments.kernels.open("a") as file:
                    file.write(f"{labels[future]}\n{table}\n\n")
    print("on", snugrt.Runtime("cuda").device.description)
    sys.exit(failed)


if __name__ == "__main__":
    main()
