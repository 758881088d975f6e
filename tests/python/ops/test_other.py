"""Attention, Einsum, signals and the spatial operators: varying sizes, strides and refusals.

ONNX's own node tests, in test_onnx.py, cover their options at fixed shapes.
"""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import snugrt
from net import Net, both_precisions, table
from support import ints, load, node_model, random

SIZES = [{"N": 1, "T": 4, "S": 4}, {"N": 2, "T": 5, "S": 9}]


def check_with_onnx(net, runtime, outputs, sizes=SIZES, precision="fp32"):
    outputs = [outputs] if isinstance(outputs, str) else outputs
    evaluator = ReferenceEvaluator(onnx.load_from_string(net.model(outputs)))

    def oracle(*arrays):
        return evaluator.run(None, dict(zip(net.inputs, arrays, strict=True)))

    net.check(runtime, outputs, sizes, precision, oracle=oracle)


@both_precisions
@pytest.mark.parametrize("mask", [None, "bool", "real", "short"])
@table(
    "key_heads, attributes",
    {"plain": (4, {}), "causal": (4, {"is_causal": 1}), "grouped": (2, {"scale": 0.3})},
)
def test_attention(runtime, key_heads, attributes, mask, precision):
    net = Net(opset=23)
    inputs = [net.arriving("transposed", "N", 4, "T", 8)]
    inputs += [net.input("N", key_heads, "S", 8) for _ in range(2)]
    if mask == "bool":
        inputs.append(net.input("N", 1, "T", "S", dtype=bool, fill=lambda noise: noise > 0.7))
    elif mask is not None:
        inputs.append(net.input("T", "S" if mask == "real" else "M"))
    sizes = [size | {"M": size["T"] - 3} for size in SIZES]
    check_with_onnx(net, runtime, net.add("Attention", *inputs, **attributes), sizes, precision)


@both_precisions
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("causal", [0, 1])
def test_self_attention_takes_the_fast_kernels(runtime, causal, masked, precision):
    """The mask hides every key from some queries."""
    net = Net(opset=23)
    x = net.input("N", 4, "S", 16)
    keys = net.add("Slice", x, [0], [2], [1])
    first = net.add("Slice", net.add("Slice", x, [0], [1], [3]), [0], [1], [1])
    later = net.add("Transpose", first, perm=[0, 1, 3, 2])
    mask = [net.add("Less", first, later)] if masked else []
    y = net.add("Attention", x, keys, net.add("Neg", keys), *mask, is_causal=causal)
    check_with_onnx(net, runtime, y, precision=precision)
    assert "ScaledAttention" in runtime.load(net.model([y]), precision=precision).dump()


@both_precisions
@pytest.mark.parametrize(
    "equation",
    [
        "bij,bjk->bik",
        "bhid,bhjd->bhij",
        "bhwc,hkc->bhwk",
        "bqc,bchw->bqhw",
        "ij,kj",
        "ji,bkj->kbi",
        "bi,bi->b",
        "i,j->ij",
        "...ij,...jk",
        "bijk,jkl->bil",
        "ii->i",
        "ij,jk,kl->li",
        "Ba, aC",
        "bhid,bhjd->bij",
        "bij,jik->kb",
    ],
)
def test_einsum(runtime, equation, precision):
    net = Net()
    terms = equation.split("->")[0].replace("...", "b").replace(" ", "").split(",")
    names = {"b": "N", "i": "T", "j": "S"}
    inputs = [
        net.input(*(names.get(label, 2 + ord(label) % 5) for label in term)) for term in terms
    ]
    y = net.add("Einsum", *inputs, equation=equation)
    sizes = [*SIZES, {"N": 2, "T": 3, "S": 0}]
    net.check(runtime, y, sizes, precision, oracle=lambda *arrays: [np.einsum(equation, *arrays)])


def test_a_plain_einsum_is_a_matrix_product(cpu_runtime):
    model, _ = node_model("Einsum", [random(2, 3, 4), random(2, 5, 4)], equation="bid,bjd->bij")
    assert "Einsum" not in load(cpu_runtime, model).dump()


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("...id,...jd->...ij", (2, 3, 4, 5), (3, 6, 5)),
        ("...hid,dj->...jhi", (2, 3, 4, 5), (5, 6)),
        ("hid, ...dj", (3, 4, 5), (7, 2, 5, 6)),
        ("...id,...jd->...ji", (4, 5), (6, 5)),
    ],
)
def test_an_einsum_with_a_leading_ellipsis_is_one_too(runtime, equation, left, right):
    model, inputs = node_model("Einsum", [random(*left), random(*right)], equation=equation)
    engine = load(runtime, model)
    assert "Einsum" not in engine.dump()
    np.testing.assert_allclose(
        engine.run(inputs)["out0"], np.einsum(equation, *inputs.values()), atol=1e-5
    )


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("bchw,ochw->bo", (2, 3, 4, 5), (6, 3, 4, 5)),
        ("...hid,dhj->...ij", (2, 3, 4, 5), (5, 3, 6)),
        ("iab,jab->ij", (2, 1, 6), (3, 6, 1)),
    ],
)
def test_so_is_an_einsum_over_several_axes(runtime, equation, left, right):
    model, inputs = node_model("Einsum", [random(*left), random(*right)], equation=equation)
    engine = load(runtime, model)
    assert "Einsum" not in engine.dump()
    np.testing.assert_allclose(
        engine.run(inputs)["out0"], np.einsum(equation, *inputs.values()), atol=1e-5
    )


