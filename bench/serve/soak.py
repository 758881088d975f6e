"""Mixed load on the CPU, under which the server's memory and descriptors must stay flat."""

import argparse
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

from bench.serve import server, visitors

ROWS = 20
# The allocator's arenas and the bounded caches of plans move the resident size by a few MiB.
ALLOWED_GROWTH_MIB = 4
SETTLING_SECONDS = 10


class Reading(NamedTuple):
    resident_mib: float
    descriptors: float
    threads: float


def read(running: server.Server) -> Reading:
    return Reading(running.status_mib("VmRSS"), running.count("fd"), running.count("task"))


def typical(readings: list[Reading]) -> Reading:
    return Reading(*map(median, zip(*readings, strict=True)))


def visit_until(stop: threading.Event, running: server.Server, pace: float, number: int) -> int:
    """Returns the number of visits. A failure stops everyone."""
    visit, rate = visitors.RATES[number]
    generator = random.Random(number)
    count = 0
    try:
        visitor = visitors.Visitor(running.port, running.grpc_port, number)
        while not stop.wait(generator.expovariate(rate * pace)):
            visit(visitor)
            count += 1
    finally:
        stop.set()
    return count


def watch(running: server.Server, seconds: float, stop: threading.Event) -> list[Reading]:
    """Prints and returns the medians of `ROWS` equal periods."""
    print(f"{'seconds':>8}{'resident, MiB':>15}{'descriptors':>13}{'threads':>9}")
    start = time.monotonic()
    rows: list[Reading] = []
    while len(rows) < ROWS and not stop.is_set():
        end = start + seconds * (len(rows) + 1) / ROWS
        readings = [read(running)]
        while time.monotonic() < end and not stop.wait(0.1):
            readings.append(read(running))
        rows.append(row := typical(readings))
        print(
            f"{end - start:8.0f}{row.resident_mib:15.1f}{row.descriptors:13.0f}{row.threads:9.0f}",
            flush=True,
        )
    return rows


def judge(running: server.Server, idle: Reading, rows: list[Reading]) -> list[str]:
    """The first quarter warms the server up; the last must be like the second."""
    quarter = ROWS // 4
    early, late = typical(rows[quarter : 2 * quarter]), typical(rows[-quarter:])
    deadline = time.monotonic() + SETTLING_SECONDS
    while running.count("fd") > idle.descriptors and time.monotonic() < deadline:
        time.sleep(0.1)
    after = read(running)
    growth = late.resident_mib - early.resident_mib
    print(
        f"from the second quarter to the last: {growth:+.1f} MiB (allowed: {ALLOWED_GROWTH_MIB}); "
        f"idle before and after: {idle.descriptors} and {after.descriptors} descriptors, "
        f"{idle.threads} and {after.threads} threads"
    )
    grew = {
        "the resident size": not growth <= ALLOWED_GROWTH_MIB,
        "the number of descriptors": after.descriptors > idle.descriptors,
        "the number of threads": late.threads > early.threads + len(visitors.RATES),
    }
    return [f"FAILED: {what} grew" for what, did in grew.items() if did]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    server.add_options(parser, "cpu")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--pace", type=float, default=1, help="scales the rate of visits")
    arguments = parser.parse_args()
    flags = ["--threads", "1", "--max-body", str(visitors.BODY_LIMIT), "--allow-load"]
    stop = threading.Event()
    with server.empty_repository() as repository:
        visitors.fill(repository)
        with (
            server.Server(arguments, repository, *flags) as running,
            ThreadPoolExecutor(len(visitors.RATES)) as pool,
        ):
            time.sleep(0.5)  # The server closes the connection that asked for its models.
            idle = read(running)
            busy = running.cpu_seconds() + time.process_time()
            futures = [
                pool.submit(visit_until, stop, running, arguments.pace, number)
                for number in range(len(visitors.RATES))
            ]
            try:
                rows = watch(running, arguments.minutes * 60, stop)
            finally:
                stop.set()
            counts: Counter[str] = Counter()
            for (visit, _), future in zip(visitors.RATES, futures, strict=True):
                counts[visit.__name__] += future.result()
            busy = running.cpu_seconds() + time.process_time() - busy
            print("visits:", ", ".join(f"{count} {kind}" for kind, count in counts.items()))
            print(f"the server and its clients took {busy / arguments.minutes / 60:.2f} cores")
            faults = judge(running, idle, rows)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
