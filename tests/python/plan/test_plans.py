"""What the planner makes of a graph: views, work in place, and the layout of the scratch."""

from itertools import combinations

import numpy as np
import pytest

from net import Net
from support import ints

SIZES = ({"n": 1, "h": 8, "w": 8}, {"n": 3, "h": 5, "w": 12})
PICTURE = ("n", 16, "h", "w")


def conv(net, x, inputs=16, outputs=16):
    return net.add("Conv", x, net.noise(outputs, inputs, 1, 1, scale=inputs**-0.5))


def shapes_at(net, sizes):
    return {name: array.shape for name, array in net.feed(sizes).items()}


def checked_plan(runtime, net, outputs, sizes=SIZES):
    """Checks the results at each size, and gives the plan of the last."""
    net.check(runtime, outputs, sizes)
    return runtime.load(net.model(outputs), precision="fp32").plan(shapes_at(net, sizes[-1]))


def operators(plan):
    return [step[step.rindex("(") + 1 : -1] for step in plan.steps]


def inner_copies(plan):
    """The copies between the first and the last convolution."""
    steps = operators(plan)
    convolutions = [index for index, op in enumerate(steps) if op == "Conv"]
    return steps[convolutions[0] : convolutions[-1]].count("Copy")


def test_views_take_no_step(runtime):
    net = Net()
    x = net.add("Transpose", net.input(*PICTURE), perm=[0, 2, 3, 1])
    x = net.add("Slice", x, ints(1, -1), ints(4, -100), ints(1, 3), ints(2, -1))
    x = net.add("Unsqueeze", net.add("Split", x, axis=3, num_outputs=2, outputs=2)[1], ints(1))
    plan = checked_plan(runtime, net, [net.add("Exp", x)])
    assert operators(plan) == ["Pointwise"]


def test_a_reshape_copies_only_where_strides_cannot_serve(runtime):
    net = Net()
    x = net.add("Transpose", net.input(*PICTURE), perm=[0, 2, 3, 1])
    view = net.add("ReduceMax", net.add("Reshape", x, ints(0, -1, 4, 4)), ints(-1))
    copied = net.add("ReduceMin", net.add("Reshape", x, ints(0, -1)), ints(-1))
    assert operators(checked_plan(runtime, net, [view])) == ["ReduceMax"]
    assert operators(checked_plan(runtime, net, [copied])) == ["Copy", "ReduceMin"]


def test_a_dying_input_is_overwritten(cpu_runtime):
    net = Net()
    x = net.add("Softmax", net.input("n", 1024))
    for _ in range(3):
        x = net.add("Sub", x, net.add("ReduceMean", x, ints(1)))
    plan = checked_plan(cpu_runtime, net, [net.add("ReduceMax", x, ints(1))])
    assert sum(buffer.bytes >= 3 * 1024 * 4 for buffer in plan.buffers) == 1


def test_an_input_that_is_read_again_or_transposed_is_not_overwritten(runtime):
    net = Net()
    x = net.add("Softmax", net.input("n", 32, 32))
    y = net.add("MatMul", net.add("Exp", x), x)
    y = net.add("Add", y, net.add("Transpose", y, perm=[0, 2, 1]))
    net.check(runtime, net.add("Softmax", y), SIZES)


@pytest.mark.parametrize("axis", [0, 1])
def test_parts_are_written_straight_into_a_concatenation(cpu_runtime, axis):
    net = Net()
    x = net.input(*PICTURE)
    whole = net.add("Concat", conv(net, x), conv(net, x), axis=axis)
    plan = checked_plan(cpu_runtime, net, [conv(net, whole, 16 + 16 * axis)])
    assert "Concat" not in operators(plan)
    assert inner_copies(plan) == 0


def test_a_part_may_appear_twice_or_in_two_concatenations(runtime):
    net = Net()
    a, b = (net.add(op, net.input("n", 64)) for op in ("Softmax", "LogSoftmax"))
    wholes = [net.add("Concat", *parts, axis=0) for parts in ([a, a], [a, b], [b, a])]
    net.check(runtime, [net.add("Exp", whole) for whole in wholes], SIZES)


