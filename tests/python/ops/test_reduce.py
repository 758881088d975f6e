"""The Reduce operators, the global pools, ArgMax, ArgMin and CumSum."""

import numpy as np
import pytest

from net import Net, both_precisions, table

PICTURES = [{"N": 1, "H": 16, "W": 16}, {"N": 3, "H": 11, "W": 19}]
LENGTHS = [1, 3, 8, 31, 32, 33, 127, 128, 129, 1000, 4096, 70001]
ROWS = [{"R": 1 + length % 5, "L": length} for length in LENGTHS]
LAYOUTS = ["plain", "transposed", "channels_last"]

# Each with values that keep its result well within fp16.
REDUCTIONS = {
    "ReduceSum": lambda x: x + 0.25,
    "ReduceMean": lambda x: x + 1,
    "ReduceMax": lambda x: x - 4,
    "ReduceMin": lambda x: x + 4,
    "ReduceProd": lambda x: np.sign(x + 0.01) * np.where(x > 2.5, 2, np.where(x < -2.5, 0.5, 1)),
    "ReduceL1": None,
    "ReduceL2": None,
    "ReduceSumSquare": None,
    "ReduceLogSum": lambda x: np.abs(x) + 1,
    "ReduceLogSumExp": lambda x: x * 64,
}


@both_precisions
@pytest.mark.parametrize("how", LAYOUTS)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_axes(runtime, op, how, precision):
    net = Net()
    x = net.arriving(how, "N", 24, "H", "W", fill=REDUCTIONS[op])
    choices = [[-1], [1], [0], [2, 3], [3, 0], [1, 2]]
    outputs = [net.add(op, x, axes, keepdims=i % 2) for i, axes in enumerate(choices)]
    net.check(runtime, outputs, PICTURES, precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("how", LAYOUTS[:2])
@pytest.mark.parametrize("op", ["ReduceMean", "ReduceMax", "ReduceL2"])
def test_lengths(runtime, op, how, precision):
    net = Net()
    x = net.arriving(how, "R", "L", fill=REDUCTIONS[op])
    net.check(runtime, [net.add(op, x, [1]), net.add(op, x, keepdims=0)], ROWS, precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("how", ["plain", "channels_last"])
@pytest.mark.parametrize("channels", [3, 58, 64])
def test_global_pools(runtime, channels, how, precision):
    net = Net(opset=21)  # ONNX Runtime has no newer GlobalLpPool
    x = net.arriving(how, "N", channels, "H", "W", fill=lambda x: x - 1)
    outputs = [net.add(op, x) for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")]
    outputs.append(net.add("GlobalLpPool", x, p=3))
    sizes = [{"N": 2, "H": 1, "W": 1}, {"N": 1, "H": 67, "W": 70}]
    net.check(runtime, outputs, sizes, precision, repeated=channels == 64 and precision == "fp16")


def test_axes_from_an_input(runtime):
    net = Net()
    axes = net.input("A", dtype=np.int64, fill=lambda x: -1 - np.arange(x.size))
    y = net.add("ReduceSum", net.input(2, 3, 4), axes, keepdims=0)
    net.check(runtime, y, [{"A": 1}, {"A": 2}, {"A": 0}])


def test_no_axes_still_applies_the_function(runtime):
    net = Net()
    x = net.input(3, 5)
    ops = ["ReduceSum", "ReduceL2", "ReduceSumSquare"]
    outputs = [net.add(op, x, noop_with_empty_axes=1) for op in ops]
    net.check(runtime, outputs, oracle=lambda x: [x, np.abs(x), x * x])


EMPTY_SETS = {
    "sum": ("ReduceSum", np.float32, 0),
    "product": ("ReduceProd", np.float32, 1),
    "integer_product": ("ReduceProd", np.int64, 1),
    "max": ("ReduceMax", np.float32, -np.inf),
    "min": ("ReduceMin", np.float32, np.inf),
    "integer_max": ("ReduceMax", np.int32, -(2**31)),
    "unsigned_min": ("ReduceMin", np.uint8, 255),
    "any": ("ReduceMax", bool, False),
    "all": ("ReduceMin", bool, True),
    "log_sum_exp": ("ReduceLogSumExp", np.float32, -np.inf),
}


@table("op, dtype, identity", EMPTY_SETS)
def test_empty_sets(runtime, op, dtype, identity):
    net = Net()
    y = net.add(op, net.input(2, "L", dtype=dtype), [1])
    net.check(runtime, y, [{"L": 0}], oracle=lambda x: [np.full((2, 1), identity, dtype)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("op", [op for op in REDUCTIONS if "Log" not in op])
def test_integers(runtime, op, dtype):
    net = Net()
    net.check(runtime, net.add(op, net.input(7, 4, dtype=dtype), [1]))


def test_large_integers_stay_exact(runtime):
    net = Net()
    x = net.input(2, 500, dtype=np.int64, fill=lambda x: 2**53 + np.int64(x * 100))
    outputs = [net.add(op, x, [1], keepdims=0) for op in ("ReduceSum", "ReduceMax")]
    outputs.append(net.add("ArgMin", x, axis=1, keepdims=0))
    net.check(runtime, outputs, oracle=lambda x: [x.sum(1), x.max(1), x.argmin(1)])


def test_booleans(runtime):
    net = Net()
    x = net.input(20, 3, dtype=bool, fill=lambda x: x > 0)
    net.check(runtime, [net.add("ReduceMax", x, [1]), net.add("ReduceMin", x, [1])])


def test_a_nan_is_the_extreme(runtime):
    net = Net()
    x = net.input(9, 300, fill=lambda x: np.where(x > 2.8, np.nan, x))
    outputs = [net.add(op, x, [1], keepdims=0) for op in ("ReduceMax", "ReduceMin")]
    net.check(runtime, outputs, oracle=lambda x: [x.max(1), x.min(1)])


@both_precisions
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_arg_extremes_with_ties(runtime, op, last, precision):
    net = Net()
    rows = net.input("R", "L", fill=np.round)
    picture = net.arriving("channels_last", 3, 24, 11, 19, fill=np.round)
    outputs = [
        net.add(op, rows, axis=-1, keepdims=0, select_last_index=last),
        net.add(op, rows, select_last_index=last),
        net.add(op, picture, axis=1, select_last_index=last),
    ]
    net.check(runtime, outputs, ROWS[::2], precision)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumulative_sum(runtime, reverse, exclusive, dtype):
    net = Net()
    x = net.arriving("transposed", "R", "L", dtype=dtype)
    outputs = [
        net.add("CumSum", x, np.int32(axis), reverse=reverse, exclusive=exclusive)
        for axis in (0, -1)
    ]
    net.check(runtime, outputs, ROWS[:-1])
