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
from bench.fleet import answers, cases, rounds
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
) -> tuple[str, str]:
    """Gives the case's cells of the table, and its time per kernel."""
    expected = answers.reference(arguments.folder, name, cases.usual_shape(name))
    expected = {key: np.repeat(array, len(batch), axis=0) for key, array in expected.items()}

    runtime = snugrt.Runtime("cuda", cache_dir=arguments.cache_dir)
    engine = runtime.load(cases.model_path(arguments.folder, name), precision="fp16")
    engine.tune({"image": batch.shape})
    context = rounds.device_context(runtime, engine, batch)
    for _ in range(rounds.USUAL_REPEATS):
        context.run()

    times = median_milliseconds({"Snug": context.run} | ({"PyTorch": peer.ready()} if peer else {}))
    found = {"Snug": answers.on_host(context.run())} | ({"PyTorch": peer.answer()} if peer else {})
    cells = "".join(f"{time:9.3f}" for time in times.values())
    if peer:
        cells += f"{times['PyTorch'] / times['Snug']:10.2f}"
    if name in cases.DETECTORS:
        stats = engine.stats()
        recalls = ", ".join(
            f"{who} {answers.recall(it, expected):.0%}" for who, it in found.items()
        )
        cells += f"  {stats.size_waits / stats.runs:.0f} waits; fp32's boxes found by {recalls}"
    for who, answer in found.items():
        answers.require_close(f"{who} ({cells.strip()})", answer, expected, "fp16")
    return cells, kernel_table(context) if arguments.kernels else ""


def run_case(
    arguments: argparse.Namespace, name: str, rows: int, all_prepared: Barrier
) -> tuple[str, str]:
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
    if name in cases.DETECTORS and int(rows) != 1:
        raise argparse.ArgumentTypeError(f"{name} takes one picture at a time")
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
        help="torch.compile with frozen weights, or the plain model; both replay as a CUDA graph. "
        "Detectors cannot, and run eagerly.",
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
        print(f"{'ms':36}{'Snug':>9}{'PyTorch':>9}  speed-up (targets: 1; for detectors 1.5)")
        for future in as_completed(labels):
            if error := future.exception():
                print(f"{labels[future]:36}failed: {error}", flush=True)
                failed = True
                continue
            cells, table = future.result()
            print(f"{labels[future]:36}{cells}", flush=True)
            if arguments.kernels:
                with arguments.kernels.open("a") as file:
                    file.write(f"{labels[future]}\n{table}\n\n")
    print("on", snugrt.Runtime("cuda").device.description)
    sys.exit(failed)


if __name__ == "__main__":
    main()
