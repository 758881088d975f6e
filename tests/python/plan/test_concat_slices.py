"""Skip connections, dense blocks and split stages are written straight into their concatenation."""

import numpy as np
import pytest

import snugrt
from net import Net, both_precisions, table
from support import ints

WIDTH = 16
SIZES = ({"n": 1, "h": 8, "w": 8}, {"n": 2, "h": 4, "w": 12}, {"n": 1, "h": 4, "w": 4})


def conv(net, x, inputs=WIDTH, outputs=WIDTH, size=3):
    weights = net.noise(outputs, inputs, size, size, scale=(inputs * size * size) ** -0.5)
    y = net.add("Conv", x, weights, net.noise(outputs), pads=[size // 2] * 4)
    return net.add("LeakyRelu", y, alpha=0.2)


def join(net, *parts):
    return net.add("Concat", *parts, axis=1)


def halve(net, x):
    return net.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])


def double(net, x, inputs=WIDTH, outputs=WIDTH):
    weights = net.noise(inputs, outputs, 2, 2, scale=inputs**-0.5)
    return net.add("ConvTranspose", x, weights, strides=[2, 2])


def skip(net, x):
    return conv(net, join(net, x, double(net, conv(net, halve(net, x)))), 2 * WIDTH)


def dense_blocks(net, x):
    for _ in range(2):
        parts = [x, conv(net, x)]
        for count in (2, 3):
            parts.append(conv(net, join(net, *parts), count * WIDTH))
        x = net.add("Add", x, conv(net, join(net, *parts), 4 * WIDTH, size=1))
    return x


def nested_dense_block(net, x):
    for count in (1, 2, 3):
        x = join(net, x, conv(net, x, count * WIDTH, size=1 + 2 * (count % 2)))
    return conv(net, x, 4 * WIDTH)


def by_split(net, x):
    return net.add("Split", x, axis=1, num_outputs=2, outputs=2)


def by_slices(net, x):
    bounds = ((0, WIDTH), (-WIDTH, 999))
    return [net.add("Slice", x, ints(start), ints(end), ints(1)) for start, end in bounds]


