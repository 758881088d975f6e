"""A picture that does not fit the budget runs in bands, with the whole picture's answer."""

import numpy as np
import pytest

import snugrt
from net import TOLERANCES, Net, assert_agrees, batch_norm, table
from sized import Sized, page_size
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


def squeeze_excite(net, x):
    squeezed = net.add("Relu", conv(net, net.add("GlobalAveragePool", x), 1, outputs=4))
    return net.add("Mul", x, net.add("Sigmoid", conv(net, squeezed, 1, inputs=4)))


def group_norm(net, x):
    normed = net.add("GroupNormalization", x, *net.noise(2, CHANNELS), num_groups=2)
    return net.add("Mul", normed, net.add("Sigmoid", normed))


def less(op, *axes):
    return lambda net, x: net.add("Sub", x, net.add(op, x, ints(*axes)))


# These need statistics of all rows, which are merged over the bands.
BARRIERS = {
    "squeeze-excite": squeeze_excite,
    "instance norm": lambda net, x: net.add("InstanceNormalization", x, *net.noise(2, CHANNELS)),
    "group norms": lambda net, x: net.add("Add", x, group_norm(net, conv(net, group_norm(net, x)))),
    "global maximum": lambda net, x: net.add("Sub", x, net.add("GlobalMaxPool", x)),
    "mean of each column": less("ReduceMean", 2),
    "minimum of all": less("ReduceMin", 1, 2, 3),
    "sum": less("ReduceSum", 1, 2),
}

