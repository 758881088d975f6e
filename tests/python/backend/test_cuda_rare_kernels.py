"""The GPU's kernels for less common operators, against the reference kernels that they replace."""

import numpy as np
import pytest

from support import Const, ints, load, node_model, random

# The error allowed in any one element, as a share of the largest.
ERRORS = {np.dtype(np.float32): 2e-5, np.dtype(np.float16): 4e-3}

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float16])


@pytest.fixture
def check(cuda_runtime, open_runtime):
    """Runs one node on the GPU and on the test back end, and sees that `kernel` ran."""

    def compare(kernel, op, arguments, **options):
        model, inputs = node_model(op, arguments, **options)
        engine = load(cuda_runtime, model)
        outputs = engine.run(inputs)
        case = f"{[array.shape for array in inputs.values()]} {options}"
        for name, expected in load(open_runtime("test"), model).run(inputs).items():
            assert (outputs[name].dtype, outputs[name].shape) == (expected.dtype, expected.shape)
            largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            error = ERRORS[expected.dtype] * largest if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(outputs[name], expected, 0, error, err_msg=case)
        assert kernel in [time.kernel for time in engine.context(inputs).time_kernels()], case

    return compare


# Resize.


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "coordinate_transformation_mode": "align_corners"},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ],
)
def test_resize(check, dtype, options):
    for shape, sizes in [
        ((2, 5, 23, 9), (2, 5, 7, 20)),
        ((1, 3, 4, 9, 5), (1, 3, 7, 4, 11)),
        ((2, 9, 30), (2, 9, 7)),
        ((2, 9, 14, 3), (2, 20, 5, 3)),
        ((7, 12), (3, 17)),
    ]:
        arguments = [random(*shape, dtype=dtype), None, None, Const(ints(*sizes))]
        check("resize", "Resize", arguments, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_crops(check, dtype, mode):
    region = Const(np.array([0, 0, -0.25, 0.25, 1, 1, 0.75, 1.5], np.float32))
    arguments = [random(2, 3, 9, 11, dtype=dtype), region, None, Const(ints(2, 3, 14, 8))]
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 2.5}
    check("resize", "Resize", arguments, mode=mode, **options)


# GridSample.


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_grid_sample_of_volumes(check, dtype, mode, padding):
    for channels in (1, 9):
        arguments = [random(2, channels, 4, 7, 5, dtype=dtype), random(2, 3, 6, 11, 3, dtype=dtype)]
        check("grid_sample", "GridSample", arguments, mode=mode, padding_mode=padding, opset=20)


# DeformConv.


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "offset_groups"),
    [(1, 1, 1, 1), (40, 70, 1, 1), (12, 6, 2, 3), (8, 16, 4, 2)],
)
def test_deform_conv(check, dtype, channels, filters, groups, offset_groups):
    picture = random(2, channels, 7, 9, dtype=dtype)
    weights = Const(random(filters, channels // groups, 3, 2, dtype=dtype))
    offsets = 2 * random(2, 12 * offset_groups, 4, 7, dtype=dtype)
    offsets[0, 0, 0, :3] = [np.nan, np.inf, 1]
    extras = [Const(random(filters, dtype=dtype)), random(2, 6 * offset_groups, 4, 7, dtype=dtype)]
    options = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}
    options |= {"group": groups, "offset_group": offset_groups, "opset": 22}
    for optional in ([], extras):
        check("deform_conv", "DeformConv", [picture, weights, offsets, *optional], **options)


# Recurrent layers.


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("RNN", {"activations": ["Tanh", "Softsign"]}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.5}),
    ],
)
def test_recurrent_layers(check, dtype, op, options):
    gates, states = {"RNN": (1, 1), "GRU": (3, 1), "LSTM": (4, 2)}[op]
    options = {"direction": "bidirectional", "outputs": 1 + states, **options}
    for units in (3, 8, 70, 136, 256):
        kernel = "recurrence" if units % 8 else "recurrence:persistent"
        shapes = [(2, gates * units, 4), (2, gates * units, units), (2, 2 * gates * units)]
        weights = [Const(random(*shape, dtype=dtype) / (8 + units // 8)) for shape in shapes]
        extras = [np.array([5, 2, 0], np.int32)]
        extras += [random(2, 3, units, dtype=dtype) for _ in range(states)]
        extras += [Const(random(2, 3 * units, dtype=dtype))] * (op == "LSTM")
        for rest in (weights[:2], weights + extras):
            arguments = [random(5, 3, 4, dtype=dtype), *rest]
            check(kernel, op, arguments, hidden_size=units, **options)


# DFT and STFT.


@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (2, 1, 1)]
)
def test_dft(check, dtype, parts, inverse, onesided):
    options = {"inverse": inverse, "onesided": onesided, "opset": 20}
    for given, length in [(2, 1), (7, 7), (30, 24), (50, 224), (90, 2048), (90, 2100)]:
        signals = random(2, given, 3, parts, dtype=dtype)
        check("fft", "DFT", [signals, Const(np.array(length)), Const(np.array(1))], **options)


def test_stft(check, dtype):
    window = Const(random(40, dtype=dtype))
    check("fft", "STFT", [random(2, 300, 1, dtype=dtype), Const(np.array(16)), window])


# CumSum.


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_cum_sum(check, dtype, exclusive, reverse):
    for shape in [(3, 2, 1), (5, 9, 1), (3, 70, 37), (2, 4500, 1), (1, 600, 3)]:
        arguments = [random(*shape, dtype=dtype), Const(np.array(1))]
        check("cum_sum", "CumSum", arguments, exclusive=exclusive, reverse=reverse)


# Contractions.


@pytest.mark.parametrize("kind", "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp".split())
def test_reductions_over_any_axes(check, dtype, kind):
    for shape, axes in [((3, 5, 7, 2), (0, 2)), ((9, 2, 300), (0, 2)), ((4, 37, 41), (1,))]:
        values = 1 + random(*shape, dtype=dtype) / 64
        check("reduce", f"Reduce{kind}", [values, Const(ints(*axes))], keepdims=len(shape) % 2)


def test_log_sum_exp_of_special_values(check, dtype):
    rows = [[-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [-np.inf, 3], [200, 200]]
    check("reduce", "ReduceLogSumExp", [np.array(rows, dtype), Const(ints(1))])


@pytest.mark.parametrize("power", [1, 2])
def test_global_lp_pool(check, dtype, power):
    check("reduce", "GlobalLpPool", [random(2, 5, 7, 9, dtype=dtype)], p=power, opset=21)


@pytest.mark.parametrize(
    "equation", ["i,j->ij", "bij,bij->b", "bij,ik->bk", "bi,ij,bj->b", "bii->b", "bi,bi->"]
)
def test_einsum(check, dtype, equation):
    sizes = {"b": 5, "i": 37, "j": 11, "k": 3}
    terms = equation.partition("->")[0].split(",")
    factors = [random(*map(sizes.get, term), dtype=dtype) for term in terms]
    check("einsum", "Einsum", factors, equation=equation)


# LpNormalization.


@pytest.mark.parametrize("axis", [1, 2])
def test_l2_normalization(check, dtype, axis):
    for shape in [(2, 3, 5), (2, 40, 768)]:
        values = random(*shape, dtype=dtype)
        values[0] = 0
        check("layer norm", "LpNormalization", [values], axis=axis)


# Windows.

WINDOW = {"kernel_shape": [2, 3, 2], "strides": [1, 2, 3], "pads": [1, 1, 0, 0, 2, 1]}


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("MaxPool", {"dilations": [2, 1, 2]}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {"ceil_mode": 1}),
        ("AveragePool", {"ceil_mode": 1, "count_include_pad": 1}),
        ("LpPool", {"p": 1}),
        ("LpPool", {"p": 2}),
    ],
)
def test_pools_of_volumes(check, dtype, op, options):
    check("volume_pool", op, [random(2, 3, 5, 9, 11, dtype=dtype)], **WINDOW, **options)


