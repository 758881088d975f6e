"""Elementwise operators: special values, every type, broadcasting and vector tails."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import snugrt
from net import Net, both_precisions, table
from support import check_model, load, make_model, node, node_model, random

SPECIAL = [0, 1e-30, 1e-6, 0.1, 0.5, 1, 1.5, 2.5, 3, 10, 20, 80, 100, 1e4, 1e30, np.inf, np.nan]
REALS = np.float32([*SPECIAL, *np.negative(SPECIAL), *np.linspace(-6, 6, 67)])
INTEGER_TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


UNARY = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": np.vectorize(math.erf, [float]),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "IsInf": np.isinf,
    "IsNaN": np.isnan,
    "LeakyRelu": lambda x: np.where(x < 0, 0.01 * x, x),
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.round,
    "Sigmoid": sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}

BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


def run_each(runtime, ops, *arrays):
    """One model that applies each operator to the same arrays."""
    inputs = {f"in{index}": array for index, array in enumerate(arrays)}
    nodes = [node(op, inputs, op) for op in ops]
    return load(runtime, make_model(nodes, inputs, ops, opset=29, dynamic=True)).run(inputs)


def assert_like_numpy(runtime, functions, *arrays, tolerance):
    """NumPy computes in float64, and its results are rounded to the arrays' type."""
    for op, actual in run_each(runtime, functions, *arrays).items():
        with np.errstate(all="ignore"):
            exact = functions[op](*(array.astype(np.float64) for array in arrays))
            expected = exact if exact.dtype == bool else exact.astype(arrays[0].dtype)
        assert actual.dtype == expected.dtype
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance / 100, err_msg=op)


real_types = table(
    "dtype, tolerance",
    {
        "float32": (np.float32, 1e-5),
        "float64": (np.float64, 1e-7),
        "float16": (np.float16, 2e-3),
        "bfloat16": (ml_dtypes.bfloat16, 2e-2),
    },
)


def reals(dtype):
    with np.errstate(over="ignore"):
        return REALS.astype(dtype)


@real_types
def test_functions_of_special_values(runtime, dtype, tolerance):
    assert_like_numpy(runtime, UNARY, reals(dtype), tolerance=tolerance)


@real_types
def test_pairs_of_special_values(runtime, dtype, tolerance):
    functions = BINARY | {"Div": np.divide, "Pow": np.power}
    assert_like_numpy(runtime, functions, reals(dtype)[:, None], reals(dtype), tolerance=tolerance)


def extremes(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, limits.max - 1, limits.max]
    return np.array([value for value in values if value >= limits.min], dtype)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integers_wrap_and_keep_every_bit(runtime, dtype):
    a, b = extremes(dtype)[:, None], extremes(dtype)
    functions = BINARY | BITWISE
    for op, actual in run_each(runtime, functions, a, b).items():
        np.testing.assert_array_equal(actual, functions[op](a, b), err_msg=op, strict=True)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integer_division_truncates_and_mod_follows_the_divisor(runtime, dtype):
    a, b = extremes(dtype)[:, None], extremes(dtype)[extremes(dtype) != 0]
    results = run_each(runtime, ["Div", "Mod"], a, b)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(results["Div"], (a - np.fmod(a, b)) // b, strict=True)
    np.testing.assert_array_equal(results["Mod"], a % b, strict=True)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(runtime, op):
    with pytest.raises(snugrt.Error, match="divided by zero"):
        run_each(runtime, [op], np.int32([4, 5]), np.int32([2, 0]))


ALL_TYPES = ["bool", *INTEGER_TYPES, "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("source", ALL_TYPES)
def test_casts_between_all_types(runtime, source):
    x = np.array([0, 0.4, 0.6, 1, 1.5, 2.5, 99.9, 127]).astype(source)
    numbers = {name: helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in ALL_TYPES}
    nodes = [node("Cast", "x", name, to=number) for name, number in numbers.items()]
    results = load(runtime, make_model(nodes, {"x": x}, ALL_TYPES)).run({"x": x})
    for name, actual in results.items():
        np.testing.assert_array_equal(actual, x.astype(name), err_msg=name, strict=True)


@both_precisions
def test_a_cast_inside_a_chain_still_rounds(runtime, precision):
    net = Net()
    whole = net.add("Cast", net.add("Mul", net.input("N", 9), np.float32(4)), to=6)
    y = net.add("Add", net.add("Cast", whole, to=1), np.float32(0.5))
    net.check(runtime, y, [{"N": 5}], precision)


def test_one_engine_broadcasts_in_every_way(runtime):
    shapes = [
        [(2, 3, 17), (2, 3, 17), (2, 3, 17)],
        [(1, 1, 1), (2, 3, 33), (2, 1, 1)],
        [(2, 1, 5), (1, 3, 1), (1, 1, 5)],
        [(1, 70, 1), (3, 1, 1), (3, 70, 129)],
        [(2, 0, 5), (2, 1, 5), (1, 1, 1)],
        [(1, 1, 1), (1, 1, 1), (1, 1, 1)],
    ]
    requests = [
        {name: random(*shape) for name, shape in zip("abc", row, strict=True)} for row in shapes
    ]
    nodes = [node("Mul", "a b", "m"), node("Less", "m c", "less"), node("Where", "less a c", "y")]
    model = make_model(nodes, requests[0], "y less", dynamic=True)
    engine = check_model(runtime, model, *requests)
    with pytest.raises(snugrt.Error, match="2x3x4 and 2x3x5 do not broadcast"):
        engine.run({"a": random(2, 3, 4), "b": random(2, 3, 5), "c": random(1, 1, 1)})


@both_precisions
@pytest.mark.parametrize("how", ["plain", "transposed", "channels_last"])
def test_chains_over_mixed_layouts(runtime, how, precision):
    net = Net()
    x = net.arriving(how, "N", 6, "H", "W")
    gated = net.add("Mul", net.add("PRelu", x, net.noise(6, 1, 1)), net.input("N", 6, 1, 1))
    y = net.add("Mish", net.add("Sub", gated, net.input("N", 6, "H", "W")))
    z = net.add("Clip", net.add("Softsign", y), "", np.float32(0.3))
    sizes = [{"N": 1, "H": 8, "W": 8}, {"N": 3, "H": 5, "W": 13}, {"N": 0, "H": 2, "W": 2}]
    net.check(runtime, [y, z], sizes, precision)


def test_a_long_chain_with_many_inputs(runtime):
    net = Net()
    y = net.input("N", 7)
    for _ in range(40):
        y = net.add("Tanh", net.add("Add", net.add("Mul", y, net.noise(7)), net.input("N", 7)))
    net.check(runtime, y, [{"N": 3}])


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)], ids=str)
def test_scalars_and_empty_tensors(runtime, shape):
    x = np.abs(random(*shape))
    assert_like_numpy(runtime, UNARY, np.asarray(x), tolerance=1e-5)


def test_a_wrong_type_is_named(cpu_runtime):
    with pytest.raises(snugrt.Error, match="Sqrt.*is int32, expected"):
        load(cpu_runtime, node_model("Sqrt", [np.int32([4])])[0])
