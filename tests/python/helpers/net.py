"""Small networks with named sizes, checked against ONNX Runtime at several sizes from one engine.

Every element is compared, so that one wrong border pixel or vector tail fails a test.
"""

import re
from collections import Counter

import numpy as np
import pytest
from onnx import helper, numpy_helper

import snugrt
from oracle import reference_for

# The largest error of any element, as a share of the largest expected magnitude.
TOLERANCES = {"fp32": 5e-5, "tf32": 4e-3, "fp16": 6e-3, "bf16": 5e-2}

# The operators that passes fuse into a convolution or a matrix product.
ACTIVATIONS = {
    "relu": lambda net, x: net.add("Relu", x),
    "clip": lambda net, x: net.add("Clip", x, np.float32(-0.5), np.float32(1.25)),
    "relu6": lambda net, x: net.add("Clip", x, np.float32(0), np.float32(6)),
    "leaky_relu": lambda net, x: net.add("LeakyRelu", x, alpha=0.2),
    "sigmoid": lambda net, x: net.add("Sigmoid", x),
    "tanh": lambda net, x: net.add("Tanh", x),
    "silu": lambda net, x: net.add("Mul", x, net.add("Sigmoid", x)),
    "hard_sigmoid": lambda net, x: net.add("HardSigmoid", x, alpha=0.3, beta=0.4),
    "hard_swish": lambda net, x: net.add("HardSwish", x),
    "gelu": lambda net, x: net.add("Gelu", x),
    "gelu_tanh": lambda net, x: net.add("Gelu", x, approximate="tanh"),
    "none": lambda net, x: x,
}

VIEWS = {"Reshape", "Transpose", "Expand", "Slice", "Split", "Squeeze", "Unsqueeze"}

both_precisions = pytest.mark.parametrize("precision", ["fp32", "fp16"])


def table(names, cases):
    """Parametrises a test over a dict of named cases."""
    return pytest.mark.parametrize(names, cases.values(), ids=cases.keys())


def assert_agrees(actual, expected, tolerance, context=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), context
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=context)
        return
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=context)


SPECIAL_VALUES = (0.0, np.nan, np.inf, -np.inf)


def spoiled(array, special):
    """A copy with a special value in its last element; zeros fill its whole last row."""
    copy = array.copy()
    if copy.size > 0:
        copy.reshape(-1)[-(copy.shape[-1] if special == 0 and copy.ndim else 1) :] = special
    return copy


def assert_same_answer(plain, fused, feed, context):
    """Where the unfused engine answers, the fused one must too. A NaN in the input must reach the
    same places. An infinity may become NaN in one and its limit in the other, as 0 * inf does."""
    try:
        expected = plain.run(feed)
    except snugrt.Error:
        assert any(array.size == 0 for array in feed.values()), context
        return
    has_infinity = np.any([np.isinf(array).any() for array in feed.values()])
    for name, actual in fused.run(feed).items():
        assert actual.shape == expected[name].shape, context
        compared = ~has_infinity | ~(np.isnan(actual) | np.isnan(expected[name]))
        tolerance = TOLERANCES["fp16" if actual.dtype == np.float16 else "fp32"]
        assert_agrees(actual[compared], expected[name][compared], tolerance, context)