def test_max_pool_gives_the_first_of_equal_elements(check, dtype):
    values = np.round(random(2, 3, 9, 11, dtype=dtype))
    values[0, 0, 4, ::2] = np.nan
    check("volume_pool", "MaxPool", [values], outputs=2, kernel_shape=[3, 2])


def test_col2im(check, dtype):
    sizes = [Const(ints(8, 11)), Const(ints(3, 2))]
    options = {"strides": [2, 1], "dilations": [1, 3], "pads": [1, 0, 2, 1]}
    check("col2im", "Col2Im", [random(2, 3 * 6, 5 * 9, dtype=dtype), *sizes], **options)
    sizes = [Const(ints(3, 4, 5)), Const(ints(2, 2, 3))]
    check("col2im", "Col2Im", [random(1, 2 * 12, 2 * 3 * 3, dtype=dtype), *sizes])


# Unique.


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(check, dtype, is_sorted):
    for length in (1, 33, 1024, 5000):
        values = np.round(200 * random(length, dtype=dtype))
        check("unique", "Unique", [values], outputs=4, sorted=is_sorted)


# Running products, grouped products and linear attention.


@pytest.mark.parametrize("shape, axis", [((3, 5000), 1), ((70, 9, 33), -3), ((4, 1), 1)])
def test_running_products_and_logarithms(check, dtype, shape, axis):
    factors = (1 + random(*shape) / 50).astype(dtype)
    for options in [{}, {"exclusive": 1, "reverse": 1}]:
        check("cum_sum", "CumProd", [factors, Const(np.int64(axis))], opset=29, **options)
    logits = 9 * random(*shape, dtype=dtype)
    logits.flat[:2], logits.flat[-1] = -np.inf, np.inf
    check("cum_sum", "LogCumSumExp", [logits], opset=29, axis=axis)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("rows, depth, columns", [(37, 300, 50), (1, 3, 1)])
def test_grouped_matmul(check, dtype, transposed, rows, depth, columns):
    weights = random(4, *((columns, depth) if transposed else (depth, columns)), dtype=dtype)
    groups = np.arange(2 * rows).reshape(rows, 2) * 3 % 4
    arguments = [random(rows, depth, dtype=dtype), Const(weights), groups]
    for bias in [[], [random(4, columns, dtype=dtype)]]:
        check("grouped_matmul", "GroupedMatMul", arguments + bias, opset=29, transB=transposed)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize("queries, keys, values, depth", [(4, 2, 0, 40), (2, 2, 4, 130)])
def test_linear_attention(check, dtype, rule, queries, keys, values, depth):
    heads, width = values or keys, 7
    arguments = [
        random(2, 11, queries * depth, dtype=dtype),
        random(2, 11, keys * depth, dtype=dtype) / 12,
        random(2, 11, heads * width, dtype=dtype),
        random(2, heads, depth, width, dtype=dtype) if values else None,
        -abs(random(2, 11, heads * (1 if values else depth), dtype=dtype))
        if "gated" in rule
        else None,
        abs(random(2, 11, 1 if values else heads, dtype=dtype)) / 3 if "delta" in rule else None,
    ]
    counts = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": values}
    check(
        "linear_attention",
        "LinearAttention",
        arguments,
        opset=29,
        outputs=3,
        update_rule=rule,
        **counts,
    )
