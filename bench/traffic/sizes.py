"""Each size's first request, beside the same size once it repeats."""

import argparse
from functools import partial
from statistics import geometric_mean, median

from bench.fleet import answers, cases, rounds
from bench.traffic import common

ANY_SIDE = range(224, 701)
MULTIPLES_OF_32 = range(224, 1025, 32)
MODELS = {
    "resnet50": ANY_SIDE,
    "efficientnet_b0": ANY_SIDE,
    "convnext_tiny": ANY_SIDE,
    "lraspp_mobilenet_v3_large": ANY_SIDE,
    "yolo_s": MULTIPLES_OF_32,
    "segformer_b2": MULTIPLES_OF_32,
}

# The first requests of a process load kernels, whatever their size. These are not counted.
WARM_UP_SIZES = 20
REPEATS = 5
CHECKED_EVERY = 10


def measure_model(arguments: argparse.Namespace, name: str) -> tuple[float, float]:
    """The ratios of the medians and of the 99th percentiles."""
    runtime = common.open_runtime()
    engine = common.load(runtime, arguments, name)
    usual = cases.usual_shape(name)
    common.check_against_reference(arguments, name, engine.run(common.on_device(usual)), usual)
    sizes = common.distinct_sizes(MODELS[name], WARM_UP_SIZES + arguments.count, usual[2:])
    requests = [common.picture(size) for size in sizes]
    for request in requests[:WARM_UP_SIZES]:
        engine.run(request)
    del requests[:WARM_UP_SIZES]

    first, first_answers = [], {}
    for index, request in enumerate(requests):
        milliseconds, outputs = common.timed(partial(engine.run, request))
        first.append(milliseconds)
        if index % CHECKED_EVERY == 0:
            first_answers[index] = common.sample(outputs)
        del outputs

    # An engine that meets so many sizes would tune only a few, and those would take minutes.
    engine = common.load(runtime, arguments, name, tuning=False)
    repeated = []
    for index, request in enumerate(requests):
        run = partial(engine.run, request)
        rounds.warm_up(engine, run)
        repeated.append(median(common.timed(run)[0] for _ in range(REPEATS)))
        if index in first_answers:
            what = f"{name} at {tuple(request['image'].shape)}"
            answers.require_close(what, first_answers[index], common.sample(run()), "fp16")
    if engine.stats().replays < REPEATS * len(requests):
        raise RuntimeError(f"{name}: some repeated sizes did not replay a graph")

    ratios = median(first) / median(repeated), common.p99(first) / common.p99(repeated)
    print(
        f"{name:28}median {median(first):.3f} ms new, {median(repeated):.3f} repeated,"
        f" {ratios[0]:.2f}x   p99 {common.p99(first):.3f}, {common.p99(repeated):.3f},"
        f" {ratios[1]:.2f}x   worst {max(first):.2f}",
        flush=True,
    )
    return ratios


def measure(arguments: argparse.Namespace) -> bool:
    medians, tails = zip(*(measure_model(arguments, name) for name in MODELS), strict=True)
    mean = geometric_mean(medians)
    return all(
        [
            common.verdict(f"new sizes: {mean:.2f}x in the geometric mean", "1.25", mean <= 1.25),
            common.verdict(f"the worst model: {max(medians):.2f}x", "1.5", max(medians) <= 1.5),
            common.verdict(f"the worst p99: {max(tails):.2f}x", "2.5", max(tails) <= 2.5),
        ]
    )
