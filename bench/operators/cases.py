"""A node for each operator at a size that real models use, in its common types and modes."""

import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.fleet.cases import Array

OPSET = 23
NEWEST = 29

# The operators that have no case, by the reason.
UNTIMED = {
    "they read no elements, or only rename them": "BitCast Constant Shape Size",
    "they are lowered to Cast, Concat or Split": "CastLike ConcatFromSequence SplitToSequence",
    "they make a small table from sizes alone": (
        "BlackmanWindow EyeLike HammingWindow HannWindow MelWeightMatrix"
    ),
    "they only run other nodes": "If Loop Scan SequenceMap",
    "they only hold tensors, and launch nothing": (
        "Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty "
        "SequenceErase SequenceInsert SequenceLength"
    ),
}

_generator = np.random.default_rng(0)


@dataclass
class Weight:
    """An input that the model holds as a constant."""

    array: Array


@dataclass
class Case:
    """`text` is the operator with its attributes, in ONNX's syntax. An argument of None is omitted.

    `eager` is the same in PyTorch, as a function of the module `torch` and the other arguments.
    """

    text: str
    arguments: list[Array | Weight | None]
    eager: Callable[..., Any]
    outputs: int = 1
    opset: int = OPSET
    is_random: bool = False  # only the mean and the spread of its answer can be checked
    feed: dict[str, Array] = field(init=False)

    def __post_init__(self) -> None:
        numbered = enumerate(self.arguments)
        self.feed = {f"x{i}": item for i, item in numbered if isinstance(item, np.ndarray)}

    @property
    def operator(self) -> str:
        return self.text.partition("<")[0]

    @property
    def title(self) -> str:
        shapes = [f"{a.dtype}[{','.join(map(str, a.shape))}]" for a in self.feed.values()]
        return f"{self.text} {' '.join(shapes).replace('float32', '')}"

    def model(self) -> bytes:
        inputs = ["" if item is None else f"x{i}" for i, item in enumerate(self.arguments)]
        outputs = [f"y{i}" for i in range(self.outputs)]
        node = onnx.parser.parse_node(f"{', '.join(outputs)} = {self.text}()")
        node.input.extend(inputs)
        graph = helper.make_graph(
            [node],
            self.operator,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in self.feed.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [
                numpy_helper.from_array(item.array, name)
                for name, item in zip(inputs, self.arguments, strict=True)
                if isinstance(item, Weight)
            ],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        )


def noise(*shape: int) -> Array:
    return _generator.standard_normal(shape, np.float32)


def between(low: float, high: float, *shape: int) -> Array:
    return _generator.uniform(low, high, shape).astype(np.float32)


def whole(limit: int, *shape: int, dtype: Any = np.int64) -> Array:
    return _generator.integers(0, limit, shape).astype(dtype)


def weight(*shape: int) -> Weight:
    return Weight(noise(*shape) / np.float32(np.prod(shape[1:]) ** 0.5))


def ints(*items: int) -> Weight:
    return Weight(np.array(items, np.int64))


def floats(*items: float) -> Weight:
    return Weight(np.array(items, np.float32))


def scalar(value: float, dtype: Any = np.float32) -> Weight:
    return Weight(np.array(value, dtype))


def torch_function(path: str, *extras: Any, count: int = 9, **options: Any) -> Callable[..., Any]:
    """Calls torch.PATH, or with "F." torch.nn.functional's, on the first `count` arguments."""

    def call(torch: Any, *tensors: Any) -> Any:
        home = torch.nn.functional if path.startswith("F.") else torch
        return getattr(home, path.removeprefix("F."))(*tensors[:count], *extras, **options)

    return call


def torchvision_function(name: str) -> Any:
    return getattr(importlib.import_module("torchvision.ops"), name)


def recurrent_layer(name: str) -> Callable[..., Any]:
    """A layer of the same size, with weights of its own."""

    @functools.cache
    def module(torch: Any, device: Any) -> Any:
        layer = getattr(torch.nn, name)(128, 128, bias=False, bidirectional=True)
        return layer.to(device).eval().requires_grad_(False)

    return lambda torch, x, *_: module(torch, x.device)(x)


def rotate(torch: Any, heads: Any, cosines: Any, sines: Any) -> Any:
    first, second = heads.chunk(2, -1)
    return torch.cat([first * cosines - second * sines, first * sines + second * cosines], -1)


