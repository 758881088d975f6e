"""The proof that the rows of a batch do not affect each other."""

import numpy as np
import pytest
from onnx import TensorProto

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


ROW_CONSTANTS = {
    "w": np.eye(4, dtype=np.float32),
    "zero": ints(0),
    "one": ints(1),
    "back": ints(-1),
    "first": ints(-LAST),
    "fours": ints(-1, 4),
    "rows": ints(-1, 4, 4),
    "columns": ints(4, -1, 4),
    "shift": ints(1, 0, 0, -1, 0, 0),
    "widen": ints(0, 1, 0, 0, 1, 0),
    "index": np.int64(0),
    "single": np.int64(1),
    "ones": ints(1, 1),
    "two": ints(2),
    "third": np.float32(1 / 3),
    "zeros": ints(0, 0, 0, 0, 0),
}
SWAP = {"perm": [1, 0, 2]}


def padded_by_reals(source, axis, result):
    """Pads the last axis by a size that is worked out in floats, as for TensorFlow's SAME."""
    return [
        node("Shape", source, f"{result}_size", start=axis, end=axis + 1),
        node("Cast", f"{result}_size", f"{result}_real", to=TensorProto.FLOAT),
        node("Mul", f"{result}_real third", f"{result}_part"),
        node("Cast", f"{result}_part", f"{result}_pad", to=TensorProto.INT64),
        node("Concat", f"zeros {result}_pad", f"{result}_pads", axis=0),
        node("Pad", f"{source} {result}_pads", result),
    ]


ROW_NUMBERS = [node("Shape", "x", "n", end=1), node("Squeeze", "n", "count")]
ROW_NUMBERS += [node("Range", "index count single", "numbers")]

INDEPENDENT = {
    "repeated queries": [
        node("Shape", "x", "batch", end=1),
        node("Concat", "batch ones", "repeats", axis=0),
        node("Unsqueeze", "w zero", "queries"),
        node("Tile", "queries repeats", "a"),
        node("Add", "x a", "y"),
    ],
    "best tokens": [
        node("TopK", "x two", "best places", axis=1),
        node("GatherElements", "x places", "y", axis=1),
    ],
    "running sum": [node("CumSum", "x single", "y")],
    "einsum": [node("Einsum", "x x", "y", equation="nab,nab->na")],
    "padded by reals": [*padded_by_reals("x", 2, "a"), *padded_by_reals("a", 2, "y")],
    "softmax": [node("Softmax", "x", "y", axis=1)],
    "reduce": [node("ReduceSum", "x one", "y")],
    "pad": [node("Pad", "x widen", "y")],
    "product": [node("Transpose", "x", "t", perm=[0, 2, 1]), node("MatMul", "x t", "y")],
    "joined with rows": [
        node("Reshape", "x fours", "a"),
        node("Softmax", "a", "b"),
        node("Reshape", "b rows", "y"),
    ],
    "sequence first": [
        node("Transpose", "x", "a", **SWAP),
        node("Reshape", "a fours", "b"),
        node("Softmax", "b", "c"),
        node("Reshape", "c columns", "d"),
        node("Transpose", "d", "y", **SWAP),
    ],
    "class token": [
        node("Shape", "x", "shape"),
        node("Expand", "w shape", "token"),
        node("Concat", "token x", "y", axis=1),
    ],
}

DEPENDENT = {
    "best rows": [node("TopK", "x one", "best places", axis=0), node("Add", "x best", "y")],
    "rows by index": [
        node("ArgMax", "x", "places", axis=2),
        node("GatherElements", "x places", "y"),
    ],
    "repeated rows": [
        node("Concat", "two ones", "repeats", axis=0),
        node("Tile", "x repeats", "y"),
    ],
    "einsum": [node("Einsum", "x x", "y", equation="nab,mab->na")],
    "padded by the batch": [*padded_by_reals("x", 0, "a"), *padded_by_reals("a", 2, "y")],
    "row numbers": [*ROW_NUMBERS, node("Cast", "numbers", "y", to=TensorProto.FLOAT)],
    "softmax": [node("Softmax", "x", "y", axis=0)],
    "norm": [node("LayerNormalization", "x w", "y", axis=0)],
    "mean": [node("ReduceMean", "x zero", "mean"), node("Sub", "x mean", "y")],
    "running sum": [node("CumSum", "x index", "y")],
    "reversed": [node("Slice", "x back first zero back", "y")],
    "shifted": [node("Pad", "x shift", "y")],
    "first row": [node("Gather", "x index", "a"), node("Add", "x a", "y")],
    "doubled": [node("Concat", "x x", "y", axis=0)],
    "transposed": [node("Transpose", "x", "y", **SWAP)],
    "scrambled": [node("Transpose", "x", "a", **SWAP), node("Reshape", "a rows", "y")],
    "fixed rows": [node("Transpose", "x", "a", **SWAP), node("Add", "a w", "y")],
    "pairs": [
        node("Flatten", "x", "a"),
        node("Transpose", "a", "t"),
        node("MatMul", "a t", "scores"),
        node("MatMul", "scores a", "y"),
    ],
    "scaled by the batch": [
        node("Shape", "x", "batch", end=1),
        node("Cast", "batch", "count", to=TensorProto.FLOAT),
        node("Div", "x count", "y"),
    ],
}


