"""ONNX's own node tests. Each must give ONNX's answer or be refused as unsupported."""

import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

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
    # Before onnx 1.24 it reads the indices as if no output shape were given.
    "test_maxunpool_export_with_output_shape",
}

ORDINARY_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}
NOT_INFERENCE = re.compile("bernoulli|random|training|image_decoder")
LEAST_PASS_RATE = 0.95


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = node_cases.collect_testcases()
    # These expect the very numbers that NumPy happened to draw.
    return [case for case in collected if "bernoulli" not in case.name]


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
        if len(inputs) > 1 and "_expanded" not in case.name:
            runs.append(load(runtime, with_constants(case.model, inputs[1:])).run(dict(inputs[:1])))
        for results in runs:
            for actual, wanted in zip(results.values(), expected, strict=True):
                assert_matches(actual, as_array(wanted), case)


def is_counted(case):
    """Inference in ONNX's own domain, on numeric or boolean tensors."""
    graph = case.model.graph
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    own = all(node.domain == "" for node in graph.node)
    return own and types <= ORDINARY_TYPES and not NOT_INFERENCE.search(case.name)


def outcome(runtime, case):
    """Either "passed", or "missed" for a refusal, or else what went wrong."""
    try:
        check_case(runtime, case)
    except snugrt.Error as error:
        return "missed" if error.status == "unsupported" else f"{case.name}: {error}"
    except AssertionError as error:
        return f"{case.name}: {' '.join(str(error).split())[:300]}"
    return "passed"


def test_right_or_refused(device, cases, capsys):
    runtime = snugrt.Runtime(device, threads=1, cache=False)
    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
        outcomes = list(pool.map(lambda case: outcome(runtime, case), cases))
    counted = [result for case, result in zip(cases, outcomes, strict=True) if is_counted(case)]
    passed = counted.count("passed")
    with capsys.disabled():
        print(f"\n{device}: {passed} of {len(counted)} node tests of onnx {onnx.__version__} pass")
    failures = [result for result in outcomes if result not in ("passed", "missed")]
    assert not failures, "\n".join(failures)
    assert passed >= LEAST_PASS_RATE * len(counted)
