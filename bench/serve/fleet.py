"""The fleet behind one server and one budget, under many clients that draw sizes at random."""

import argparse
import random
import re
import sys
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from bench.fleet import answers, cases
from bench.fleet.cases import MIB
from bench.fleet.monitor import Mark, observe
from bench.serve import client, server
from bench.serve.traffic import Draw, Traffic, image

# A large request has up to 100 MB, and a segmenter's answer to it 700.
HOST_LIMITS = ("--max-body", "128MiB", "--host-memory", "16GiB")
MAX_BATCH = 32


class Outcome(NamedTuple):
    draw: Draw
    milliseconds: float
    distance: float = 0
    # The status and the server's message, or what became of the connection.
    error: str = ""


def ask(connection: client.Connection, traffic: Traffic, precision: str, draw: Draw) -> Outcome:
    message = client.infer(draw.name, {"image": image(draw)})
    start = time.perf_counter()
    reply = connection.call(message)
    milliseconds = (time.perf_counter() - start) * 1000
    if reply.status != 200:
        return Outcome(draw, milliseconds, error=f"{reply.status} {reply.document()['error']}")
    return Outcome(draw, milliseconds, traffic.distance(draw, reply.tensors(), precision))


def ask_until(
    port: int, traffic: Traffic, precision: str, end: float, first_seed: int, index: int
) -> list[Outcome]:
    """One client, which sends its next request as soon as it has checked the last answer."""
    generator = random.Random(first_seed + index)
    outcomes = []
    with client.Connection(port) as connection:
        while time.monotonic() < end:
            draw = traffic.draw(generator)
            try:
                outcomes.append(ask(connection, traffic, precision, draw))
            except OSError as error:
                return [*outcomes, Outcome(draw, 0, error=f"connection lost: {error}")]
    return outcomes


def cannot_fit(outcome: Outcome) -> bool:
    return outcome.error.startswith("413") and "budget" in outcome.error


def report_speed(outcomes: list[Outcome], seconds: float) -> None:
    answered = [it for it in outcomes if not it.error]
    rows = sum(len(it.draw.rows) for it in answered)
    print(f"{len(answered) / seconds:.0f} requests and {rows / seconds:.0f} pictures a second")
    print(f"{'size':8}{'requests':>10}{'p50, ms':>10}{'p99':>10}{'worst':>10}")
    for kind in ("all", "usual", "sampled", "random", "large"):
        if times := [it.milliseconds for it in answered if kind in ("all", it.draw.kind)]:
            figures = "".join(f"{it:10.1f}" for it in np.percentile(times, (50, 99, 100)))
            print(f"{kind:8}{len(times):10}{figures}")


def judge_coverage(outcomes: list[Outcome], traffic: Traffic) -> list[str]:
    names = {it.draw.name for it in outcomes if not it.error and traffic.is_checked(it.draw)}
    return [f"no answer of {name} was checked" for name in traffic.names if name not in names]


def judge_answers(outcomes: list[Outcome], traffic: Traffic, precision: str) -> list[str]:
    checked = [it for it in outcomes if not it.error and traffic.is_checked(it.draw)]
    names = {it.draw.name for it in checked}
    faults = []
    if checked:
        kinds = Counter(it.draw.kind for it in checked)
        several = sum(len(it.draw.rows) > 1 for it in checked)
        worst = max(checked, key=lambda it: it.distance)
        print(
            f"{len(checked)} answers of {len(names)} models checked against ONNX Runtime: "
            f"{dict(kinds)}, {several} of several rows; the farthest is {worst.draw}, "
            f"at {worst.distance:.2g} (tolerance: {answers.TOLERANCES[precision]})"
        )
    wrong = [it for it in outcomes if it.distance > answers.TOLERANCES[precision]]
    for name, count in Counter(it.draw.name for it in wrong).items():
        worst = max((it for it in wrong if it.draw.name == name), key=lambda it: it.distance)
        faults.append(f"{count} wrong answers, the worst {worst.draw} at {worst.distance:.3g}")
    return faults


def judge_errors(outcomes: list[Outcome], port: int, traffic: Traffic, precision: str) -> list[str]:
    """A refusal is fair if it names the budget, and the idle server refuses that request too."""
    failed = [it for it in outcomes if it.error]
    print(f"{len(failed)} errors")
    for kind, count in Counter(re.sub(r"\d{4,}", "N", it.error) for it in failed).most_common(10):
        print(f"{count:8}  {kind}")
    others = sum(not cannot_fit(it) for it in failed)
    faults = [f"{others} errors are not refusals of what cannot fit"] if others else []
    with client.Connection(port) as connection:
        for draw in {it.draw for it in failed if cannot_fit(it)}:
            if not cannot_fit(ask(connection, traffic, precision, draw)):
                faults.append(f"{draw} was refused, yet fits when it comes alone")
    return faults


