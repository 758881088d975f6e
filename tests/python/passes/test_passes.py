"""The compiler's passes: what each leaves of a graph, and that the results stay right."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper

import snugrt
from net import SPECIAL_VALUES, assert_same_answer, spoiled
from support import (
    assert_outputs_close,
    check_model,
    ints,
    load,
    make_graph,
    make_model,
    node,
    random,
    reference,
)

LAST = np.iinfo(np.int64).max


def floats(*shape):
    """A declared input; a name stands for a size that varies."""
    return (np.float32, list(shape))


def nodes_of(engine):
    """The operator and the result's dtype of each node, in the order in which they run."""
    return [(op, dtype) for dtype, op in re.findall(r": (\w+)\[.*?\] = (\w+)\(", engine.dump())]


def operators(engine):
    return [op for op, _ in nodes_of(engine)]


def requests(*shapes):
    return [{"x": random(*shape)} for shape in shapes]


@pytest.fixture
def half_runtime(open_runtime):
    """The test device has 16-bit types, as a GPU has."""
    return open_runtime("test")


# Folding and shape arithmetic.


def test_constants_fold_and_dead_nodes_go(runtime):
    nodes = [
        node("Transpose", "w", "t"),
        node("Exp", "t", "e"),
        node("Softmax", "x", "unused"),
        node("Add", "x e", "y"),
    ]
    model = make_model(nodes, {"x": floats("n", 3, 2)}, "y", {"w": random(2, 3)})
    assert operators(check_model(runtime, model, *requests((4, 3, 2)))) == ["Pointwise"]


def test_a_large_fill_is_not_stored(runtime):
    nodes = [node("ConstantOfShape", "shape", "zeros"), node("Add", "x zeros", "y")]
    model = make_model(nodes, {"x": floats(1)}, "y", {"shape": ints(600, 600)})
    engine = check_model(runtime, model, *requests((1,)))
    assert engine.memory_for({"x": (1,)}).weights < 600 * 600 * 4


def test_shape_arithmetic_becomes_one_node(runtime):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "length"),
        node("Mod", "length four", "over"),
        node("Sub", "four over", "missing"),
        node("Mod", "missing four", "pad"),
        node("Unsqueeze", "pad axes", "last"),
        node("Concat", "zeros last", "pads", axis=0),
        node("Pad", "x pads", "y"),
    ]
    constants = {"one": np.int64(1), "four": np.int64(4), "axes": ints(0), "zeros": ints(0, 0, 0)}
    model = make_model(nodes, {"x": floats("n", "m")}, "y", constants)
    engine = check_model(runtime, model, *requests((2, 5), (1, 8), (3, 3)))
    assert operators(engine) == ["Dimensions", "Pad"]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [(op, {}) for op in "Add Sub Mul Div Mod Min Max Equal Less GreaterOrEqual".split()]
    + [("Mod", {"fmod": 1})],
)
@pytest.mark.parametrize("operand", [3, -3])
def test_sizes_of_either_sign(cpu_runtime, op, attributes, operand):
    nodes = [
        node("Shape", "x", "shape"),
        node("Sub", "shape five", "signed"),
        node(op, "signed operand", "y", **attributes),
    ]
    constants = {"five": np.int64(5), "operand": np.int64(operand)}
    model = make_model(nodes, {"x": floats("n", "m")}, "y", constants)
    check_model(cpu_runtime, model, *requests((0, 1), (2, 4), (5, 8), (9, 13)))


def test_sizes_computed_in_reals_need_no_wait(runtime):
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "real", to=TensorProto.FLOAT),
        node("Mul", "real factor", "scaled"),
        node("Cast", "scaled", "ends", to=TensorProto.INT64),
        node("Slice", "x starts ends", "y"),
    ]
    constants = {"factor": np.float32(0.75), "starts": ints(0, 0)}
    model = make_model(nodes, {"x": floats("n", "m")}, "y", constants)
    engine = check_model(runtime, model, *requests((4, 7), (2, 3001)), precision="fp16")
    assert not engine.info.data_dependent


