"""First convolutions, alone and joined with their pool and their quantiser.

The test device runs the definition of Stem, and the GPU its kernel.
"""

import numpy as np
import pytest
from onnx import TensorProto

from net import ACTIVATIONS, table

SIZES = (
    {"n": 1, "h": 7, "w": 8},
    {"n": 3, "h": 18, "w": 13},
    {"n": 2, "h": 9, "w": 250},  # more than one strip
)
MANY_BANDS = {"n": 23, "h": 61, "w": 483}  # blocks take several, and pass from strip to strip

RESNET = {"size": (7, 7), "strides": [2, 2], "pads": [3] * 4}
OVERLAPPING = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
TOUCHING = {"kernel_shape": [2, 2], "strides": [2, 2]}


def sizes_for(runtime):
    return (*SIZES, MANY_BANDS) if runtime.device.name.startswith("cuda") else SIZES


def stem(net, filters=8, channels=3, size=(3, 3), activation="relu", dtype=np.float32, **window):
    x = net.input("n", channels, "h", "w", dtype=dtype)
    weights = net.noise(filters, channels, *size, scale=(channels * size[0] * size[1]) ** -0.5)
    y = net.add("Conv", x, weights.astype(dtype), net.noise(filters).astype(dtype), **window)
    return ACTIVATIONS[activation](net, y)


def before_a_layer(net, x, channels=8):
    """What comes after a model's last layer would stay in float32."""
    return net.add("Conv", x, np.eye(channels, dtype=np.float32)[:, :, None, None])


STEMS = {
    "resnet": ("strip stem", {"filters": 64, **RESNET}),
    "wide, by 1": (
        "strip stem",
        {"filters": 136, "channels": 1, "size": (5, 7), "auto_pad": "SAME_LOWER"},
    ),
    "tall, of halves": (
        "strip stem",
        {
            "filters": 48,
            "size": (7, 4),
            "strides": [1, 2],
            "dtype": np.float16,
            "activation": "gelu",
        },
    ),
    "yolo": ("stem", {"filters": 32, "strides": [2, 2], "pads": [1] * 4, "activation": "silu"}),
    "skips rows": ("stem", {"filters": 40, "channels": 4, "size": (1, 2), "strides": [2, 1]}),
}


@table(("kernel", "options"), STEMS)
def test_a_stem_alone(cuda_runtime, net, kernel, options):
    y = stem(net, **options)
    net.check(cuda_runtime, y, sizes_for(cuda_runtime), "fp16")
    if "dtype" not in options:
        net.check(cuda_runtime, y, SIZES, "bf16")
    engine = cuda_runtime.load(net.model([y]), precision="fp16")
    assert engine.context(net.feed(SIZES[0])).time_kernels()[0].kernel == kernel


