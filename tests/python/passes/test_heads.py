"""The ends of detectors and classifiers: boxes from distributions, and results in float32."""

import numpy as np
import pytest
from onnx import TensorProto

from net import Net, both_precisions, linear, table
from support import ints

SIZES = [{"n": 1, "a": 1}, {"n": 1, "a": 84}, {"n": 3, "a": 37}, {"n": 2, "a": 9000}]


def distributions(net, bins):
    """Logits [n, 4, bins, a] that lie as a convolution leaves them."""
    x = net.add("Conv", net.input("n", 8, "a", 1), net.noise(4 * bins, 8, 1, 1, scale=0.4))
    return net.add("Reshape", x, ints(0, 4, bins, -1))


def as_sum(net, x, bins, keepdims=0):
    products = net.add("Mul", bins[:, None], net.add("Softmax", x, axis=2))
    return net.add("ReduceSum", products, ints(2), keepdims=keepdims)


def as_convolution(net, x, bins, **attributes):
    weights = net.add("Softmax", net.add("Transpose", x, perm=[0, 2, 1, 3]), axis=1)
    return net.add("Conv", weights, bins.reshape(1, -1, 1, 1), **attributes)


def over_last_axis(net, x):
    return net.add("Softmax", net.add("Transpose", x, perm=[0, 3, 1, 2]), axis=3)


def as_transposed_convolution(net, x, bins):
    weights = net.add("Transpose", over_last_axis(net, x), perm=[0, 3, 2, 1])
    return net.add("Conv", weights, bins.reshape(1, -1, 1, 1))


MEANS = {
    "sum": as_sum,
    "sum that keeps its axis": lambda *arguments: as_sum(*arguments, keepdims=1),
    "convolution": as_convolution,
    "transposed convolution": as_transposed_convolution,
    "vector": lambda net, x, bins: net.add("MatMul", over_last_axis(net, x), bins),
    "column": lambda net, x, bins: net.add("MatMul", over_last_axis(net, x), bins[:, None]),
}


@both_precisions
@pytest.mark.parametrize("bins", [16, 17])
@table("mean", MEANS)
def test_the_mean_of_a_distribution_is_one_operator(gpu, net, precision, mean, bins):
    y = mean(net, distributions(net, bins), np.arange(bins, dtype=np.float32))
    assert net.operators(gpu, y, precision=precision).keys() - {"Pointwise"} == {
        "Conv",
        "SoftArgMax",
    }
    net.check(gpu, y, SIZES, precision)


@pytest.mark.parametrize("bins", [1, 600, 20000])
def test_any_count_of_bins(gpu, net, bins):
    y = as_sum(net, net.input("n", 2, bins, "a"), np.linspace(0, 1, bins, dtype=np.float32))
    net.check(gpu, y, [{"n": 2, "a": 1}, {"n": 1, "a": 5}])


@table("mean", MEANS)
def test_special_values_reach_the_same_means(gpu, net, mean):
    y = mean(net, net.input("n", 4, 8, "a"), np.arange(8, dtype=np.float32))
    net.check_rewrites(gpu, [y], {"n": 2, "a": 3})


def test_a_file_in_16_bits_gives_16_bits(gpu, net):
    x = net.add("Cast", net.input("n", 4, 16, "a"), to=TensorProto.FLOAT16)
    y = as_sum(net, x, np.arange(16, dtype=np.float16))
    assert net.operators(gpu, y)["SoftArgMax"] == 1
    net.check(gpu, y, SIZES)


def test_an_old_softmax_is_fused_only_over_one_axis(gpu):
    for axis, fused in [(3, 1), (1, 0)]:
        net = Net(opset=12)
        weights = net.add("Softmax", net.input("n", 8, "a", 8), axis=axis)
        if axis == 3:
            weights = net.add("Transpose", weights, perm=[0, 3, 2, 1])
        y = net.add("Conv", weights, net.noise(1, 8, 1, 1))
        assert net.operators(gpu, y)["SoftArgMax"] == fused
        net.check(gpu, y, SIZES[:3])


def with_bias(net, x, bins):
    return net.add("Add", as_convolution(net, x, bins), np.float32(3))


def over_another_axis(net, x, bins):
    return net.add(
        "ReduceSum", net.add("Mul", net.add("Softmax", x, axis=2), bins[:, None]), ints(1)
    )


OTHERS = {
    "strides": lambda *arguments: as_convolution(*arguments, strides=[1, 2]),
    "padding": lambda *arguments: as_convolution(*arguments, pads=[0, 0, 0, 1]),
    "a bias": with_bias,
    "another axis": over_another_axis,
    "two columns": lambda net, x, _: net.add("MatMul", over_last_axis(net, x), net.noise(8, 2)),
    "one bin for all": lambda net, x, bins: as_sum(net, x, bins[2:3]),
}


@table("mean", OTHERS)
def test_other_products_of_a_softmax_stay_apart(gpu, net, mean):
    y = mean(net, net.input("n", 4, 8, "a"), np.arange(8, dtype=np.float32))
    assert net.operators(gpu, y)["Softmax"] == 1
    net.check(gpu, y, SIZES[:3])


@pytest.mark.parametrize("batch", [1, 3])
def test_boxes_and_scores_are_written_straight_into_the_output(cuda_runtime, net, batch):
    x = distributions(net, 16)
    scores = net.add("Sigmoid", net.add("Reshape", x, ints(0, 64, -1)))
    y = net.add("Concat", as_sum(net, x, np.arange(16, dtype=np.float32)), scores, axis=1)
    net.check(cuda_runtime, y, SIZES, "fp16")
    engine = cuda_runtime.load(net.model([y]), precision="fp16")
    steps = engine.context(net.feed({"n": batch, "a": 84})).time_kernels()
    assert [step.op for step in steps][-2:] in (
        ["SoftArgMax", "Pointwise"],
        ["Pointwise", "SoftArgMax"],
    )


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("depth", "classes"), [(64, 1000), (1280, 10), (33, 1), (512, 21)])
def test_a_classifier_writes_float32_itself(gpu, net, precision, depth, classes):
    hidden = net.add("Relu", linear(net, net.input("n", 16), 16, depth))
    y = linear(net, hidden, depth, classes)
    assert net.operators(gpu, y, precision=precision) == {"Pointwise": 1, "Linear": 2}
    net.check(gpu, y, [{"n": 1}, {"n": 300}], precision, repeated=True)