def attend_linearly(_: Any, *packed: Any) -> Any:
    queries, keys, values = (x.unflatten(2, (6, -1)).transpose(1, 2) for x in packed)
    mixed = (queries @ keys.mT / 8).tril() @ values
    return mixed.transpose(1, 2).flatten(2), keys.mT @ values


def quantise(torch: Any, values: Any, step: Any, zero: Any) -> Any:
    return (torch.round(values / step) + zero).clamp(0, 255).byte()


def quantise_by_range(torch: Any, values: Any) -> Any:
    low, high = values.aminmax()
    step = (high.clamp(min=0) - low.clamp(max=0)) / 255
    return quantise(torch, values, step, torch.round(-low / step))


def on_integers(layer: str) -> Callable[..., Any]:
    """PyTorch has no such layers for the GPU, so the numbers go through float32."""

    def call(torch: Any, x: Any, w: Any, x_zero: Any, w_zero: Any) -> Any:
        return getattr(torch, layer)(x.float() - x_zero, w.float() - w_zero).int()

    return call


def requantising(layer: str) -> Callable[..., Any]:
    def call(torch: Any, *tensors: Any) -> Any:
        x, x_step, x_zero, w, w_step, w_zero, step, zero = tensors
        sums = on_integers(layer)(torch, x, w, x_zero, w_zero)
        return quantise(torch, sums * (x_step * w_step), step, zero)

    return call


def reverse_sequences(torch: Any, steps: Any, lengths: Any) -> Any:
    times = torch.arange(len(steps), device=steps.device)[:, None]
    sources = torch.where(times < lengths, lengths - 1 - times, times)
    return steps.gather(0, sources[..., None].expand_as(steps))


FEATURES = (1, 64, 56, 56)
TOKENS = (1, 197, 768)
features, tokens, scores = noise(*FEATURES), noise(*TOKENS), noise(1, 21, 256, 256)
video = noise(1, 32, 16, 28, 28)


def elementwise() -> Iterator[Case]:
    for name in "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor Neg Round Sigmoid Sign".split():
        yield Case(name, [features], torch_function(name.lower()))
    for name in "Sin Sinh Tanh Relu Selu Celu IsNaN IsInf".split():
        yield Case(name, [features], torch_function(name.lower()))
    for name in "Acos Asin Atanh Log Reciprocal Sqrt Tan".split():
        yield Case(name, [between(0.1, 0.9, *FEATURES)], torch_function(name.lower()))
    yield Case("Acosh", [between(1, 9, *FEATURES)], torch_function("acosh"))
    for name in "Elu Gelu HardSigmoid HardSwish Mish Softplus Softsign".split():
        yield Case(name, [features], torch_function(f"F.{name.lower()}"))
    yield Case('Gelu<approximate="tanh">', [features], torch_function("F.gelu", approximate="tanh"))
    yield Case("LeakyRelu", [features], torch_function("F.leaky_relu"))
    yield Case("Swish", [features], torch_function("F.silu"), opset=24)
    for name in ["Expm1", "Log1p"]:
        yield Case(name, [between(0.1, 0.9, *FEATURES)], torch_function(name.lower()), opset=NEWEST)
    for name, gate in {"GeGLU": "F.gelu", "SwiGLU": "F.silu"}.items():
        eager = torch_function(gate)
        yield Case(name, [tokens, noise(*TOKENS)], lambda t, a, b, f=eager: f(t, a) * b, 1, NEWEST)
    yield Case("Shrink", [features], torch_function("F.hardshrink"))
    yield Case("ThresholdedRelu", [features], torch_function("F.threshold", 1.0, 0.0))
    yield Case("Clip", [features, scalar(0), scalar(6)], torch_function("clamp"))
    yield Case("PRelu", [features, weight(64, 1, 1)], lambda t, x, a: t.prelu(x, a.flatten()))
    yield Case("Cast<to=10>", [features], lambda _, x: x.half())
    yield Case("Cast<to=1>", [whole(256, 1, 3, 224, 224, dtype=np.uint8)], lambda _, x: x.float())
    positive = between(1, 2, *FEATURES)
    pairs = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Max": "maximum"}
    pairs |= {"Min": "minimum", "Sum": "add", "Mod<fmod=1>": "fmod", "Equal": "eq", "Less": "lt"}
    pairs |= {"Greater": "gt", "GreaterOrEqual": "ge", "LessOrEqual": "le"}
    for name, function in pairs.items():
        yield Case(name, [features, positive], torch_function(function))
    yield Case("Mean", [features, positive], torch_function("lerp", 0.5))
    yield Case("Mul", [features, noise(1, 64, 1, 1)], torch_function("mul"))
    yield Case("Pow", [positive, features], torch_function("pow"))
    yield Case("Pow", [features, scalar(2)], torch_function("pow"))
    truths = [features > 0, positive > 1.5]
    numbers = [whole(999, *FEATURES, dtype=np.int32) + 1 for _ in range(2)]
    for name in ["And", "Or", "Xor"]:
        yield Case(name, [*truths], torch_function(f"logical_{name.lower()}"))
        yield Case(f"Bitwise{name}", [*numbers], torch_function(f"bitwise_{name.lower()}"))
    yield Case("Not", [truths[0]], torch_function("logical_not"))
    yield Case("BitwiseNot", [numbers[0]], torch_function("bitwise_not"))
    yield Case("Add", [*numbers], torch_function("add"))
    yield Case("Mod", [*numbers], torch_function("remainder"))
    shifts = [whole(4, *FEATURES, dtype=np.uint8) for _ in range(2)]
    yield Case('BitShift<direction="LEFT">', [*shifts], torch_function("bitwise_left_shift"))
    yield Case("Where", [truths[0], features, positive], torch_function("where"))


