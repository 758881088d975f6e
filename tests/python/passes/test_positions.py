"""Arithmetic on positions that the sizes alone decide leaves no step behind."""

import numpy as np
import pytest

import snugrt
from net import both_precisions
from support import ints

SIZES = ({"n": 1, "t": 1}, {"n": 3, "t": 7}, {"n": 2, "t": 12})


def size(net, x, axis):
    return net.add("Gather", net.add("Shape", x), np.int64(axis))


def positions(net, x, axis, rank, at, start=0):
    """The numbers from `start` for an axis of x, along axis `at` of `rank`."""
    end = net.add("Add", size(net, x, axis), np.int64(start))
    numbers = net.add("Range", np.int64(start), end, np.int64(1))
    return net.add("Unsqueeze", numbers, np.delete(np.arange(rank), at))


def first_columns(net, constant, x, axis=1):
    return net.add("Slice", constant, ints(0), net.add("Shape", x, start=1, end=2), ints(axis))


@both_precisions
def test_embeddings_of_constant_positions_are_views(runtime, net, precision):
    x = net.input("n", "t", 8)
    places = first_columns(net, net.random.permutation(12)[None], x)
    kinds = net.add("GatherElements", net.random.integers(0, 2, (1, 12)), places, axis=1)
    kinds = net.add("Expand", kinds, net.add("Shape", x, end=2))
    y = net.add("Add", x, net.add("Gather", net.noise(2, 8), kinds))
    y = net.add("Add", y, net.add("Gather", net.noise(12, 8), places))
    assert not net.operators(runtime, y).keys() & {"Gather", "GatherElements"}
    net.check(runtime, y, SIZES, precision)


def test_a_slice_counted_from_the_end_keeps_its_axis(runtime, net):
    x = net.input("n", "t", 8)
    places = first_columns(net, np.arange(12)[None], x, axis=-1)
    net.check(runtime, net.add("Add", x, net.add("Gather", net.noise(12, 8), places)), SIZES)


def test_a_position_outside_the_table_fails_only_when_it_is_reached(runtime, net):
    x = net.input("n", "t", 8)
    y = net.add("Gather", net.noise(7, 8), first_columns(net, np.arange(12)[None], x))
    net.check(runtime, y, SIZES[:2])
    with pytest.raises(snugrt.Error, match="index"):
        runtime.load(net.model([y])).run(net.feed(SIZES[2]))


@pytest.mark.parametrize("in_order", [True, False])
def test_a_lookup_of_every_position_in_order_is_a_view(runtime, net, in_order):
    x = net.input("n", "t")
    indices = [positions(net, x, axis, 2, axis) for axis in range(2)]
    slow = 0 if in_order else 1
    indices[slow] = net.add("Mul", indices[slow], size(net, x, 1 - slow))
    y = net.add("Gather", net.add("Flatten", x, axis=2), net.add("Add", *indices))
    assert ("Gather" not in net.operators(runtime, y)) == in_order
    net.check(runtime, y, SIZES)


def test_a_lookup_of_the_first_positions_needs_enough_of_them(runtime, net):
    table = net.input("m", 3)
    y = net.add("Gather", table, positions(net, net.input("n"), 0, 2, 1))
    assert "Gather" not in net.operators(runtime, y)
    net.check(runtime, y, [{"m": 4, "n": 4}, {"m": 4, "n": 1}])
    for rows in (1, 3):
        with pytest.raises(snugrt.Error):
            runtime.load(net.model([y])).run(net.feed({"m": rows, "n": 4}))


@pytest.mark.parametrize("start", [0, -1])
def test_a_mask_of_keys_is_not_written_for_each_query(runtime, net, start):
    queries, keys, values = (net.input("n", 2, "t", 16) for _ in range(3))
    kept = net.input("n", 1, 1, "t", dtype=bool, fill=lambda x: x >= x[..., :1])
    exists = net.add("GreaterOrEqual", positions(net, queries, 2, 4, 2, start), np.int64(0))
    seen = net.add("And", net.add("And", np.True_, exists), kept)
    scores = net.add("MatMul", queries, net.add("Transpose", keys, perm=[0, 1, 3, 2]))
    scores = net.add("Add", scores, net.add("Where", seen, np.float32(0), np.float32(-8)))
    y = net.add("MatMul", net.add("Softmax", scores), values)
    found = net.operators(runtime, y)
    assert "ScaledAttention" in found
    assert ("Range" not in found) == (start == 0)
    net.check(runtime, y, SIZES)
