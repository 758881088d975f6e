"""ONNX's own node tests. Each must give ONNX's answer or be refused as unsupported."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import snugrt
from support import load, reference

# Where ONNX's generator and ONNX Runtime disagree, Snug follows ONNX Runtime.
DISPUTED = {
    # The generator counts the overhang of the last window as padding.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # Before onnx 1.24 it aligns corners to a fractional output size.
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}

REFUSALS = "unsupported operator|element type|only dense tensors|training mode|uses opset [1-6];"

# The cases are dealt into groups, so that the report stays short and workers can share them.
GROUPS = 8


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return node_cases.collect_testcases()


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def with_constants(model, constants):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in constants)
    return copy


def assert_matches(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    step = {"float16": 2**-9, "bfloat16": 2**-6}.get(expected.dtype.name, 1e-6)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(
        actual, expected, max(case.rtol, step), max(case.atol, step * largest)
    )


def check_case(runtime, case):
    """Runs it as it is, and with all inputs but the first constant, as in an exported model."""
    engine = load(runtime, case.model)
    for arrays, expected in case.data_sets:
        inputs = [(port.name, as_array(a)) for port, a in zip(engine.inputs, arrays, strict=True)]
        if case.name in DISPUTED:
            expected = reference(case.model, dict(inputs)).values()
        runs = [engine.run(dict(inputs))]
        if len(inputs) > 1:
            runs.append(load(runtime, with_constants(case.model, inputs[1:])).run(dict(inputs[:1])))
        for results in runs:
            for actual, wanted in zip(results.values(), expected, strict=True):
                assert_matches(actual, as_array(wanted), case)


@pytest.mark.parametrize("group", range(GROUPS))
def test_right_or_refused(runtime, cases, group):
    chosen = cases[group::GROUPS]
    passed = 0
    failures = []
    for case in chosen:
        try:
            check_case(runtime, case)
            passed += 1
        except snugrt.Error as error:
            if error.status != "unsupported" or not re.search(REFUSALS, str(error)):
                failures.append(f"{case.name}: {error}")
        except AssertionError as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
    assert passed > len(chosen) / 2