# These see all rows at once, so they run whole between stretches that are tiled.
WHOLE = {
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


def runtime_with(device, need, scratch):
    page = page_size(device)
    budget = page * int(np.ceil(need.weights / page) + np.ceil(scratch / page))
    return snugrt.Runtime(device, budget=budget, threads=1)


def feed_for(device, net, **sizes):
    """Pictures are wider where pages are larger. Their statistics change from row to row."""
    feed = net.feed(sizes | {"w": sizes["w"] * max(page_size(device) >> 18, 1)})
    feed["input0"] += np.linspace(-2, 1, sizes["h"], dtype=np.float32)[:, None]
    return feed


def check_in_budgets(runtime, device, net, model, sizes, shares=(0,), precision="fp32"):
    """A share says where a budget lies between the least scratch and the untiled plan's."""
    feed = feed_for(device, net, **sizes)
    engine = runtime.load(model, precision=precision)
    expected = engine.run(feed)
    need = need_of(engine, feed)
    assert need.least < 0.75 * need.scratch
    for share in shares:
        tight = runtime_with(device, need, need.least + share * (need.scratch - need.least))
        for name, actual in tight.load(model, precision=precision).run(feed).items():
            assert_agrees(actual, expected[name], TOLERANCES[precision], f"{sizes} at {share}")
        assert tight.memory().peak <= tight.memory().budget
    return need, feed["input0"].nbytes


@table("block", BANDED)
def test_each_operator_gives_the_whole_pictures_answer(runtime, device, block):
    check_in_budgets(runtime, device, *network([block]), {"n": 1, "h": 302, "w": 100})


@pytest.mark.parametrize("padding", [{"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}], ids=str)
def test_a_stem_with_its_pool_runs_in_bands(runtime, device, padding):
    net = Net()
    x = conv(net, net.input("n", 1, "h", "w"), 7, inputs=1, outputs=32, strides=[2, 1])
    x = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], **padding)
    model = net.model([conv(net, x, 1, inputs=32, outputs=1)])
    check_in_budgets(runtime, device, net, model, {"n": 1, "h": 603, "w": 100}, precision="fp16")


@table("block", BARRIERS)
def test_statistics_are_exact_though_no_value_is_whole(runtime, device, block):
    sizes = {"n": 1, "h": 601, "w": 100}
    need, plane_bytes = check_in_budgets(runtime, device, *network([block]), sizes)
    assert need.least < CHANNELS * plane_bytes


def test_a_batch_that_cannot_be_split_is_tiled_together(runtime, device):
    blocks = [BARRIERS["instance norm"], squeeze_excite, less("ReduceMean", 0)]
    check_in_budgets(runtime, device, *network(blocks), {"n": 2, "h": 150, "w": 100})


def test_a_nan_reaches_a_global_maximum_from_any_band(runtime, device):
    net = Net()
    model = net.model([net.add("GlobalMaxPool", conv(net, net.input("n", 1, "h", "w"), inputs=1))])
    feed = feed_for(device, net, n=3, h=300, w=100)
    feed["input0"][0, 0, 0, 0] = feed["input0"][1, 0, 150, 0] = np.nan
    engine = runtime.load(model, precision="fp32")
    need = need_of(engine, feed)
    tiled = runtime_with(device, need, need.least).load(model, precision="fp32")
    (actual,), (expected,) = tiled.run(feed).values(), engine.run(feed).values()
    assert_agrees(actual, expected, TOLERANCES["fp32"])


def test_host_tensors_need_not_fit(runtime, device):
    """The second input is read by two layers, and one output is read after it has left."""
    net = Net()
    x, guide = (net.input("n", CHANNELS, "h", "w") for _ in range(2))
    first = net.add("Add", conv(net, x), guide)
    second = net.add("Mul", conv(net, net.add("Relu", first)), guide)
    model = net.model([first, second, net.add("GlobalAveragePool", second)])
    sizes = {"n": 1, "h": 1000, "w": 100}
    need, picture_bytes = check_in_budgets(runtime, device, net, model, sizes)
    assert need.least < picture_bytes / 2


def test_inputs_and_outputs_may_share_memory(runtime, device):
    net = Net()
    x = net.input("n", 1, "h", "w")
    wide = net.add("Relu", conv(net, x, inputs=1, outputs=4 * CHANNELS))
    name = net.add("Add", x, conv(net, wide, inputs=4 * CHANNELS, outputs=1))
    feed = feed_for(device, net, n=1, h=300, w=100)
    engine = runtime.load(net.model([name]), precision="fp32")
    expected = engine.run(feed)[name]
    outputs = {name: feed["input0"][:, :, ::-1]}
    need = engine.context(feed, outputs).memory()
    assert need.least < need.scratch / 2
    tight = runtime_with(device, need, need.least)
    tight.load(net.model([name]), precision="fp32").run(feed, outputs=outputs)
    assert_agrees(outputs[name], expected, TOLERANCES["fp32"])


@table("block", WHOLE)
def test_what_sees_all_rows_runs_whole_behind_tiled_layers(runtime, device, block):
    check_in_budgets(runtime, device, *network([block], 8), {"n": 1, "h": 151, "w": 100})


def test_sizes_may_depend_on_data_behind_tiled_layers(runtime, device):
    """The least scratch covers only the first segment, so the budget is somewhat above it."""
    blocks = [lambda net, x: net.add("Compress", x, net.input("h", dtype=bool), axis=2)]
    counted = network(blocks, 8)
    check_in_budgets(runtime, device, *counted, {"n": 1, "h": 151, "w": 100}, shares=(0.3,))


KEEPING_SIZE = [
    *(BANDED[name] for name in ("plain", "residual", "linear", "transposed", "nearest", "mixer")),
    *(BANDED[name] for name in ("skip connection", "split stage", "shuffle", "grouped")),
    *BARRIERS.values(),
]


def random_graph(generator):
    """Branches that part and meet at random, and end in up to three outputs."""
    net = Net()

    def narrowed(x):
        return conv(net, x, 1, outputs=1)

    values = [conv(net, net.input("n", 1, "h", "w"), inputs=1)]
    for block in generator.choice(KEEPING_SIZE, generator.integers(2, 5)):
        x = net.add("Tanh", block(net, generator.choice(values[-2:])))
        if generator.random() < 0.5:
            x = net.add(generator.choice(["Add", "Max"]), x, generator.choice(values))
        values.append(x)
    last = generator.choice(list(BANDED.values()))(net, values[-1])
    others = generator.choice(values, generator.integers(3), replace=False)
    return net, net.model([narrowed(x) for x in (last, *others)])


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_in_random_budgets(runtime, device, seed):
    generator = np.random.default_rng(seed)
    sizes = {"n": 1 + seed % 4 // 3, "h": 6 * int(generator.integers(40, 60))}
    sizes["w"] = 2 * int(generator.integers(20, 40))
    precision = "fp16" if seed % 2 else "fp32"
    shares = (0.6 * generator.random() ** 2,)
    check_in_budgets(runtime, device, *random_graph(generator), sizes, shares, precision)


def test_a_refusal_names_the_node_that_sets_the_floor(runtime, device):
    net, model = network([WHOLE["softmax of rows"]], 8)
    page = page_size(device)
    feed = net.feed({"n": 1, "h": 300, "w": 100 * max(page >> 18, 1)})
    need = need_of(runtime.load(model, precision="fp32"), feed)
    tight = snugrt.Runtime(device, budget=need.least // 2 + 2 * page)
    engine = tight.load(model, precision="fp32")
    with pytest.raises(
        snugrt.OutOfMemory, match=r'Softmax node ".*" sets the floor, even with the pic'
    ):
        engine.run(feed)
    assert engine.run(net.feed({"n": 1, "h": 8, "w": 8}))


@pytest.mark.parametrize("batch", [1, 16])
def test_a_large_request_makes_do_rather_than_evict(open_runtime, batch):
    """By the estimates for a GPU, which the test device shares."""
    net, model = network([conv], 8)
    feed = net.feed({"n": batch, "h": 400 // batch, "w": 100})
    engine = open_runtime("test").load(model, precision="fp32")
    (expected,) = engine.run(feed).values()
    need = need_of(engine, feed)
    runtime = runtime_with("test", need, 1.25 * need.scratch)
    neighbour = Sized(runtime, need.scratch // 2 // page_size("test"))
    engine = runtime.load(model, precision="fp32")
    (actual,) = engine.run(feed).values()
    assert_agrees(actual, expected, TOLERANCES["fp32"])
    assert engine.stats().splits == (batch > 1)
    assert neighbour.engine.stats().evictions == 0
    runtime.load(model, precision="fp32", deterministic=True).run(feed)
    assert neighbour.engine.stats().evictions == 1


def test_a_plan_can_be_asked_for_within_some_scratch(runtime):
    engine = runtime.load(network([conv])[1], precision="fp32")
    shapes = {"input0": (4, 1, 1000, 1000)}
    need = engine.memory_for(shapes)

    def extent(scratch):
        plan = engine.plan(shapes, scratch=scratch)
        return max(buffer.offset + buffer.bytes for buffer in plan.buffers)

    assert extent(need.scratch) == need.scratch
    assert need.scratch / 8 < extent(need.scratch // 3) <= need.scratch / 3
    assert need.least < extent(need.scratch // 10) <= need.scratch / 10
    assert extent(0) == need.least


def test_an_absurdly_tall_picture_is_planned(cpu_runtime):
    engine = cpu_runtime.load(network([skip_connection, group_norm])[1], precision="fp32")
    need = engine.memory_for({"input0": (1, 1, 1 << 38, 2)})
    assert 0 < need.least < need.scratch / 20


def test_a_deterministic_engine_is_never_tiled(runtime):
    _, model = network([conv])
    shapes = {"input0": (1, 1, 2000, 2000)}
    need = runtime.load(model, precision="fp32").memory_for(shapes)
    assert 0 < need.least < need.scratch / 20
    need = runtime.load(model, precision="fp32", deterministic=True).memory_for(shapes)
    assert need.least == need.scratch
