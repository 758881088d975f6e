"""Attention with relative positions, deformable attention, and ONNX's own operator."""

import numpy as np
import pytest

from net import Net, both_precisions, linear
from support import ints

f32 = np.float32


@pytest.fixture
def net():
    return Net(opset=23)


# ---- Relative positions ----


def attention_over_a_grid(net, height, width, spelling, depth=16):
    """Each query has a term for each row of the keys' grid, and one for each column."""
    tokens = height * width
    x = net.input("n", tokens, 8)
    q, k, v = (linear(net, x, 8, depth) for _ in range(3))
    rows = net.add("Reshape", linear(net, q, depth, height), ints(0, height, width, height, 1))
    columns = net.add("Reshape", linear(net, q, depth, width), ints(0, height, width, 1, width))
    keys = net.add("Transpose", k, perm=[0, 2, 1])
    scores = net.add("MatMul", net.add("Mul", q, f32(0.5 * depth**-0.5)), keys)
    if spelling == "terms summed first":
        bias = net.add("Reshape", net.add("Add", columns, rows), ints(0, tokens, tokens))
        scores = net.add("Add", scores, bias)
    else:
        spread = net.add("Reshape", scores, ints(0, height, width, height, width))
        spread = net.add("Add", net.add("Add", spread, rows), columns)
        scores = net.add("Reshape", spread, ints(0, tokens, tokens))
    return linear(net, net.add("MatMul", net.add("Softmax", scores), v), depth, 8)


@pytest.mark.parametrize("spelling", ["terms summed first", "scores spread out"])
def test_position_terms_are_never_summed_in_memory(runtime, net, spelling):
    y = attention_over_a_grid(net, 3, 5, spelling)
    assert set(net.operators(runtime, y)) == {"Linear", "ScaledAttention"}
    net.check(runtime, y, [{"n": 1}, {"n": 3}])
    net.check_rewrites(runtime, [y], {"n": 2})


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize(
    ("height", "width", "depth"), [(4, 4, 64), (14, 14, 64), (9, 11, 32), (20, 24, 80)]
)
def test_every_attention_kernel_adds_position_terms(
    cuda_runtime, net, precision, height, width, depth
):
    y = attention_over_a_grid(net, height, width, "terms summed first", depth)
    net.check(cuda_runtime, y, [{"n": 1}, {"n": 50}], precision)


@pytest.mark.parametrize(("depth", "tokens"), [(20, 9), (64, 197), (128, 70)])
@pytest.mark.parametrize("precision", ["tf32"])
def test_float_attention_runs_on_tensor_cores(cuda_runtime, net, precision, depth, tokens):
    y = net.add("Attention", *(net.input("n", 3, tokens, depth) for _ in range(3)))
    net.check(cuda_runtime, y, [{"n": 2}], precision)
    engine = cuda_runtime.load(net.model([y]), precision=precision)
    (kernel,) = engine.context(net.feed({"n": 1})).time_kernels()
    assert kernel.kernel == "attention on tensor cores" or depth > 64


# ---- Deformable attention ----


def deformable_attention(net, points, channels, stacks, merges_heads=True):
    heads = 2
    queries = net.input("n", "q", 8)
    samples = []
    for level, count in enumerate(points):
        height, width = 5 - level, 7 - level
        values = linear(net, net.input("n", height * width, 8), 8, heads * channels)
        values = net.add("Transpose", values, perm=[0, 2, 1])
        picture = net.add("Reshape", values, ints(-1, channels, height, width))
        grid = net.input("n", heads, "q", count, 2, fill=lambda x: x * 0.75)
        grid = net.add("Reshape", grid, ints(-1, 5, count, 2))
        samples.append(net.add("GridSample", picture, grid))
    if stacks:
        joined = net.add("Concat", *(net.add("Unsqueeze", s, ints(-2)) for s in samples), axis=-2)
        joined = net.add("Reshape", joined, ints(0, 0, 0, -1))
    else:
        joined = net.add("Concat", *samples, axis=-1)
    logits = linear(net, queries, 8, heads * sum(points))
    weights = net.add("Softmax", net.add("Reshape", logits, ints(0, 0, heads, -1)))
    weights = net.add("Transpose", weights, perm=[0, 2, 1, 3])
    weights = net.add("Reshape", weights, ints(-1, 1, 5, sum(points)))
    y = net.add("ReduceSum", net.add("Mul", joined, weights), ints(-1), keepdims=0)
    if not merges_heads:
        return y
    y = net.add("Reshape", y, ints(-1, heads * channels, 5))
    return linear(net, net.add("Transpose", y, perm=[0, 2, 1]), heads * channels, 8)


@both_precisions
@pytest.mark.parametrize("gpu", ["cuda", "test"])
@pytest.mark.parametrize(
    ("points", "channels", "stacks", "merges_heads"),
    [((4, 4, 4), 16, True, True), ((3, 6), 5, False, True), ((2,), 8, False, False)],
)
def test_deformable_attention_is_one_operator(
    open_runtime, gpu, net, precision, points, channels, stacks, merges_heads
):
    y = deformable_attention(net, points, channels, stacks, merges_heads)
    for name, (dims, *rest) in net.inputs.items():
        net.inputs[name] = (tuple({"n": 3, "q": 5}.get(dim, dim) for dim in dims), *rest)
    assert set(net.operators(open_runtime(gpu), y)) == {"Linear", "Softmax", "WeightedSampling"}
    net.check(open_runtime(gpu), y, precision=precision)


# ---- ONNX's operator ----


def test_heads_in_the_last_axis_are_fused(runtime, net):
    q, k, v = net.input("n", "s", 32), net.input("n", "t", 16), net.input("n", "t", 8)
    y = net.add("Attention", q, k, v, q_num_heads=4, kv_num_heads=2)
    assert net.operators(runtime, y)["ScaledAttention"] == 1
    net.check(runtime, y, [{"n": 1, "s": 3, "t": 5}, {"n": 2, "s": 7, "t": 2}])


@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
def test_a_mask_of_its_own_length_is_fused_and_hides_the_keys_past_it(runtime, net, dtype):
    q, k, v = (net.input(1, 2, length, 8) for length in "stt")
    mask = net.input("s", "m", dtype=dtype, fill=(lambda x: x < 9) if dtype == np.bool_ else None)
    y = net.add("Attention", q, k, v, mask)
    assert net.operators(runtime, y)["ScaledAttention"] == 1

    def oracle(q, k, v, mask):
        seen = mask.shape[-1]
        scores = q @ k[:, :, :seen].swapaxes(2, 3) / f32(8**0.5) + mask
        weights = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
        return [weights @ v[:, :, :seen]]

    net.check(runtime, y, [{"s": 3, "t": 5, "m": m} for m in (5, 3, 1)], oracle=oracle)
