"""The operators that ONNX Runtime's tools write, and old ones, against ONNX Runtime itself."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import snugrt
from net import Net, linear, table
from support import Const, assert_refused, check_model, check_node, load, node_model, random

f32, u8, i32 = np.float32, np.uint8, np.int32


def weights(*shape):
    return Const(random(*shape) / 2)


def octets(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, u8)


def quantized(*shape):
    return [octets(*shape), Const(0.02, f32), Const(120, u8)]


def microsoft(op, arguments, **options):
    model, inputs = node_model(op, arguments, domain="com.microsoft", dynamic=True, **options)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, inputs


def tokens():
    return random(2, 5, 8)


def attention(*more):
    return [tokens(), weights(8, 24), weights(24), *more]


KEY_MASK = i32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
IDS = i32([[1, 4, 2], [0, 3, 3]])

REAL = {
    "gelu": lambda: ("Gelu", [tokens()], {}),
    "bias_gelu": lambda: ("BiasGelu", [tokens(), weights(8)], {}),
    "fast_gelu": lambda: ("FastGelu", [tokens(), weights(8)], {}),
    "quick_gelu": lambda: ("QuickGelu", [tokens()], {}),
    "conv_relu": lambda: (
        "FusedConv",
        [random(1, 3, 6, 6), weights(4, 3, 3, 3), weights(4), random(1, 4, 6, 6)],
        {"activation": "Relu", "pads": [1] * 4},
    ),
    "conv_clip": lambda: (
        "FusedConv",
        [random(1, 3, 6, 6), weights(4, 3, 3, 3)],
        {"activation": "Clip", "activation_params": [-0.5, 1.0]},
    ),
    "conv_hard_sigmoid": lambda: (
        "FusedConv",
        [random(1, 3, 6, 6), weights(4, 3, 1, 1)],
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ),
    "gemm": lambda: (
        "FusedGemm",
        [random(3, 8), weights(4, 8), weights(4)],
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
    "matmul": lambda: (
        "FusedMatMul",
        [random(2, 3, 4, 5), random(2, 3, 6, 4)],
        {"transA": 1, "transB": 1, "alpha": 0.5},
    ),
    "matmul_batch": lambda: (
        "FusedMatMul",
        [random(5, 2, 3, 4), random(6, 2, 3, 4)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    "skip_norm": lambda: (
        "SkipLayerNormalization",
        [tokens(), tokens(), weights(8), weights(8), weights(8)],
        {},
    ),
    "skip_rms_norm": lambda: (
        "SkipSimplifiedLayerNormalization",
        [tokens(), tokens(), weights(8)],
        {"epsilon": 1e-5},
    ),
    "embedding": lambda: (
        "EmbedLayerNormalization",
        [
            IDS,
            IDS % 2,
            weights(5, 8),
            weights(6, 8),
            weights(2, 8),
            weights(8),
            weights(8),
            KEY_MASK[:, 1:4],
        ],
        {"outputs": 3, "epsilon": 1e-5},
    ),
    "attention": lambda: ("Attention", attention(), {"num_heads": 2}),
    "attention_lengths": lambda: ("Attention", attention(i32([3, 5])), {"num_heads": 2}),
    "attention_mask": lambda: ("Attention", attention(KEY_MASK), {"num_heads": 2, "scale": 0.3}),
    "attention_rows": lambda: (
        "Attention",
        attention(i32([np.tri(5), np.tri(5).T]), None, random(1, 2, 5, 5)),
        {"num_heads": 2},
    ),
    "attention_causal": lambda: (
        "Attention",
        attention(),
        {"num_heads": 2, "unidirectional": 1, "qkv_hidden_sizes": [6, 6, 12]},
    ),
    "multi_head": lambda: (
        "MultiHeadAttention",
        [random(2, 3, 8), tokens(), tokens(), weights(24), KEY_MASK],
        {"num_heads": 4},
    ),
    "inverse": lambda: ("Inverse", [random(3, 4, 4) + 4 * np.eye(4, dtype=f32)[::-1]], {}),
    "4_bits": lambda: (
        "MatMulNBits",
        [random(3, 40), Const(octets(5, 3, 8)), weights(5, 3)],
        {"K": 40, "N": 5, "bits": 4, "block_size": 16},
    ),
    "4_bits_zeros": lambda: (
        "MatMulNBits",
        [
            random(3, 48),
            Const(octets(5, 3, 8)),
            weights(5, 3),
            Const(octets(5, 2)),
            None,
            weights(5),
        ],
        {"K": 48, "N": 5, "bits": 4, "block_size": 16},
    ),
    "8_bits": lambda: (
        "MatMulNBits",
        [random(3, 32), Const(octets(5, 2, 16)), weights(5, 2)],
        {"K": 32, "N": 5, "bits": 8, "block_size": 16},
    ),
    "fp4": lambda: (
        "MatMulBnb4",
        [random(3, 24), Const(octets(48)), weights(6)],
        {"K": 24, "N": 4, "block_size": 16, "quant_type": 0},
    ),
    "nf4": lambda: (
        "MatMulBnb4",
        [random(3, 24), Const(octets(48)), weights(6)],
        {"K": 24, "N": 4, "block_size": 16, "quant_type": 1},
    ),
    "dynamic_matmul": lambda: (
        "DynamicQuantizeMatMul",
        [tokens(), Const(octets(8, 4)), weights(4), Const(octets(4)), weights(4)],
        {},
    ),
    "integer_to_float": lambda: (
        "MatMulIntegerToFloat",
        [
            octets(3, 8),
            Const(octets(8, 4)),
            Const([0.1], f32),
            weights(4),
            Const([7], u8),
            Const(octets(4)),
        ],
        {},
    ),
    "qgemm": lambda: (
        "QGemm",
        [
            *quantized(3, 8),
            Const(octets(4, 8)),
            weights(4),
            Const(octets(4)),
            Const([5, -900, 0, 70], i32),
        ],
        {"transB": 1, "alpha": 0.5},
    ),
    "dequantize": lambda: ("DequantizeLinear", quantized(3, 8), {}),
}


@table("case", REAL)
def test_real_results(runtime, case):
    op, arguments, options = case()
    check_model(runtime, *microsoft(op, arguments, **options))


RESULT = [Const(0.03, f32), Const(110, u8)]
QUANTIZED = {
    "add": ("QLinearAdd", [*quantized(2, 9), *quantized(9), *RESULT], {}),
    "mul": ("QLinearMul", [*quantized(2, 9), *quantized(9), *RESULT], {}),
    "sigmoid": ("QLinearSigmoid", [*quantized(2, 9), Const(1 / 256, f32), Const(0, u8)], {}),
    "leaky_relu": ("QLinearLeakyRelu", [*quantized(2, 9), *RESULT], {"alpha": 0.2}),
    "softmax": (
        "QLinearSoftmax",
        [*quantized(2, 9), Const(1 / 256, f32), Const(0, u8)],
        {"opset": 13, "axis": 1},
    ),
    "concat": (
        "QLinearConcat",
        [*RESULT, *quantized(2, 9), *quantized(2, 3), *quantized(2, 1)],
        {"axis": 1},
    ),
    "pool": ("QLinearAveragePool", [*quantized(1, 2, 6, 6), *RESULT], {"kernel_shape": [3, 3]}),
    "global_pool": (
        "QLinearGlobalAveragePool",
        [*quantized(1, 4, 5, 3), *RESULT],
        {"channels_last": 1},
    ),
}


@table("op, arguments, attributes", QUANTIZED)
def test_quantized_results_are_within_a_step(runtime, op, arguments, attributes):
    model, inputs = microsoft(op, arguments)
    model.graph.node[0].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (expected,) = session.run(None, inputs)
    actual = load(runtime, model).run(inputs)["out0"]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert np.abs(actual.astype(int) - expected).max() <= 1


def test_the_operators_of_diffusion_models(runtime):
    """ONNX Runtime has these on its GPUs alone."""
    x, skip, scale, shift = random(2, 3, 5, 8), random(2, 8), random(8), random(8)
    total = x + skip[:, None, None]
    groups = total.reshape(2, 15, 2, 4)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
        groups.var((1, 3), keepdims=True) + 1e-5
    )
    normal = normal.reshape(x.shape) * scale + shift
    gelu = load(runtime, node_model("Gelu", [x[..., 4:]])[0]).run({"in0": (x + shift)[..., 4:]})
    kernel = random(6, 1, 1, 8)
    cases = [
        ("SkipGroupNorm", [x, scale, shift, skip], {"groups": 2, "activation": 0}, normal),
        (
            "GroupNorm",
            [total, scale, shift],
            {"groups": 2, "activation": 1},
            normal / (1 + np.exp(-normal)),
        ),
        ("BiasAdd", [x, shift, total], {}, x + shift + total),
        ("BiasSplitGelu", [x, shift], {}, (x + shift)[..., :4] * gelu["out0"]),
        ("NhwcConv", [x, Const(kernel)], {}, x @ kernel[:, 0, 0].T),
    ]
    for op, arguments, attributes, expected in cases:
        model, inputs = microsoft(op, arguments, **attributes)
        actual = load(runtime, model).run(inputs)["out0"]
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=op)


def test_an_optimised_file_compiles_as_its_plain_one_does(cpu_runtime, tmp_path):
    net = Net(opset=17)
    x = net.input("n", "t", 16)
    heads = [net.add("Reshape", linear(net, x, 16, 16), np.array([0, 0, 2, 8])) for _ in range(3)]
    q, k, v = (
        net.add("Transpose", h, perm=[0, 2, *order])
        for h, order in zip(heads, ([1, 3], [3, 1], [1, 3]), strict=True)
    )
    scores = net.add("Softmax", net.add("Mul", net.add("MatMul", q, k), f32(0.35)))
    mixed = net.add("Transpose", net.add("MatMul", scores, v), perm=[0, 2, 1, 3])
    y = net.add("Add", linear(net, net.add("Reshape", mixed, np.array([0, 0, 16])), 16, 16), x)
    y = linear(net, net.add("LayerNormalization", y, net.noise(16), net.noise(16)), 16, 16)
    y = net.add("Mul", y, net.add("Sigmoid", net.add("Mul", y, f32(1.702))))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(net.model([y]), options)
    optimised = onnx.load(tmp_path / "optimised.onnx")
    assert any(node.domain == "com.microsoft" for node in optimised.graph.node)
    engine = check_model(cpu_runtime, optimised, net.feed({"n": 2, "t": 5}))
    assert engine.info.device_nodes <= load(cpu_runtime, net.model([y])).info.device_nodes
    assert "ScaledAttention" in engine.dump()


@table(
    "op, arguments, options, words",
    {
        "past": ("Attention", [f32([1])] * 5, {"num_heads": 1}, "cache of past keys"),
        "activation": ("FusedConv", [f32([1])] * 2, {"activation": "Odd"}, "activation 'Odd'"),
        "attribute": ("BiasGelu", [f32([1])] * 2, {"fast": 1}, "attribute 'fast'"),
    },
)
def test_what_is_not_supported_is_named(cpu_runtime, op, arguments, options, words):
    assert_refused(cpu_runtime, microsoft(op, arguments, **options)[0], "unsupported", words)


def test_packed_weights_of_the_wrong_size_are_refused(cpu_runtime):
    arguments = [random(1, 32), Const(octets(5, 1, 8)), weights(5, 2)]
    model, _ = microsoft("MatMulNBits", arguments, K=32, N=5, bits=4, block_size=16)
    assert_refused(cpu_runtime, model, "invalid_model", "must hold 80 bytes")


# Operators of the default domain that older or rarer exporters write.

PICTURE = random(2, 3, 7, 9, seed=1)
REGIONS = f32([[0, 0, 0, 12, 9], [1, 3.2, 2.9, 30, 8], [1, 40, 40, 50, 50]])
STATISTICS = [Const([1, 2, 3], f32)] * 4


@table(
    "op, arguments, options",
    {
        "affine": ("Affine", [PICTURE], {"opset": 7, "alpha": 2.0, "beta": -1.0}),
        "scaler": ("ImageScaler", [PICTURE], {"opset": 7, "scale": 2.0, "bias": [1.0, 2.0, 3.0]}),
        "crop": ("Crop", [PICTURE], {"opset": 7, "border": [1, 2, 3, 0]}),
        "crop_to_size": ("Crop", [PICTURE], {"opset": 7, "border": [1, 2, 0, 0], "scale": [3, 4]}),
        "rms_norm": ("SimplifiedLayerNormalization", [PICTURE, Const(PICTURE[0, 0, 0])], {}),
        "roi_pool": (
            "MaxRoiPool",
            [PICTURE, REGIONS],
            {"pooled_shape": [2, 3], "spatial_scale": 0.5},
        ),
        "batch_statistics": (
            "BatchNormalization",
            [PICTURE, *STATISTICS],
            {"training_mode": 1, "outputs": 3},
        ),
        "max_overhang": (
            "MaxPool",
            [PICTURE[:, :, :1]],
            {"kernel_shape": [2, 2], "strides": [2, 2]},
        ),
        "mean_overhang": (
            "AveragePool",
            [PICTURE[..., :2]],
            {"kernel_shape": [3, 3], "strides": [2, 2]},
        ),
    },
)
def test_rare_operators(runtime, op, arguments, options):
    check_node(runtime, op, arguments, dynamic=True, **options)


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 1.0, "scale": 2.0}, 1, 2),
        ("RandomUniformLike", {"low": -1.0, "high": 5.0}, 2, 3**0.5),
    ],
)
def test_random_numbers_follow_their_seed(runtime, cpu_runtime, op, attributes, mean, deviation):
    def draw(on, seed):
        model, inputs = node_model(
            op, [np.zeros((100, 200), f32)], dynamic=True, seed=seed, **attributes
        )
        return load(on, model).run(inputs)["out0"].ravel()

    first, other = draw(runtime, 1.0), draw(runtime, 2.0)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.05)
    np.testing.assert_allclose(first, draw(cpu_runtime, 1.0), atol=1e-3)
    assert abs(np.corrcoef([first, other, np.roll(first, 1)])[0, 1:]).max() < 0.03


def test_random_numbers_of_a_given_shape_and_type(runtime):
    model, _ = node_model("RandomUniform", [], shape=[2, 3], dtype=onnx.TensorProto.DOUBLE)
    result = load(runtime, model).run({})["out0"]
    assert (result.shape, result.dtype, len(np.unique(result))) == ((2, 3), np.float64, 6)


@pytest.mark.parametrize("positions", [1, 2])
def test_an_embedding_refuses_more_tokens_than_positions(runtime, positions):
    arguments = [IDS, None, weights(5, 8), weights(positions, 8), None, weights(8), weights(8)]
    model, inputs = node_model(
        "EmbedLayerNormalization", arguments, outputs=2, domain="com.microsoft", dynamic=True
    )
    with pytest.raises(snugrt.Error, match="EmbedLayerNormalization|Reshape"):
        load(runtime, model).run(inputs)
