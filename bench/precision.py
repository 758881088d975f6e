"""Compares fp16 with fp32 on a member of each of many timm and transformers families.

Each row gives relative L2 distances: Snug's fp32 from PyTorch's, Snug's fp16 from its fp32, and,
where that is past the tolerance, PyTorch's own fp16 from its fp32. It also counts the layers that
stayed in fp32, and says whether the rows of a batch were proved independent.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import torch

import snugrt
from bench import families
from bench.fleet.answers import TOLERANCES, relative_l2

WIDE_LAYER = re.compile(
    r": float32\[.*?\] = (?:Conv|ConvTranspose|Linear|MatMul|ScaledAttention)\("
)


def compare(arguments: argparse.Namespace, name: str, path: Path) -> tuple[bool, str]:
    model = families.build(name)
    families.export(model, path)
    x = families.example(model, arguments.batch)
    expected = model(x).numpy()
    if expected.min() == expected.max():
        return False, "the output is constant"
    runtime = snugrt.Runtime(arguments.device, cache=False, threads=1)
    wide, narrow = (runtime.load(path, precision=precision) for precision in ("fp32", "fp16"))
    exact, rounded = (engine.run({"x": x.numpy()})["y"] for engine in (wide, narrow))
    error, distance = relative_l2(exact, expected), relative_l2(rounded, exact)
    row = f"fp32 {error:7.1e}  fp16 {distance:7.1e}  "
    row += f"{len(WIDE_LAYER.findall(narrow.dump())):3} layers in fp32  "
    row += "rows proved" if narrow.info.splits_batches else "rows not proved"
    if distance > TOLERANCES["fp16"]:
        place = "cuda" if torch.cuda.is_available() else "cpu"
        theirs = model.to(place).half()((x.half() if x.is_floating_point() else x).to(place))
        row += f"  PyTorch's fp16 {relative_l2(theirs.float().cpu().numpy(), expected):7.1e}"
    return error <= TOLERANCES["fp32"] and distance <= TOLERANCES["fp16"], row


def work(arguments: argparse.Namespace, name: str, path: Path, pipe: Connection) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    try:
        pipe.send(compare(arguments, name, path))
    except Exception as error:
        pipe.send((False, f"{type(error).__name__}: {error!s:.200}".replace("\n", " ")))


def check_apart(arguments: argparse.Namespace, name: str) -> bool:
    """A process for each model, so that one that crashes or hangs does not hide the others."""
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        process = context.Process(target=work, args=(arguments, name, path, sender))
        process.start()
        sender.close()
        try:
            finished = receiver.poll(arguments.time_limit)
            agrees, row = receiver.recv() if finished else (False, "out of time")
        except EOFError:
            agrees, row = False, "the process died"
        process.kill()
        process.join()
    print(f"{name:32}{'ok  ' if agrees else 'FAIL'}  {row}", flush=True)
    return bool(agrees)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=families.NAMES, help="default: all")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--time-limit", type=float, default=120, help="seconds for each model")
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload(["bench.families", "torch.onnx", "onnx"])
    with ThreadPoolExecutor(arguments.jobs) as pool:
        agreeing = sum(pool.map(partial(check_apart, arguments), arguments.names))
    print(f"{agreeing} of {len(arguments.names)} families agree")
    sys.exit(agreeing != len(arguments.names))


if __name__ == "__main__":
    main()
