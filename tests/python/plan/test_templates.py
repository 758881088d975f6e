"""A plan from a template is the plan that a new trace would give, whatever sizes came before."""

import numpy as np
import pytest

import snugrt
from net import Net
from support import ints


def conv(net, x, stride=1):
    weights = net.noise(8, 8, 3, 3, scale=0.1)
    return net.add("Conv", x, weights, net.noise(8), pads=[1] * 4, strides=[stride] * 2)


def residual_blocks(net, x):
    for _ in range(3):
        x = net.add("Relu", net.add("Add", conv(net, conv(net, x)), x))
    return x


def as_tokens(net, x):
    tokens = net.add("Transpose", net.add("Reshape", x, ints(0, 8, -1)), perm=[0, 2, 1])
    mixed = net.add("Transpose", net.add("MatMul", tokens, net.noise(8, 8)), perm=[0, 2, 1])
    return net.add("Reshape", mixed, net.add("Shape", x))


def joined(axis):
    def grow(net, x):
        whole = net.add("Concat", net.add("Tanh", x), conv(net, x), axis=axis)
        return net.add("Conv", whole, net.noise(8, 16, 1, 1, scale=0.2)) if axis == 1 else whole

    return grow


def cropped(axis, start, end):
    return lambda net, x: net.add("Slice", x, ints(start), ints(end), ints(axis))


def rows_by_value(net, x):
    means = net.add("ReduceMean", x, ints(0, 1, 3), keepdims=0)
    return net.add("Compress", x, net.add("Greater", means, np.float32(-0.05)), axis=2)


def with_positions(net, x):
    width = net.add("Gather", net.add("Shape", x), np.int64(3))
    positions = net.add("Range", np.int64(0), width, np.int64(1))
    return net.add("Add", x, net.add("Sin", net.add("Cast", positions, to=1)))


def swapped(net, x):
    return net.add("Transpose", x, perm=[0, 1, 3, 2])


BLOCKS = [
    residual_blocks,
    as_tokens,
    rows_by_value,
    with_positions,
    swapped,
    *(joined(axis) for axis in range(4)),
    cropped(2, 1, 99),
    cropped(3, -3, 99),
    cropped(3, 0, 4),
    lambda net, x: conv(net, x, stride=2),
    lambda net, x: net.add("MaxPool", x, kernel_shape=[2, 2]),
    lambda net, x: net.add("Softmax", x),
    lambda net, x: net.add("Mul", x, net.add("GlobalAveragePool", x)),
    lambda net, x: net.add("Add", x, swapped(net, net.add("Exp", net.add("Tanh", x)))),
]


def outcome(engine, feed):
    try:
        plan = engine.plan({name: array.shape for name, array in feed.items()})
        return plan, [(array.shape, array.tobytes()) for array in engine.run(feed).values()]
    except snugrt.Error as error:
        return str(error)


@pytest.mark.parametrize("seed", range(30))
def test_history_changes_no_plan_answer_or_refusal(runtime, seed):
    generator = np.random.default_rng(seed)
    net = Net()
    values = [net.input("n", 8, "h", "w")]
    for index in generator.integers(len(BLOCKS), size=5):
        values.append(BLOCKS[index](net, values[-1]))
    model = net.model(sorted({values[-1], values[generator.integers(1, 5)]}))
    veteran = runtime.load(model, precision="fp32", deterministic=True)
    sides = [0, 1, 1, 2, 3, 4, 5, 8, 8, 13, 70]
    for _ in range(16):
        height, width = map(int, generator.choice(sides, 2))
        sizes = {"n": int(generator.integers(1, 3)), "h": height, "w": width}
        feed = net.feed(sizes | ({"w": height} if generator.random() < 0.4 else {}))
        novice = runtime.load(model, precision="fp32", deterministic=True)
        assert outcome(veteran, feed) == outcome(novice, feed), feed["input0"].shape


def test_twins_keep_their_own_weights_and_names(runtime):
    net = Net()
    x = net.input("n", 8, "h", "w")
    pools = [
        net.add("MaxPool", value, kernel_shape=[3, 3])
        for value in (residual_blocks(net, x), net.input("n", 8, "a", "b"))
    ]
    sizes = [{"n": 1, "h": h, "w": w, "a": h, "b": w} for h, w in ((5, 5), (9, 4), (3, 12))]
    net.check(runtime, pools, sizes)
    for index in (-2, -1):
        net.nodes[index].name = f"pool{index}"
    engine = runtime.load(net.model(pools))
    engine.run(net.feed(sizes[0]))
    with pytest.raises(snugrt.Error, match="pool-1"):
        engine.run(net.feed(sizes[0] | {"a": 1}))
