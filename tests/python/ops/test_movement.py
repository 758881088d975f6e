"""The shape, movement and index operators, in each layout and with empty tensors."""

import numpy as np
import pytest

import snugrt
from net import Net, both_precisions, table
from support import Const, check_model, check_node, ints, load, make_model, node, node_model, random

END = np.iinfo(np.int64).max
SIZES = [{"N": 1, "H": 4, "W": 6}, {"N": 3, "H": 6, "W": 10}, {"N": 0, "H": 4, "W": 4}]


def applying(op, *constants, **attributes):
    return lambda net, x: net.add(op, x, *constants, **attributes)


def shuffle_channels(net, x):
    pixels = net.add("Shape", x, start=2)
    grouped = net.add("Concat", net.add("Shape", x, end=1), ints(2, 4), pixels, axis=0)
    turned = net.add("Transpose", net.add("Reshape", x, grouped, allowzero=1), perm=[0, 2, 1, 3, 4])
    return net.add("Reshape", turned, net.add("Shape", x), allowzero=1)


def pad_to_multiple(net, x):
    missing = net.add("Mod", net.add("Neg", net.add("Shape", x, start=2)), ints(7))
    return net.add("Pad", x, net.add("Concat", ints(0, 0, 0, 0, 0, 0), missing, axis=0))


def roll(net, x):
    parts = [net.add("Slice", x, ints(a), ints(b), ints(3)) for a, b in [(-3, END), (0, -3)]]
    return net.add("Concat", *parts, axis=3)


def column_numbers(net, x):
    width = net.add("Gather", net.add("Shape", x), np.int64(-1))
    numbers = net.add("Range", width, np.int64(0), np.int64(-1))
    return net.add("Mul", x, net.add("Cast", numbers, to=1))


def filled_like(net, x):
    return net.add("Sub", net.add("ConstantOfShape", net.add("Shape", x)), x)


def scatter_columns(net, x):
    updates = net.add("Neg", net.add("Slice", x, ints(0), ints(2), ints(3)))
    places = net.add("Expand", ints(3, -3), net.add("Shape", updates))
    return net.add("ScatterElements", x, places, updates, axis=3)


# Each is applied to an N x 8 x H x W tensor.
CASES = {
    "identity": applying("Identity"),
    "flatten": applying("Flatten", axis=2),
    "flatten_last": applying("Flatten", axis=-1),
    "reshape_copying_sizes": applying("Reshape", ints(0, 8, 0, 0, 1)),
    "unsqueeze": applying("Unsqueeze", ints(-1, 2)),
    "squeeze": lambda net, x: net.add(
        "Squeeze", net.add("Slice", x, ints(2), ints(3), ints(1)), ints(1)
    ),
    "transpose": applying("Transpose", perm=[0, 2, 3, 1]),
    "transpose_default": applying("Transpose"),
    "expand": applying("Expand", ints(2, 1, 1, 1, 1)),
    "tile": applying("Tile", ints(1, 2, 1, 3)),
    "tile_to_nothing": applying("Tile", ints(1, 0, 1, 1)),
    "slice_channels": applying("Slice", ints(3), ints(-1), ints(1)),
    "slice_steps": applying("Slice", ints(1, 0), ints(END, END), ints(2, 3), ints(2, 3)),
    "slice_backwards": applying("Slice", ints(-1, 99), ints(-END, 0), ints(1, -1), ints(-1, -2)),
    "slice_nothing": applying("Slice", ints(3), ints(1), ints(2)),
    "slice_int32": applying("Slice", np.int32([1]), np.int32([3]), np.int32([2])),
    "split": applying("Split", ints(3, 0, 5), axis=1, outputs=3),
    "split_uneven": applying("Split", axis=1, num_outputs=3, outputs=3),
    "split_halves": applying("Split", axis=-1, num_outputs=2, outputs=2),
    "concat_channels": lambda net, x: net.add("Concat", x, net.add("Neg", x), x, axis=1),
    "concat_batch": lambda net, x: net.add("Concat", net.add("Neg", x), x, axis=0),
    "concat_many": lambda net, x: net.add("Concat", *[x, net.add("Abs", x)] * 20, axis=2),
    "pad": applying("Pad", ints(0, 1, 2, 0, 0, 0, 1, 3), np.float32(1.5)),
    "pad_crops": applying("Pad", ints(0, 0, -1, 2, 0, -2, 1, -3)),
    "pad_reflect": applying("Pad", ints(3, 1, 0, 2), "", ints(2, -1), mode="reflect"),
    "pad_edge": applying("Pad", ints(9, 1, 0, 2), "", ints(2, 3), mode="edge"),
    "pad_wrap": applying("Pad", ints(3, 1, 0, 2), "", ints(2, 3), mode="wrap"),
    "depth_to_space": applying("DepthToSpace", blocksize=2),
    "pixel_shuffle": applying("DepthToSpace", blocksize=2, mode="CRD"),
    "space_to_depth": applying("SpaceToDepth", blocksize=2),
    "upper_triangle": applying("Trilu", np.int64(1)),
    "lower_triangle": applying("Trilu", np.int64(-1), upper=0),
    "gather_channels": applying("Gather", ints(7, 0, -2, 0).reshape(2, 2), axis=1),
    "gather_scalar": applying("Gather", np.int32(-1), axis=2),
    "gather_nothing": applying("Gather", ints(), axis=3),
    "scatter_columns": scatter_columns,
    "shuffle_channels": shuffle_channels,
    "pad_to_multiple": pad_to_multiple,
    "roll": roll,
    "column_numbers": column_numbers,
    "filled_like": filled_like,
}


