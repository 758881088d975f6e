"""Builds small ONNX models and compares Snug's results with ONNX Runtime's.

check_node(runtime, "Softmax", [random(2, 5)], axis=0)
check_node(runtime, "Conv", [random(1, 3, 8, 8), Const(random(4, 3, 3, 3))], pads=[1] * 4)

inputs = {"x": random(2, 3)}
model = make_model([node("Relu", "x", "y")], inputs, ["y"], dynamic=True)
engine = check_model(runtime, model, inputs, {"x": random(5, 1)})
"""

import os
import re
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import snugrt
from bench.fleet.answers import TOLERANCES, relative_l2
from oracle import reference_for

OPSET = 21
IR_VERSION = 10

TOLERANCES_BY_DTYPE = {"float16": TOLERANCES["fp16"], "bfloat16": TOLERANCES["bf16"]}


class Const:
    """Marks an input of `check_node` as an initializer."""

    def __init__(self, value, dtype=None):
        self.array = np.asarray(value, dtype)


def shared_path(*parts):
    """A file of the shared folder; skips the test if it is not there."""
    beside = Path(__file__).resolve().parents[4] / "shared"
    path = Path(os.environ.get("SNUG_SHARED", beside)).joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{path} is missing; set $SNUG_SHARED to the folder of shared files")
    return path


def torch_on_gpu():
    """PyTorch; skips the test if it is missing or has no GPU."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return torch


def is_hopper(runtime):
    """The cost model is fitted to it, and smaller cards lack the shared memory for some cases."""
    return "SNUG_IMITATE" not in os.environ and re.search(r"H[12]00", runtime.device.description)


def ints(*items):
    return np.array(items, np.int64)


def unaligned(array):
    """A copy that starts at an odd address."""
    result = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    result[...] = array
    return result


def random(*shape, dtype=np.float32, seed=None):
    """Normal reals, small integers or booleans.

    Without a seed each call differs, but a test gets the same arrays every time that it runs.
    """
    generator = _test_generator() if seed is None else np.random.default_rng(seed)
    kind = np.dtype(dtype).kind
    if kind in "biu":
        low, high = {"b": (0, 2), "i": (-9, 10), "u": (0, 10)}[kind]
        return np.asarray(generator.integers(low, high, shape)).astype(dtype)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


_generators = {}


def _test_generator():
    test = os.environ.get("PYTEST_CURRENT_TEST", "")
    if test not in _generators:
        _generators[test] = np.random.default_rng(zlib.crc32(test.encode()))
    return _generators[test]


def node(op, inputs, outputs, **attributes):
    """`helper.make_node`, also taking names as one string: node("Add", "a b", "sum")."""
    return helper.make_node(op, _names(inputs), _names(outputs), **attributes)


def _names(names):
    return names.split() if isinstance(names, str) else list(names)


def _declare(name, example, dynamic):
    if isinstance(example, tuple):
        dtype, shape = example
    else:
        dtype, shape = example.dtype, example.shape
        if dynamic:
            shape = [f"{name}_{axis}" for axis in range(len(shape))]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def make_graph(nodes, inputs, outputs, constants=None, *, dynamic=False):
    """`inputs` maps names to example arrays, or to (dtype, shape) with names for varying sizes.

    `outputs` lists names and `constants` maps names to arrays. With `dynamic`, every axis of the
    example arrays varies.
    """
    return helper.make_graph(
        nodes,
        "graph",
        [_declare(name, example, dynamic) for name, example in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in _names(outputs)],
        [numpy_helper.from_array(np.asarray(a), name) for name, a in (constants or {}).items()],
    )


def make_model(nodes, inputs, outputs, constants=None, *, opset=OPSET, dynamic=False, functions=()):
    """A model around `make_graph`."""
    domains = sorted({function.domain for function in functions} - {""})
    return helper.make_model(
        make_graph(nodes, inputs, outputs, constants, dynamic=dynamic),
        opset_imports=[helper.make_opsetid("", opset)]
        + [helper.make_opsetid(domain, 1) for domain in domains],
        functions=functions,
        ir_version=IR_VERSION,
    )


def node_model(op, arguments, *, outputs=1, opset=OPSET, dynamic=False, **attributes):
    """A model of one node, and its inputs. An argument is an array, a Const, or None to omit it."""
    names = ["" if item is None else f"in{index}" for index, item in enumerate(arguments)]
    given = {name: item for name, item in zip(names, arguments, strict=True) if name}
    constants = {name: item.array for name, item in given.items() if isinstance(item, Const)}
    inputs = {name: np.asarray(item) for name, item in given.items() if name not in constants}
    results = [f"out{index}" for index in range(outputs)]
    nodes = [node(op, names, results, **attributes)]
    return make_model(nodes, inputs, results, constants, opset=opset, dynamic=dynamic), inputs


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def load(runtime, model, precision="fp32", **options):
    """An engine for a ModelProto or a path."""
    return runtime.load(_source(model), precision=precision, **options)


def assert_refused(runtime, model, status, words):
    """Loading must fail with this status, and one line that matches `words`."""
    with pytest.raises(snugrt.Error, match=words) as caught:
        runtime.load(_source(model))
    assert caught.value.status == status
    assert "\n" not in str(caught.value)


def reference(model, inputs):
    """ONNX Runtime's outputs by name."""
    return reference_for(_source(model))(inputs)


def assert_close(actual, expected, precision="fp32", *, tolerance=None, name="output"):
    """Shapes, dtypes, integers, infinities and NaNs must be equal, and other reals close."""
    expected = np.asarray(expected)
    assert actual.dtype == expected.dtype, f"{name} is {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"{name} is {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    if tolerance is None:
        tolerance = max(TOLERANCES[precision], TOLERANCES_BY_DTYPE.get(expected.dtype.name, 0))
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite], err_msg=name)
    distance = relative_l2(actual[finite], expected[finite])
    assert distance <= tolerance, f"{name}: relative L2 {distance:.3g} is above {tolerance:g}"


def assert_outputs_close(actual, expected, precision="fp32", *, tolerance=None):
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], precision, tolerance=tolerance, name=name)


def check_model(runtime, model, *requests, precision="fp32", tolerance=None, **options):
    """Compares one engine with ONNX Runtime on each dict of inputs, and returns the engine."""
    assert requests, "there is nothing to compare"
    engine = load(runtime, model, precision, **options)
    expect = reference_for(_source(model))
    for inputs in requests:
        assert_outputs_close(engine.run(inputs), expect(inputs), precision, tolerance=tolerance)
    return engine


def check_node(runtime, op, arguments, *, precision="fp32", tolerance=None, **options):
    """Compares `node_model(op, arguments, **options)` with ONNX Runtime; returns the engine."""
    model, inputs = node_model(op, arguments, **options)
    return check_model(runtime, model, inputs, precision=precision, tolerance=tolerance)