def splits(runtime, nodes, width=4):
    model = make_model(nodes, {"x": floats("n", 4, width)}, "y", ROW_CONSTANTS)
    return check_model(runtime, model, *requests((4, 4, 4))).info.splits_batches


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(cpu_runtime, name):
    assert splits(cpu_runtime, INDEPENDENT[name])


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_rows_are_never_split(cpu_runtime, name):
    assert not splits(cpu_runtime, DEPENDENT[name])


def test_sizes_computed_in_reals_keep_rows_apart(cpu_runtime):
    assert splits(cpu_runtime, INDEPENDENT["padded by reals"], "m")
    assert not splits(cpu_runtime, DEPENDENT["padded by the batch"], "m")


def test_a_reshape_to_sizes_that_are_spelled_otherwise_keeps_rows_apart(cpu_runtime):
    nodes = [node("Concat", "zero back two", "shape", axis=0), node("Reshape", "x shape", "y")]
    model = make_model(nodes, {"x": floats("n", "a", "b")}, "y", ROW_CONSTANTS)
    assert check_model(cpu_runtime, model, *requests((3, 4, 5))).info.splits_batches


def test_a_lookup_of_every_row_and_column_is_a_view(cpu_runtime):
    nodes = [
        *ROW_NUMBERS,
        node("Reshape", "numbers column", "rows"),
        node("Concat", "n tail", "shape", axis=0),
        node("Expand", "rows shape", "first"),
        node("Expand", "columns shape", "second"),
        node("Concat", "first second", "tuples", axis=-1),
        node("GatherND", "x tuples", "y"),
    ]
    constants = {"index": np.int64(0), "single": np.int64(1), "column": ints(-1, 1, 1, 1)}
    constants |= {"tail": ints(2, 4, 1), "columns": np.arange(4)[:, None]}
    model = make_model(nodes, {"x": floats("n", 4)}, "y", constants)
    engine = check_model(cpu_runtime, model, *requests((3, 4), (1, 4)))
    assert "GatherND" not in operators(engine) and engine.info.splits_batches


def test_the_node_that_stops_a_proof_is_named(cpu_runtime):
    nodes = [node("Softmax", "x", "y", axis=0, name="across")]
    engine = load(cpu_runtime, make_model(nodes, {"x": floats("n", 4)}, "y"))
    assert engine.info.batch_obstacle == 'Softmax node "across" may mix rows'
    proved = load(cpu_runtime, make_model(INDEPENDENT["softmax"], {"x": floats("n", 4)}, "y"))
    assert proved.info.batch_obstacle is None


@pytest.mark.usefixtures("cpu_runtime")
def test_a_caller_may_vouch_for_the_rows(tmp_path):
    nodes = [*ROW_NUMBERS, node("Abs", "numbers", "same"), node("Softmax", "x", "a")]
    nodes += [node("Gather", "a same", "b"), node("Softmax", "b", "y")]
    model = make_model(nodes, {"x": floats("n", 4096)}, "y", ROW_CONSTANTS)
    runtime = snugrt.Runtime("cpu", budget="6MiB", cache=False)
    inputs = {"x": random(512, 4096)}
    with pytest.raises(snugrt.OutOfMemory):
        load(runtime, model).run(inputs)
    check_model(runtime, model, inputs, independent_rows=True).save(tmp_path / "vouched.snug")
    assert runtime.load(tmp_path / "vouched.snug").info.splits_batches


def test_vouching_needs_a_batch_axis(cpu_runtime):
    model = make_model([node("ReduceSum", "x", "y")], {"x": floats("n", 4)}, "y")
    with pytest.raises(snugrt.Error, match="output 'y' has no first axis that varies"):
        load(cpu_runtime, model, independent_rows=True)


def test_two_inputs_share_the_batch(cpu_runtime):
    inputs = {"x": floats("n", 4), "mask": floats("m", 4)}
    model = make_model([node("Add", "x mask", "a"), node("Softmax", "a", "y")], inputs, "y")
    assert load(cpu_runtime, model).info.splits_batches