def layers() -> Iterator[Case]:
    same = "pads=[1,1,1,1]"
    yield Case(
        f"Conv<{same}>", [features, weight(64, 64, 3, 3)], torch_function("conv2d", padding=1)
    )
    yield Case("Conv", [features, weight(256, 64, 1, 1)], torch_function("conv2d"))
    depthwise = torch_function("conv2d", padding=1, groups=64)
    yield Case(f"Conv<group=64,{same}>", [features, weight(64, 1, 3, 3)], depthwise)
    yield Case("Conv", [noise(1, 80, 1000), weight(128, 80, 3)], torch_function("conv1d"))
    yield Case("Conv", [noise(1, 16, 8, 28, 28), weight(32, 16, 3, 3, 3)], torch_function("conv3d"))
    transposed = torch_function("conv_transpose2d", stride=2)
    yield Case("ConvTranspose<strides=[2,2]>", [features, weight(64, 32, 2, 2)], transposed)
    for channels, size in [(64, 56), (256, 32)]:
        yield Case(
            f"DeformConv<{same}>",
            [
                noise(1, channels, size, size),
                weight(channels, channels, 3, 3),
                noise(1, 18, size, size),
            ],
            lambda _, x, w, shifts: torchvision_function("deform_conv2d")(x, shifts, w, padding=1),
        )
    yield Case("MatMul", [tokens, weight(768, 768)], torch_function("matmul"))
    yield Case("MatMul", [noise(12, 197, 64), noise(12, 64, 197)], torch_function("matmul"))
    yield Case("Gemm<transB=1>", [noise(8, 2048), weight(1000, 2048)], torch_function("F.linear"))
    heads = [noise(1, 6, 197, 64) for _ in range(3)]
    yield Case("Attention", [*heads], torch_function("F.scaled_dot_product_attention"))
    for equation in ["bhid,bhjd->bhij", "...id,...jd->...ij", "bhid,bhid->bhi", "bhid,bhjd->bij"]:
        yield Case(
            f'Einsum<equation="{equation}">',
            [*heads[:2]],
            lambda t, a, b, equation=equation: t.einsum(equation, a, b),
        )
    yield Case("RotaryEmbedding", [heads[0], noise(1, 197, 32), noise(1, 197, 32)], rotate)
    yield Case(
        "CausalConvWithState",
        [noise(1, 512, 400), weight(512, 1, 4)],
        lambda t, x, w: (t.conv1d(x, w, padding=3, groups=512)[..., :-3], x[..., -3:].clone()),
        2,
        NEWEST,
    )
    yield Case(
        "GroupedMatMul",
        [noise(197, 384), weight(8, 384, 384), whole(8, 197, 2)],
        lambda t, x, w, chosen: (x @ w)[chosen, t.arange(197, device=x.device)[:, None]],
        opset=NEWEST,
    )
    yield Case(
        'LinearAttention<q_num_heads=6,kv_num_heads=6,update_rule="linear">',
        [noise(1, 197, 384) for _ in range(3)],
        attend_linearly,
        2,
        NEWEST,
    )
    for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        for batch in (1, 16):
            matrices = [Weight(noise(2, gates * 128, 128) / 16) for _ in range(2)]
            text = f'{name}<hidden_size=128,direction="bidirectional">'
            yield Case(text, [noise(100, batch, 128), *matrices], recurrent_layer(name))
    yield Case("Det", [noise(1000, 3, 3)], torch_function("det"))
    yield Case("DFT<onesided=1>", [noise(768, 256, 1)], lambda t, x: t.fft.rfft(x[..., 0]))
    yield Case("DFT", [noise(256, 224, 2)], lambda t, x: t.fft.fft(t.view_as_complex(x)))
    yield Case(
        "STFT",
        [noise(1, 16000, 1), scalar(160, np.int64), weight(400)],
        lambda t, x, _, w: t.stft(x[..., 0], 400, 160, window=w, center=False, return_complex=True),
    )


