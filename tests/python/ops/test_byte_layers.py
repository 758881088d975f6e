"""Quantised files as the quantisers write them: what is fused, and that each fused layer is within
one step of ONNX Runtime."""

import os
import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn as fp8
from onnx import reference

import snugrt
from net import ACTIVATIONS, Net, assert_agrees, batch_norm, table
from oracle import reference_for

SIZES = [{"N": 1, "H": 7, "W": 5}, {"N": 2, "H": 6, "W": 13}]
UNSIGNED = np.float32(0.02), np.uint8(131)
SIGNED = np.float32(0.03), np.int8(-7)
SYMMETRIC = np.float32(0.025), np.int8(0)
FP8 = np.float32(0.01), np.zeros((), fp8)


def codes(net, dtype, *shape):
    limits = np.iinfo(dtype)
    return net.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def coded_input(net, coding, *dims):
    dtype = coding[1].dtype
    x = net.input(*dims, dtype=dtype, fill=lambda noise: codes(net, dtype, *noise.shape))
    return net.add("DequantizeLinear", x, *coding)


def pair(net, x, coding):
    return net.add("DequantizeLinear", net.add("QuantizeLinear", x, *coding), *coding)


def weights(net, shape, axis=0, dtype=np.int8, zeros=False):
    """One scale for each column along `axis`, or a single one if that is None."""
    columns = () if axis is None else (shape[axis],)
    size = 0.01 * (np.prod(shape) / shape[axis or 0]) ** -0.5
    scales = np.asarray(size * net.random.uniform(0.5, 1, columns), np.float32)
    middle = 128 if dtype == np.uint8 else 0
    points = np.asarray(middle + zeros * net.random.integers(-9, 9, columns), dtype)
    return net.add("DequantizeLinear", codes(net, dtype, *shape), scales, points, axis=axis or 0)