@table("case", CASES)
def test_in_each_layout(runtime, case):
    """A result is an output, and feeds a kernel too, which may read it as a view."""
    net = Net()
    outputs = []
    for how in ("plain", "transposed", "channels_last"):
        for reader in ("Identity", "Abs"):
            results = case(net, net.arriving(how, "N", 8, "H", "W"))
            outputs += [
                net.add(reader, y) for y in ([results] if isinstance(results, str) else results)
            ]
    # ONNX Runtime cannot wrap an empty tensor.
    net.check(runtime, outputs, SIZES[:2] if case is CASES["pad_wrap"] else SIZES)


@table("case", CASES)
def test_in_half_precision(runtime, case):
    net = Net()
    net.check(
        runtime, case(net, net.arriving("channels_last", "N", 8, "H", "W")), SIZES[1:2], "fp16"
    )


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.int64, np.float64])
def test_every_size_of_element(runtime, dtype):
    net = Net()
    x = net.input(
        "N", 8, "H", "W", dtype=dtype, fill=lambda noise: noise > 0 if dtype is bool else noise * 9
    )
    names = [
        "transpose",
        "expand",
        "slice_backwards",
        "gather_channels",
        "roll",
        "shuffle_channels",
    ]
    net.check(runtime, [CASES[name](net, x) for name in names], SIZES[1:])


@both_precisions
def test_writing_in_place_leaves_other_readers_their_value(runtime, precision):
    net = Net()
    x = net.add("Relu", net.input(4, 5))
    y = net.add("ScatterND", x, ints(1, 3).reshape(2, 1), net.input(2, 5))
    z = net.add("ScatterND", y, ints(0, 0, 0, 0).reshape(2, 2), net.input(2), reduction="add")
    outputs = [net.add("Sub", z, x), net.add("Concat", y, x, axis=1)]
    net.check(runtime, outputs, precision=precision)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_scattering_onto_one_place_many_times(runtime, reduction, dtype):
    generator = np.random.default_rng(0)
    places = generator.integers(-3, 3, (200, 4))
    data, updates = random(3, 4, dtype=dtype), generator.choice([-1, 1], (200, 4)).astype(dtype)
    check_node(runtime, "ScatterElements", [data, places, updates], reduction=reduction)
    check_node(runtime, "ScatterND", [data, places[:, :1], updates], reduction=reduction)


@table(
    "op, arguments, attributes",
    {
        "gather_elements": ("GatherElements", [random(3, 4), np.zeros((3, 0), int)], {"axis": 1}),
        "gather_nd": ("GatherND", [random(3, 4), np.zeros((0, 1), int)], {}),
        "scatter_nd": ("ScatterND", [random(3, 4), np.zeros((0, 1), int), random(0, 4)], {}),
        "one_hot": ("OneHot", [ints(), Const(3), Const([0, 1], np.float32)], {}),
        "range": ("Range", [np.int64(5), np.int64(5), np.int64(1)], {}),
        "constant_of_shape": ("ConstantOfShape", [ints(2, 0)], {}),
        "scalar_of_no_shape": ("ConstantOfShape", [ints()], {}),
        "size": ("Size", [random(3, 0)], {}),
        "concat": ("Concat", [random(2, 0), random(2, 3), random(2, 0)], {"axis": 1}),
        "pad": ("Pad", [random(2, 0), Const([0, 1, 0, 2])], {}),
        "expand": ("Expand", [random(2, 1), ints(1, 0)], {}),
        "eye_like": ("EyeLike", [random(0, 3)], {}),
    },
)
def test_empty_operands(runtime, op, arguments, attributes):
    check_node(runtime, op, arguments, dynamic=True, **attributes)