@pytest.mark.parametrize(
    ("source", "shape", "other", "expected"),
    [
        ([node("Shape", "z", "size")], (4, 3), 0, (4, 3)),
        ([node("Shape", "z", "size")], (4, 3), 2, (2, 6)),
        ([node("Shape", "x", "size", start=1)], (4, 0), 0, (4, 0)),
        ([node("Shape", "x", "a", end=1), node("Div", "a eight", "size")], (4, 3), 0, (4, 3)),
    ],
)
def test_a_computed_zero_copies_a_size(runtime, source, shape, other, expected):
    nodes = [*source, node("Concat", "size rest", "target", axis=0)]
    nodes += [node("Reshape", "x target", "y"), node("Shape", "y", "sizes")]
    inputs = {"x": floats("a", "b"), "z": floats("c")}
    model = make_model(nodes, inputs, "y sizes", {"rest": ints(-1), "eight": ints(8)})
    outputs = load(runtime, model).run({"x": random(*shape), "z": random(other)})
    assert outputs["y"].shape == tuple(outputs["sizes"]) == expected


def test_a_computed_zero_copies_a_size_beside_a_layer(runtime):
    nodes = [
        node("MatMul", "x w", "a"),
        node("Shape", "z", "size"),
        node("Concat", "size rest", "target", axis=0),
        node("Reshape", "a target", "b"),
        node("Unsqueeze", "b rest", "y"),
    ]
    inputs = {"x": floats("a", 3), "z": floats("c")}
    model = make_model(nodes, inputs, "y", {"rest": ints(-1), "w": random(3, 3)})
    check_model(runtime, model, *({"x": random(4, 3), "z": random(c)} for c in (0, 2)))


def test_a_constant_that_cannot_be_computed_names_its_node(cpu_runtime):
    nodes = [node("Gather", "w index", "row", name="lookup"), node("Add", "x row", "y")]
    model = make_model(nodes, {"x": floats(3)}, "y", {"w": random(2, 3), "index": np.int64(2)})
    with pytest.raises(snugrt.Error, match=r"lookup.*out of range"):
        load(cpu_runtime, model)


# Branches.


def choice(condition, then_nodes, else_nodes):
    branches = {
        "then_branch": make_graph(then_nodes, {}, then_nodes[-1].output),
        "else_branch": make_graph(else_nodes, {}, else_nodes[-1].output),
    }
    return helper.make_node("If", [condition], ["chosen"], **branches)


def by_length(length):
    """Drops the second axis if its size is 1."""
    nodes = [
        node("Shape", "x", "size", start=1, end=2),
        node("Equal", "size one", "single"),
        choice("single", [node("Squeeze", "x one", "a")], [node("Mul", "x w", "b")]),
        node("Relu", "chosen", "y"),
    ]
    return make_model(
        nodes, {"x": floats("n", length)}, "y", {"one": ints(1), "w": np.float32([2])}
    )


@pytest.mark.parametrize("length", [1, 4])
def test_a_known_condition_leaves_one_branch(runtime, length):
    engine = load(runtime, by_length(length))
    inputs = {"x": random(3, length)}
    assert_outputs_close(engine.run(inputs), reference(by_length("m"), inputs))
    assert "If" not in engine.dump()


def test_a_condition_on_shapes_is_settled_per_request(runtime):
    engine = check_model(runtime, by_length("m"), *requests((3, 1), (2, 5)))
    assert not engine.info.data_dependent


def test_a_branch_fails_only_if_it_is_taken(runtime):
    nodes = [choice("c", [node("Squeeze", "x one", "a", name="drop")], [node("Neg", "x", "b")])]
    inputs = {"x": random(2, 3), "c": np.array(False)}
    engine = load(runtime, make_model(nodes, inputs, "chosen", {"one": ints(1)}))
    np.testing.assert_array_equal(engine.run(inputs)["chosen"], -inputs["x"])
    with pytest.raises(snugrt.Error, match="drop"):
        engine.run({**inputs, "c": np.array(True)})