def test_channels_stay_last_between_convolutions(runtime):
    net = Net()
    x = conv(net, net.input(*PICTURE))
    gate = net.add("Sigmoid", conv(net, net.add("GlobalAveragePool", x)))
    x = net.add("Resize", net.add("Mul", x, gate), "", np.float32([1, 1, 2, 2]))
    x = net.add("Pad", x, ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect")
    x = net.add("Concat", net.add("Neg", x), net.add("Abs", x), axis=1)
    x = net.add("MaxPool", x, kernel_shape=[2, 2])
    x = net.add("LayerNormalization", net.add("Transpose", x, perm=[0, 2, 3, 1]), net.noise(32))
    x = conv(net, net.add("Transpose", x, perm=[0, 3, 1, 2]), 32)
    assert inner_copies(checked_plan(runtime, net, [x])) == 0


def random_graph(seed):
    """Branches of many widths that part and meet again."""
    net = Net()
    choose = np.random.default_rng(seed)
    values = [(net.input(*PICTURE), 16)]
    unused = set()
    for _ in range(30):
        (x, width), (y, other) = (values[-1 - choose.integers(min(len(values), 6))] for _ in "xy")
        kind = choose.choice(["conv", "conv", "unary", "sum", "concat", "slice"])
        if kind == "unary":
            made = net.add("Tanh", x), width
        elif kind == "sum":
            made = net.add("Add", conv(net, x, width, other), y), other
        elif kind == "concat" and width + other <= 96:
            made = net.add("Concat", x, y, axis=1), width + other
        elif kind == "slice" and width > 4:
            made = net.add("Slice", x, ints(4), ints(width), ints(1)), width - 4
        else:
            outputs = 4 * int(choose.integers(1, 12))
            made = conv(net, x, width, outputs), outputs
        unused = (unused | {made[0]}) - {name for node in net.nodes for name in node.input}
        values.append(made)
    return net, sorted(unused)


@pytest.mark.parametrize("seed", range(12))
def test_live_buffers_of_random_graphs_never_overlap(runtime, seed):
    net, outputs = random_graph(seed)
    plan = checked_plan(runtime, net, outputs)
    assert len(plan.buffers) > 3
    for a, b in combinations(plan.buffers, 2):
        if a.first_step <= b.last_step and b.first_step <= a.last_step:
            assert a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset, (a, b)

    need = runtime.load(net.model(outputs), precision="fp32").memory_for(shapes_at(net, SIZES[-1]))
    assert need.live <= need.scratch <= 1.02 * need.live


def test_scratch_follows_the_shape(runtime):
    net = Net()
    x = conv(net, conv(net, net.input(*PICTURE), 16, 64), 64, 16)
    engine = runtime.load(net.model([x]), precision="fp32")

    def scratch(side):
        return engine.memory_for({"input0": (2, 16, side, side)}).scratch

    small, large = scratch(64), scratch(1024)
    widest = 2 * 64 * 1024 * 1024 * 4
    assert widest <= large < 2 * widest
    assert small < large / 16
    assert scratch(64) == small


@pytest.mark.parametrize("side", [40, 700])
def test_a_large_tensor_that_decides_a_shape_is_built_within_the_budget(runtime, side):
    net = Net()
    x = net.input("h", "w")
    size = net.add("ReduceProd", net.add("Shape", x), keepdims=0)
    positions = net.add("Range", np.int64(0), size, np.int64(1))
    count = net.add("ReduceSum", net.add("Mod", positions, np.int64(2)))
    y = net.add("Slice", net.add("Reshape", x, ints(-1)), ints(0), count)
    net.check(runtime, y, [{"h": side, "w": side}, {"h": side + 1, "w": 3}])
    need = runtime.load(net.model([y])).memory_for({x: (side, side)})
    assert (need.scratch >= 8 * side * side) == (side == 700)
