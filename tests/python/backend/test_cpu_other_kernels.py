"""The CPU's kernels for the rarer operators, against the operators' reference kernels.

Sizes lie below and above the kernels' blocks, and the largest are shared among three threads.
"""

import numpy as np
import pytest

import snugrt
from support import Const, assert_outputs_close, ints, load, make_model, node, node_model, random


@pytest.fixture(scope="module")
def check(cpu_runtime, open_runtime):
    """Runs a node with its first input as given, and with that input's memory in reverse order."""
    cpu = snugrt.Runtime(device="cpu", threads=3)

    def run(kernel, op, arguments, **options):
        plain, inputs = node_model(op, arguments, **options)
        expected = load(open_runtime("test"), plain).run(inputs)
        turned = dict(inputs, in0=np.ascontiguousarray(inputs["in0"].T))
        tested = plain.graph.node[0]
        nodes = [
            node("Transpose", "in0", "first"),
            node(op, ["first", *tested.input[1:]], tested.output),
        ]
        nodes[1].attribute.extend(tested.attribute)
        constants = {f"in{i}": a.array for i, a in enumerate(arguments) if isinstance(a, Const)}
        strided = make_model(nodes, turned, list(expected), constants)
        for model, feed in [(plain, inputs), (strided, turned)]:
            engine = load(cpu, model)
            assert_outputs_close(engine.run(feed), expected, tolerance=2e-5)
            assert kernel in [time.kernel for time in engine.context(feed).time_kernels()]

    return run


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("repeats", [(1, 1, 2), (3, 1, 1), (2, 37, 5)])
def test_tile(check, repeats, dtype):
    check("pad", "Tile", [random(2, 1, 19, dtype=dtype), Const(ints(*repeats))])


def test_wrapping_pads_longer_than_the_input(check):
    check("pad", "Pad", [random(3, 5), Const(ints(7, 13, 11, 1))], mode="wrap")


def test_center_crop_pad(check):
    check("pad", "CenterCropPad", [random(9, 20, 3), Const(ints(14, 7, 3))])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float16, np.int64])
def test_gathers(check, dtype):
    data = random(70, 9, 130, dtype=dtype)
    check("gather", "Gather", [data, random(4, 5, dtype=np.int64)], axis=2)
    check("gather", "GatherElements", [data, random(70, 9, 33, dtype=np.int32)], axis=2)
    check("gather", "GatherElements", [data, random(20, 3, 130, dtype=np.int64)], axis=0)
    check("gather", "GatherND", [data, random(300, 1, dtype=np.int64)])
    check("gather", "GatherND", [data, random(70, 5, 2, dtype=np.int64) // 2], batch_dims=1)


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("boundary", [0, 3, -2, 500, -(2**63), 2**63 - 1])
def test_trilu(check, upper, boundary):
    for shape in [(1, 7), (7, 1), (3, 90, 101)]:
        check("trilu", "Trilu", [random(*shape), np.array(boundary)], upper=upper)


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_arg_max(check, axis, op, last):
    """Whole numbers make ties."""
    values = np.round(random(3, 21, 300) * 2)
    values[0, 0] = -np.inf
    values[-1, 1::7, ::3] = np.nan
    check("arg_max", op, [values], axis=axis, select_last_index=last, keepdims=last)


@pytest.mark.parametrize("flags", [{}, {"exclusive": 1}, {"reverse": 1, "exclusive": 1}])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_cum_sum(check, axis, flags):
    check("cum_sum", "CumSum", [random(3, 21, 131), Const(np.int64(axis))], **flags)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("axis", [1, 2])
def test_lp_normalization(check, axis, power):
    values = random(3, 21, 131)
    values[1] = 0
    check("row_norm", "LpNormalization", [values], axis=axis, p=power)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(check, mode, padding):
    options = {"mode": mode, "padding_mode": padding}
    grid = random(2, 33, 40, 2)
    grid[0, 0, :3, 0] = np.nan, np.inf, -3e38
    check("grid_sample", "GridSample", [random(2, 5, 7, 10), grid], **options)
    check("grid_sample", "GridSample", [random(1, 19, 7, 1), grid[:1]], align_corners=1, **options)
    check("grid_sample", "GridSample", [random(4, 3, 7, 10), random(4, 1, 1, 2)], **options)
    check("grid_sample", "GridSample", [random(2, 3, 4, 5, 6), random(2, 3, 4, 9, 3)], **options)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [(2, 1, 40, 51), (2, 1, 3, 1), (2, 1, 4, 1, 5)])
def test_affine_grid(check, size, corners):
    matrices = random(2, len(size) - 2, len(size) - 1)
    check("affine_grid", "AffineGrid", [matrices, Const(ints(*size))], align_corners=corners)


@pytest.mark.parametrize("groups, offset_groups", [(1, 1), (2, 3), (3, 1)])
@pytest.mark.parametrize("constant", [False, True])
def test_deform_conv(check, groups, offset_groups, constant):
    weights = random(66 if groups == 1 else 6, 6 // groups, 3, 2)
    offsets = random(2, offset_groups * 12, 4, 29) * 2
    offsets[0, 0, 0, :3] = np.nan, np.inf, 0
    arguments = [random(2, 6, 7, 29), Const(weights) if constant else weights, offsets]
    arguments += [random(len(weights)), random(2, offset_groups * 6, 4, 29)] if constant else []
    window = {"pads": [1, 1, 1, 1], "strides": [2, 1], "dilations": [1, 2]}
    check(
        "deform_conv", "DeformConv", arguments, group=groups, offset_group=offset_groups, **window
    )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("size", [(2, 3, 9, 4, 13), (2, 5, 3, 11, 14)])
def test_resize_of_three_and_four_axes(check, mode, size):
    check("resize", "Resize", [random(2, 3, 5, 6, 7), None, None, Const(ints(*size))], mode=mode)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "op, gates, options",
    [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})],
)
def test_recurrent_layers(check, op, gates, options, direction):
    ways = 1 + (direction == "bidirectional")
    options = {**options, "direction": direction, "outputs": 2 + (op == "LSTM")}
    for samples, units in [(1, 3), (27, 70)]:
        rows = gates * units
        matrices = [Const(random(ways, rows, 5)), Const(random(ways, rows, units) / units**0.5)]
        arguments = [random(6, samples, 5), *matrices]
        if samples > 1:
            states = [random(ways, samples, units) for _ in range(options["outputs"] - 1)]
            arguments += [random(ways, 2 * rows), np.arange(samples, dtype=np.int32) % 7, *states]
        check("recurrence", op, arguments, hidden_size=units, **options)


@pytest.mark.parametrize("length", [1, 2, 17, 64, 90, 343])
@pytest.mark.parametrize(
    "parts, flags",
    [(1, {}), (1, {"onesided": 1}), (2, {"inverse": 1}), (2, {"inverse": 1, "onesided": 1})],
)
def test_dft(check, length, parts, flags):
    """The signal is cut to the shorter lengths, and padded to the longer."""
    arguments = [random(2, 64, 19, parts), Const(np.int64(length)), Const(np.int64(1))]
    check("fft", "DFT", arguments, **flags)


def test_stft(check):
    check("fft", "STFT", [random(2, 3000, 1), Const(np.int64(70)), random(200)])