# Simplification.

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


# Elementwise chains.


@pytest.mark.parametrize(("fusion", "count"), [(True, 1), (False, 5)])
def test_a_chain_with_a_fork_is_one_kernel(runtime, fusion, count):
    nodes = [
        node("BatchNormalization", "x scale bias mean variance", "a"),
        node("Tanh", "a", "b"),
        node("Less", "a half", "c"),
        node("Where", "c a b", "d"),
        node("Sub", "d x", "y"),
    ]
    constants = {name: random(3) for name in ("scale", "bias", "mean")}
    constants |= {"variance": random(3) ** 2 + 0.1, "half": np.float32(0.5)}
    model = make_model(nodes, {"x": floats("n", 3, "m")}, "y", constants)
    engine = check_model(runtime, model, *requests((2, 3, 5)), fusion=fusion)
    assert operators(engine) == ["Pointwise"] * count


def test_a_chain_too_long_for_one_formula_is_cut(runtime):
    nodes = [node("Sub", f"w{i} v{i}", f"v{i + 1}") for i in range(12)]
    nodes += [node("Sin", f"v{i}", f"v{i + 1}") for i in range(12, 80)]
    constants = {f"w{i}": random(3) for i in range(12)}
    inputs = {"v0": random(2, 3)}
    engine = check_model(runtime, make_model(nodes, inputs, "v80", constants), inputs)
    assert operators(engine) == ["Pointwise"] * 3


def test_a_stretched_value_is_computed_once(cpu_runtime):
    nodes = [node("Exp", "gate", "e"), node("Mul", "x e", "y")]
    inputs = {"x": random(4, 9), "gate": random(4, 1)}
    engine = check_model(cpu_runtime, make_model(nodes, inputs, "y"), inputs)
    assert operators(engine) == ["Pointwise"] * 2


def test_a_constant_of_one_element_still_adds_axes(runtime):
    model = make_model([node("Add", "x w", "y")], {"x": floats("n")}, "y", {"w": random(1, 1, 1)})
    check_model(runtime, model, *requests((3,)))


def test_a_cast_inside_a_chain_still_rounds(runtime):
    nodes = [
        node("Cast", "x", "half", to=TensorProto.FLOAT16),
        node("Cast", "half", "y", to=TensorProto.FLOAT),
    ]
    x = random(50)
    for fusion in (True, False):
        engine = load(runtime, make_model(nodes, {"x": x}, "y"), fusion=fusion)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], x.astype(np.float16))


# Precision.


def between_layers(nodes, constants=None, gain=1.0):
    """Puts nodes from `a` to `b` between two products."""
    nodes = [node("MatMul", "x w1", "a"), *nodes, node("MatMul", "b w2", "y")]
    weights = {"w1": random(8, 8) * np.float32(gain), "w2": random(8, 8)}
    return make_model(nodes, {"x": floats("n", 8)}, "y", weights | (constants or {}))


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_layers_and_what_lies_between_are_narrow(half_runtime, precision, dtype):
    nodes = [
        node("Conv", "x w1", "a"),
        node("MaxPool", "a", "b", kernel_shape=[2, 2]),
        node("Conv", "b w2", "c"),
        node("Softmax", "c", "y", axis=1),
    ]
    constants = {"w1": random(8, 3, 3, 3) / 5, "w2": random(4, 8, 1, 1) / 3}
    model = make_model(nodes, {"x": floats("n", 3, 6, 6)}, "y", constants)
    engine = check_model(half_runtime, model, *requests((2, 3, 6, 6)), precision=precision)
    assert nodes_of(engine) == [
        ("Conv", dtype),
        ("MaxPool", dtype),
        ("Conv", dtype),
        ("Pointwise", "float32"),
        ("Softmax", "float32"),
    ]


