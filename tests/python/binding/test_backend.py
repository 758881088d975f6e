"""ONNX's Backend interface."""

import numpy as np
import pytest

import snugrt
from snugrt import backend
from support import make_model, node, random


def test_inputs_in_order_by_name_or_alone(device):
    a, b = random(2, 3), random(2, 3)
    nodes = [node("Sub", "a b", "difference"), node("Neg", "a", "a/negated")]
    prepared = backend.prepare(
        make_model(nodes, {"a": a, "b": b}, "difference a/negated"), device.upper()
    )
    for inputs in ([a, b], {"b": b, "a": a}):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], a - b)
        np.testing.assert_array_equal(outputs["a/negated"], -a)
    with pytest.raises(snugrt.Error, match="1 inputs: expected 2"):
        prepared.run(a)
    (y,) = backend.run_model(make_model(nodes[1:], {"a": a}, "a/negated"), a, device.upper())
    np.testing.assert_array_equal(y, -a)


def test_one_node_at_its_opset(cpu_runtime):
    x = random(1, 3, 1)
    assert backend.run_node(node("Squeeze", "x axes", "y"), [x, np.int64([0])]).y.shape == (3, 1)
    old = node("Squeeze", "x", "y", axes=[2])
    assert backend.run_node(old, [x], opset_version=11)[0].shape == (1, 3)


def test_what_is_supported(cpu_runtime):
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:999")
    for op, expected in [("Relu", True), ("StringNormalizer", False)]:
        model = make_model([node(op, "x", "y")], {"x": random(2)}, "y")
        assert backend.is_compatible(model) is expected