def test_a_long_transform_and_its_inverse(runtime):
    net = Net()
    spectrum = net.add("DFT", net.input(2, "S", 1), onesided=1)
    again = net.add("DFT", spectrum, onesided=1, inverse=1)

    def oracle(x):
        exact = np.fft.rfft(x[..., 0], axis=1)
        return [np.stack([exact.real, exact.imag], -1).astype(np.float32), x]

    net.check(runtime, [spectrum, again], [{"S": 2}, {"S": 600}], oracle=oracle)


def test_short_time_transform(runtime):
    net = Net()
    window = net.add("HannWindow", np.int64(16))
    y = net.add("STFT", net.input("N", "S", 1), np.int64(5), window)
    net.check(runtime, y, [{"N": 1, "S": 16}, {"N": 2, "S": 77}])


@pytest.mark.parametrize("how", ["plain", "channels_last"])
def test_deformable_convolution(runtime, how):
    net = Net()
    x = net.arriving(how, "N", 4, "T", "S")
    offsets, mask = net.arriving(how, "N", 36, "T", "S"), net.input("N", 18, "T", "S")
    attributes = {"group": 2, "offset_group": 2, "pads": [1] * 4}
    y = net.add("DeformConv", x, net.noise(2, 2, 3, 3), offsets, net.noise(2), mask, **attributes)
    check_with_onnx(net, runtime, y, [{"N": 2, "T": 3, "S": 4}])


def test_columns_with_gaps_and_pads(runtime):
    net = Net()
    attributes = {"dilations": [2, 1], "pads": [1, 0, 2, 1], "strides": [2, 3]}
    y = net.add("Col2Im", net.arriving("transposed", "N", 12, 12), [7, 8], [2, 3], **attributes)
    net.check(runtime, y, SIZES)


def test_unpooling_undoes_pooling(runtime):
    net = Net()
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = net.add("MaxPool", net.input("N", 3, "T", "S"), outputs=2, **window)
    net.check(runtime, net.add("MaxUnpool", *pooled, **window), [{"N": 2, "T": 4, "S": 6}])


def test_determinants(runtime):
    net = Net()
    y = net.add("Det", net.arriving("transposed", "N", "S", "S"))
    sizes = [*SIZES, {"N": 2, "S": 0}, {"N": 0, "S": 3}]
    net.check(runtime, y, sizes, oracle=lambda x: [np.linalg.det(x)])


HEADS = random(1, 2, 3, 4)
ROWS = random(1, 3, 8)


@table(
    "op, arguments, attributes, words",
    {
        "keys": ("Attention", [HEADS, HEADS[..., :2], HEADS], {}, "do not fit together"),
        "no_heads": ("Attention", [ROWS] * 3, {}, "'q_num_heads' is 0"),
        "long_mask": ("Attention", [HEADS] * 3 + [random(3, 4)], {}, "attn_mask"),
        "position": (
            "RotaryEmbedding",
            [HEADS, random(5, 2), random(5, 2), ints(0, 1, 5)[None]],
            {},
            "index is out",
        ),
        "table": (
            "RotaryEmbedding",
            [HEADS, random(1, 3, 2), random(1, 2, 2)],
            {},
            "'sin_cache' has shape",
        ),
        "cache_end": ("TensorScatter", [HEADS, HEADS[:, :, :2], ints(2)], {}, "index is out"),
        "long_update": ("TensorScatter", [HEADS[:, :, :2], HEADS], {}, "'update' has shape"),
        "rule": (
            "LinearAttention",
            [ROWS] * 3,
            {"q_num_heads": 2, "kv_num_heads": 2},
            "takes a decay",
        ),
        "history": (
            "CausalConvWithState",
            [ROWS, random(3, 1, 2), None, ROWS],
            {},
            "expected 1x3x1",
        ),
        "group": ("GroupedMatMul", [random(1, 3), ROWS, ints(1)[None]], {}, "index is out"),
        "terms": ("Einsum", [ROWS], {"equation": "ij->i"}, "term 0 has 2 axes"),
        "label": ("Einsum", [ROWS], {"equation": "ijk->iz"}, "'z' is repeated, or in no input"),
        "sizes": ("Einsum", [ROWS], {"equation": "ijj"}, "has size 8, expected 3"),
        "oblong": ("Det", [ROWS], {}, "expected 1x3x3"),
        "parts": ("DFT", [ROWS], {}, "last size of 1 or 2"),
        "frame": (
            "STFT",
            [ROWS[..., :1], np.int64(1), None, np.int64(4)],
            {},
            "shorter than a frame",
        ),
        "blocks": ("Col2Im", [random(1, 4, 5), ints(3, 3), ints(2, 2)], {}, "expected 1x4x4"),
        "offsets": (
            "DeformConv",
            [HEADS, random(1, 2, 1, 1), HEADS[:, :1]],
            {},
            "expected 1x2x3x4",
        ),
        "words": ("Unpack", [np.uint8([1, 2]), np.int64(9)], {"bits": 3}, "9 codes take 4 words"),
        "target": ("NegativeLogLikelihoodLoss", [random(1, 3), ints(3)], {}, "index is out"),
    },
)
def test_impossible_requests_are_refused(runtime, op, arguments, attributes, words):
    model, inputs = node_model(op, arguments, opset=29, dynamic=True, **attributes)
    with pytest.raises(snugrt.Error, match=words):
        load(runtime, model).run(inputs)