def test_conversions_join_the_chains_beside_them(half_runtime):
    nodes = [node("Sin", "x", "a"), node("MatMul", "a w", "b"), node("Cos", "b", "y")]
    model = make_model(nodes, {"x": floats("n", 8)}, "y", {"w": random(8, 8) / 3})
    engine = check_model(half_runtime, model, *requests((3, 8)), precision="fp16")
    assert [dtype for _, dtype in nodes_of(engine)] == ["float16", "float16", "float32"]


@pytest.mark.parametrize("fusion", [True, False])
@pytest.mark.parametrize(
    "statistic",
    [
        [node("Mul", "a a", "squares"), node("ReduceMean", "squares axes", "s")],
        [node("Pow", "a two", "squares"), node("ReduceSum", "squares axes", "s")],
        [node("ReduceSumSquare", "a axes", "s")],
    ],
    ids=["mean", "sum", "square"],
)
def test_statistics_written_out_do_not_overflow(runtime, statistic, fusion):
    nodes = [*statistic, node("Sqrt", "s", "size"), node("Div", "a size", "b")]
    model = between_layers(nodes, {"axes": ints(1), "two": np.float32(2)}, gain=500)
    check_model(runtime, model, *requests((3, 8)), precision="fp16", fusion=fusion)


@pytest.mark.parametrize("fusion", [True, False])
def test_a_mask_beyond_float16_stays_finite(runtime, fusion):
    mask = np.zeros((2, 8), np.float32)
    mask[1] = -1e30
    nodes = [node("Add", "a mask", "masked"), node("Softmax", "masked", "b")]
    model = between_layers(nodes, {"mask": mask}, gain=0.3)
    check_model(runtime, model, *requests((2, 8)), precision="fp16", fusion=fusion)


def linear_attention(separate_sums):
    """The sums over tokens pass the range of float16, though their quotient is small."""
    nodes = [node("Relu", "a", "k"), node("Transpose", "k", "t", perm=[1, 0])]
    if separate_sums:
        nodes += [node("MatMul", "t a", "s"), node("MatMul", "k s", "above")]
        nodes += [node("ReduceSum", "t one", "total"), node("MatMul", "k total", "below")]
    else:
        nodes += [node("Pad", "a pads unit", "v"), node("MatMul", "t v", "s")]
        nodes += [node("MatMul", "k s", "o"), node("Split", "o parts", "above below", axis=1)]
    return [*nodes, node("Add", "below tiny", "d"), node("Div", "above d", "b")]


@pytest.mark.parametrize("tokens", ["n", 49])
@pytest.mark.parametrize("separate_sums", [False, True])
def test_sums_over_tokens_do_not_overflow(runtime, separate_sums, tokens):
    nodes = [node("MatMul", "x w", "a"), *linear_attention(separate_sums)]
    constants = {"w": np.eye(8, dtype=np.float32), "one": ints(1), "parts": ints(8, 1)}
    constants |= {"pads": ints(0, 0, 0, 1), "unit": np.float32(1), "tiny": np.float32(1e-5)}
    model = make_model(
        [*nodes, node("MatMul", "b w", "y")], {"x": floats(tokens, 8)}, "y", constants
    )
    check_model(runtime, model, {"x": 60 + 20 * random(49, 8)}, precision="fp16")


def test_a_layer_reads_a_long_sum_as_it_is(runtime):
    nodes = [node("Abs", "a", "sizes"), node("ReduceSum", "sizes zero", "b")]
    model = between_layers(nodes, {"zero": ints(0)}, gain=30)
    check_model(runtime, model, *requests((3000, 8)), precision="fp16")


def test_unfused_attention_is_narrow(half_runtime):
    nodes = [node("Transpose", "a", "t"), node("MatMul", "a t", "scores")]
    nodes += [node("Softmax", "scores", "weights"), node("MatMul", "weights a", "b")]
    engine = load(half_runtime, between_layers(nodes), "fp16")
    assert nodes_of(engine).count(("MatMul", "float16")) == 2


