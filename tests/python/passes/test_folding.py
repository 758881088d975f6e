"""What the compiler works out ahead: constants, shape arithmetic and branches."""

import numpy as np
import pytest
from onnx import TensorProto

import snugrt
from compiled import choice, floats, operators, requests
from support import (
    assert_outputs_close,
    check_model,
    ints,
    load,
    make_model,
    node,
    random,
    reference,
)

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