class Net:
    def __init__(self, opset=22):
        self.opset = opset
        self.random = np.random.default_rng(0)
        self.nodes = []
        self.constants = []
        self.inputs = {}

    def input(self, *dims, dtype=np.float32, fill=None):
        """A dimension is a number or a name. `fill` turns normal noise into the input's values."""
        name = f"input{len(self.inputs)}"
        self.inputs[name] = (dims, np.dtype(dtype), fill)
        return name

    def noise(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def add(self, op, *inputs, outputs=1, **attributes):
        """An input is a value's name, "" if omitted, or else a constant."""
        names = [f"{op}{len(self.nodes)}_{index}" for index in range(outputs)]
        inputs = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, value):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def arriving(self, how, *dims, **options):
        """An input that reaches its user "plain", "transposed", or "channels_last" from a Conv."""
        if how == "transposed":
            order = list(range(len(dims)))
            order[-2:] = order[-2:][::-1]
            swapped = self.input(*(dims[axis] for axis in order), **options)
            return self.add("Transpose", swapped, perm=order)
        x = self.input(*dims, **options)
        if how == "channels_last":
            identity = np.eye(dims[1], dtype=np.float32)
            return self.add("Conv", x, identity.reshape(identity.shape + (1,) * (len(dims) - 2)))
        assert how == "plain"
        return x

    def model(self, outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), dims)
            for name, (dims, dtype, _) in self.inputs.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def feed(self, sizes, precision="fp32"):
        """Below fp32 the values are exact in every precision, so that ties stay ties."""
        feed = {}
        for name, (dims, dtype, fill) in self.inputs.items():
            values = self.noise(*(sizes.get(dim, dim) for dim in dims))
            if precision != "fp32":
                values = np.round(values * 32) / 32
            if fill is not None:
                values = fill(values)
            elif dtype.kind in "iu":
                values = np.abs(values * 8) if dtype.kind == "u" else values * 8
            feed[name] = np.asarray(values).astype(dtype)
        return feed

    def check(self, runtime, outputs, sizes=({},), precision="fp32", repeated=False, oracle=None):
        """`repeated` runs each size often, and tuned, with new values every time. `oracle` stands
        in for ONNX Runtime: it takes the input arrays and returns the outputs."""
        outputs = [outputs] if isinstance(outputs, str) else outputs
        model = self.model(outputs)
        engine = runtime.load(model, precision=precision)
        oracle = oracle or self.onnx_runtime(model)
        for size in sizes:
            for run in range(7 if repeated else 1):
                feed = self.feed(size, precision)
                if run == 3:
                    engine.tune({name: array.shape for name, array in feed.items()})
                actual = engine.run(feed)
                for name, expected in zip(outputs, oracle(*feed.values()), strict=True):
                    tolerance = TOLERANCES["fp16" if expected.dtype == np.float16 else precision]
                    assert_agrees(actual[name], expected, tolerance, f"{name} at {size}, run {run}")

    def check_rewrites(self, runtime, outputs, size):
        """Fusion must change nothing when inputs hold zeros, NaN or infinity, or are empty."""
        engines = [
            runtime.load(self.model(outputs), precision="fp32", fusion=fusion)
            for fusion in (False, True)
        ]
        feeds = {
            f"{name} = 0": self.feed({**size, name: 0}) for name in size if not self.has_fills()
        }
        for name, array in self.feed(size).items():
            for special in SPECIAL_VALUES if array.dtype == np.float32 else ():
                feeds[f"{special} in {name}"] = {**self.feed(size), name: spoiled(array, special)}
        for context, feed in feeds.items():
            assert_same_answer(*engines, feed, context)

    def has_fills(self):
        return any(fill is not None for _, _, fill in self.inputs.values())

    def onnx_runtime(self, model):
        expect = reference_for(model)
        return lambda *arrays: expect(dict(zip(self.inputs, arrays, strict=True))).values()

    def operators(self, runtime, *outputs, precision="fp32"):
        """The number of device nodes by operator, other than views."""
        lines = runtime.load(self.model(outputs), precision=precision).dump().splitlines()
        found = [re.search(r" = (\w+)\(", line) for line in lines if "[host]" not in line]
        return Counter(match[1] for match in found if match and match[1] not in VIEWS)


def linear(net, x, depth, width, bias=True):
    y = net.add("MatMul", x, net.noise(depth, width, scale=depth**-0.5))
    return net.add("Add", y, net.noise(width)) if bias else y


def batch_norm(net, x, channels=8):
    statistics = [net.noise(channels) for _ in range(3)]
    return net.add("BatchNormalization", x, *statistics, 1 + np.abs(net.noise(channels)))