@pytest.mark.parametrize("narrow", [TensorProto.FLOAT, TensorProto.FLOAT16])
def test_a_files_own_casts_are_honoured(runtime, narrow):
    nodes = [
        node("Cast", "a", "narrow", to=narrow),
        node("Cast", "narrow", "wide", to=TensorProto.FLOAT),
        node("Mul", "wide gain", "scaled"),
        node("ReduceMax", "scaled one", "highest"),
        node("Div", "scaled highest", "ratio"),
        node("Cast", "ratio", "back", to=narrow),
        node("Cast", "back", "b", to=TensorProto.FLOAT),
    ]
    model = between_layers(
        [node("Abs", "c", "a"), *nodes], {"gain": np.float32(6e4), "one": ints(1)}
    )
    model.graph.node[0].output[0] = "c"
    check_model(runtime, model, *requests((3, 8)), precision="fp16")


def test_a_lone_cast_keeps_nothing_wide(half_runtime):
    nodes = [node("Cast", "a", "same", to=TensorProto.FLOAT), node("Softmax", "same", "b")]
    assert ("Softmax", "float16") in nodes_of(load(half_runtime, between_layers(nodes), "fp16"))


def test_weights_beyond_float16_stay_finite(runtime):
    model = make_model(
        [node("MatMul", "x w", "y")], {"x": floats(2, 8)}, "y", {"w": random(8, 8) * 1e6}
    )
    check_model(runtime, model, *requests((2, 8)), precision="fp16")


def test_boxes_after_the_last_layer_keep_their_fractions(runtime):
    nodes = [
        node("MatMul", "x w", "offsets"),
        node("Concat", "offsets offsets", "both", axis=0),
        node("Add", "both anchors", "y"),
    ]
    anchors = np.float32([4001, 4002, 4003, 4005])
    model = make_model(nodes, {"x": floats(2, 8)}, "y", {"w": random(8, 4), "anchors": anchors})
    inputs = {"x": random(2, 8)}
    actual = load(runtime, model, "fp16").run(inputs)["y"]
    np.testing.assert_allclose(actual, reference(model, inputs)["y"], rtol=0, atol=0.02)


def test_positions_between_layers_stay_exact(runtime):
    nodes = [
        node("Sign", "a", "sign"),
        node("Add", "sign offset", "position"),
        node("ReduceMax", "position axes", "highest", keepdims=0),
        node("Cast", "highest", "index", to=TensorProto.INT64),
        node("Gather", "table index", "b"),
    ]
    constants = {"offset": np.float32(4098), "axes": ints(1), "table": random(4101, 8)}
    check_model(runtime, between_layers(nodes, constants), *requests((3, 8)), precision="fp16")


def test_layers_inside_a_branch_are_narrow(half_runtime):
    model = between_layers(
        [
            node("Shape", "x", "rows", end=1),
            node("Equal", "rows one", "single"),
            choice("single", [node("MatMul", "a w2", "inner")], [node("Relu", "a", "plain")]),
            node("Identity", "chosen", "b"),
        ],
        {"one": ints(1)},
    )
    engine = check_model(half_runtime, model, *requests((1, 8), (3, 8)), precision="fp16")
    assert nodes_of(engine).count(("Linear", "float16")) == 3


def test_a_float16_file_is_widened_on_the_cpu(cpu_runtime):
    nodes = [node("MatMul", "x w", "a"), node("Softmax", "a", "y")]
    inputs = {"x": random(3, 8, dtype=np.float16)}
    model = make_model(nodes, inputs, "y", {"w": random(8, 8, dtype=np.float16)})
    dtypes = [dtype for _, dtype in nodes_of(check_model(cpu_runtime, model, inputs))]
    assert dtypes == ["float32", "float32", "float32", "float16"]


# The schedule.


