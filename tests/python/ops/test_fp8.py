"""FP8 and the other small types between QuantizeLinear and DequantizeLinear, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn as fp8
from onnx import TensorProto

from support import assert_refused, load, make_model, node

CODES = np.arange(256, dtype=np.uint8).view(fp8)
LEVELS = np.unique(CODES.astype(np.float32))[:-1]
CONSTANTS = {"scale": np.float32(0.5), "zero": np.zeros((), fp8), "real": np.float32(0)}

PAIRS = {
    "zero_point": [
        node("QuantizeLinear", "x scale zero", "q"),
        node("DequantizeLinear", "q scale zero", "y"),
    ],
    "output_dtype": [
        node("QuantizeLinear", "x scale", "q", output_dtype=TensorProto.FLOAT8E4M3FN),
        node("DequantizeLinear", "q scale", "y"),
    ],
    "cast": [
        node("Cast", "real", "z", to=TensorProto.FLOAT8E4M3FN),
        node("QuantizeLinear", "x scale z", "q"),
        node("DequantizeLinear", "q scale z", "y"),
    ],
    "tensorrt": [
        node("TRT_FP8QuantizeLinear", "x scale", "q", domain="trt"),
        node("TRT_FP8DequantizeLinear", "q scale", "y", domain="trt"),
    ],
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_pair_rounds_every_level_and_tie(runtime, name):
    ties = (LEVELS[1:] + LEVELS[:-1]) / 2
    beside = [
        np.nextafter(points, np.float32(way)) for points in (LEVELS, ties) for way in (-1e3, 1e3)
    ]
    x = np.concatenate([LEVELS, ties, *beside, np.float32([1e4, -np.inf, np.nan])])
    engine = load(runtime, make_model(PAIRS[name], {"x": x}, "y", CONSTANTS))
    expected = x.clip(-448, 448).astype(fp8).astype(np.float32)
    np.testing.assert_array_equal(engine.run({"x": x / 2})["y"], expected / 2)


def test_weights_are_decoded(runtime):
    nodes = [node("DequantizeLinear", "w scales", "d", axis=0), node("Add", "x d", "y")]
    constants = {"w": CODES.reshape(2, 128), "scales": np.float32([1, 2])}
    x = np.zeros((2, 128), np.float32)
    actual = load(runtime, make_model(nodes, {"x": x}, "y", constants)).run({"x": x})["y"]
    np.testing.assert_array_equal(actual, constants["w"].astype(np.float32) * [[1], [2]])


SMALL_REALS = ["float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


@pytest.mark.parametrize("name", [*SMALL_REALS, "int4", "uint4", "int2", "uint2"])
def test_the_other_small_types(runtime, name):
    dtype = getattr(ml_dtypes, name)
    is_real = name in SMALL_REALS
    bits = (ml_dtypes.finfo if is_real else ml_dtypes.iinfo)(dtype).bits
    every = np.arange(2**bits + 1).astype(np.uint8).clip(0, 2**bits - 1).view(dtype)
    numbers = every.astype(np.float32)
    levels = np.unique(numbers[np.isfinite(numbers)])
    x = np.concatenate([levels, (levels[1:] + levels[:-1]) / 2, levels * 1.1, levels * 0.9])
    nodes = [
        *PAIRS["zero_point"],
        node("DequantizeLinear", "every scale", "decoded"),
        node("Cast", "every", "cast", to=TensorProto.FLOAT),
    ]
    zero = 0 if is_real else 1
    constants = {"scale": np.float32(0.5), "zero": np.array(zero, dtype), "every": every}
    model = make_model(nodes, {"x": x}, "y decoded cast", constants)
    actual = load(runtime, model).run({"x": x / 2})
    steps = (x if is_real else np.round(x) + zero).clip(levels[0], levels[-1])
    np.testing.assert_array_equal(actual["y"] * 2 + zero, steps.astype(dtype).astype(np.float32))
    np.testing.assert_array_equal(actual["decoded"] * 2, numbers)
    np.testing.assert_array_equal(actual["cast"], numbers)


@pytest.mark.parametrize("last", ["Identity", "Relu"])
def test_fp8_is_refused_elsewhere(cpu_runtime, last):
    nodes = [PAIRS["zero_point"][0], node(last, "q", "y")]
    model = make_model(nodes, {"x": np.float32([1])}, "y", CONSTANTS)
    assert_refused(cpu_runtime, model, "unsupported", "float8e4m3fn is supported only between")
