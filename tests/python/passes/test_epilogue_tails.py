"""What follows a layer's activation goes into its epilogue on a GPU.

The test device runs the layers' definitions, and the GPU their kernels.
"""

import numpy as np
import pytest

from net import ACTIVATIONS, batch_norm, linear, table
from support import ints

f32 = np.float32
SIZES = ({"n": 1, "h": 3, "w": 5}, {"n": 2, "h": 9, "w": 8})

# On Hopper these reach the tiles that TMA feeds, and the persistent ones.
LARGE_SIZES = ({"n": 3, "h": 20, "w": 21}, {"n": 9, "h": 75, "w": 61})


def conv(net, x, inputs, outputs, size=1):
    weights = net.noise(outputs, inputs, size, size, scale=1 / (size * inputs**0.5))
    return net.add("Conv", x, weights, net.noise(outputs), pads=[size // 2] * 4)


def quick_gelu(net, y):
    return net.add("Mul", y, net.add("Sigmoid", net.add("Mul", y, f32(1.702))))


def affine(net, y, shape):
    scaled = net.add("Mul", net.noise(*shape), net.add("Relu", y))
    return net.add("Sub", net.noise(*shape), net.add("Div", scaled, f32(3)))


# Each takes the layer's result, another tensor like it, and the shape of a vector of channels.
TAILS = {
    "late residual": lambda net, y, x, _: net.add("Add", x, ACTIVATIONS["silu"](net, y)),
    "gate": lambda net, y, x, _: net.add("Mul", ACTIVATIONS["gelu_tanh"](net, y), x),
    "plain gate": lambda net, y, x, _: net.add("Mul", x, y),
    "quick gelu": lambda net, y, x, _: quick_gelu(net, y),
    "affine": lambda net, y, x, shape: affine(net, y, shape),
    "early residual, affine": lambda net, y, x, shape: affine(net, net.add("Add", x, y), shape),
    "affine, late residual": lambda net, y, x, shape: net.add("Add", affine(net, y, shape), x),
}


def with_tail(net, layer, tail, channels):
    if layer == "Linear":
        x = linear(net, net.input("n", "h", "w", 8), 8, channels)
        y = tail(net, linear(net, x, channels, channels), x, [channels])
        return linear(net, y, channels, 8)
    x = conv(net, net.input("n", 8, "h", "w"), 8, channels)
    y = tail(net, conv(net, x, channels, channels, 3), x, [channels, 1, 1])
    return conv(net, y, channels, 8)


@table("tail", TAILS)
@pytest.mark.parametrize("layer", ["Conv", "Linear"])
def test_a_tail_joins_its_layer(gpu, net, layer, tail):
    y = with_tail(net, layer, tail, 16)
    assert net.operators(gpu, y) == {layer: 3}
    net.check(gpu, y, SIZES)
    net.check_rewrites(gpu, [y], SIZES[0])


@table("tail", TAILS)
@pytest.mark.parametrize("layer", ["Conv", "Linear"])
@pytest.mark.parametrize(
    ("precision", "channels"), [("fp16", 13), ("fp16", 32), ("fp16", 136), ("tf32", 72)]
)
def test_every_gemm_kernel_applies_tails(cuda_runtime, net, layer, tail, precision, channels):
    y = with_tail(net, layer, tail, channels)
    net.check(cuda_runtime, y, SIZES + LARGE_SIZES, precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tails_survive_tuning(cuda_runtime, net, precision):
    y = with_tail(net, "Conv", TAILS["affine, late residual"], 128)
    net.check(cuda_runtime, y, [{"n": 4, "h": 40, "w": 40}], precision, repeated=True)


def test_a_batch_norm_after_the_activation_joins_its_layer(gpu, net):
    y = batch_norm(net, net.add("Relu", conv(net, net.input("n", 8, "h", "w"), 8, 8)))
    assert net.operators(gpu, y) == {"Conv": 1}
    net.check(gpu, y, SIZES)


NO_TAILS = {
    "a square": lambda net, y, x, _: net.add("Mul", y, y),
    "a reciprocal": lambda net, y, x, _: net.add("Div", f32(1), net.add("Sigmoid", y)),
    "a scale for each column": lambda net, y, x, _: affine(net, y, [5]),
    "two residuals": lambda net, y, x, _: net.add("Mul", net.add("Add", y, x), x),
    "a stretched gate": lambda net, y, x, _: net.add("Mul", y, net.add("ReduceMax", x, ints(2))),
}


@table("tail", NO_TAILS)
def test_other_arithmetic_stays_apart(gpu, net, tail):
    y = with_tail(net, "Conv", tail, 16)
    assert net.operators(gpu, y)["Pointwise"] == 1
    net.check(gpu, y, SIZES[:1])


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
def test_layers_read_slices_of_channels(gpu, net, precision):
    """A stage of YOLO: one half passes a residual block, and all parts are joined."""
    whole = net.add("Relu", conv(net, net.input("n", 8, "h", "w"), 8, 32))
    kept, half = net.add("Split", whole, outputs=2, num_outputs=2, axis=1)
    inner = net.add("Relu", conv(net, net.add("Relu", conv(net, half, 16, 16)), 16, 16, 3))
    joined = net.add("Concat", kept, half, net.add("Add", half, inner), axis=1)
    y = conv(net, joined, 48, 8)
    net.check(gpu, y, SIZES + (LARGE_SIZES if gpu.device.name != "test" else ()), precision)


@pytest.mark.parametrize(("sizes", "stride"), [((3, 1), 1), ((1, 3), 2), ((5, 3), 2), ((3, 3), 1)])
def test_summed_convolutions_of_one_picture_become_one(runtime, net, sizes, stride):
    x = net.input("n", 8, "h", "w")
    branches = [
        net.add("Conv", x, net.noise(8, 8, k, k), pads=[k // 2] * 4, strides=[stride] * 2)
        for k in sizes
    ]
    y = net.add("Relu", net.add("Add", *(batch_norm(net, branch) for branch in branches)))
    assert net.operators(runtime, y) == {"Conv": 1}
    net.check(runtime, y, SIZES)


def test_summed_convolutions_stay_apart_if_a_window_sticks_out(runtime, net):
    x = net.input("n", 8, "h", "w")
    centred = net.add("Conv", x, net.noise(8, 8, 3, 3), pads=[1] * 4)
    shifted = net.add("Conv", x, net.noise(8, 8, 3, 3), pads=[2, 2, 0, 0])
    y = net.add("Add", centred, shifted)
    assert net.operators(runtime, y) == {"Conv": 2}
    net.check(runtime, y, SIZES)


def test_quick_gelu_leaves_its_scale_to_the_next_weights(gpu, net):
    y = with_tail(net, "Linear", TAILS["quick gelu"], 16)
    assert "%affine" not in gpu.load(net.model([y])).dump()
