"""Times contenders in turns, so that drifting clocks and noise meet them all alike."""

import time
from collections.abc import Callable, Mapping
from statistics import median

TURNS = 6


def median_milliseconds(
    contenders: Mapping[str, Callable[[], object]], seconds: float = 0.3
) -> dict[str, float]:
    """Gives each about `seconds` in all. A call must return with its work done."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, call in contenders.items():
            call()
            end = time.perf_counter() + seconds / TURNS
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: median(found) * 1000 for name, found in times.items()}


def sustained_milliseconds(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Times each alone, once it has run for a second. A GPU at its power limit slows its clock,
    and in short turns one contender's power would set the other's clock too."""
    times: dict[str, float] = {}
    for name, call in contenders.items():
        end = time.perf_counter() + 1
        while time.perf_counter() < end:
            call()
        times |= median_milliseconds({name: call})
    return times
