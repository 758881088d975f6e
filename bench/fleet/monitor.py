"""Watches a child process's memory from outside: the driver's free memory and its resident size.

The driver's figure covers the whole GPU, so nothing else may use the GPU meanwhile.
"""

import multiprocessing
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from bench.fleet.cases import MIB

# The child calls this with a name to have its memory read while it stands still.
Mark = Callable[[str], None]

SAMPLE_SECONDS = 0.002


class Sample(NamedTuple):
    seconds: float
    gpu_mib: float
    host_mib: float


@dataclass
class Trace:
    samples: list[Sample] = field(default_factory=list)
    marks: dict[str, Sample] = field(default_factory=dict)
    result: Any = None

    def between(self, first: str, last: str) -> list[Sample]:
        start, end = self.marks[first].seconds, self.marks[last].seconds
        return [sample for sample in self.samples if start <= sample.seconds <= end]


def _gpu_reader() -> Callable[[], float]:
    """Reads how much less memory is free on the first GPU than is now."""
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    free = pynvml.nvmlDeviceGetMemoryInfo(handle).free
    return lambda: float(free - pynvml.nvmlDeviceGetMemoryInfo(handle).free) / MIB


def _resident_mib(process: int | None) -> float:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / MIB


def _child(pipe: Connection, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    def mark(name: str) -> None:
        pipe.send((name, None))
        pipe.recv()

    pipe.send((None, work(mark, *arguments)))


def observe(work: Callable[..., Any], *arguments: Any, gpu: bool) -> Trace:
    """Runs `work(mark, *arguments)` in a fresh process."""
    read_gpu = _gpu_reader() if gpu else lambda: 0.0
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    process = context.Process(target=_child, args=(far_end, work, arguments))
    process.start()
    far_end.close()
    trace = Trace()
    start = time.perf_counter()
    try:
        while True:
            has_message = pipe.poll(SAMPLE_SECONDS)
            sample = Sample(time.perf_counter() - start, read_gpu(), _resident_mib(process.pid))
            if has_message:
                name, trace.result = pipe.recv()
                if name is None:
                    return trace
                trace.marks[name] = sample
                pipe.send(None)
            trace.samples.append(sample)
    except EOFError:
        raise RuntimeError(f"{work.__name__} ended early") from None
    finally:
        pipe.close()
        process.join()
