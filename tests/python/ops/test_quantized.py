"""Quantised operators at varying sizes. Integers must equal ONNX Runtime's."""

import numpy as np
import pytest

import snugrt
from net import Net, both_precisions, table
from support import load, make_model, node, node_model, random

SIZES = [{"N": 1, "H": 4, "W": 4}, {"N": 2, "H": 5, "W": 9}]


def codes(net, dtype, *shape):
    limits = np.iinfo(dtype)
    return net.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(net, *shape):
    return np.asarray(np.abs(net.noise(*shape, scale=0.02)) + np.float32(0.01))


def coded_input(net, dtype, *dims):
    return net.input(*dims, dtype=dtype, fill=lambda noise: codes(net, dtype, *noise.shape))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@table(
    "shape, attributes",
    {
        "whole": ((), {}),
        "list_of_one": ((1,), {"axis": 7}),
        "channels": ((6,), {}),
        "negative_axis": ((6,), {"axis": -3}),
        "blocks": ((2, 2, 5, 9), {"axis": 1, "block_size": 4}),
    },
)
def test_round_trip(runtime, dtype, shape, attributes):
    net = Net(opset=21)
    parameters = scales(net, *shape), codes(net, dtype, *shape)
    steps = net.add("QuantizeLinear", net.input("N", 6, "H", "W"), *parameters, **attributes)
    y = net.add("DequantizeLinear", steps, *parameters, **attributes)
    net.check(runtime, [steps, y], SIZES[1:] if "block_size" in attributes else SIZES)


@both_precisions
def test_quantized_weights_are_folded(runtime, precision):
    net = Net()
    weights = net.add("DequantizeLinear", codes(net, np.int8, 8, 6, 3, 3), scales(net, 8), axis=0)
    y = net.add("Conv", net.input("N", 6, "H", "W"), weights)
    net.check(runtime, y, SIZES, precision)
    assert "int8" not in runtime.load(net.model([y]), precision=precision).dump()


def test_integer_convolutions(runtime):
    net = Net()
    x = coded_input(net, np.uint8, "N", 6, "H", "W")
    weights, zero = codes(net, np.uint8, 4, 3, 3, 3), np.uint8(120)
    window = {"group": 2, "pads": [1] * 4, "strides": [1, 2]}
    sums = net.add("ConvInteger", x, weights, np.uint8(131), zero, **window)
    bias = np.int32([-900, 0, 7, 4000])
    first = [x, scales(net), np.uint8(131), weights, scales(net, 4), np.full(4, zero)]
    y = net.add("QLinearConv", *first, np.float32(0.3), np.uint8(100), bias, **window)
    net.check(runtime, [sums, y], SIZES)


def test_integer_products(runtime):
    net = Net()
    steps, scale, zero = net.add("DynamicQuantizeLinear", net.input("N", "H", 300), outputs=3)
    weights, weight_zeros = codes(net, np.uint8, 300, 7), codes(net, np.uint8, 7)
    sums = net.add("MatMulInteger", steps, weights, zero, weight_zeros)
    right = [weights, scales(net, 7), weight_zeros]
    y = net.add("QLinearMatMul", steps, scale, zero, *right, np.float32(0.9), np.uint8(128))
    net.check(runtime, [scale, zero, sums, y], SIZES)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
@pytest.mark.parametrize("length", [5, 4112, 9001])
def test_integer_products_are_exact_at_the_extremes(runtime, precision, length):
    """Short sums may run on the kernels for reals, whose precision must not show."""
    generator = np.random.default_rng(0)
    weights = generator.integers(-128, 128, (length, 8), np.int8)
    weights[:, 0] = 127
    nodes = [node("MatMulInteger", "x w zero low", "y")]
    inputs = {"x": (np.uint8, ["n", length]), "zero": (np.uint8, [])}
    model = make_model(nodes, inputs, "y", {"w": weights, "low": np.int8(-128)})
    engine = load(runtime, model, precision)
    assert "Quantized" in engine.dump() or ("float32" in engine.dump()) == (length <= 4112)
    x = generator.integers(0, 256, (3, length), np.uint8)
    x[:2] = [[0], [255]]
    for zero in (0, 131, 255):
        exact = (x.astype(np.int64) - zero) @ (weights.astype(np.int64) + 128)
        found = engine.run({"x": x, "zero": np.array(zero, np.uint8)})["y"]
        np.testing.assert_array_equal(found, exact)


def test_scales_that_do_not_fit(runtime):
    model, inputs = node_model("QuantizeLinear", [random(2, 3), random(4)], dynamic=True)
    with pytest.raises(snugrt.Error, match="1x4 do(es)? not broadcast"):
        load(runtime, model).run(inputs)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@table("source, to", {"half": ("float16", 4), "to_half": ("uint16", 10), "single": ("float32", 6)})
def test_bit_cast_keeps_every_bit(runtime, source, to, precision):
    x = np.frombuffer(np.random.default_rng(0).bytes(4096), source)
    model, inputs = node_model("BitCast", [x], opset=26, to=to)
    assert load(runtime, model, precision).run(inputs)["out0"].tobytes() == x.tobytes()