def quantised() -> Iterator[Case]:
    step, zero = scalar(0.05), scalar(128, np.uint8)
    picture, rows = whole(256, *FEATURES, dtype=np.uint8), whole(256, 197, 768, dtype=np.uint8)
    filters = Weight(whole(256, 64, 64, 3, 3, dtype=np.uint8))
    matrix = Weight(whole(256, 768, 768, dtype=np.uint8))
    yield Case("QuantizeLinear", [features, step, zero], quantise)
    yield Case("DequantizeLinear", [picture, step, zero], lambda _, x, s, z: (x.float() - z) * s)
    yield Case("DynamicQuantizeLinear", [features], quantise_by_range, outputs=3)
    yield Case("ConvInteger", [picture, filters, zero, zero], on_integers("conv2d"))
    yield Case("MatMulInteger", [rows, matrix, zero, zero], on_integers("matmul"))
    for name, layer, x, w in [
        ("Conv", "conv2d", picture, filters),
        ("MatMul", "matmul", rows, matrix),
    ]:
        arguments: list[Array | Weight | None] = [x, step, zero, w, step, zero, scalar(16), zero]
        yield Case(f"QLinear{name}", arguments, requantising(layer))
    codes = whole(16, 768, 768, dtype=np.uint8)
    yield Case("Pack<bits=4>", [codes], lambda _, x: x[:, ::2] | x[:, 1::2] << 4, opset=NEWEST)
    yield Case(
        "Unpack<bits=4>",
        [rows, scalar(2 * 768, np.int64)],
        lambda t, x, _: t.stack([x & 15, x >> 4], -1).flatten(1),
        opset=NEWEST,
    )


