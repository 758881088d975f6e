"""The memory of NumPy outputs is reused, within a limit, and never while an array still has it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from resident import free_the_heap, needs_plain_allocator, resident_growth
from support import ints, load, make_model, node

MIB = 1 << 20


@pytest.fixture
def fill(cpu_runtime):
    """Gives an output of so many bytes, all of one value."""
    inputs = {"value": (np.uint8, [1]), "size": (np.int64, [1])}
    engine = load(cpu_runtime, make_model([node("Expand", "value size", "y")], inputs, ["y"]))
    cpu_runtime.trim()
    yield lambda size, value=1: engine.run({"value": np.uint8([value]), "size": ints(size)})["y"]
    cpu_runtime.trim()


@pytest.mark.parametrize(("later", "reused"), [(40, True), (21, True), (19, False), (41, False)])
def test_a_dropped_output_serves_one_that_fills_half_of_it(fill, later, reused):
    first = fill(40 * MIB).ctypes.data
    # Would take the place of memory that had gone back to the system.
    _rival = np.empty(40 * MIB, np.uint8)
    output = fill(later * MIB, 7)
    assert (output.ctypes.data == first) == reused
    assert output.shape == (later * MIB,) and (output == 7).all()


def test_a_view_keeps_its_output_from_being_reused(fill):
    view = fill(MIB, 3)[-100:]
    others = [fill(MIB, 4) for _ in range(3)]
    assert (view == 3).all() and not any(np.shares_memory(view, other) for other in others)


@needs_plain_allocator
@pytest.mark.own_process
@pytest.mark.parametrize(("count", "size", "kept"), [(5, 30, 60), (1, 80, 0), (700, 1 / 8, 64)])
def test_at_most_64_mib_are_kept_until_a_trim(fill, cpu_runtime, count, size, kept):
    with resident_growth() as growth:
        outputs = [fill(int(size * MIB)) for _ in range(count)]
        del outputs
        free_the_heap()
        assert growth() / MIB == pytest.approx(kept, abs=6)
        cpu_runtime.trim()
        assert growth() < 6 * MIB


def test_threads_never_share_an_output(fill):
    def ask(value):
        sizes = np.random.default_rng(value).integers(MIB // 16, 4 * MIB, 100)
        earlier = fill(MIB, value)
        for size in sizes:
            output = fill(size, value)
            assert (output == value).all() and (earlier == value).all()
            earlier = output

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(4)))
