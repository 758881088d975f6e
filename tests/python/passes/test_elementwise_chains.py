"""Chains of elementwise operators, merged into one kernel."""

import numpy as np
import pytest
from onnx import TensorProto

from compiled import floats, operators, requests
from support import (
    check_model,
    load,
    make_model,
    node,
    random,
)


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