def split_stage(net, x, split, size):
    parts = list(split(net, conv(net, x, outputs=2 * WIDTH)))
    for _ in range(2):
        weights = net.noise(WIDTH, WIDTH, size, size, scale=0.25 / size)
        y = net.add("Conv", conv(net, parts[-1]), weights, pads=[size // 2] * 4)
        parts.append(net.add("Add", parts[-1], y))
    return conv(net, join(net, *parts), 4 * WIDTH, size=1)


def pyramid(net, x):
    parts = [x]
    for _ in range(3):
        parts.append(net.add("MaxPool", parts[-1], kernel_shape=[5, 5], pads=[2] * 4))
    return conv(net, join(net, *parts), 4 * WIDTH, size=1)


def shared_part(net, x):
    a, b = (conv(net, join(net, x, conv(net, x)), 2 * WIDTH) for _ in range(2))
    return net.add("Mul", a, b)


def swapped_halves(net, x):
    first, second = by_split(net, conv(net, x, outputs=2 * WIDTH))
    return conv(net, join(net, second, first, conv(net, first)), 3 * WIDTH)


# Each has the Concat steps and the copies that remain.
PATTERNS = {
    "skip": (skip, 0, 0),
    "dense blocks": (dense_blocks, 0, 0),
    "nested dense block": (nested_dense_block, 0, 0),
    "split stage": (lambda net, x: split_stage(net, x, by_split, 3), 0, 0),
    "sliced stage": (lambda net, x: split_stage(net, x, by_slices, 1), 0, 0),
    "pyramid": (pyramid, 0, 0),
    "shared part": (shared_part, 0, 1),
    "part twice": (lambda net, x: conv(net, join(net, x, x), 2 * WIDTH), 0, 1),
    "swapped halves": (swapped_halves, 1, 0),
}


def build(pattern):
    net = Net()
    return net, conv(net, pattern(net, conv(net, net.input("n", WIDTH, "h", "w"))))


def plan_of(runtime, net, y):
    engine = runtime.load(net.model([y]), precision="fp16")
    return engine.plan({"input0": (1, WIDTH, 8, 8)})


@both_precisions
@table(("pattern", "concats", "copies"), PATTERNS)
def test_patterns(runtime, precision, pattern, concats, copies):
    net, y = build(pattern)
    net.check(runtime, y, SIZES, precision)
    if precision == "fp16":
        steps = [step[step.rindex("(") + 1 : -1] for step in plan_of(runtime, net, y).steps]
        inner = steps[steps.index("Conv") : len(steps) - steps[::-1].index("Conv")]
        assert (inner.count("Concat"), inner.count("Copy")) == (concats, copies)


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize("name", ["dense blocks", "split stage", "sliced stage"])
def test_tuned_layers_take_slices(cuda_runtime, name, precision):
    net, y = build(PATTERNS[name][0])
    net.check(cuda_runtime, y, [{"n": 4, "h": 160, "w": 192}], precision, repeated=True)


def tangle(net, x, choose):
    """Concatenations of recent values, of the halves of some, and of other concatenations."""
    values = [(x, WIDTH)]
    for _ in range(14):
        parts = [values[-1 - choose.integers(min(len(values), 4))] for _ in range(3)]
        (x, width), kind = parts[0], choose.integers(6)
        if kind == 0 and width % (2 * WIDTH) == 0:
            values += [(half, width // 2) for half in by_split(net, x)]
        elif kind == 1:
            values.append((net.add("Add", x, conv(net, parts[1][0], parts[1][1], width, 1)), width))
        elif kind == 2:
            values.append((net.add("Softmax", x, axis=1), width))
        elif kind == 3 or width > 4 * WIDTH:
            values.append((conv(net, x, width, 2 * WIDTH, 1), 2 * WIDTH))
        else:
            names, widths = zip(*(values[-2:] if kind == 4 else parts), strict=True)
            values.append((join(net, *names), sum(widths)))
    return net.add("Sum", *(conv(net, x, width, size=1) for x, width in values[::2] + values[-1:]))


@pytest.mark.parametrize("seed", range(10))
def test_random_concatenations(runtime, seed):
    net, y = build(lambda net, x: tangle(net, x, np.random.default_rng(seed)))
    net.check(runtime, y, SIZES[:2], "fp16")


def test_slices_wait_across_a_size_that_depends_on_data(runtime):
    net = Net()
    x = conv(net, net.input("n", WIDTH, "h", "w"))
    found = net.add("NonZero", net.add("Greater", net.input(9), np.float32(0)))
    total = net.add("ReduceSum", net.add("Cast", found, to=1), keepdims=0)
    y = conv(net, join(net, x, net.add("Add", conv(net, x), total)), 2 * WIDTH)
    net.check(runtime, y, SIZES)


def test_a_skip_is_copied_where_waiting_in_place_would_raise_the_peak(cpu_runtime):
    net = Net()
    x = conv(net, net.input("n", WIDTH, "h", "w"))
    wide = conv(net, conv(net, x, outputs=16 * WIDTH, size=1), 16 * WIDTH, 16 * WIDTH, size=1)
    late = conv(net, conv(net, wide, 16 * WIDTH, size=1), outputs=8 * WIDTH, size=1)
    y = conv(net, join(net, x, late), 9 * WIDTH, size=1)
    need = cpu_runtime.load(net.model([y])).memory_for({"input0": (1, WIDTH, 64, 64)})
    # The skip and the two wide tensors make 33 units. The whole would add 8.
    assert need.scratch < 35 * WIDTH * 64 * 64 * 4


def u_net(net, x, width=WIDTH, levels=2):
    x = conv(net, x, max(width // 2, WIDTH), width)
    if levels == 0:
        return conv(net, x, width, width)
    deeper = conv(net, u_net(net, halve(net, x), 2 * width, levels - 1), 2 * width, 2 * width)
    y = join(net, x, double(net, deeper, 2 * width, width))
    return conv(net, conv(net, y, 2 * width, width), width, width)


@both_precisions
def test_the_largest_concatenation_of_a_u_net_is_never_made(runtime, precision):
    net = Net()
    y = u_net(net, net.input("n", WIDTH, "h", "w"))
    net.check(runtime, y, SIZES, precision)
    assert net.operators(runtime, y, precision=precision)["Concat"] == 1


def test_a_u_net_still_refuses_a_skip_of_another_size(runtime):
    net = Net()
    engine = runtime.load(net.model([u_net(net, net.input("n", WIDTH, "h", "w"))]))
    with pytest.raises(snugrt.Error, match="sides must be multiples of 4"):
        engine.run(net.feed({"n": 1, "h": 9, "w": 8}))