def conv(net, x, channels, columns, size=3, **options):
    bias = net.add("DequantizeLinear", np.int32(net.noise(columns, scale=999)), np.float32(3e-4))
    w = weights(net, (columns, channels // options.get("group", 1), size, size))
    return net.add("Conv", x, w, bias, pads=[size // 2] * 4, **options)


def check(runtime, net, outputs, operators=None, sizes=SIZES, precision="fp32"):
    """`operators` is what a device with 8-bit kernels must run."""
    model = net.model(outputs)
    engine = runtime.load(model, precision=precision)
    expect = reference_for(model)
    for size in sizes:
        feed = net.feed(size)
        actual = engine.run(feed)
        for name, expected in expect(feed).items():
            if expected.dtype.itemsize == 1:
                steps = np.abs(actual[name].astype(int) - expected)
                assert steps.max() <= 1 and steps.mean() < 0.02, (name, size)
                assert len(np.unique(expected)) > min(5, expected.size // 9)
            else:
                assert_agrees(actual[name], expected, 1e-4 if precision == "fp32" else 6e-3, name)
    if operators is not None and has_kernels(runtime):
        assert net.operators(runtime, *outputs, precision=precision) == operators
    return engine


def has_kernels(runtime):
    net = Net()
    y = conv(net, coded_input(net, UNSIGNED, 1, 16, 4, 4), 16, 16)
    return "QuantizedConv" in net.operators(runtime, y)


@table(
    "coding, shape, options, attributes",
    {
        "plain": (SYMMETRIC, (32, 16, 3, 3), {}, {"pads": [1] * 4}),
        "asymmetric": (UNSIGNED, (70, 19, 3, 2), {"axis": None}, {"pads": [1, 0, 2, 1]}),
        "picture": (SIGNED, (9, 3, 7, 7), {}, {"pads": [3] * 4, "strides": [2, 2]}),
        "dilated": (SIGNED, (8, 24, 2, 3), {}, {"pads": [2] * 4, "dilations": [3, 2]}),
        "weight_zeros": (UNSIGNED, (21, 33, 1, 1), {"dtype": np.uint8, "zeros": True}, {}),
        "groups": (SIGNED, (6, 5, 3, 3), {"zeros": True}, {"group": 3, "auto_pad": "SAME_UPPER"}),
        "depthwise": (UNSIGNED, (75, 1, 3, 3), {"zeros": True}, {"group": 75, "pads": [1] * 4}),
        "strided": (SIGNED, (16, 1, 5, 5), {}, {"group": 16, "pads": [6] * 4, "strides": [2, 2]}),
        "narrow_groups": (SIGNED, (72, 4, 3, 3), {}, {"group": 18, "pads": [1] * 4}),
        "deep": (UNSIGNED, (40, 368, 3, 3), {}, {"pads": [1] * 4}),
        "borders": (UNSIGNED, (72, 32, 3, 3), {}, {"pads": [1] * 4}),
        "one_axis": (UNSIGNED, (12, 20, 3), {}, {"pads": [1, 2]}),
    },
)
def test_convolutions(runtime, coding, shape, options, attributes):
    net = Net()
    channels = shape[1] * attributes.get("group", 1)
    x = coded_input(net, coding, "N", channels, *"HW"[4 - len(shape) :])
    y = net.add("Conv", x, weights(net, shape, **options), net.noise(shape[0]), **attributes)
    check(runtime, net, [net.add("QuantizeLinear", y, *coding)], {"QuantizedConv": 1})


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_epilogue_of_model_optimizer(runtime, activation):
    """Only inputs are quantised, weights are floats with a pair, and the bias is a float."""
    net = Net()
    x = coded_input(net, SYMMETRIC, "N", 16, "H", "W")
    scales = np.float32(net.random.uniform(1e-3, 2e-3, 16)), np.zeros(16, np.int8)
    w = net.add("QuantizeLinear", net.noise(16, 16, 3, 3, scale=0.05), *scales, axis=0)
    y = net.add("Conv", x, net.add("DequantizeLinear", w, *scales, axis=0), pads=[1] * 4)
    y = ACTIVATIONS[activation](net, net.add("Add", x, batch_norm(net, y, 16)))
    check(runtime, net, [net.add("QuantizeLinear", y, *SYMMETRIC)], {"QuantizedConv": 1})


def test_the_residual_block_of_onnx_runtime(runtime):
    """Every result has a pair, so the sum is rounded before the residual joins it."""
    net = Net()
    x = coded_input(net, SIGNED, "N", 16, "H", "W")
    coarse = np.float32(0.0113), np.int8(20)
    y = net.add("Add", pair(net, conv(net, x, 16, 16), coarse), x)
    y = net.add("QuantizeLinear", net.add("Relu", y), np.float32(0.0217), np.int8(-128))
    check(runtime, net, [y], {"QuantizedConv": 1})


@pytest.mark.parametrize("activation", ["relu", "silu"])
@pytest.mark.parametrize("skip", ["bytes", "reals"])
def test_a_residual_after_the_activation(runtime, activation, skip):
    net = Net()
    x = coded_input(net, SIGNED, "N", 40, "H", "W")
    y = ACTIVATIONS[activation](net, conv(net, x, 40, 40))
    y = net.add("Add", x if skip == "bytes" else net.add("Sin", x), y)
    operators = {"QuantizedConv": 1} | ({"Pointwise": 1} if skip == "reals" else {})
    check(runtime, net, [net.add("QuantizeLinear", y, *UNSIGNED)], operators)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("form", ["MatMul", "Gemm"])
def test_products_with_real_results(runtime, form, precision):
    net = Net()
    dims = ("N", "H") if form == "MatMul" else ("W",)
    x = coded_input(net, UNSIGNED, *dims, 67)
    if form == "Gemm":
        y = net.add("Gemm", x, weights(net, (67, 67)), net.noise(67), transB=1, alpha=0.5)
    else:
        y = net.add("Add", net.add("MatMul", x, weights(net, (67, 67), axis=1)), net.noise(67))
    y = net.add("Gelu", net.add("Add", y, net.add("Sin", x)))
    operators = {"QuantizedLinear": 1, "Pointwise": 1} if precision == "fp32" else None
    check(runtime, net, [y], operators, precision=precision)


@pytest.mark.parametrize("columns", [10, 40])
def test_a_classifier_writes_float32_itself(runtime, columns):
    net = Net()
    y = net.add("MatMul", coded_input(net, UNSIGNED, "N", 64), weights(net, (64, columns), axis=1))
    engine = check(runtime, net, [y], precision="fp16")
    assert "Pointwise" not in engine.dump() or not has_kernels(runtime)


@pytest.mark.parametrize("coding", [UNSIGNED, SIGNED])
def test_bytes_pass_through_pools_and_concatenations(runtime, coding):
    net = Net()
    x = coded_input(net, coding, "N", 16, "H", "W")
    first, second = net.add("Split", conv(net, x, 16, 32), axis=1, num_outputs=2, outputs=2)
    pooled = net.add("MaxPool", pair(net, first, coding), kernel_shape=[3, 3], pads=[1] * 4)
    parts = pooled, pair(net, second, coding), net.add("Relu", conv(net, x, 16, 16, 1)), x
    y = net.add("Resize", net.add("Concat", *parts, axis=1), "", np.float32([1, 1, 2, 1.5]))
    operators = {"QuantizedConv": 2, "MaxPool": 1, "Concat": 1, "Resize": 1}
    engine = check(runtime, net, [net.add("QuantizeLinear", y, *coding)], operators)
    assert "Pointwise" not in engine.dump() or not has_kernels(runtime)


def test_a_quantised_activation(runtime):
    net = Net()
    x = net.add("Transpose", coded_input(net, SIGNED, "N", 90, "H", "W"), perm=[0, 2, 1, 3])
    x = pair(net, x, SIGNED)
    gate = pair(net, net.add("Sigmoid", x), (np.float32(1 / 256), np.uint8(0)))
    check(runtime, net, [net.add("QuantizeLinear", net.add("Mul", x, gate), *UNSIGNED)])


@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger"])
def test_dynamic_quantisation(runtime, op):
    net = Net()
    is_conv = op == "ConvInteger"
    x = net.input("N", 20, "H", "W") if is_conv else net.input("N", "H", 20)
    x, scale, zero = net.add("DynamicQuantizeLinear", x, outputs=3)
    w = codes(net, np.uint8, *((24, 20, 3, 3) if is_conv else (20, 24)))
    sums = net.add(op, x, w, zero, np.uint8(117), **({"pads": [1] * 4} if is_conv else {}))
    y = net.add("Mul", net.add("Cast", sums, to=1), net.add("Mul", scale, np.float32(0.001)))
    y = net.add("Relu", net.add("Add", y, net.noise(*((24, 1, 1) if is_conv else (24,)))))
    engine = check(runtime, net, [y])
    if has_kernels(runtime):
        assert "Quantized" in [line for line in engine.dump().splitlines() if " = " in line][-1]


def fp8_block(net, channels=16):
    x = pair(net, net.input("N", channels, "H", "W"), FP8)
    scales = np.float32(net.random.uniform(4e-3, 8e-3, channels) / channels**0.5)
    w = net.noise(channels, channels, 3, 3, scale=50).astype(fp8)
    w = net.add("DequantizeLinear", w, scales, np.zeros(channels, fp8), axis=0)
    y = net.add("Add", net.add("Conv", x, w, net.noise(channels), pads=[1] * 4), x)
    y = net.add("Transpose", pair(net, net.add("Relu", y), FP8), perm=[0, 2, 3, 1])
    w = pair(net, net.noise(channels, 32), FP8)
    return net.add("MatMul", pair(net, y, FP8), w)


def test_fp8_layers(runtime):
    net = Net()
    y = fp8_block(net)
    model = net.model([y])
    feed = net.feed(SIZES[1])
    expected = reference.ReferenceEvaluator(model).run(None, feed)[0]
    actual = runtime.load(model, precision="fp32").run(feed)[y]
    # A sum that lands on a tie may round to the neighbouring code.
    assert np.linalg.norm(actual - expected) < 8e-3 * np.linalg.norm(expected)
    if runtime.device.name.startswith("test"):
        assert net.operators(runtime, y) == {
            "EncodeFp8": 1,
            "QuantizedConv": 1,
            "QuantizedLinear": 1,
        }


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "length, swaps, rows",
    [(48, True, 1500), (264, False, 7), (1000, True, 7), (1040, True, 600), (20, False, 7)],
)
def test_a_layer_norm_writes_fp8(runtime, length, swaps, rows, precision):
    net = Net()
    y = net.input("N", "H", length)
    shift = [net.noise(length)] if swaps else []
    y = net.add("LayerNormalization", y, net.noise(length, scale=0.5), *shift, epsilon=0.1)
    y = net.add("Transpose", y, perm=[1, 0, 2]) if swaps else y
    y = net.add("MatMul", pair(net, y, FP8), pair(net, net.noise(length, 16), FP8))
    model, feed = net.model([y]), net.feed({"N": 3, "H": rows}, precision)
    expected = reference.ReferenceEvaluator(model).run(None, feed)[0]
    engine = runtime.load(model, precision=precision)
    assert np.linalg.norm(engine.run(feed)[y] - expected) < 1e-2 * np.linalg.norm(expected)
    if "QuantizedLinear" in engine.dump():
        assert ("LayerNormFp8(" in engine.dump()) == (length != 20)
        assert ("LayerNormalization(" in engine.dump()) == (length == 20)


@pytest.mark.parametrize("coding", [SIGNED, UNSIGNED])
def test_quick_gelu_is_part_of_the_epilogue(runtime, coding):
    net = Net()
    y = net.add("MatMul", coded_input(net, coding, "N", "H", 32), weights(net, (32, 48), axis=1))
    y = net.add("Mul", y, net.add("Sigmoid", net.add("Mul", y, np.float32(1.702))))
    check(runtime, net, [net.add("QuantizeLinear", y, *coding)], {"QuantizedLinear": 1})


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("tokens, size", [(7, 12), (9, 24), (70, 64)])
def test_attention_writes_fp8(runtime, tokens, size, precision):
    net = Net()
    queries, keys, values = (net.input("N", 4, "H", size) for _ in range(3))
    scores = net.add("MatMul", queries, net.add("Transpose", keys, perm=[0, 1, 3, 2]))
    y = net.add("MatMul", net.add("Softmax", net.add("Mul", scores, np.float32(0.2))), values)
    y = net.add("Reshape", net.add("Transpose", y, perm=[0, 2, 1, 3]), np.int64([0, 0, -1]))
    y = net.add("MatMul", pair(net, y, FP8), pair(net, net.noise(4 * size, 16), FP8))
    model, feed = net.model([y]), net.feed({"N": 2, "H": tokens}, precision)
    expected = reference.ReferenceEvaluator(model).run(None, feed)[0]
    engine = runtime.load(model, precision=precision)
    assert np.linalg.norm(engine.run(feed)[y] - expected) < 2e-2 * np.linalg.norm(expected)
    if "QuantizedLinear" in engine.dump():
        assert ("EncodeFp8(" in engine.dump()) == (engine.info.precision == "fp32")


def is_hopper(runtime):
    """No other GPU has layers in FP8."""
    net = Net()
    return "QuantizedConv" in net.operators(runtime, fp8_block(net))


# Enough tiles for each block of a persistent kernel to take several.
LARGE = {"N": 6, "H": 97, "W": 95}


@pytest.mark.parametrize("columns", [56, 64, 128, 200])
@pytest.mark.parametrize("coding", [UNSIGNED, SYMMETRIC])
def test_the_large_tiles_of_a_gpu(cuda_runtime, coding, columns):
    net = Net()
    skip = conv(net, coded_input(net, coding, "N", 48, "H", "W"), 48, columns)
    y = conv(net, net.nodes[0].output[0], 48, columns, 1)
    skip = net.add("QuantizeLinear", skip, *SIGNED)
    y = net.add("Relu", net.add("Add", y, net.add("DequantizeLinear", skip, *SIGNED)))
    y = net.add("QuantizeLinear", y, np.float32(0.0413))
    check(cuda_runtime, net, [skip, y], sizes=[LARGE])


@table(
    "coding, shape, attributes",
    {
        "one_step": (UNSIGNED, (256, 64, 1, 1), {}),
        "two_steps": (SIGNED, (64, 256, 1, 1), {}),
        "three_steps": (SYMMETRIC, (144, 336, 1, 1), {}),
        "four_steps": (UNSIGNED, (128, 512, 1, 1), {}),
        "strided": (SIGNED, (256, 64, 1, 1), {"strides": [2, 2]}),
        "zero_padding": (SYMMETRIC, (48, 64, 2, 3), {"pads": [2, 1, 0, 3], "dilations": [2, 3]}),
        "borders": (UNSIGNED, (80, 64, 3, 3), {"pads": [1] * 4}),
        "strided_borders": (SIGNED, (64, 144, 3, 3), {"pads": [1, 0, 1, 1], "strides": [2, 1]}),
        "wide_borders": (SIGNED, (64, 64, 3, 3), {"pads": [2] * 4}),
        "narrow": (UNSIGNED, (32, 32, 3, 3), {"pads": [1] * 4}),
        "narrow_strided": (UNSIGNED, (64, 32, 3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
        "half_strided": (SIGNED, (128, 64, 3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
        "narrow_point": (UNSIGNED, (16, 32, 1, 1), {}),
        "large_patches": (SYMMETRIC, (144, 32, 5, 3), {"pads": [2, 1, 2, 1]}),
        "wide_patches": (UNSIGNED, (64, 128, 3, 3), {"pads": [1] * 4}),
        "many_steps": (UNSIGNED, (128, 128, 3, 3), {"pads": [1] * 4}),
        "picture": (SIGNED, (64, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
    },
)
def test_large_convolutions_on_a_gpu(cuda_runtime, coding, shape, attributes):
    net = Net()
    x = coded_input(net, coding, "N", shape[1], "H", "W")
    y = net.add("Conv", x, weights(net, shape), net.noise(shape[0]), **attributes)
    check(cuda_runtime, net, [net.add("QuantizeLinear", y, *coding)], sizes=[LARGE])


@pytest.mark.parametrize("columns", [32, 64, 128])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("order", ["early", "late"])
def test_large_residual_blocks_on_a_gpu(cuda_runtime, order, size, columns):
    net = Net()
    x = coded_input(net, UNSIGNED, "N", columns, "H", "W")
    y = conv(net, x, columns, columns, size)
    if order == "late":
        y = net.add("QuantizeLinear", net.add("Add", ACTIVATIONS["silu"](net, y), x), *UNSIGNED)
    else:
        y = net.add("QuantizeLinear", net.add("Relu", net.add("Add", y, x)), np.float32(0.0213))
    check(cuda_runtime, net, [y], sizes=[LARGE, {"N": 1, "H": 41, "W": 39}])


@table(
    "coding, channels, wide, narrow, skip",
    {
        "residual": (UNSIGNED, 64, 256, 64, "bytes"),
        "shortcut": (UNSIGNED, 64, 256, 64, "layer"),
        "wider": (SIGNED, 128, 512, 128, "bytes"),
        "odd_shortcut": (SYMMETRIC, 32, 128, 48, "layer"),
        "shortcut_apart": (SIGNED, 64, 128, 80, "layer"),
        "no_residual": (SIGNED, 64, 384, 16, None),
    },
)
def test_b2b_layers_on_a_gpu(cuda_runtime, coding, channels, wide, narrow, skip):
    net = Net()
    x = coded_input(net, coding, "N", channels, "H", "W")
    if skip == "layer":
        other = pair(net, conv(net, x, channels, wide, 1), coding)
    elif skip == "bytes":
        other = net.add("Concat", *[x] * (wide // channels), axis=1)
        other = pair(net, other, coding)
    y = conv(net, x, channels, wide, 1)
    y = net.add("Add", y, other) if skip else y
    coarse = np.float32(0.0413), coding[1]
    y = net.add("QuantizeLinear", net.add("Relu", y), *coarse)
    z = conv(net, net.add("DequantizeLinear", y, *coarse), wide, narrow, 1)
    z = net.add("QuantizeLinear", net.add("Relu", z), np.float32(0.0113), coding[1])
    engine = check(cuda_runtime, net, [y, z], sizes=[LARGE])
    context = engine.context(net.feed(LARGE))
    kernels = [step.kernel for step in context.time_kernels()]
    assert ("back-to-back int8" in kernels) == is_hopper(cuda_runtime), kernels


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_large_activations_on_a_gpu(cuda_runtime, activation):
    net = Net()
    y = conv(net, coded_input(net, UNSIGNED, "N", 64, "H", "W"), 64, 80, 1)
    y = ACTIVATIONS[activation](net, net.add("Mul", y, np.float32(4)))
    y = net.add("QuantizeLinear", y, np.float32(0.0113), np.uint8(60))
    check(cuda_runtime, net, [y], sizes=[{"N": 2, "H": 97, "W": 95}])


@pytest.mark.parametrize("channels, columns", [(512, 512), (256, 72), (1040, 256)])
def test_small_deep_layers_on_a_gpu(cuda_runtime, channels, columns):
    """The blocks of a cluster share the depth, and each may go round its ring."""
    net = Net()
    y = conv(net, coded_input(net, UNSIGNED, "N", channels, "H", "W"), channels, columns)
    sizes = [{"N": batch, "H": 7, "W": 7} for batch in (1, 3, 8, 17)]
    check(cuda_runtime, net, [net.add("QuantizeLinear", y, *UNSIGNED)], sizes=sizes)


@pytest.mark.parametrize("result", ["bytes", "halves"])
@pytest.mark.parametrize("skip", ["bytes", "halves"])
@pytest.mark.parametrize("order, columns", [("early", 176), ("late", 176), ("rounded", 64)])
def test_large_epilogues_on_a_gpu(cuda_runtime, order, columns, skip, result):
    net = Net()
    x = coded_input(net, SIGNED, "N", columns, "H", "W")
    y = conv(net, x, columns, columns, 1)
    other = x if skip == "bytes" else net.add("Sin", x)
    if order == "late":
        y = net.add("Add", ACTIVATIONS["silu"](net, y), other)
    else:
        y = pair(net, y, (np.float32(0.0113), np.int8(20))) if order == "rounded" else y
        y = net.add("Relu", net.add("Add", y, other))
    if result == "bytes":
        y = net.add("QuantizeLinear", y, np.float32(0.0413), np.int8(-20))
    else:
        y = net.add("Neg", y)
    engine = check(cuda_runtime, net, [y], sizes=[LARGE], precision="fp16")
    assert ("late=1" in engine.dump()) == (order == "late" and has_kernels(cuda_runtime))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("channels", [64, 128])
def test_large_fp8_layers_on_a_gpu(cuda_runtime, channels, precision):
    net = Net()
    y = fp8_block(net, channels)
    model, feed = net.model([y]), net.feed({"N": 600, "H": 9, "W": 11}, precision)
    actual = cuda_runtime.load(model, precision=precision).run(feed)[y]
    rows = [0, 1, 298, 451, 599]
    expected = reference.ReferenceEvaluator(model).run(None, {"input0": feed["input0"][rows]})[0]
    assert np.linalg.norm(actual[rows] - expected) < 2e-2 * np.linalg.norm(expected)


def test_without_kernels_the_float_layers_run(open_runtime, monkeypatch):
    open_runtime("test")
    monkeypatch.setenv("SNUG_TEST_NO_BYTE_LAYERS", "1")
    runtime = snugrt.Runtime(device="test")
    net = Net()
    y = conv(net, coded_input(net, SIGNED, "N", 4, "H", "W"), 4, 4)
    x = net.input("N", 4, "H", "W", dtype=np.uint8)
    sums = net.add("ConvInteger", x, codes(net, np.int8, 4, 4, 3, 3), np.uint8(9), pads=[1] * 4)
    rows = net.add("MatMulInteger", net.input("H", 9, dtype=np.uint8), codes(net, np.int8, 9, 5))
    engine = check(runtime, net, [net.add("QuantizeLinear", y, *SIGNED), sums, rows])
    assert "Quantized" not in engine.dump() and "float64" not in engine.dump()


def test_weights_stay_at_one_byte(runtime):
    if not has_kernels(runtime):
        pytest.skip("the device has no INT8 kernels")
    net = Net()
    y = conv(net, coded_input(net, SIGNED, "N", 256, "H", "W"), 256, 256)
    engine = runtime.load(net.model([y]))
    assert engine.info.splits_batches
    assert engine.memory_for({"input0": (1, 256, 4, 4)}).weights < 1.05 * 256 * 256 * 9


def test_a_tiled_picture_has_the_same_bytes(cpu_runtime):
    net = Net()
    x = coded_input(net, SIGNED, 1, 16, "H", "W")
    y = pair(net, net.add("Relu", conv(net, x, 16, 96)), SIGNED)
    y = pair(net, net.add("Add", conv(net, y, 96, 96, group=96), y), SIGNED)
    y = net.add("QuantizeLinear", conv(net, y, 96, 2, 1, strides=[2, 2]), *SIGNED)
    model, feed = net.model([y]), net.feed({"H": 700, "W": 128})
    whole = cpu_runtime.load(model)
    need = whole.memory_for({"input0": feed["input0"].shape})
    assert need.least < need.scratch / 4
    tiled = snugrt.Runtime(device="cpu", budget=need.weights + need.scratch // 2).load(model)
    np.testing.assert_array_equal(tiled.run(feed)[y], whole.run(feed)[y])


@pytest.mark.parametrize("isa", ["AVX2", "AVX2_VNNI", "AVX512_CORE"])
def test_narrower_instruction_sets(cpu_runtime, isa):
    """The tests above ran on the widest instruction set that the processor has."""
    flags = set(open("/proc/cpuinfo").read().split())  # noqa: SIM115
    needed = {"AVX2": "avx2", "AVX2_VNNI": "avx_vnni", "AVX512_CORE": "avx512_vnni"}[isa]
    if needed not in flags or not flags & {"avx512bw", "avx_vnni"}:
        pytest.skip(f"the processor has nothing wider than {isa}")
    chosen = "test_convolutions or residual_block or dynamic or extreme or chain or table"
    arithmetic = __file__.replace("byte_layers", "byte_arithmetic")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__, arithmetic, "-k", chosen],
        env={**os.environ, "ONEDNN_MAX_CPU_ISA": isa, "SNUG_DEVICES": "cpu"},
        check=True,
    )
