"""A picture that does not fit the budget runs in bands, with the whole picture's answer."""

import numpy as np
import pytest

import snugrt
from net import TOLERANCES, Net, assert_agrees, batch_norm, table
from sized import page_size
from support import ints

CHANNELS = 8
NO_ROI = np.zeros(0, np.float32)


def conv(net, x, size=3, inputs=CHANNELS, outputs=CHANNELS, **attributes):
    depth = inputs // attributes.get("group", 1)
    weights = net.noise(outputs, depth, size, min(size, 2), scale=(2 * size * depth) ** -0.5)
    if "auto_pad" not in attributes:
        attributes.setdefault("pads", [size // 2, 0, size // 2, min(size, 2) - 1])
    return net.add("Conv", x, weights, net.noise(outputs), **attributes)


def transposed(size, stride, **attributes):
    def grow(net, x):
        weights = net.noise(CHANNELS, CHANNELS, size, 1, scale=0.3)
        halved = conv(net, x, strides=[2, 1])
        return net.add("ConvTranspose", halved, weights, strides=[stride, 1], **attributes)

    return grow


def resized(scale, **attributes):
    def grow(net, x):
        halved = conv(net, x, strides=[scale, 1])
        return net.add("Resize", halved, NO_ROI, np.float32([1, 1, scale, 1]), **attributes)

    return grow


def skip_connection(net, x):
    low = conv(net, net.add("Relu", conv(net, conv(net, x, strides=[2, 1]))))
    high = net.add("Resize", low, "", "", net.add("Shape", x), mode="linear")
    return conv(net, net.add("Concat", x, high, axis=1), inputs=2 * CHANNELS)


def dense_block(net, x):
    parts = [x]
    for count in (1, 2):
        whole = net.add("Concat", *parts, axis=1)
        parts.append(net.add("LeakyRelu", conv(net, whole, inputs=count * CHANNELS)))
    return conv(net, net.add("Concat", *parts, axis=1), 1, inputs=3 * CHANNELS)


def split_stage(net, x):
    left, right = net.add("Split", x, axis=1, num_outputs=2, outputs=2)
    half = CHANNELS // 2
    return net.add("Concat", left, conv(net, right, inputs=half, outputs=half), axis=1)


def per_pixel_mixer(net, x):
    pixels = net.add("Transpose", conv(net, x, 7, group=CHANNELS), perm=[0, 2, 3, 1])
    normed = net.add("LayerNormalization", pixels, net.noise(CHANNELS))
    mixed = net.add("MatMul", normed, net.noise(CHANNELS, CHANNELS, scale=0.3))
    return net.add("Add", x, net.add("Transpose", mixed, perm=[0, 3, 1, 2]))


def shuffled(net, x):
    deep = conv(net, x, outputs=4 * CHANNELS, strides=[2, 2])
    return net.add("DepthToSpace", deep, blocksize=2)


def pool(op, size, stride, **attributes):
    return lambda net, x: net.add(op, x, kernel_shape=[size, 1], strides=[stride, 1], **attributes)


def padded(top, bottom, mode):
    return lambda net, x: net.add("Pad", x, ints(0, 0, top, 1, 0, 0, bottom, 0), mode=mode)


BANDED = {
    "plain": conv,
    "unpadded": lambda net, x: conv(net, x, 5, pads=[0] * 4),
    "wide pads": lambda net, x: conv(net, x, 2, pads=[7, 0, 9, 1]),
    "strided": lambda net, x: conv(net, x, 4, strides=[3, 1], pads=[1, 0, 2, 1]),
    "skipping rows": lambda net, x: conv(net, x, 1, strides=[2, 1]),
    "dilated": lambda net, x: conv(net, x, dilations=[5, 1], pads=[5, 0, 3, 1]),
    "grouped": lambda net, x: conv(net, x, group=2),
    "same upper": lambda net, x: conv(net, x, 4, strides=[3, 1], auto_pad="SAME_UPPER"),
    "same lower": lambda net, x: conv(net, x, 3, strides=[2, 1], auto_pad="SAME_LOWER"),
    "residual": lambda net, x: net.add("Relu", net.add("Add", conv(net, conv(net, x)), x)),
    "transposed": transposed(2, 2),
    "transposed, overlapping": transposed(5, 2, pads=[1, 0, 3, 0], output_padding=[1, 0]),
    "transposed, with gaps": transposed(2, 3),
    "max pool": pool("MaxPool", 3, 2, pads=[1, 0, 1, 0], ceil_mode=1),
    "average pool": pool("AveragePool", 3, 1, pads=[2, 0, 1, 0]),
    "counting pads": pool("AveragePool", 4, 2, pads=[1, 0, 1, 0], count_include_pad=1),
    "reflected": padded(3, 5, "reflect"),
    "edge": padded(4, 0, "edge"),
    "zeros": padded(0, 6, "constant"),
    "nearest": resized(3, mode="nearest"),
    "floor": resized(2, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    "linear": resized(2, mode="linear"),
    "cubic": resized(4, mode="cubic", exclude_outside=1),
    "skip connection": skip_connection,
    "dense block": dense_block,
    "split stage": split_stage,
    "mixer": per_pixel_mixer,
    "shuffle": shuffled,
    "softmax of channels": lambda net, x: net.add("Softmax", x, axis=1),
    "batch norm": lambda net, x: batch_norm(net, net.add("Relu", x)),
}

# These see all rows at once, so they run whole between stretches that are tiled.
WHOLE = {
    "squeeze-excite": lambda net, x: net.add("Mul", x, net.add("GlobalAveragePool", x)),
    "instance norm": lambda net, x: net.add("InstanceNormalization", x, *net.noise(2, CHANNELS)),
    "softmax of rows": lambda net, x: net.add("Softmax", x, axis=2),
    "upside down": lambda net, x: net.add("Slice", x, ints(-1), ints(-9999), ints(2), ints(-1)),
    "cropped": lambda net, x: net.add("Slice", x, ints(3), ints(-2), ints(2)),
    "stacked": lambda net, x: net.add("Concat", x, net.add("Neg", x), axis=2),
    "wrapped": padded(2, 2, "wrap"),
    "aligned corners": resized(2, mode="linear", coordinate_transformation_mode="align_corners"),
}


def network(blocks, widening=1):
    """The picture and the answer have one channel, so the inner values take most of the memory."""
    net = Net()
    wide = widening * CHANNELS
    x = net.add("Relu", conv(net, net.input("n", 1, "h", "w"), inputs=1, outputs=wide))
    x = net.add("Tanh", conv(net, x, 1, inputs=wide))
    for block in blocks:
        x = block(net, x)
    return net, net.model([conv(net, x, inputs=CHANNELS, outputs=1)])


def need_of(engine, feed):
    context = engine.context()
    context.bind(feed)
    return context.memory()


def check_in_budgets(runtime, device, net, model, sizes, shares=(0,), precision="fp32"):
    """A share says where a budget lies between the least scratch and the untiled plan's."""
    page = page_size(device)
    feed = net.feed(sizes | {"w": sizes["w"] * max(page >> 18, 1)})
    engine = runtime.load(model, precision=precision)
    (expected,) = engine.run(feed).values()
    need = need_of(engine, feed)
    assert need.least < 0.75 * need.scratch
    for share in shares:
        scratch = need.least + share * (need.scratch - need.least)
        budget = page * int(np.ceil(need.weights / page) + np.ceil(scratch / page))
        tight = snugrt.Runtime(device, budget=budget, threads=1)
        (actual,) = tight.load(model, precision=precision).run(feed).values()
        assert_agrees(actual, expected, TOLERANCES[precision], f"{sizes} in {budget} bytes")
        assert tight.memory().peak <= budget


@table("block", BANDED)
def test_each_operator_gives_the_whole_pictures_answer(runtime, device, block):
    check_in_budgets(runtime, device, *network([block]), {"n": 1, "h": 302, "w": 100})


@table("block", WHOLE)
def test_what_sees_all_rows_runs_whole_behind_tiled_layers(runtime, device, block):
    check_in_budgets(runtime, device, *network([block], 8), {"n": 1, "h": 151, "w": 100})


def test_sizes_may_depend_on_data_behind_tiled_layers(runtime, device):
    """The least scratch covers only the first segment, so the budget is somewhat above it."""
    blocks = [lambda net, x: net.add("Compress", x, net.input("h", dtype=bool), axis=2)]
    counted = network(blocks, 8)
    check_in_budgets(runtime, device, *counted, {"n": 1, "h": 151, "w": 100}, shares=(0.3,))


@pytest.mark.parametrize("seed", range(9))
def test_random_networks_in_random_budgets(runtime, device, seed):
    generator = np.random.default_rng(seed)
    blocks = generator.choice(list(BANDED.values()), 3)
    sizes = {"n": 1 + seed % 3 // 2, "h": 12 * int(generator.integers(20, 30)), "w": 80}
    precision = "fp16" if seed % 2 else "fp32"
    shares = (0, 0.6 * generator.random())
    check_in_budgets(runtime, device, *network(blocks, 3), sizes, shares, precision)


def test_a_refusal_names_the_node_that_sets_the_floor(runtime, device):
    net, model = network([WHOLE["instance norm"]], 8)
    page = page_size(device)
    feed = net.feed({"n": 1, "h": 300, "w": 100 * max(page >> 18, 1)})
    need = need_of(runtime.load(model, precision="fp32"), feed)
    tight = snugrt.Runtime(device, budget=need.least // 2 + 2 * page)
    engine = tight.load(model, precision="fp32")
    with pytest.raises(snugrt.OutOfMemory, match=r'node ".*" sets the floor, even with the pic'):
        engine.run(feed)
    assert engine.run(net.feed({"n": 1, "h": 8, "w": 8}))


def test_a_deterministic_engine_is_never_tiled(runtime):
    _, model = network([conv])
    shapes = {"input0": (1, 1, 2000, 2000)}
    need = runtime.load(model, precision="fp32").memory_for(shapes)
    assert 0 < need.least < need.scratch / 20
    need = runtime.load(model, precision="fp32", deterministic=True).memory_for(shapes)
    assert need.least == need.scratch
