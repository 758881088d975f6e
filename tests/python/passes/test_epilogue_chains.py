"""On a GPU, the epilogue of a 16-bit layer takes any short elementwise formula.

The test device runs the layers' definitions, and the GPU their kernels.
"""

import numpy as np
import pytest

from net import linear, table

f32 = np.float32
SIZES = ({"n": 1, "h": 2, "w": 3},)

# On Hopper these reach the tiles that TMA feeds, and the persistent ones.
LARGE_SIZES = ({"n": 3, "h": 20, "w": 21}, {"n": 9, "h": 75, "w": 61})


def star_relu(net, y, x, shape):
    square = net.add("Pow", net.add("Relu", y), f32(2))
    return net.add("Add", net.add("Mul", square, f32(0.3)), net.noise(*shape))


def blend(net, y, x, shape):
    gate = net.add("Sigmoid", y)
    rest = net.add("Mul", net.add("Sub", f32(1), gate), net.add("Tanh", y))
    return net.add("Add", net.add("Mul", gate, x), rest)


def magnitude(net, y, x, shape):
    squares = net.add("Add", net.add("Mul", x, x), net.add("Mul", y, y))
    return net.add("Log", net.add("Add", net.add("Sqrt", squares), f32(1)))


def masked(net, y, x, shape):
    mask = net.add("Cast", net.add("Less", y, f32(100)), to=1)
    return net.add(
        "Mul", mask, net.add("Min", net.add("Exp", net.add("Neg", net.add("Abs", y))), x)
    )


# Each takes the layer's result, another tensor like it, and the shape of a vector of channels.
CHAINS = {
    "mish": lambda net, y, x, _: net.add("Mish", y),
    "prelu": lambda net, y, x, shape: net.add("PRelu", y, net.noise(*shape)),
    "selu": lambda net, y, x, _: net.add("Selu", y),
    "softsign": lambda net, y, x, _: net.add("Softsign", y),
    "erf": lambda net, y, x, _: net.add("Max", net.add("Erf", y), x),
    "early residual, mish": lambda net, y, x, _: net.add("Mish", net.add("Add", y, x)),
    "activated gate": lambda net, y, x, _: net.add("Mul", y, net.add("HardSigmoid", x)),
    "star relu": star_relu,
    "blend": blend,
    "magnitude": magnitude,
    "masked": masked,
}


def conv(net, x, inputs, outputs, size=1):
    weights = net.noise(outputs, inputs, size, size, scale=1 / (size * inputs**0.5))
    return net.add("Conv", x, weights, net.noise(outputs), pads=[size // 2] * 4)


def with_chain(net, layer, chain, channels):
    if layer == "Linear":
        x = linear(net, net.input("n", "h", "w", 8), 8, channels)
        y = chain(net, linear(net, x, channels, channels), x, [channels])
        return linear(net, y, channels, 8)
    x = conv(net, net.input("n", 8, "h", "w"), 8, channels)
    y = chain(net, conv(net, x, channels, channels, 3), x, [channels, 1, 1])
    return conv(net, y, channels, 8)


def formulas_between_layers(net, runtime, y):
    """Not counting the conversions of the model's float32 input and output."""
    lines = runtime.load(net.model([y]), precision="fp16").dump().splitlines()
    layers = [i for i, line in enumerate(lines) if " = Conv(" in line or " = Linear(" in line]
    return sum(" = Pointwise(" in line for line in lines[layers[0] : layers[-1]])


@table("chain", CHAINS)
@pytest.mark.parametrize("layer", ["Conv", "Linear"])
def test_a_chain_joins_its_layer(gpu, net, layer, chain):
    y = with_chain(net, layer, chain, 40)
    assert formulas_between_layers(net, gpu, y) == 0
    net.check(gpu, y, SIZES, "fp16")


@table("chain", CHAINS)
@pytest.mark.parametrize(
    ("layer", "precision", "channels"), [("Conv", "fp16", 64), ("Linear", "bf16", 136)]
)
def test_every_gemm_kernel_runs_chains(cuda_runtime, net, layer, chain, precision, channels):
    net.check(cuda_runtime, with_chain(net, layer, chain, channels), LARGE_SIZES, precision)


def test_chains_survive_tuning(cuda_runtime, net):
    y = with_chain(net, "Conv", blend, 256)
    net.check(cuda_runtime, y, [{"n": 4, "h": 40, "w": 40}], "fp16", repeated=True)


def too_long(net, y, x, shape):
    for _ in range(9):
        y = net.add("Mul", net.add("Erf", y), f32(1.5))
    return y


def too_many_values(net, y, x, shape):
    a, b, c = (net.add(op, y) for op in ("Erf", "Softplus", "Abs"))
    return net.add("Sub", net.add("Add", net.add("Mul", net.add("Mul", c, b), a), c), y)


@table(
    "chain", {"long": too_long, "wide": too_many_values, "sine": lambda n, y, *_: n.add("Sin", y)}
)
def test_what_does_not_fit_stays_a_kernel_of_its_own(gpu, net, chain):
    y = with_chain(net, "Linear", chain, 40)
    assert formulas_between_layers(net, gpu, y) == 1
    net.check(gpu, y, SIZES, "fp16")
