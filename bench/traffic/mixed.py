"""A small request every millisecond, while another thread sends large ones without pause."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

import snugrt
from bench.fleet import answers, cases, rounds
from bench.traffic import common

SMALL_MODEL = "resnet50"
LARGE_MODEL = "fcn_resnet50"
PERIOD = 0.001


def send_large(context: snugrt.Context, seconds: float) -> tuple[float, dict[str, Any]]:
    """Requests a second, and the last answer."""
    start, count = time.perf_counter(), 0
    while True:
        outputs = context.run()
        count += 1
        if (elapsed := time.perf_counter() - start) > seconds:
            return count / elapsed, outputs


def send_small(
    engine: snugrt.Engine, request: dict[str, Any], seconds: float
) -> tuple[list[float], dict[str, Any]]:
    """Each request's milliseconds, and the last answer. A late one delays the next."""
    times = []
    due = time.perf_counter()
    end = due + seconds
    while True:
        milliseconds, outputs = common.timed(lambda: engine.run(request))
        times.append(milliseconds)
        now = time.perf_counter()
        if now > end:
            return times, outputs
        del outputs
        due = max(due + PERIOD, now)
        time.sleep(due - now)


def measure(arguments: argparse.Namespace) -> bool:
    runtime = common.open_runtime()
    large_engine = common.load(runtime, arguments, LARGE_MODEL)
    small_engine = common.load(runtime, arguments, SMALL_MODEL)
    shape = cases.usual_shape(SMALL_MODEL)
    small = common.on_device(shape)
    rounds.warm_up(small_engine, lambda: small_engine.run(small))
    alone, _ = send_small(small_engine, small, 0.3)
    large_request = cases.equal_rows(cases.large_shape(LARGE_MODEL))
    large = rounds.device_context(runtime, large_engine, large_request)
    rounds.warm_up(large_engine, large.run)
    time.sleep(0.3)  # until the small requests are forgotten

    rate_alone, outputs = send_large(large, arguments.seconds)
    expected = common.sample(outputs)
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send_large, large, arguments.seconds)
        times, small_outputs = send_small(small_engine, small, arguments.seconds)
        rate, outputs = sending.result()
    common.check_against_reference(arguments, SMALL_MODEL, small_outputs, shape)
    answers.require_close(
        "a large request beside small ones", common.sample(outputs), expected, "fp16"
    )

    print(
        f"small requests: median {median(alone):.2f} ms alone; beside large ones"
        f" {median(times):.2f}, worst {max(times):.2f},"
        f" {len(times) / arguments.seconds:.0f} a second"
    )
    print(f"large requests: {rate_alone:.1f} a second alone, {rate:.1f} beside small ones")
    tail, share = common.p99(times), rate / rate_alone
    return all(
        [
            common.verdict(f"small requests' p99: {tail:.2f} ms", "1.5", tail <= 1.5),
            common.verdict(f"large requests keep {share:.0%} of their rate", "65%", share >= 0.65),
        ]
    )
