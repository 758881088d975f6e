"""MatMul, and the Linear and ScaledAttention that passes make of it."""

import numpy as np
import pytest

from net import ACTIVATIONS, Net, both_precisions, linear, table

SIZES = [
    {"M": 1, "K": 1, "N": 1},
    {"M": 7, "K": 5, "N": 3},
    {"M": 64, "K": 64, "N": 128},
    {"M": 65, "K": 58, "N": 129},
]
ROWS = [{"B": 1, "M": 1}, {"B": 2, "M": 64}, {"B": 3, "M": 43}]

OPERANDS = {
    "matrices": (["M", "K"], ["K", "N"]),
    "batches": ([2, 3, "M", "K"], [2, 3, "K", "N"]),
    "shared_right": ([3, "M", "K"], ["K", "N"]),
    "shared_left": (["M", "K"], [3, "K", "N"]),
    "crossed_batches": ([2, 1, "M", "K"], [3, "K", "N"]),
    "vector_left": (["K"], [2, "K", "N"]),
    "vector_right": ([2, "M", "K"], ["K"]),
    "vectors": (["K"], ["K"]),
}


@both_precisions
@table("left, right", OPERANDS)
def test_matmul(runtime, left, right, precision):
    net = Net()
    net.check(runtime, net.add("MatMul", net.input(*left), net.input(*right)), SIZES, precision)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
@pytest.mark.parametrize("left", ["plain", "transposed"])
@pytest.mark.parametrize("right", ["plain", "transposed"])
def test_transposed_operands(runtime, left, right, precision):
    net = Net()
    y = net.add("MatMul", net.arriving(left, 2, "M", "K"), net.arriving(right, 2, "K", "N"))
    net.check(runtime, y, SIZES[2:], precision, repeated=left != right and precision == "fp16")


@both_precisions
@table("constant", {"left": 0, "batched_right": 1})
def test_constant_operand(runtime, constant, precision):
    net = Net()
    if constant == 0:
        y = net.add("MatMul", net.noise(5, 24), net.input("B", 24, "M"))
    else:
        y = net.add("MatMul", net.input("B", 2, "M", 24), net.noise(2, 24, 8))
    net.check(runtime, y, ROWS, precision)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.float64, np.float16])
def test_other_dtypes(runtime, dtype):
    net = Net()
    y = net.add("MatMul", net.input(2, "M", "K", dtype=dtype), net.input("K", "N", dtype=dtype))
    net.check(runtime, y, SIZES)


def test_empty_operands(runtime):
    net = Net()
    y = net.add("MatMul", net.input("M", "K"), net.input("K", "N"))
    sizes = [{"M": 3, "K": 0, "N": 4}, {"M": 0, "K": 2, "N": 4}]
    net.check(runtime, y, sizes, oracle=lambda a, b: [a @ b])


@both_precisions
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("depth, width", [(1, 1), (3, 5), (58, 24), (64, 1), (64, 256), (520, 67)])
def test_linear_sizes(runtime, depth, width, bias, precision):
    net = Net()
    net.check(runtime, linear(net, net.input("B", "M", depth), depth, width, bias), ROWS, precision)


@both_precisions
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_epilogue(runtime, activation, residual, precision):
    net = Net()
    y = linear(net, net.input("B", "M", 64), 64, 24)
    if residual:
        y = net.add("Add", y, net.input("B", "M", 24))
    net.check(runtime, ACTIVATIONS[activation](net, y), ROWS[2:], precision)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
@pytest.mark.parametrize("how", ["plain", "transposed"])
def test_feed_forward_tuned_and_replayed(runtime, how, precision):
    net = Net()
    x = net.arriving(how, "B", "M", 64)
    hidden = net.add("Gelu", linear(net, x, 64, 256))
    y = net.add("Add", linear(net, hidden, 256, 64), x)
    net.check(runtime, y, ROWS[2:], precision, repeated=True)


@both_precisions
@pytest.mark.parametrize("transpose_a, transpose_b", [(0, 1), (1, 0)])
def test_gemm(runtime, transpose_a, transpose_b, precision):
    net = Net()
    a = net.input(*(["M", 24][:: 1 - 2 * transpose_a]))
    b = net.noise(*([24, 10][:: 1 - 2 * transpose_b]))
    y = net.add(
        "Gemm", a, b, net.noise(10), transA=transpose_a, transB=transpose_b, alpha=0.5, beta=2.0
    )
    net.check(runtime, y, ROWS, precision)


