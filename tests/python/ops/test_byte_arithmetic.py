"""Arithmetic on bytes at its limits: sums that could saturate, ties, and tables."""

import numpy as np
import pytest

from net import Net, table
from oracle import reference_for

UNSIGNED = np.float32(0.02), np.uint8(131)


def codes(net, dtype, *shape):
    return net.random.integers(0, 256, shape, np.uint8).view(dtype)


def within_a_step(runtime, net, model, precision):
    engine = runtime.load(model, precision=precision)
    feed = net.feed({"N": 2, "H": 6, "W": 13})
    found = engine.run(feed)
    for name, expected in reference_for(model)(feed).items():
        step = 1 if expected.dtype == np.uint8 else 0
        np.testing.assert_allclose(found[name].astype(float), expected, 1e-6, step)
    return engine


def exact_sums(x, zero, w, pads):
    padded = np.pad(x.astype(np.int64) - zero, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    return np.einsum("ncyxij,kcij->nkyx", windows, w.astype(np.int64))


@table(
    "shape, large, pads",
    {
        "few_large_weights": ((70, 96, 1, 1), 0.1, [0] * 4),
        "few_with_an_odd_depth": ((19, 33, 3, 1), 0.1, [1, 0, 1, 0]),
        "many_large_weights": ((20, 64, 1, 1), 1, [0] * 4),
        "winograd": ((70, 16, 3, 3), 1, [1] * 4),
        "winograd_with_odd_padding": ((5, 42, 3, 3), 1, [0, 3, 2, 0]),
        "deepest_winograd": ((2, 1826, 3, 3), 1, [1] * 4),
        "too_deep_for_winograd": ((2, 1832, 3, 3), 1, [1] * 4),
    },
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_extreme_sums_are_exact(runtime, dtype, shape, large, pads):
    """A `large` share of the weights are extreme, which would saturate sums of 16 bits."""
    net = Net()
    limits = np.iinfo(dtype)
    w = net.random.integers(-50, 50, shape, np.int8)
    w = np.where(
        net.random.random(shape) < large, net.random.choice(np.int8([-128, 127]), shape), w
    )
    w[0] = -128 if large == 1 else w[0]
    x = net.input("N", shape[1], "H", "W", dtype=dtype)
    y = net.add("ConvInteger", x, w, dtype(limits.min + 3), pads=pads)
    engine = runtime.load(net.model([y]))
    for size in [(1, 3, 3), (2, 17, 15)] if shape[1] < 100 else [(1, 4, 5)]:
        noise = codes(net, dtype, size[0], shape[1], *size[1:])
        for picture in (noise, np.full_like(noise, limits.max)):
            expected = exact_sums(picture, limits.min + 3, w, pads)
            np.testing.assert_array_equal(engine.run({x: picture})[y], expected)


@pytest.mark.parametrize(
    "coding", [UNSIGNED, (np.float32(0.03), np.int8(-7)), (np.float32(0.25), np.uint8(1))]
)
def test_codings_in_a_chain_round_as_the_standard_says(cpu_runtime, coding):
    scale, zero = coding
    limits = np.iinfo(zero.dtype)
    net = Net()
    x = net.input("N")
    y = net.add("QuantizeLinear", x, *coding)
    rounded = net.add("QuantizeLinear", net.add("Abs", x), *coding)
    z = net.add("Neg", net.add("DequantizeLinear", rounded, *coding))
    ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * scale
    edges = np.float32([np.inf, -np.inf, 1e30, -1e30, 0, 1e-42, np.nan])
    feed = np.concatenate([edges, ties, np.nextafter(ties, 0), np.nextafter(ties, 99), edges])
    found = cpu_runtime.load(net.model([y, z])).run({x: feed})

    def quantized(reals):
        return np.nan_to_num(np.clip(np.rint(reals / scale) + zero, limits.min, limits.max))

    np.testing.assert_array_equal(found[y], quantized(feed))
    np.testing.assert_array_equal(found[z], -(quantized(np.abs(feed)) - zero) * scale)


@pytest.mark.parametrize(
    "activation, searches", [("relu", False), ("relu6", False), ("clip", True)]
)
def test_dynamic_quantisation_after_an_activation(runtime, activation, searches):
    net = Net()
    x = net.input("N", "H", 20)
    low = np.float32(-0.5 if activation == "clip" else 0)
    x = net.add("Relu", x) if activation == "relu" else net.add("Clip", x, low, np.float32(6))
    model = net.model(net.add("DynamicQuantizeLinear", x, outputs=3))
    assert ("ReduceMin" in within_a_step(runtime, net, model, "fp32").dump()) == searches


def test_a_product_of_two_coded_tensors_has_a_fast_kernel(runtime):
    net = Net()
    left, right = (
        net.input(*dims, dtype=np.uint8, fill=lambda noise: codes(net, np.uint8, *noise.shape))
        for dims in [("N", "H", 300), ("N", 300, "W")]
    )
    factors = left, *UNSIGNED, right, *UNSIGNED
    y = net.add("QLinearMatMul", *factors, np.float32(0.7), np.uint8(120))
    assert "int32" not in within_a_step(runtime, net, net.model([y]), "fp16").dump()


def test_a_table_has_every_code(cpu_runtime):
    net = Net()
    x = net.input("N", dtype=np.uint8)
    y = net.add("BitwiseXor", net.add("Mul", x, x), net.add("Mul", x, np.uint8(37)))
    engine = cpu_runtime.load(net.model([y]))
    feed = np.arange(256 + 75).astype(np.uint8)
    np.testing.assert_array_equal(engine.run({x: feed})[y], (feed * feed) ^ (feed * np.uint8(37)))
    assert [each.kernel for each in engine.context({x: feed}).time_kernels()] == ["int8 lookup"]