def reductions() -> Iterator[Case]:
    positive = between(0.9, 1.1, *FEATURES)
    functions = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "L2": "norm"}
    functions |= {"LogSumExp": "logsumexp", "Prod": "prod"}
    for values, axis in [(positive, 1), (between(0.9, 1.1, *TOKENS), 2)]:
        eager = {name: torch_function(it, count=1, dim=axis) for name, it in functions.items()}
        eager["L1"] = torch_function("norm", 1, count=1, dim=axis)
        eager["SumSquare"] = lambda _, x, axes, axis=axis: x.square().sum(axis)
        eager["LogSum"] = lambda _, x, axes, axis=axis: x.sum(axis).log()
        for name, function in eager.items():
            yield Case(f"Reduce{name}", [values, ints(axis)], function)
    apart = torch_function("mean", count=1, dim=(0, 2, 3))
    yield Case("ReduceMean", [noise(8, 64, 28, 28), ints(0, 2, 3)], apart)
    for name in ["ArgMax", "ArgMin"]:
        yield Case(f"{name}<axis=1>", [scores], torch_function(name.lower(), 1))
        yield Case(f"{name}<axis=1>", [noise(8400, 80)], torch_function(name.lower(), 1))
    yield Case("CumSum", [features, scalar(2, np.int64)], torch_function("cumsum", 2, count=1))
    yield Case("CumSum", [tokens, scalar(2, np.int64)], torch_function("cumsum", 2, count=1))
    for values in [positive, between(0.9, 1.1, *TOKENS)]:
        products = torch_function("cumprod", 2, count=1)
        yield Case("CumProd", [values, scalar(2, np.int64)], products, opset=NEWEST)
        yield Case("LogCumSumExp<axis=2>", [values], torch_function("logcumsumexp", 2), 1, NEWEST)
    yield Case("GlobalAveragePool", [features], torch_function("F.adaptive_avg_pool2d", 1))
    yield Case("GlobalMaxPool", [features], torch_function("amax", (2, 3)))
    yield Case("GlobalLpPool", [features], torch_function("norm", dim=(2, 3)), opset=21)
    window = "<kernel_shape=[2,2],strides=[2,2]>"
    yield Case(f"MaxPool{window}", [features], torch_function("F.max_pool2d", 2))
    with_indices = torch_function("F.max_pool2d", 2, return_indices=True)
    yield Case(f"MaxPool{window}", [features], with_indices, outputs=2)
    yield Case(f"AveragePool{window}", [features], torch_function("F.avg_pool2d", 2))
    yield Case(f"LpPool{window}", [features], torch_function("F.lp_pool2d", 2, 2))
    cube = "<kernel_shape=[2,2,2],strides=[2,2,2]>"
    yield Case(f"MaxPool{cube}", [video], torch_function("F.max_pool3d", 2))
    yield Case(f"AveragePool{cube}", [video], torch_function("F.avg_pool3d", 2))

    def unpool(torch: Any, *tensors: Any) -> Any:
        """PyTorch counts its indices within a plane, so all channels are made one."""
        return torch.nn.functional.max_unpool2d(*(x.view(1, 1, -1, 56) for x in tensors), 2)

    places = 4 * np.arange(features.size).reshape(FEATURES)
    yield Case(f"MaxUnpool{window}", [features, places], unpool)


def norms() -> Iterator[Case]:
    channel = [Weight(between(0.5, 1.5, 64)) for _ in range(4)]
    yield Case(
        "BatchNormalization",
        [features, *channel],
        lambda t, x, s, b, m, v: t.nn.functional.batch_norm(x, m, v, s, b),
    )
    for text, groups in {
        "InstanceNormalization": 64,
        "GroupNormalization<num_groups=8>": 8,
    }.items():
        yield Case(
            text, [features, *channel[:2]], lambda t, x, s, b, n=groups: t.group_norm(x, n, s, b)
        )
    yield Case(
        "LayerNormalization", [tokens, weight(768)], lambda t, x, s: t.layer_norm(x, [768], s)
    )
    yield Case("RMSNormalization", [tokens, weight(768)], lambda t, x, s: t.rms_norm(x, [768], s))
    yield Case("LpNormalization", [tokens], torch_function("F.normalize", dim=-1))
    yield Case(
        "MeanVarianceNormalization",
        [features],
        lambda t, x: t.nn.functional.batch_norm(x, None, None, training=True),
    )
    yield Case("LRN<size=5>", [features], torch_function("F.local_response_norm", 5))
    for name, function in {"Softmax": "softmax", "LogSoftmax": "log_softmax"}.items():
        yield Case(name, [tokens], torch_function(function, -1))
        yield Case(f"{name}<axis=1>", [scores], torch_function(function, 1))
    yield Case("Hardmax", [tokens], lambda t, x: t.zeros_like(x).scatter_(2, x.argmax(2, True), 1))
    labelled = [noise(256, 1000), whole(1000, 256)]
    yield Case("SoftmaxCrossEntropyLoss", [*labelled], torch_function("F.cross_entropy"))
    yield Case("NegativeLogLikelihoodLoss", [*labelled], torch_function("F.nll_loss"))


