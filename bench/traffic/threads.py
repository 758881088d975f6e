"""Eight threads that send new sizes one picture at a time, beside one tuned batch."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import snugrt
from bench.fleet import answers, rounds
from bench.timing import median_milliseconds
from bench.traffic import common, sizes

MODEL = "resnet50"
THREADS = 8
BATCH = (32, 3, 224, 224)

# More than any GPU answers in a second.
SIZES_PER_SECOND = 12000
CHECKED_PER_THREAD = 8


def batch_pixels_per_second(arguments: argparse.Namespace, engine: snugrt.Engine) -> float:
    context = engine.context(common.on_device(BATCH))
    rounds.warm_up(engine, context.run)
    common.check_against_reference(arguments, MODEL, context.run(), BATCH)
    milliseconds = median_milliseconds({"batch": context.run})["batch"]
    return BATCH[0] * BATCH[2] * BATCH[3] / milliseconds * 1000


def send(
    engine: snugrt.Engine, requests: list[dict[str, Any]], end: float
) -> tuple[int, list[dict[str, Any]]]:
    """How many requests were answered by `end`, and the first few answers."""
    kept = []
    for count, request in enumerate(requests):
        outputs = engine.run(request)
        if count < CHECKED_PER_THREAD:
            kept.append(outputs)
        if time.perf_counter() > end:
            return count, kept
    raise RuntimeError("a thread ran out of new sizes")


def measure(arguments: argparse.Namespace) -> bool:
    engine = common.load(common.open_runtime(), arguments, MODEL)
    best = batch_pixels_per_second(arguments, engine)

    # Every picture is a view of the same memory, so that thousands of them take none.
    pixels = common.picture((700, 700))["image"].flatten()
    count = int(SIZES_PER_SECOND * (arguments.seconds + 0.5))
    requests = [
        {"image": pixels[: 3 * height * width].view(1, 3, height, width)}
        for height, width in common.distinct_sizes(sizes.MODELS[MODEL], count)
    ]
    shares = [requests[thread::THREADS] for thread in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as pool:
        for seconds in (0.5, arguments.seconds):  # the first round makes the lanes
            end = time.perf_counter() + seconds
            sent = list(pool.map(send, [engine] * THREADS, shares, [end] * THREADS))
            answered = [share[:count] for share, (count, _) in zip(shares, sent, strict=True)]
            shares = [share[count + 1 :] for share, (count, _) in zip(shares, sent, strict=True)]

    for share, (_, kept) in zip(answered, sent, strict=True):
        for request, outputs in zip(share, kept, strict=False):
            alone = answers.on_host(engine.run(request))
            answers.require_close(
                "an answer beside others", answers.on_host(outputs), alone, "fp16"
            )
    total = sum(request["image"].numel() // 3 for share in answered for request in share)
    rate = total / arguments.seconds
    return common.verdict(
        f"{THREADS} threads: {sum(map(len, answered)) / arguments.seconds:.0f} requests and"
        f" {rate / 1e6:.0f} million pixels a second,"
        f" {rate / best:.0%} of a batch's {best / 1e6:.0f}",
        "70%",
        rate >= 0.7 * best,
    )
