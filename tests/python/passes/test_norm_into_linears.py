"""On a GPU, a 16-bit layer norm between Linears runs within their epilogues.

The test device runs the layers' definitions, and the GPU their kernels.
"""

import numpy as np
import pytest

import snugrt
from net import assert_agrees, linear, table

SIZES = ({"n": 1, "t": 1}, {"n": 2, "t": 19})

# On Hopper these reach tiles that split their depth, whole ones, and the persistent ones.
LARGE_SIZES = ({"n": 1, "t": 197}, {"n": 3, "t": 411}, {"n": 29, "t": 777})


def norm(net, x, width, shifts=True, epsilon=1e-5):
    terms = [1 + net.noise(width, scale=0.3)] + [net.noise(width)] * shifts
    return net.add("LayerNormalization", x, *terms, epsilon=epsilon)


def mlp(net, x, width):
    return linear(net, net.add("Gelu", linear(net, x, width, 2 * width)), 2 * width, width)


def norm_first(net, x, width):
    for _ in range(2):
        x = net.add("Add", x, mlp(net, norm(net, x, width), width))
    return x


def norm_last(net, x, width):
    for _ in range(2):
        x = norm(net, x, width)
        x = net.add("Add", x, mlp(net, x, width))
    return x


def gated(net, x, width):
    x = norm(net, x, width, shifts=False)
    gate = net.add("Sigmoid", linear(net, x, width, width, bias=False))
    return net.add("Mul", gate, net.add("Relu", linear(net, x, width, width)))


def offset_rows(net, x, width):
    return mlp(net, norm(net, net.add("Add", x, np.float32(3)), width), width)


def sequence_first(net, x, width):
    """As PyTorch's attention has it."""
    x = net.add("Transpose", norm(net, x, width), perm=[1, 0, 2])
    x = net.add("Softmax", linear(net, x, width, width), axis=0)
    return net.add("Transpose", x, perm=[1, 0, 2])


def reshaped(net, x, width):
    rows = norm(net, net.add("Reshape", x, np.int64([-1, width])), width)
    rows = net.add("Softmax", linear(net, net.add("Unsqueeze", rows, np.int64([1])), width, width))
    return net.add("Reshape", rows, net.add("Shape", x))


BLOCKS = {
    "first": norm_first,
    "last": norm_last,
    "gated": gated,
    "offset": offset_rows,
    "sequence first": sequence_first,
    "reshaped": reshaped,
}


def between_linears(net, block, width, columns=8):
    x = linear(net, net.input("n", "t", 16), 16, width)
    return linear(net, block(net, x, width), width, columns)


@table("block", BLOCKS)
@pytest.mark.parametrize("width", [24, 72])
def test_a_norm_joins_the_linears_around_it(gpu, net, block, width):
    y = between_linears(net, block, width)
    assert "LayerNormalization" not in net.operators(gpu, y, precision="fp16")
    net.check(gpu, y, SIZES, "fp16")


@table("block", BLOCKS)
@pytest.mark.parametrize(("precision", "width"), [("fp16", 40), ("bf16", 192), ("fp16", 1096)])
def test_every_gemm_kernel_normalises(cuda_runtime, net, block, precision, width):
    y = between_linears(net, block, width)
    net.check(cuda_runtime, y, SIZES + LARGE_SIZES[: 2 if width > 1000 else 3], precision)


def test_it_survives_tuning(cuda_runtime, net):
    y = between_linears(net, norm_last, 256)
    net.check(cuda_runtime, y, LARGE_SIZES[:2], "fp16", repeated=True)


def test_odd_columns_and_transposed_rows(gpu, net):
    rows = net.add("Transpose", linear(net, net.input("n", 16, 8), 8, 24), perm=[0, 2, 1])
    y = linear(net, norm(net, linear(net, rows, 16, 64), 64), 64, 13)
    assert "LayerNormalization" not in net.operators(gpu, y, precision="fp16")
    net.check(gpu, y, SIZES, "fp16")


def test_a_norm_with_other_readers_or_in_float32_stays(gpu, net):
    x = norm(net, linear(net, net.input("n", "t", 16), 16, 32), 32)
    y = linear(net, x, 32, 8)
    assert net.operators(gpu, y, precision="fp32")["LayerNormalization"] == 1
    assert net.operators(gpu, y, x, precision="fp16")["LayerNormalization"] == 1


def test_a_constant_row_gives_the_shift_and_nan_stays_in_its_row(gpu, net):
    x = net.add("MatMul", net.input(4, 8), np.full((8, 72), 0.125, np.float32))
    model = net.model([linear(net, norm(net, x, 72, epsilon=1e-12), 72, 8)])
    rows = np.repeat(np.float32([[0], [3.3], [-700], [np.nan]]), 8, axis=1)
    (expected,) = net.onnx_runtime(model)(np.zeros_like(rows))
    (actual,) = gpu.load(model, precision="fp16").run({"input0": rows}).values()
    assert_agrees(actual[:3], expected[:3], 2e-3)
    assert np.isnan(actual[3]).all()


def test_a_picture_is_still_tiled(net):
    x = net.add("Conv", net.input(1, 8, "h", "w"), net.noise(16, 8, 3, 3, scale=0.1), pads=[1] * 4)
    x = linear(net, net.add("Transpose", x, perm=[0, 2, 3, 1]), 16, 24)
    y = net.add("Transpose", linear(net, norm_last(net, x, 24), 24, 8), perm=[0, 3, 1, 2])
    engine = snugrt.Runtime("test").load(net.model([y]), precision="fp16")
    need = engine.memory_for({"input0": (1, 8, 2048, 256)})
    assert need.least < need.scratch / 4