def sampling() -> Iterator[Case]:
    def interpolate(mode: str, factor: float = 2, **options: Any) -> Callable[..., Any]:
        return torch_function("F.interpolate", count=1, scale_factor=factor, mode=mode, **options)

    for mode, name in {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}.items():
        yield Case(
            f'Resize<mode="{mode}">', [features, None, floats(1, 1, 2, 2)], interpolate(name)
        )
        eager = torch_function("F.grid_sample", mode=name, align_corners=False)
        yield Case(f'GridSample<mode="{mode}">', [features, between(-1, 1, 1, 56, 56, 2)], eager)
    yield Case(
        "GridSample",
        [noise(8, 32, 80, 80), between(-1, 1, 8, 300, 4, 2)],
        torch_function("F.grid_sample", align_corners=False),
    )
    volume = noise(1, 8, 24, 24, 24)
    yield Case(
        "GridSample",
        [volume, between(-1, 1, 1, 24, 24, 24, 3)],
        torch_function("F.grid_sample", align_corners=False),
    )
    for mode, name in {"nearest": "nearest", "linear": "trilinear"}.items():
        yield Case(
            f'Resize<mode="{mode}">', [volume, None, floats(1, 1, 2, 2, 2)], interpolate(name)
        )
    for mode, name in {"linear": "bilinear", "cubic": "bicubic"}.items():
        yield Case(
            f'Resize<mode="{mode}",antialias=1>',
            [noise(1, 3, 896, 896), None, floats(1, 1, 0.25, 0.25)],
            interpolate(name, 0.25, antialias=True),
        )
    yield Case("Upsample", [features, floats(1, 1, 2, 2)], interpolate("nearest"), opset=9)
    corners = between(0, 28, 100, 2)
    boxes = np.concatenate([corners, corners + between(4, 28, 100, 2)], 1)
    yield Case(
        "RoiAlign<output_height=7,output_width=7,sampling_ratio=2>",
        [features, boxes, whole(1, 100)],
        lambda _, x, b, i: torchvision_function("roi_align")(x, [b], 7, 1, 2, aligned=True),
        opset=19,
    )
    yield Case(
        "MaxRoiPool<pooled_shape=[7,7]>",
        [features, np.pad(boxes, [(0, 0), (1, 0)])],
        lambda _, x, regions: torchvision_function("roi_pool")(x, regions, 7),
        opset=21,
    )
    yield Case(
        "AffineGrid",
        [noise(4, 2, 3), ints(4, 3, 224, 224)],
        torch_function("F.affine_grid", [4, 3, 224, 224], False, count=1),
    )
    yield Case(
        "Col2Im",
        [noise(1, 16 * 9, 54 * 54), ints(56, 56), ints(3, 3)],
        torch_function("F.fold", 56, 3, count=1),
    )


def movement() -> Iterator[Case]:
    for name in ["Identity", "Dropout", "Flatten"]:
        yield Case(name, [features], torch_function("clone"))
    for name, numbers in {
        "Reshape": ints(64, -1),
        "Squeeze": ints(0),
        "Unsqueeze": ints(0),
    }.items():
        yield Case(name, [features, numbers], torch_function("clone", count=1))
    yield Case(
        "Transpose<perm=[0,2,3,1]>", [features], lambda _, x: x.permute(0, 2, 3, 1).contiguous()
    )
    yield Case("Concat<axis=1>", [features, noise(*FEATURES)], lambda t, a, b: t.cat([a, b], 1))
    yield Case("Split<axis=2,num_outputs=3>", [tokens], torch_function("split_copy", 256, 2), 3)
    steps = [ints(0, 0), ints(56, 56), ints(2, 3), ints(2, 2)]
    yield Case("Slice", [features, *steps], lambda _, x, *rest: x[..., ::2, ::2].contiguous())
    yield Case("Expand", [tokens, ints(4, 197, 768)], lambda _, x, s: x.repeat(4, 1, 1))
    yield Case("Tile", [features, ints(1, 2, 1, 2)], lambda _, x, n: x.repeat(1, 2, 1, 2))
    for mode in ["constant", "reflect"]:
        eager = torch_function("F.pad", [1] * 4, mode, count=1)
        yield Case(f'Pad<mode="{mode}">', [features, ints(0, 0, 1, 1, 0, 0, 1, 1)], eager)
    yield Case(
        "CenterCropPad", [features, ints(1, 64, 48, 48)], lambda _, x, s: x[..., 4:52, 4:52].clone()
    )
    yield Case(
        'DepthToSpace<blocksize=2,mode="CRD">', [features], torch_function("pixel_shuffle", 2)
    )
    yield Case("SpaceToDepth<blocksize=2>", [features], torch_function("pixel_unshuffle", 2))
    yield Case("Trilu", [noise(12, 197, 197)], torch_function("triu"))
    yield Case("ReverseSequence", [noise(100, 16, 128), whole(100, 16) + 1], reverse_sequences)
    yield Case(
        "ConstantOfShape", [np.array(FEATURES)], lambda t, s: t.zeros(s.tolist(), device=s.device)
    )
    yield Case(
        "Range",
        [np.array(0), np.array(200_000), np.array(1)],
        lambda t, *ends: t.arange(*(end.item() for end in ends), device=ends[0].device),
    )
    for name, function in {"Normal": "randn", "Uniform": "rand"}.items():
        like = torch_function(f"{function}_like")
        yield Case(f"Random{name}Like", [features], like, opset=21, is_random=True)
        yield Case(
            f"Random{name}<shape={list(FEATURES)}>",
            [],
            lambda t, function=function: getattr(t, function)(FEATURES, device="cuda"),
            opset=21,
            is_random=True,
        )
    yield Case(
        "OneHot",
        [whole(21, 1, 128, 128), scalar(21, np.int64), floats(0, 1)],
        torch_function("F.one_hot", 21, count=1),
    )