POOLED = {
    "resnet": ({"filters": 16, **RESNET}, OVERLAPPING),
    "squeezenet": (
        {"strides": [2, 2]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    ),
    "darknet": ({"pads": [1] * 4, "activation": "leaky_relu"}, TOUCHING),
    "tensorflow": (
        {"strides": [2, 2], "auto_pad": "SAME_UPPER", "activation": "none"},
        {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    ),
    "uneven": (
        {"filters": 72, "channels": 1, "size": (1, 2), "activation": "tanh"},
        {"kernel_shape": [2, 3], "strides": [1, 3], "pads": [0, 2, 1, 0]},
    ),
}


@pytest.mark.parametrize("case", POOLED)
def test_a_stem_and_its_pool_are_one_operator(gpu, net, case):
    options, pool = POOLED[case]
    pooled = net.add("MaxPool", stem(net, **options), **pool)
    y = before_a_layer(net, pooled, options.get("filters", 8))
    found = net.operators(gpu, y, precision="fp16")
    assert (found["Stem"], found["Conv"], found["MaxPool"]) == (1, 1, 0)
    net.check(gpu, y, sizes_for(gpu), "fp16")


@pytest.mark.parametrize("miss", ["silu", "kept", "average", "wide", "gaps", "indices", "dilated"])
def test_near_misses_keep_their_pool(gpu, net, miss):
    activation = "silu" if miss == "silu" else "relu"
    x = stem(net, activation=activation, dilations=[1 + (miss == "dilated"), 1])
    window = {"wide": {"kernel_shape": [3, 3]}, "gaps": {**TOUCHING, "strides": [3, 3]}}
    op = "AveragePool" if miss == "average" else "MaxPool"
    y = net.add(op, x, outputs=1 + (miss == "indices"), **window.get(miss, TOUCHING))
    y, *outputs = y if miss == "indices" else [y]
    outputs += [before_a_layer(net, y), *([x] if miss == "kept" else [])]
    assert "Stem" not in net.operators(gpu, *outputs, precision="fp16")


@pytest.mark.parametrize("offset", [3, 8])
@pytest.mark.parametrize("pools", [False, True])
def test_a_stem_writes_into_a_concatenation(gpu, net, offset, pools):
    y = stem(net, pads=[1] * 4)
    y = net.add("MaxPool", y, **TOUCHING) if pools else y
    other = net.add("Conv", y, net.noise(offset, 8, 1, 1, scale=0.3))
    joined = net.add("Concat", other, y, axis=1)
    net.check(gpu, net.add("Conv", joined, net.noise(8, offset + 8, 1, 1)), SIZES[:2], "fp16")


def test_a_nan_reaches_the_maxima_of_its_windows(gpu, net):
    y = before_a_layer(net, net.add("MaxPool", stem(net, **RESNET), **OVERLAPPING))
    feed = net.feed({"n": 1, "h": 40, "w": 40})
    feed["input0"][0, 1, 20, 20] = np.nan
    is_nan = np.isnan(gpu.load(net.model([y]), precision="fp16").run(feed)[y])
    assert is_nan[:, :, 4:7, 4:7].all() and not is_nan[:, :, :3].any()


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(77), np.int8(-20)], ids=str)
@pytest.mark.parametrize("pool", ["before", "after", "none"])
def test_a_stem_gives_bytes(gpu, net, pool, zero):
    y = stem(net, filters=16, activation="leaky_relu", strides=[2, 2], dtype=np.float16)
    y = net.add("MaxPool", y, **OVERLAPPING) if pool == "before" else y
    y = net.add("QuantizeLinear", net.add("Cast", y, to=TensorProto.FLOAT), np.float32(0.02), zero)
    y = net.add("MaxPool", y, **OVERLAPPING) if pool == "after" else y
    assert net.operators(gpu, y, precision="fp16") == {"Stem": 1}
    model = net.model([y])
    engine = gpu.load(model, precision="fp16")
    for size in SIZES:
        feed = net.feed(size, "fp16")
        (expected,) = net.onnx_runtime(model)(*feed.values())
        found = engine.run(feed)[y]
        steps = np.abs(found.astype(int) - expected)
        assert found.dtype == zero.dtype and steps.max() <= 1 and steps.mean() < 0.1


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.03), ("fp8", 0.1)])
@pytest.mark.filterwarnings("ignore:.*has no kernels for")
def test_a_calibrated_stem_feeds_the_next_layer(gpu, net, precision, most):
    pooled = net.add("MaxPool", stem(net, filters=16, **RESNET), **OVERLAPPING)
    y = net.add("Conv", pooled, net.noise(16, 16, 3, 3, scale=0.1), pads=[1] * 4)
    feeds = [net.feed({"n": 2, "h": 24, "w": 24}) for _ in range(3)]
    engine = gpu.load(net.model([y]), precision=precision, calibration=feeds)
    if engine.info.precision != precision:
        pytest.skip(f"the device has no kernels for {precision}")
    assert [time.op for time in engine.context(feeds[0]).time_kernels()[:2]] == [
        "Stem",
        "QuantizedConv",
    ]
    (expected,) = net.onnx_runtime(net.model([y]))(*feeds[0].values())
    assert np.linalg.norm(engine.run(feeds[0])[y] - expected) < most * np.linalg.norm(expected)
