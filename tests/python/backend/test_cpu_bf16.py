"""The bf16 products of the CPU against ONNX Runtime, around their tiles of 32."""

import numpy as np
import pytest

import snugrt
from support import check_model, make_model, node, random

ROUNDING = 6e-3  # twice what rounding both operands to 8 bits gives
EXACT = 2e-5


@pytest.fixture(scope="module")
def cpu(cpu_runtime):
    assert cpu_runtime.device.is_host
    return snugrt.Runtime(device="cpu", threads=3)


@pytest.fixture
def bf16_cpu(cpu):
    if "_bf16" not in cpu.device.description:
        pytest.skip("this processor has no bf16 products that Snug uses")
    return cpu


def representable(*shape):
    """Numbers that bf16 holds exactly, so that the tolerance of fp32 applies."""
    return (random(*shape).view(np.uint32) & 0xFFFF0000).view(np.float32)


def check(cpu, nodes, constants, sources, precision="bf16", tolerance=EXACT, **options):
    """Returns the engine, and whether a bf16 kernel ran for each source."""
    sizes = zip(*(source.shape for source in sources), strict=True)
    shape = [size[0] if len(set(size)) == 1 else f"axis{axis}" for axis, size in enumerate(sizes)]
    model = make_model(nodes, {"x": (np.float32, shape)}, ["y"], constants)
    requests = [{"x": source} for source in sources]
    engine = check_model(cpu, model, *requests, precision=precision, tolerance=tolerance, **options)
    times = [engine.context(inputs).time_kernels() for inputs in requests]
    return engine, all(any(time.kernel == "product bf16" for time in run) for run in times)


@pytest.mark.parametrize(
    "depth, columns", [(16, 16), (17, 31), (31, 17), (32, 32), (33, 33), (64, 130), (1100, 65)]
)
def test_linear_tiles(bf16_cpu, depth, columns):
    constants = {"w": representable(depth, columns), "b": random(columns)}
    sources = [representable(rows, depth) for rows in (1, 2, 3, 9, 16, 17, 32, 33, 97, 257, 800)]
    assert check(bf16_cpu, [node("Gemm", "x w b", "y")], constants, sources)[1]


@pytest.mark.parametrize(
    "weights, attributes",
    [
        ((20, 16, 1, 1), {"strides": [2, 3]}),
        ((33, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        ((64, 64, 3, 3), {"pads": [1] * 4}),
        ((17, 19, 3, 3), {}),
        ((16, 17, 3, 3), {"pads": [2] * 4, "dilations": [2, 2]}),
        ((105, 7, 3, 3), {"pads": [1] * 4, "group": 3}),
        ((40, 9, 5), {"pads": [2, 1]}),
    ],
)
def test_convolutions(bf16_cpu, weights, attributes):
    constants = {"w": representable(*weights), "b": random(weights[0])}
    channels = weights[1] * attributes.get("group", 1)
    sizes = [(1, channels, 5, 6), (2, channels, 23, 29)]
    sources = [representable(*size[: len(weights)]) for size in sizes]
    assert check(bf16_cpu, [node("Conv", "x w b", "y", **attributes)], constants, sources)[1]


@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
def test_rounded_operands_with_residual_and_activation(bf16_cpu, activation):
    nodes = [node("MatMul", "x w", "p"), node("Add", "p x", "s"), node(activation, "s", "y")]
    sources = [random(rows, 300) for rows in (1, 70)]
    engine, ran = check(bf16_cpu, nodes, {"w": random(300, 300) / 16}, sources, tolerance=ROUNDING)
    assert ran
    assert engine.info.precision == "bf16"


def test_a_nan_stays_in_its_row(bf16_cpu):
    source = representable(40, 33)
    source[[3, 39], [0, 32]] = np.nan
    assert check(bf16_cpu, [node("MatMul", "x w", "y")], {"w": representable(33, 40)}, [source])[1]


def test_a_pinned_node_stays_in_fp32(bf16_cpu):
    nodes = [node("MatMul", "x w", "y", name="kept")]
    _, ran = check(bf16_cpu, nodes, {"w": random(64, 64)}, [random(9, 64)], fp32_nodes=["kept"])
    assert not ran


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_the_reported_precision_is_the_one_in_use(cpu, precision):
    narrow = precision == "bf16" and "_bf16" in cpu.device.description
    nodes, constants = [node("MatMul", "x w", "y")], {"w": random(64, 64)}
    tolerance = ROUNDING if narrow else EXACT
    engine, ran = check(cpu, nodes, constants, [random(9, 64)], precision, tolerance)
    assert (engine.info.precision, ran) == ("bf16" if narrow else "fp32", narrow)