LENGTHS = [
    {"B": 1, "Q": 1, "K": 1},
    {"B": 2, "Q": 49, "K": 49},
    {"B": 1, "Q": 64, "K": 128},
    {"B": 2, "Q": 131, "K": 197},
]


def attend(net, queries, keys, values, size, mask=None):
    scores = net.add("MatMul", queries, net.add("Transpose", keys, perm=[0, 1, 3, 2]))
    scores = net.add("Mul", scores, np.float32(size**-0.5))
    if mask is not None:
        scores = net.add("Add", scores, mask)
    return net.add("MatMul", net.add("Softmax", scores, axis=-1), values)


def attention(net, size, value_size=None, mask=None, key_heads=3):
    queries = net.input("B", 3, "Q", size)
    keys = net.input("B", key_heads, "K", size)
    values = net.input("B", key_heads, "K", value_size or size)
    return attend(net, queries, keys, values, size, mask)


@both_precisions
@pytest.mark.parametrize("size", [5, 16, 24, 32, 64, 80, 128])
def test_attention_head_sizes(runtime, size, precision):
    net = Net()
    net.check(runtime, attention(net, size), LENGTHS, precision)


@both_precisions
@table("options", {"narrow_values": {"value_size": 16}, "shared_keys": {"key_heads": 1}})
def test_attention_variants(runtime, options, precision):
    net = Net()
    net.check(runtime, attention(net, 32, **options), LENGTHS[1:], precision)


def only_last_keys(noise):
    """Whole leading tiles are masked, so a running maximum starts out at minus infinity."""
    return np.where(np.arange(noise.shape[-1]) < noise.shape[-1] - 3, -np.inf, noise)


MASKS = {
    "bias": ([1, 3, "Q", "K"], None),
    "padding": (["B", 1, 1, "K"], lambda x: np.where(x > 0.5, -10000, 0)),
    "causal": (["Q", "K"], lambda x: np.triu(np.full_like(x, -np.inf), 1)),
    "leading": (["B", 3, "Q", "K"], only_last_keys),
    "per_query": (["Q", 1], None),
}


@both_precisions
@table("dims, fill", MASKS)
def test_attention_masks(runtime, dims, fill, precision):
    net = Net()
    net.check(runtime, attention(net, 32, mask=net.input(*dims, fill=fill)), LENGTHS[1:], precision)


@both_precisions
def test_attention_with_a_fully_masked_row(runtime, precision):
    def oracle(queries, keys, values):
        weights = np.exp(queries @ keys.swapaxes(2, 3) / 4 + mask)
        with np.errstate(invalid="ignore"):
            return [weights / weights.sum(-1, keepdims=True) @ values]

    mask = np.zeros((49, 49), np.float32)
    mask[5] = -np.inf
    net = Net()
    net.check(runtime, attention(net, 16, mask=mask), LENGTHS[1:2], precision, oracle=oracle)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_attention_block_tuned_and_replayed(runtime, precision):
    """The heads are strided views of one projection, and go back into one tensor."""
    net = Net()
    packed = linear(net, net.input("B", "Q", 128), 128, 384)
    heads = [
        net.add("Transpose", net.add("Reshape", part, [0, 0, 2, 64]), perm=[0, 2, 1, 3])
        for part in net.add("Split", packed, outputs=3, num_outputs=3, axis=2)
    ]
    merged = net.add("Transpose", attend(net, *heads, 64), perm=[0, 2, 1, 3])
    y = linear(net, net.add("Reshape", merged, [0, 0, 128]), 128, 128)
    net.check(runtime, y, LENGTHS[3:], precision, repeated=True)


@pytest.mark.parametrize("dims", [[5], [5, "M"], ["N", 5, "M"], [2, "N", 5, "M"]], ids=str)
def test_gemm_transposes_a_of_any_rank_from_opset_29(runtime, dims):
    net = Net(opset=29)
    weights = net.noise(5, 3)
    y = net.add("Gemm", net.input(*dims), weights, transA=1)
    sizes = [{"N": 3, "M": 4}, {"N": 0, "M": 1}]
    net.check(
        runtime, y, sizes, oracle=lambda a: [(a.swapaxes(-1, -2) if a.ndim > 1 else a) @ weights]
    )
