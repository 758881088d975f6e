"""Compares each model with ONNX Runtime at three shapes, from one engine per precision.

In fp32, a detector must also agree when it detects nothing.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import snugrt
from bench.fleet import answers, cases


def worst_distance(runtime: snugrt.Runtime, folder: Path, name: str, precision: str) -> float:
    requests = {name: cases.checked_shapes(name)}
    if name in cases.DETECTORS and precision == "fp32":
        requests[cases.blind_twin(name)] = [cases.BLIND_SHAPE]
    distances = []
    for model, shapes in requests.items():
        engine = runtime.load(cases.model_path(folder, model), precision=precision)
        for shape in shapes:
            answer = engine.run(cases.request(shape))
            expected = answers.reference(folder, model, shape)
            distances.append(answers.distance(answer, expected, precision))
    return max(distances)


def check(arguments: argparse.Namespace, name: str) -> tuple[bool, str]:
    """Whether the model agrees in every precision, and its row of the table."""
    runtime = snugrt.Runtime(device=arguments.device, cache_dir=arguments.cache_dir)
    agrees = True
    cells = []
    for precision in arguments.precisions:
        try:
            found = worst_distance(runtime, arguments.folder, name, precision)
        except snugrt.Error as error:
            return False, f"{precision}: {error}"
        within = found <= answers.TOLERANCES[precision]
        agrees &= within
        cells.append(f"{precision} {found:8.1e}{'' if within else ' WRONG'}")
    return agrees, "   ".join(cells)


def check_apart(arguments: argparse.Namespace, name: str) -> tuple[bool, str]:
    """A process per model, so that one crash does not hide the other results."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(check, arguments, name).result()
        except BrokenExecutor:
            return False, "the process died"


def main() -> None:
    parser = cases.fleet_parser(__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precisions", nargs="+", choices=answers.TOLERANCES, default=["fp32"])
    parser.add_argument("--cache-dir")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    agreeing = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = pool.map(partial(check_apart, arguments), arguments.names)
        for name, (agrees, row) in zip(arguments.names, results, strict=True):
            print(f"{name:36}{row}", flush=True)
            agreeing += agrees
    print(f"{agreeing} of {len(arguments.names)} models agree")
    sys.exit(agreeing != len(arguments.names))


if __name__ == "__main__":
    main()
