"""What the trials share: engines, pictures on the device, timing and verdicts."""

import argparse
import itertools
import random
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

import snugrt
from bench.fleet import answers, cases

Size = tuple[int, int]

LARGEST_SIDE = 1024


def load(
    runtime: snugrt.Runtime, arguments: argparse.Namespace, name: str, tuning: bool = True
) -> snugrt.Engine:
    return runtime.load(cases.model_path(arguments.folder, name), precision="fp16", tuning=tuning)


def open_runtime() -> snugrt.Runtime:
    """Without a cache, so that no earlier run's tuning helps."""
    return snugrt.Runtime("cuda", cache=False)


def distinct_sizes(sides: range, count: int, excluded: cases.Shape = ()) -> list[Size]:
    sizes = [size for size in itertools.product(sides, sides) if size != excluded]
    return random.Random(0).sample(sizes, count)


@cache
def _largest_picture() -> Any:
    return torch.from_numpy(cases.pictures((1, 3, LARGEST_SIDE, LARGEST_SIDE))).cuda()


def picture(size: Size) -> dict[str, Any]:
    """A request that is complete on the device."""
    image = _largest_picture()[..., : size[0], : size[1]].contiguous()
    torch.cuda.synchronize()
    return {"image": image}


def on_device(shape: cases.Shape) -> dict[str, Any]:
    return {name: torch.from_numpy(array).cuda() for name, array in cases.equal_rows(shape).items()}


def check_against_reference(
    arguments: argparse.Namespace, name: str, outputs: dict[str, Any], shape: cases.Shape
) -> None:
    """For a request from `on_device`. Its last row must be ONNX Runtime's answer."""
    found = answers.on_host(outputs)
    if name not in cases.DETECTORS:
        found = {key: array[-1:] for key, array in found.items()}
    expected = answers.reference(arguments.folder, name, (1, *shape[1:]))
    answers.require_close(f"{name} at {shape}", found, expected, "fp16")


def sample(outputs: dict[str, Any]) -> answers.Answer:
    """About a thousand elements of each output, on the host, so that the outputs can be freed."""
    flat = {name: torch.from_dlpack(array).flatten() for name, array in outputs.items()}
    return {name: it[:: len(it) // 1000 | 1].cpu().numpy() for name, it in flat.items()}


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Milliseconds, and the result."""
    start = time.perf_counter()
    result = call()
    return (time.perf_counter() - start) * 1000, result


def p99(values: list[float]) -> float:
    return float(np.percentile(values, 99))


def verdict(figure: str, target: str, is_met: bool) -> bool:
    print(f"{figure} (target: {target}): {'met' if is_met else 'MISSED'}", flush=True)
    return is_met
