"""Checks the fleet in fp16 as smaller cards would run it, and without cuDNN and cuBLASLt.

Each answer is compared with ONNX Runtime's, and each layer that is not on Snug's own kernels is
listed. It fails on a wrong answer, and on a layer that a card leaves to a reference kernel. The
imitated cards need builds with SNUG_CUDA_IMITATED, and say nothing of speed. The run without the
libraries is timed beside an ordinary one; hiding them takes a C compiler.
"""

import argparse
import ctypes
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import snugrt
from bench.fleet import answers, cases, rounds
from bench.timing import median_milliseconds

PRECISION = "fp16"
ORDINARY, BARE = "ordinary", "no libraries"
LIBRARIES = ["libcudnn.so.9", "libcublasLt.so.13"]
LAYERS = {"Conv", "ConvTranspose", "Stem", "Linear", "MatMul", "Attention", "ScaledAttention"}
OWN_KERNELS = r"tile|stem|depthwise|back-to-back GEMMs|bottleneck|strips|on tensor cores"
HOPPER_KERNELS = r"bulk|resident"
REFERENCE_KERNEL = "elements"

# What a worker has checked, and may be asked to time.
_loaded: dict[str, snugrt.Engine] = {}


@dataclass
class Finding:
    distance: float = 0
    layers: int = 0
    elsewhere: Counter[str] = field(default_factory=Counter)  # layers by operator and kernel


def hide_libraries() -> None:
    """Snug prefers a library that is loaded already, so an empty one of that name shuts it out."""
    with tempfile.TemporaryDirectory() as folder:
        for name in LIBRARIES:
            command = ["cc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{name}", "-o", name]
            subprocess.run(command, cwd=folder, check=True)
            ctypes.CDLL(f"{folder}/{name}")


def become(setup: str, arguments: argparse.Namespace) -> None:
    if setup == BARE:
        hide_libraries()
    elif setup != ORDINARY:
        build = arguments.turing if setup == "sm_75" else arguments.ampere
        os.environ.update(SNUG_IMITATE=setup, SNUG_BACKEND_PATH=str(build))


@cache
def open_runtime(device: str) -> snugrt.Runtime:
    return snugrt.Runtime(device)


def check(arguments: argparse.Namespace, setup: str, name: str) -> Finding:
    path = cases.model_path(arguments.folder, name)
    engine = open_runtime(arguments.device).load(path, precision=PRECISION, tuning=arguments.tune)
    finding = Finding()
    for shape in cases.checked_shapes(name)[: arguments.shapes]:
        context = engine.context(cases.request(shape))
        expected = answers.reference(arguments.folder, name, shape)
        distance = answers.distance(context.run(), expected, PRECISION)
        finding.distance = max(finding.distance, distance)
        layers = [step for step in context.time_kernels() if step.op in LAYERS]
        if setup.startswith("sm_") and any(re.search(HOPPER_KERNELS, it.kernel) for it in layers):
            raise RuntimeError("Hopper's kernels ran, so the build imitates no other card")
        finding.layers += len(layers)
        finding.elsewhere.update(
            f"{step.op} on {re.sub(r':[0-9.]+', '', step.kernel)}"
            for step in layers
            if not re.search(OWN_KERNELS, step.kernel)
        )
    if setup in (ORDINARY, BARE):
        _loaded[name] = engine
    if setup == BARE and re.search(
        r"/libcu(dnn|blas).*\d$", Path("/proc/self/maps").read_text(), re.M
    ):
        raise RuntimeError("a library was loaded all the same")
    return finding


def milliseconds(arguments: argparse.Namespace, name: str) -> float:
    engine = _loaded.pop(name)
    request = cases.request(cases.usual_shape(name))
    context = rounds.device_context(open_runtime(arguments.device), engine, request)
    rounds.warm_up(engine, context.run)
    return median_milliseconds({name: context.run}, arguments.seconds)[name]


def report(setup: str, futures: dict[str, Future[Finding]]) -> bool:
    """Prints what is amiss and a summary, and says whether all is well."""
    findings = {}
    for name, future in futures.items():
        if (error := future.exception()) is not None:
            print(f"{setup}: {name} FAILED: {error}")
            continue
        finding = findings[name] = future.result()
        if finding.distance > answers.TOLERANCES[PRECISION]:
            print(f"{setup}: {name} is WRONG, at a distance of {finding.distance:.1e}")
        for what, count in finding.elsewhere.items():
            print(f"{setup}: {name} has {count} {what}")
    distances = [finding.distance for finding in findings.values()]
    agreeing = sum(distance <= answers.TOLERANCES[PRECISION] for distance in distances)
    elsewhere = sum((finding.elsewhere for finding in findings.values()), Counter[str]())
    layers = sum(finding.layers for finding in findings.values())
    print(
        f"{setup}: {agreeing} of {len(futures)} models agree (furthest "
        f"{max(distances, default=0):.1e}); {layers - elsewhere.total()} of {layers} layers are on "
        "Snug's own kernels\n",
        flush=True,
    )
    has_slow_layers = setup != BARE and any(REFERENCE_KERNEL in what for what in elsewhere)
    return agreeing == len(futures) and not has_slow_layers


def parse_arguments() -> argparse.Namespace:
    parser = cases.fleet_parser(__doc__)
    parser.add_argument("--turing", type=Path, help="the build with SNUG_CUDA_IMITATED=75")
    parser.add_argument("--ampere", type=Path, help="the build with SNUG_CUDA_IMITATED=80")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shapes", type=int, default=3, help="how many of each model's to check")
    parser.add_argument("--jobs", type=int, default=3, help="processes for each card")
    parser.add_argument("--seconds", type=float, default=0.03, help="for each timing")
    parser.add_argument(
        "--tune", action="store_true", help="tune before timing, which takes longer"
    )
    arguments = parser.parse_args()
    for build in filter(None, [arguments.turing, arguments.ampere]):
        if not (build / "libsnug_cuda.so").exists():
            parser.error(f"{build} has no libsnug_cuda.so")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    setups = [ORDINARY, BARE]
    setups += ["sm_75"] if arguments.turing else []
    setups += ["sm_86", "sm_89"] if arguments.ampere else []
    names = sorted(
        arguments.names, key=lambda it: -cases.model_path(arguments.folder, it).stat().st_size
    )
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {}
        for setup in setups:
            own = [
                stack.enter_context(ProcessPoolExecutor(1, spawn, become, (setup, arguments)))
                for _ in range(arguments.jobs)
            ]
            workers[setup] = {name: own[i % len(own)] for i, name in enumerate(names)}
        futures = {
            setup: {
                name: worker.submit(check, arguments, setup, name) for name, worker in own.items()
            }
            for setup, own in workers.items()
        }
        all_is_well = all([report(setup, futures[setup]) for setup in setups])
        ratios = []
        for name in names:
            if not any(futures[setup][name].exception() for setup in (ORDINARY, BARE)):
                ordinary, bare = (
                    workers[setup][name].submit(milliseconds, arguments, name).result()
                    for setup in (ORDINARY, BARE)
                )
                ratios.append(bare / ordinary)
                print(
                    f"{name:36}{ordinary:8.3f} ms, {bare:8.3f} without libraries: {ratios[-1]:.2f}"
                )
    if ratios:
        print(
            f"Without the libraries a request takes {geometric_mean(ratios):.2f} times as long in "
            f"the geometric mean, and at most {max(ratios):.2f} times."
        )
    sys.exit(not all_is_well)


if __name__ == "__main__":
    main()