def judge_memory(running: server.Server, budget: int) -> list[str]:
    peak = running.metric("snug_device_memory_peak_bytes")
    print(
        f"the server counts a peak of {peak / MIB:.0f} MiB (budget: {budget // MIB}); its "
        f"resident size peaked at {running.status_mib('VmHWM'):.0f} MiB and ends at "
        f"{running.status_mib('VmRSS'):.0f}"
    )
    return [] if 0 < peak <= budget else [f"a peak of {peak:.0f} bytes breaks the budget"]


def pressure(running: server.Server) -> dict[str, float]:
    """The server's counters that show what its budget costs."""
    scales = {
        "requests": ("nv_inference_request_success", 1),
        "runs": ("nv_inference_exec_count", 1),
        "waits for memory": ("snug_model_memory_waits_total", 1),
        "evictions": ("snug_model_evictions_total", 1),
        "splits": ("snug_model_splits_total", 1),
        "MiB of weights copied": ("snug_device_weights_copied_bytes_total", MIB),
        "mappings": ("snug_device_mappings_total", 1),
        "ms in mapping": ("snug_device_mapping_microseconds_total", 1000),
    }
    return {label: running.metric(name) / scale for label, (name, scale) in scales.items()}


def load_server(
    running: server.Server, traffic: Traffic, arguments: argparse.Namespace
) -> tuple[list[Outcome], float]:
    """Returns the outcomes after the warm-up, and the answers a second."""
    precision = server.precision(arguments)

    def send(seconds: float, first_seed: int) -> list[Outcome]:
        end = time.monotonic() + seconds
        work = partial(ask_until, running.port, traffic, precision, end, first_seed)
        return sum(client.in_processes(work, arguments.clients), [])

    if arguments.warm_up > 0:
        send(arguments.warm_up, arguments.clients)
    before = pressure(running)
    start = time.monotonic()
    outcomes = send(arguments.seconds, 0)
    seconds = time.monotonic() - start
    report_speed(outcomes, seconds)
    print(", ".join(f"{it - before[label]:.0f} {label}" for label, it in pressure(running).items()))
    parts = ("weights", "scratch", "graphs")
    held = (f"{running.metric(f'snug_device_{it}_bytes') / MIB:.0f} of {it}" for it in parts)
    print("it ends with, in MiB,", ", ".join(held), flush=True)
    return outcomes, sum(not it.error for it in outcomes) / seconds


def serve(mark: Mark, arguments: argparse.Namespace) -> list[str]:
    """Returns what went wrong."""
    precision = server.precision(arguments)
    traffic = Traffic(arguments.names, arguments.large_share, arguments.seed)
    start = time.monotonic()
    traffic.prepare(None if arguments.no_references else arguments.folder)
    print(f"the pictures and references took {time.monotonic() - start:.0f} s", flush=True)
    budget = arguments.budget_mib * MIB
    with server.empty_repository() as repository:
        for name in arguments.names:
            config = "" if name in cases.DETECTORS else server.batching_config(MAX_BATCH)
            server.add_model(repository, name, cases.model_path(arguments.folder, name), config)
        with server.Server(arguments, repository, "--budget", str(budget), *HOST_LIMITS) as running:
            print(f"the server loaded {len(arguments.names)} models in {running.loading:.0f} s")
            outcomes, rate = load_server(running, traffic, arguments)
            faults = [] if arguments.no_references else judge_coverage(outcomes, traffic)
            faults += judge_answers(outcomes, traffic, precision)
            faults += judge_errors(outcomes, running.port, traffic, precision)
            faults += judge_memory(running, budget)
            mark("served")
        if arguments.compare:
            with server.Server(arguments, repository, *HOST_LIMITS) as running:
                print("with no budget:")
                outcomes, free_rate = load_server(running, traffic, arguments)
                faults += judge_answers(outcomes, traffic, precision)
                faults += judge_errors(outcomes, running.port, traffic, precision)
            print(f"the budget keeps {rate / free_rate:.0%} of the throughput (target: 80%)")
    return faults


def main() -> None:
    parser = cases.fleet_parser(__doc__)
    server.add_options(parser, "cuda")
    parser.add_argument("--budget-mib", type=int, default=2048)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--large-share", type=float, default=0.002, help="of all requests")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sampled sizes")
    parser.add_argument("--warm-up", type=float, default=0, help="seconds that are not counted")
    parser.add_argument("--compare", action="store_true", help="serve again, with no budget")
    parser.add_argument(
        "--no-references", action="store_true", help="start sooner: compare only equal rows"
    )
    arguments = parser.parse_args()
    on_gpu = arguments.device != "cpu"
    trace = observe(serve, arguments, gpu=on_gpu)
    if on_gpu:
        end = trace.marks["served"]
        peak = max(it.gpu_mib for it in trace.samples if it.seconds <= end.seconds)
        print(
            f"under the budget the driver shows a peak of {peak:.0f} MiB and "
            f"{end.gpu_mib:.0f} at the end, with the context and kernel code"
        )
    sys.exit("\n".join(f"FAILED: {fault}" for fault in trace.result) or None)


if __name__ == "__main__":
    main()
