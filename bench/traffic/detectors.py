"""Detectors on pictures that they have never seen, whose counts of candidates differ."""

import argparse
from functools import partial
from statistics import median
from typing import Any

import torch

from bench.fleet import answers, cases, rounds
from bench.traffic import common

WARM_UP_PICTURES = 50
CHECKED_PICTURES = 5


def measure_model(arguments: argparse.Namespace, name: str) -> float:
    engine = common.load(common.open_runtime(), arguments, name)
    shape = cases.usual_shape(name)
    usual = common.on_device(shape)
    rounds.warm_up(engine, partial(engine.run, usual))
    common.check_against_reference(arguments, name, engine.run(usual), shape)

    # New and repeated pictures take turns, and so meet the same clocks.
    new, repeated = [], []
    kept: list[tuple[dict[str, Any], answers.Answer]] = []
    for shift in range(1, 1 + WARM_UP_PICTURES + arguments.count):
        request = {"image": usual["image"].roll((11 * shift, 17 * shift), (2, 3))}
        torch.cuda.synchronize()
        milliseconds, outputs = common.timed(partial(engine.run, request))
        if shift > WARM_UP_PICTURES:
            new.append(milliseconds)
            repeated.append(common.timed(partial(engine.run, usual))[0])
            if len(kept) < CHECKED_PICTURES:
                kept.append((request, answers.on_host(outputs)))
        del outputs
    for request, answer in kept:
        rounds.warm_up(engine, partial(engine.run, request))
        again = answers.on_host(engine.run(request))
        answers.require_close(f"{name} on a new picture", answer, again, "fp16")

    ratio = median(new) / median(repeated)
    print(
        f"{name:36}median {median(new):.3f} ms new, {median(repeated):.3f} repeated, {ratio:.2f}x"
        f"   p99 {common.p99(new):.3f}",
        flush=True,
    )
    return ratio


def measure(arguments: argparse.Namespace) -> bool:
    worst = max(measure_model(arguments, name) for name in cases.DETECTORS)
    return common.verdict(f"new pictures, the worst detector: {worst:.2f}x", "1.3", worst <= 1.3)
