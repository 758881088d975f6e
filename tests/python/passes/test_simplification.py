"""Nodes that the compiler drops or merges."""

import numpy as np
import pytest

import snugrt
from compiled import floats, operators, requests
from support import (
    check_model,
    ints,
    load,
    make_model,
    node,
    random,
)

LAST = np.iinfo(np.int64).max


CONSTANTS = {
    "zero": ints(0),
    "one": ints(1),
    "last": ints(LAST),
    "back": ints(-1),
    "first": ints(-LAST),
    "zeros": ints(0, 0, 0, 0, 0, 0),
    "shift": ints(0, 1, 0, 0, -1, 0),
    "ones": ints(1, 1, 1),
    "same": ints(0, 4, 4),
    "flat": ints(0, 16),
    "index": np.int64(-1),
}


def around(nodes):
    """Puts nodes from `a` to `b` between two elementwise ones, which merge if those vanish."""
    nodes = [node("Abs", "x", "a"), *nodes, node("Sqrt", "b", "y")]
    return make_model(nodes, {"x": floats("n", 4, 4)}, "y", CONSTANTS)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Identity", "a", "b")],
        [node("CastLike", "a x", "b")],
        [node("Reshape", "a same", "b")],
        [node("Slice", "a zero last", "b")],
        [node("Pad", "a zeros", "b")],
        [node("Expand", "a ones", "b")],
        [node("Tile", "a ones", "b")],
        [node("Concat", "a", "b", axis=1)],
        [node("Reshape", "a flat", "c"), node("Reshape", "c same", "b")],
        [node("Unsqueeze", "a one", "c"), node("Squeeze", "c one", "b")],
        [node("Transpose", "a", "c", perm=[1, 2, 0]), node("Transpose", "c", "b", perm=[2, 0, 1])],
    ],
    ids=lambda nodes: "-".join(item.op_type for item in nodes),
)
def test_what_changes_nothing_goes(cpu_runtime, nodes):
    engine = check_model(cpu_runtime, around(nodes), *requests((1, 4, 4), (3, 4, 4)))
    assert operators(engine) == ["Pointwise"]


@pytest.mark.parametrize(
    "kept",
    [
        node("Slice", "a back first one back", "b"),
        node("Pad", "a shift", "b"),
        node("Transpose", "a", "b", perm=[0, 2, 1]),
    ],
    ids=lambda item: item.op_type,
)
def test_what_keeps_only_the_shape_stays(cpu_runtime, kept):
    assert kept.op_type in operators(check_model(cpu_runtime, around([kept]), *requests((2, 4, 4))))


@pytest.mark.parametrize("axis", [0, 2])
def test_a_gather_of_one_position_is_a_view(runtime, axis):
    model = around([node("Gather", "a index", "b", axis=axis)])
    engine = check_model(runtime, model, *requests((1, 4, 4), (3, 4, 4)))
    assert "Gather" not in operators(engine)


def test_a_gather_past_a_varying_size_is_refused(runtime):
    nodes = [node("Gather", "x index", "y")]
    engine = load(runtime, make_model(nodes, {"x": floats("n", 2)}, "y", {"index": np.int64(2)}))
    with pytest.raises(snugrt.Error):
        engine.run({"x": random(2, 2)})


def test_equal_nodes_merge_and_others_do_not(runtime):
    nodes = [
        node("ReduceMax", "x here", "a"),
        node("ReduceMax", "x again", "b"),
        node("ReduceMax", "x other", "c"),
        node("ReduceMax", "x here", "d", keepdims=0),
    ]
    constants = {"here": ints(0), "again": ints(0), "other": ints(1)}
    model = make_model(nodes, {"x": floats("n", "m")}, "a b c d", constants)
    assert operators(check_model(runtime, model, *requests((3, 5)))) == ["ReduceMax"] * 3


def test_outputs_may_be_inputs_constants_and_sizes(runtime):
    nodes = [
        node("Identity", "x", "same"),
        node("Neg", "w", "constant"),
        node("Shape", "x", "shape"),
        node("Identity", "same", "twice"),
    ]
    model = make_model(nodes, {"x": floats("n")}, "same constant shape twice", {"w": random(3)})
    check_model(runtime, model, *requests((2,), (0,), (7,)))