def test_wide_branches_are_finished_one_by_one(cpu_runtime):
    count = 6
    nodes = [node("MatMul", f"x w{i}", f"wide{i}") for i in range(count)]
    nodes += [node("ReduceMax", f"wide{i} axes", f"y{i}") for i in range(count)]
    constants = {f"w{i}": random(8, 1024) for i in range(count)} | {"axes": ints(1)}
    model = make_model(nodes, {"x": floats("n", 8)}, [f"y{i}" for i in range(count)], constants)
    engine = check_model(cpu_runtime, model, *requests((5, 8)))
    assert operators(engine) == ["Linear", "ReduceMax"] * count


# Independent rows.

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


# Random graphs.


class RandomGraph:
    """Grows a graph over an input of n x 4 x m. Each size is a pair: the size in two requests."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.nodes = []
        self.constants = {}
        self.allowzero = seed % 2
        self.input_sizes = [(3, 2), (4, 4), (self.pick([2, 4, 5]), self.pick([3, 6]))]
        self.sizes = {"x": self.input_sizes}
        steps = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.slice]
        steps += [self.scan, self.best, self.tile]
        steps += [self.pad, self.concat, self.reduce, self.product, self.gather, self.scale]
        for _ in range(self.pick(range(3, 14))):
            name = self.pick(list(self.sizes)[-2:])
            self.pick(steps)(name, self.sizes[name], self.pick(range(len(self.sizes[name]))))
        self.outputs = sorted({list(self.sizes)[-1], self.pick(list(self.sizes)[1:])})

    def pick(self, items):
        return items[self.generator.integers(len(items))]

    def model(self):
        return make_model(self.nodes, {"x": floats("n", 4, "m")}, self.outputs, self.constants)

    def requests(self):
        return [{"x": self.reals(*shape)} for shape in zip(*self.input_sizes, strict=True)]

    def reals(self, *shape):
        return np.asarray(self.generator.standard_normal(shape), np.float32)

    def add(self, op, inputs, sizes=None, **attributes):
        """Inputs are names or arrays. With `sizes`, later steps may build on the result."""
        names = []
        for item in inputs:
            names.append(item if isinstance(item, str) else f"c{len(self.constants)}")
            if not isinstance(item, str):
                self.constants[names[-1]] = item
        result = f"v{len(self.nodes)}"
        self.nodes.append(node(op, names, result, **attributes))
        if sizes is not None:
            self.sizes[result] = sizes
        return result

    def size(self, name, axis):
        return self.add("Gather", [self.add("Shape", [name]), ints(axis)])

    def unary(self, name, sizes, axis):
        op = self.pick(["Relu", "Tanh", "Neg", "Abs", "Identity", "Sigmoid", "Softmax"])
        self.add(op, [name], sizes, **({"axis": axis} if op == "Softmax" else {}))

    def binary(self, name, sizes, axis):
        def stretches(other):
            pairs = zip(reversed(other), reversed(sizes), strict=False)
            return len(other) <= len(sizes) and all(a in (b, (1, 1)) for a, b in pairs)

        other = self.pick([key for key, value in self.sizes.items() if stretches(value)])
        operands = self.pick([[name, other], [other, name]])
        self.add(self.pick(["Add", "Mul", "Max"]), operands, sizes)

    def scale(self, name, sizes, axis):
        shape = [a if a == b else 1 for a, b in sizes[axis:]]
        self.add(self.pick(["Mul", "Add", "Sub"]), [name, self.reals(*shape)], sizes)

    def transpose(self, name, sizes, axis):
        order = self.generator.permutation(len(sizes)).tolist()
        self.add("Transpose", [name], [sizes[i] for i in order], perm=order)

    def reshape(self, name, sizes, axis):
        parts = [self.size(name, i) for i in range(len(sizes))]
        (a, b), sizes = sizes[axis], list(sizes)
        if axis + 1 < len(sizes) and self.pick([True, False]):
            product = self.add("Mul", parts[axis : axis + 2])
            parts[axis : axis + 2] = [self.pick([ints(-1), product])]
            sizes[axis : axis + 2] = [(a * sizes[axis + 1][0], b * sizes[axis + 1][1])]
        elif len(sizes) < 5:
            factor = 2 if a % 2 == b % 2 == 0 else 1
            rest = self.add("Div", [parts[axis], ints(factor)])
            step = self.pick([1, -1])
            parts[axis : axis + 1] = [ints(factor), rest][::step]
            sizes[axis : axis + 1] = [(factor, factor), (a // factor, b // factor)][::step]
        self.add(
            "Reshape", [name, self.add("Concat", parts, axis=0)], sizes, allowzero=self.allowzero
        )

    def resized(self, sizes, axis, change):
        return [*sizes[:axis], tuple(map(change, sizes[axis])), *sizes[axis + 1 :]]

    def slice(self, name, sizes, axis):
        start, end, step = self.pick([(0, LAST, 1), (0, LAST, 2), (-1, -LAST, -1), (-2, LAST, 1)])
        bound = self.size(name, axis) if end == LAST and self.pick([True, False]) else ints(end)
        sizes = self.resized(sizes, axis, lambda size: len(range(size)[start:end:step]))
        self.add("Slice", [name, ints(start), bound, ints(axis), ints(step)], sizes)

    def pad(self, name, sizes, axis):
        pads = np.zeros((2, len(sizes)), np.int64)
        pads[:, axis] = self.pick([(0, 0), (1, 0), (1, 2)])
        sizes = self.resized(sizes, axis, lambda size: size + int(pads.sum()))
        self.add("Pad", [name, pads.ravel()], sizes)

    def concat(self, name, sizes, axis):
        other = self.pick([key for key, value in self.sizes.items() if value == sizes])
        sizes = self.resized(sizes, axis, lambda size: 2 * size)
        self.add("Concat", [name, other], sizes, axis=axis)

    def reduce(self, name, sizes, axis):
        op = self.pick(["ReduceMean", "ReduceMax", "ReduceSum"])
        self.add(op, [name, ints(axis)], self.resized(sizes, axis, lambda _: 1))

    def scan(self, name, sizes, axis):
        self.add("CumSum", [name, np.int64(axis)], sizes)

    def best(self, name, sizes, axis):
        places = self.add("ArgMax", [name], axis=axis)
        self.add(
            "GatherElements", [name, places], self.resized(sizes, axis, lambda _: 1), axis=axis
        )

    def tile(self, name, sizes, axis):
        repeats = ints(*(2 if own == axis else 1 for own in range(len(sizes))))
        self.add("Tile", [name, repeats], self.resized(sizes, axis, lambda size: 2 * size))

    def gather(self, name, sizes, axis):
        index = np.int64(self.pick([0, -1]))
        if len(sizes) > 1:
            self.add("Gather", [name, index], sizes[:axis] + sizes[axis + 1 :], axis=axis)
        else:
            self.add("Gather", [name, ints(index)], [(1, 1)])

    def product(self, name, sizes, axis):
        depth, other = sizes[-1]
        if depth != other:
            self.transpose(name, sizes, axis)
            return
        weights = self.reals(depth, 6) / np.float32(np.sqrt(depth))
        self.add("MatMul", [name, weights], [*sizes[:-1], (6, 6)])


def check_random_graph(runtime, seed):
    graph = RandomGraph(seed)
    model = graph.model()
    engines = [load(runtime, model, fusion=fusion) for fusion in (True, False)]
    for inputs in graph.requests():
        expected = reference(model, inputs)
        for engine in engines:
            assert_outputs_close(engine.run(inputs), expected)
        if engines[0].info.splits_batches:
            rows = [engines[0].run({"x": row[None]}) for row in inputs["x"]]
            joined = {name: np.concatenate([row[name] for row in rows]) for name in expected}
            assert_outputs_close(joined, expected)
    x = inputs["x"]
    awkward = {str(special): spoiled(x, special) for special in SPECIAL_VALUES}
    awkward |= {"all zero": x * 0, "no rows": x[:0], "no columns": x[..., :0]}
    for context, array in awkward.items():
        assert_same_answer(engines[1], engines[0], {"x": array}, context)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(runtime, seed):
    check_random_graph(runtime, seed)