def test_sizes_that_come_as_data_change_from_run_to_run(runtime):
    nodes = [
        node("Slice", "x starts ends", "s"),
        node("Relu", "s", "r"),
        node("Reshape", "r to", "y"),
    ]
    requests = [
        {"x": random(6, 4), "starts": ints(start), "ends": ints(end), "to": ints(*to)}
        for start, end, to in [(0, 6, (3, 8)), (1, 3, (-1,)), (2, -1, (2, 2, 3)), (0, 6, (3, 8))]
    ]
    engine = check_model(runtime, make_model(nodes, requests[0], "y", dynamic=True), *requests)
    assert engine.info.data_dependent


@pytest.mark.parametrize("index", [3, -4, END, -END - 1])
@table(
    "op, updates",
    {
        "Gather": ("Gather", []),
        "GatherElements": ("GatherElements", []),
        "GatherND": ("GatherND", []),
        "ScatterElements": ("ScatterElements", [random(1, 1)]),
        "ScatterND": ("ScatterND", [random(1, 1)]),
    },
)
def test_an_index_out_of_range_is_an_error(runtime, op, updates, index):
    model, inputs = node_model(op, [random(3, 1), ints(0).reshape(1, 1), *updates])
    engine = load(runtime, model)
    before = engine.run(inputs)["out0"]
    with pytest.raises(snugrt.Error, match="index is out of range"):
        engine.run(inputs | {"in1": ints(index).reshape(1, 1)})
    np.testing.assert_array_equal(engine.run(inputs)["out0"], before)


X = random(2, 6)


@table(
    "op, arguments, attributes, words",
    {
        "reshape": ("Reshape", [X, ints(5, -1)], {}, "cannot reshape 2x6"),
        "reshape_two_gaps": ("Reshape", [X, ints(-1, -1)], {}, "a single -1"),
        "reshape_overflow": ("Reshape", [X, ints(2**62, 2**62, 3)], {}, "Reshape"),
        "squeeze": ("Squeeze", [X, ints(1)], {}, "cannot squeeze axis 1 of 2x6"),
        "unsqueeze": ("Unsqueeze", [X, ints(0, 0)], {}, "listed twice"),
        "unsqueeze_rank": ("Unsqueeze", [X, np.arange(9)], {}, "rank 11"),
        "expand": ("Expand", [X, ints(3, 6)], {}, "do not broadcast"),
        "expand_overflow": ("Expand", [X, ints(2**40, 2**40, 1, 1)], {}, "Expand"),
        "concat": ("Concat", [X, X.T], {"axis": 0}, "cannot join 6x2 to 2x6"),
        "split": ("Split", [X, ints(2, 3)], {"axis": 1, "outputs": 2}, "add up to 5"),
        "slice_step": ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step .* is zero"),
        "slice_axis": ("Slice", [X, ints(0), ints(1), ints(2)], {}, "axis 2 is out of range"),
        "pad": ("Pad", [X, ints(0, -4, 0, -4)], {}, "negative size"),
        "pad_overflow": ("Pad", [X, ints(0, END, 0, END)], {}, "too large"),
        "tile": ("Tile", [X, ints(1, -1)], {}, "negative size"),
        "tile_overflow": ("Tile", [X, ints(END, END)], {}, "Tile"),
        "transpose": ("Transpose", [X], {"perm": [0, 0]}, "axis 0 twice"),
        "range": ("Range", [np.int64(0), np.int64(5), np.int64(0)], {}, "has no end"),
        "range_overflow": ("Range", [np.int64(-END), np.int64(END), np.int64(1)], {}, "Range"),
        "constant_of_shape": ("ConstantOfShape", [ints(-2)], {}, "negative size"),
        "blocks": ("SpaceToDepth", [X[None, None]], {"blocksize": 3}, "a multiple of 3"),
    },
)
@pytest.mark.parametrize("constant", [False, True])
def test_impossible_requests_are_refused(runtime, op, arguments, attributes, words, constant):
    if constant:
        arguments = [item if item.dtype.kind == "f" else Const(item) for item in arguments]
    model, inputs = node_model(op, arguments, dynamic=True, **attributes)
    with pytest.raises(snugrt.Error, match=words):
        load(runtime, model).run(inputs)


def test_a_result_larger_than_any_memory(runtime):
    model, inputs = node_model("ConstantOfShape", [ints(2**22, 2**22)])
    with pytest.raises(snugrt.OutOfMemory):
        load(runtime, model).run(inputs)