def indexing() -> Iterator[Case]:
    table, rows = noise(5000, 256), _generator.permutation(5000)[:1000]
    columns = np.argsort(noise(5000, 256), 1)[:, :32].copy()
    yield Case("Gather", [table, rows], lambda _, x, i: x[i])
    yield Case("Gather<axis=1>", [table, whole(256, 32)], lambda _, x, i: x[:, i])
    yield Case("GatherElements<axis=1>", [table, columns], lambda _, x, i: x.gather(1, i))
    yield Case("GatherND", [table, rows[:, None]], lambda _, x, i: x[i[:, 0]])
    scattered = [table, columns, noise(5000, 32)]
    yield Case("Scatter<axis=1>", [*scattered], lambda _, x, i, u: x.scatter(1, i, u), opset=9)
    yield Case("ScatterElements<axis=1>", [*scattered], lambda _, x, i, u: x.scatter(1, i, u))
    yield Case(
        'ScatterElements<axis=1,reduction="add">',
        [*scattered],
        lambda _, x, i, u: x.scatter_add(1, i, u),
    )
    yield Case(
        "ScatterND",
        [table, rows[:, None], noise(1000, 256)],
        lambda _, x, i, u: x.index_copy(0, i[:, 0], u),
    )
    yield Case(
        "TensorScatter",
        [noise(1, 8, 512, 64), noise(1, 8, 16, 64), whole(400, 1)],
        lambda t, cache, new, start: cache.index_copy(
            2, start + t.arange(16, device=new.device), new
        ),
        opset=24,
    )
    yield Case("Compress<axis=0>", [table, noise(5000) > 1], lambda _, x, c: x[c])
    yield Case("NonZero", [features > 2], torch_function("nonzero"))
    yield Case("TopK", [noise(1, 200_000), ints(1000)], torch_function("topk", 1000, count=1), 2)
    yield Case("TopK", [noise(256, 1000), ints(5)], torch_function("topk", 5, count=1), 2)
    yield Case("Unique", [whole(1000, 20_000)], torch_function("unique"))
    corners = between(0, 600, 1, 4000, 2)
    boxes = np.concatenate([corners, corners + between(10, 100, 1, 4000, 2)], 2)
    yield Case(
        "NonMaxSuppression",
        [boxes, between(0, 1, 1, 4, 4000), ints(100), floats(0.5)],
        lambda _, b, scores, *rest: [
            torchvision_function("nms")(b[0], s, 0.5)[:100] for s in scores[0]
        ],
    )
    pool = ",".join(map(str, range(200)))
    yield Case(
        'TfIdfVectorizer<mode="TF",min_gram_length=1,max_gram_length=1,max_skip_count=0,'
        f"ngram_counts=[0],ngram_indexes=[{pool}],pool_int64s=[{pool}]>",
        [whole(400, 64, 128)],
        lambda t, x: (x[..., None] == t.arange(200, device=x.device)).sum(1, dtype=t.float32),
    )


def every_case() -> Iterator[Case]:
    for family in (elementwise, layers, quantised, reductions, norms, sampling, movement, indexing):
        yield from family()
