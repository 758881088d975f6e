"""Convolutions and matrix products by our tiles, cuDNN and cuBLASLt, before and after tuning."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import snugrt
from support import assert_outputs_close, is_hopper, load, make_model, node, random, reference

PRECISIONS = ["fp32", "tf32", "fp16", "bf16"]
LAYERS = {"Conv", "ConvTranspose", "Linear", "MatMul"}

# Tighter than for a whole model, since these have a layer or two.
TOLERANCES = {"fp32": 2e-5, "tf32": 3e-3, "fp16": 3e-3, "bf16": 2e-2}


@pytest.fixture
def fresh_runtime(cuda_runtime, tmp_path):
    """A runtime that has tuned nothing, and keeps what it tunes in `tmp_path`."""
    return snugrt.Runtime(device=cuda_runtime.device.name, cache_dir=tmp_path)


@pytest.fixture(autouse=True)
def tuning_log(tmp_path, monkeypatch):
    """Fails a test in which the tuner met a candidate that failed or gave another answer."""
    log = tmp_path / "log"
    log.touch()
    monkeypatch.setenv("SNUG_TUNING_LOG", str(log))
    yield log
    candidates = [line.strip() for line in log.read_text().splitlines() if " us " in line]
    assert [line for line in candidates if not line.endswith(" ms")] == []


def weights(*shape):
    return random(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def layer_kernels(engine, inputs):
    times = engine.context(inputs).time_kernels()
    return [time.kernel for time in times if time.op in LAYERS]


def check(runtime, model, inputs, precision="fp16", *, tunes=False):
    """Compares with ONNX Runtime, and returns the layers' kernels, which must be fast ones."""
    expected = reference(model, inputs)
    engine = load(runtime, model, precision, tuning=tunes)
    poison = {name: np.full_like(array, np.nan) for name, array in inputs.items()}
    for tuned in range(1 + tunes):
        if tuned:
            engine.tune({name: array.shape for name, array in inputs.items()})
        # No method may depend on what its output or its workspace held.
        engine.run(poison)
        assert_outputs_close(engine.run(inputs), expected, tolerance=TOLERANCES[precision])
        kernels = layer_kernels(engine, inputs)
        assert kernels
        assert not any("elements" in name for name in kernels), kernels
    return kernels


def convolution(shape, filters, op="Conv", *, bias=True, **attributes):
    """A convolution and a ReLU."""
    channels = filters[0] if op == "Conv" else filters[1] * attributes.get("group", 1)
    inputs = {"x": random(*shape)}
    constants = {"w": weights(*filters)} | ({"b": random(channels)} if bias else {})
    nodes = [node(op, ["x", *constants], "c", **attributes), node("Relu", "c", "y")]
    return make_model(nodes, inputs, "y", constants), inputs


CONVOLUTIONS = {
    "3x3": ((2, 16, 9, 11), (24, 16, 3, 3), {"pads": [1] * 4}),
    "no bias": ((2, 16, 9, 11), (24, 16, 3, 3), {"bias": False}),
    "1x1": ((2, 32, 5, 7), (16, 32, 1, 1), {}),
    "1x1 strided": ((1, 32, 8, 7), (16, 32, 1, 1), {"strides": [2, 2]}),
    "1x1 padded at the end": ((1, 16, 4, 4), (16, 16, 1, 1), {"pads": [0, 0, 1, 1]}),
    "odd channels": ((3, 13, 7, 6), (7, 13, 3, 3), {"pads": [1] * 4}),
    "odd 1x1": ((3, 13, 7, 6), (7, 13, 1, 1), {}),
    "groups": ((2, 32, 8, 8), (32, 8, 3, 3), {"group": 4, "pads": [1] * 4}),
    "odd groups": ((1, 15, 6, 6), (9, 5, 3, 3), {"group": 3}),
    "dilated": ((1, 16, 12, 12), (8, 16, 3, 3), {"dilations": [2, 3], "pads": [2, 3, 2, 3]}),
    "same": ((2, 16, 8, 10), (16, 16, 3, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    "uneven pads": ((1, 8, 6, 7), (8, 8, 3, 2), {"pads": [2, 0, 0, 3]}),
    "1-D": ((2, 16, 31), (8, 16, 5), {"pads": [2, 1], "strides": [2]}),
    "3-D": ((1, 8, 5, 6, 7), (16, 8, 3, 3, 3), {"pads": [1] * 6, "strides": [1, 2, 1]}),
}

STEMS = {
    "7x7 by 2": ((2, 3, 33, 30), (16, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    "7x7 by 2, even": ((2, 3, 9, 31), (16, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    "3x3 by 2, no bias": ((1, 3, 7, 13), (10, 3, 3, 3), {"strides": [2, 2], "bias": False}),
    "3x3 by 2": ((1, 3, 16, 17), (8, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "3x3 by 1": ((1, 3, 9, 10), (8, 3, 3, 3), {"pads": [1] * 4}),
    "11x11 by 4": ((1, 3, 39, 42), (8, 3, 11, 11), {"strides": [4, 4], "pads": [2] * 4}),
    "patches": ((2, 3, 33, 50), (32, 3, 16, 16), {"strides": [16, 16]}),
    "2x2 patches": ((2, 4, 8, 9), (8, 4, 2, 2), {"strides": [2, 2]}),
    "grey": ((1, 1, 12, 14), (6, 1, 5, 3), {"strides": [3, 2]}),
    "dilated": ((1, 2, 13, 13), (8, 2, 3, 3), {"strides": [2, 2], "dilations": [2, 2]}),
}

TRANSPOSED = {
    "2x2 by 2": ((2, 16, 5, 6), (16, 8, 2, 2), {"strides": [2, 2]}),
    "4x3 by 4 and 3": ((3, 24, 7, 5), (24, 40, 4, 3), {"strides": [4, 3]}),
    "2x2 by 2, large": ((2, 64, 61, 70), (64, 32, 2, 2), {"strides": [2, 2]}),
    "output padding": (
        (1, 16, 5, 6),
        (16, 8, 3, 3),
        {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]},
    ),
    "1x1": ((2, 16, 5, 6), (16, 24, 1, 1), {}),
    "groups": ((1, 6, 4, 4), (6, 5, 4, 4), {"group": 2, "strides": [2, 2], "pads": [1] * 4}),
    "1-D": ((2, 8, 9), (8, 3, 4), {"strides": [3], "output_padding": [1]}),
    "3-D": ((1, 8, 3, 4, 3), (8, 8, 2, 2, 2), {"strides": [2, 2, 2]}),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(cuda_runtime, case, precision):
    shape, filters, attributes = CONVOLUTIONS[case]
    model, inputs = convolution(shape, filters, **attributes)
    check(cuda_runtime, model, inputs, precision, tunes=precision == "fp16")


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize("case", STEMS)
def test_stem(cuda_runtime, case, precision):
    shape, filters, attributes = STEMS[case]
    (kernel,) = check(cuda_runtime, *convolution(shape, filters, **attributes), precision)
    assert kernel.startswith("pack+") or (precision == "fp16" and "stem" in kernel)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("case", TRANSPOSED)
def test_transposed_convolution(cuda_runtime, case, precision):
    shape, filters, attributes = TRANSPOSED[case]
    check(cuda_runtime, *convolution(shape, filters, "ConvTranspose", **attributes), precision)


FEW_CHANNELS = {
    "32 to 32": ((2, 32, 250, 195), (32, 32, 3, 3), {"pads": [1] * 4}),
    "24 to 48, unevenly padded": ((3, 24, 150, 161), (48, 24, 3, 3), {"pads": [0, 2, 1, 0]}),
    "8 to 16": ((2, 8, 250, 195), (16, 8, 3, 3), {"bias": False}),
    "80 to 3": ((2, 80, 250, 195), (3, 80, 3, 3), {"pads": [1] * 4}),
    "16 to 21": ((2, 16, 250, 195), (21, 16, 3, 3), {"pads": [1] * 4}),
    "by 2": ((4, 16, 255, 318), (32, 16, 3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
    "by 2, to 8": ((4, 16, 255, 318), (8, 16, 3, 3), {"pads": [0, 0, 1, 1], "strides": [2, 2]}),
    "64 to 64": ((5, 64, 111, 110), (64, 64, 3, 3), {"pads": [1] * 4}),
    "200 to 24": ((1, 200, 120, 250), (24, 200, 3, 3), {"pads": [1] * 4}),
    "by 2, to 56": ((2, 40, 255, 318), (56, 40, 3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
    "1x1 to 2": ((2, 32, 250, 195), (2, 32, 1, 1), {}),
}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", FEW_CHANNELS)
def test_large_pictures_of_few_channels_are_convolved_directly(fresh_runtime, case, precision):
    shape, filters, attributes = FEW_CHANNELS[case]
    model, inputs = convolution(shape, filters, **attributes)
    kernels = check(fresh_runtime, model, inputs, precision)
    if is_hopper(fresh_runtime):
        assert kernels == ["tile:direct" if case == "16 to 21" else "tile:patches"]


@pytest.mark.parametrize("channels", [3, 24, 64])
@pytest.mark.parametrize("tail", ["early", "late", "gate"])
def test_a_direct_convolution_has_the_whole_epilogue(fresh_runtime, channels, tail):
    """The input and the output are slices of one concatenation, and the residual is a third."""
    joins = {
        "early": [node("Add", "c other", "sum"), node("Gelu", "sum", "result")],
        "late": [node("Add", "shifted other", "result")],
        "gate": [node("Mul", "shifted other", "result")],
    }
    affine = [
        node("LeakyRelu", "c", "active"),
        node("Mul", "active scales", "scaled"),
        node("Add", "scaled shifts", "shifted"),
    ]
    nodes = [
        node("Conv", "x first", "a"),
        node("Conv", "x second", "other"),
        node("Conv", "a w b", "c", pads=[1] * 4),
        *(affine if tail != "early" else []),
        *joins[tail],
        node("Concat", "a other result", "all", axis=1),
        node("Conv", "all last", "y"),
    ]
    constants = {
        "first": weights(48, 8, 1, 1),
        "second": weights(channels, 8, 1, 1),
        "w": weights(channels, 48, 3, 3),
        "b": random(channels),
        "scales": random(channels, 1, 1, seed=1),
        "shifts": random(channels, 1, 1, seed=2),
        "last": weights(32, 48 + 2 * channels, 1, 1),
    }
    inputs = {"x": random(2, 8, 125, 197)}
    kernels = check(fresh_runtime, make_model(nodes, inputs, "y", constants), inputs)
    assert channels == 3 or not is_hopper(fresh_runtime) or "tile:patches" in kernels


def test_a_grid_of_very_many_blocks_finishes(cuda_runtime):
    """4,096 tiles in each of 32 groups, before a layer whose weights are worth prefetching. A cache
    line for each of their threads makes 2^32 bytes."""
    inputs = {"x": random(1, 128, 512, 512)}
    nodes = [node("Conv", "x w1", "a", group=32, pads=[1] * 4), node("Conv", "a w2", "y")]
    constants = {"w1": weights(128, 4, 3, 3), "w2": weights(128, 128, 1, 1)}
    check(cuda_runtime, make_model(nodes, inputs, "y", constants), inputs)


def test_a_convolution_that_cudnn_declines_is_still_right(cuda_runtime):
    model, inputs = convolution(
        (1, 8, 4, 5), (8, 8, 3, 3), "ConvTranspose", strides=[2, 2], pads=[0, 2, 1, 0]
    )
    outputs = load(cuda_runtime, model).run(inputs)
    assert_outputs_close(outputs, reference(model, inputs))


def test_weights_that_are_inputs(cuda_runtime):
    inputs = {"x": random(2, 3, 8, 8), "w": weights(8, 3, 3, 3), "b": random(8)}
    check(cuda_runtime, make_model([node("Conv", "x w b", "y")], inputs, "y"), inputs)


def bottleneck(activation, channels=32, side=10):
    """A 1x1 and a 3x3 convolution, each adding a residual that it may overwrite."""
    inputs = {"x": random(2, channels, side, side)}
    constants = {"low": np.float32(0), "high": np.float32(1.5)}
    nodes = []
    for index, size in enumerate([1, 3, 1, 3]):
        constants[f"w{index}"] = weights(channels, channels, size, size)
        constants[f"b{index}"] = random(channels)
        source = f"y{index - 1}" if index > 0 else "x"
        total = f"c{index}"
        nodes.append(node("Conv", f"{source} w{index} b{index}", total, pads=[size // 2] * 4))
        if index >= 2:
            nodes.append(node("Add", f"{total} y{index - 2}", f"s{index}"))
            total = f"s{index}"
        operands = [total, "low", "high"] if activation == "Clip" else [total]
        nodes.append(node(activation, operands, f"y{index}"))
    return make_model(nodes, inputs, "y3", constants), inputs


@pytest.mark.parametrize("precision", PRECISIONS)
def test_residuals_before_and_after_tuning(fresh_runtime, precision):
    kernels = check(fresh_runtime, *bottleneck("Relu"), precision, tunes=True)
    assert len(kernels) == 4


@pytest.mark.parametrize("activation", ["Clip", "LeakyRelu", "Sigmoid", "HardSwish", "Gelu"])
def test_activations_before_and_after_tuning(cuda_runtime, activation):
    check(cuda_runtime, *bottleneck(activation), tunes=True)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_perceptron_before_and_after_tuning(fresh_runtime, precision, approximate):
    inputs = {"x": random(3, 7, 40)}
    # A hidden layer wider than the input would make one merged step of the two, with no tuning.
    constants = {"u": weights(24, 40).T, "a": random(24), "v": weights(40, 24).T, "b": random(40)}
    nodes = [
        node("MatMul", "x u", "p"),
        node("Add", "p a", "q"),
        node("Gelu", "q", "g", approximate=approximate),
        node("MatMul", "g v", "r"),
        node("Add", "r b", "s"),
        node("Add", "s x", "y"),
    ]
    model = make_model(nodes, inputs, "y", constants)
    kernels = check(fresh_runtime, model, inputs, precision, tunes=True)
    assert len(kernels) == 2
    assert not any("+" in name for name in kernels[approximate == "none" :])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 7), (7, 3)),
        ((2, 3, 8, 16), (2, 3, 16, 24)),
        ((2, 3, 8, 16), (16, 8)),
        ((8, 16), (4, 16, 8)),
        ((2, 1, 5, 6), (3, 6, 4)),
        ((9,), (2, 9, 4)),
        ((2, 4, 9), (9,)),
        ((4, 6, 1), (4, 1, 5)),
    ],
)
def test_matmul(cuda_runtime, left, right, precision):
    inputs = {"a": random(*left), "b": random(*right)}
    check(cuda_runtime, make_model([node("MatMul", "a b", "y")], inputs, "y"), inputs, precision)


@pytest.mark.parametrize(
    ("shape", "order", "is_copied"),
    [((3, 16, 8), [0, 2, 1], False), ((8, 3, 16), [1, 0, 2], False), ((8, 16, 3), [2, 0, 1], True)],
)
def test_matmul_reads_transposes_in_place(cuda_runtime, shape, order, is_copied):
    inputs = {"a": random(*shape), "b": random(3, 24, 16)}
    nodes = [
        node("Transpose", "a", "left", perm=order),
        node("Transpose", "b", "right", perm=[0, 2, 1]),
        node("MatMul", "left right", "y"),
    ]
    (kernel,) = check(cuda_runtime, make_model(nodes, inputs, "y"), inputs, "fp32")
    assert kernel.startswith("copy+") == is_copied


def test_matmul_reads_an_unaligned_slice(cuda_runtime):
    inputs = {"a": random(2, 8, 24), "b": random(2, 16, 8)}
    bounds = {"start": [3], "end": [19], "axis": [2]}
    nodes = [node("Slice", "a start end axis", "left"), node("MatMul", "left b", "y")]
    check(cuda_runtime, make_model(nodes, inputs, "y", bounds), inputs)


def test_tuning_is_kept_on_disk_and_survives_damage(cuda_runtime, tmp_path, tuning_log):
    model, inputs = convolution((2, 16, 9, 11), (24, 16, 3, 3))

    def tune_afresh():
        tuning_log.write_text("")
        runtime = snugrt.Runtime(device=cuda_runtime.device.name, cache_dir=tmp_path)
        check(runtime, model, inputs, tunes=True)
        # A plan for host tensors takes up the result in the background, and a new one at once.
        kernels = layer_kernels(load(runtime, model, "fp16"), inputs)
        return kernels, tuning_log.read_text() != ""

    kernels, timed = tune_afresh()
    assert timed
    assert tune_afresh() == (kernels, False)
    (record,) = (tmp_path / "tuning").iterdir()
    content = bytearray(record.read_bytes())
    content[len(content) // 2] ^= 1
    record.write_bytes(content)
    assert tune_afresh()[1]


def test_threads_plan_tune_and_replay_together(fresh_runtime):
    cases = [bottleneck("Relu", side=side) for side in (6, 6, 7, 8)]
    expected = [reference(*case) for case in cases]

    def serve(case, outputs):
        engine = load(fresh_runtime, case[0], "fp16")
        for _ in range(12):
            assert_outputs_close(engine.run(case[1]), outputs, "fp16")

    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(serve, cases, expected))


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_a_new_shape_runs_on_our_tiles(fresh_runtime, precision):
    kernels = check(fresh_runtime, *bottleneck("HardSwish"), precision)
    assert all(name.startswith("tile:") for name in kernels), kernels


def test_tiles_and_libraries_compete(fresh_runtime, tuning_log):
    """On layers large enough to repay a library's launch."""
    check(fresh_runtime, *convolution((16, 256, 28, 28), (256, 256, 3, 3)), tunes=True)
    check(fresh_runtime, *convolution((16, 1024, 28, 28), (1024, 1024, 1, 1)), tunes=True)
    assert all(name in tuning_log.read_text() for name in ("tile:", "cudnn:", "cublaslt:"))


@pytest.mark.parametrize("has_cache", [True, False])
def test_an_engine_file_brings_its_tuning_and_cubins(
    fresh_runtime, tuning_log, tmp_path, has_cache
):
    inputs = {"x": random(2, 64, 14, 14), "z": random(3, 100)}
    constants = {"w": weights(64, 64, 3, 3), "v": weights(32, 64, 1, 1)}
    nodes = [node("Conv", "x w", "c", pads=[1] * 4), node("Conv", "c v", "y")]
    nodes += [node("Sin", "z", "s"), node("Mul", "s z", "u")]
    model = make_model(nodes, inputs, "y u", constants)
    shapes = {name: array.shape for name, array in inputs.items()}
    engine = load(fresh_runtime, model, "fp16")
    engine.tune(shapes)
    engine.save(tmp_path / "tuned.snug")
    contests = tuning_log.read_text()
    assert " us " in contests
    assert list(tmp_path.glob("kernels/*.cubin"))

    empty = tmp_path / "empty"
    options = {"cache_dir": empty} if has_cache else {"cache": False}
    loaded = snugrt.Runtime(fresh_runtime.device.name, **options).load(tmp_path / "tuned.snug")
    loaded.tune(shapes)
    assert_outputs_close(loaded.run(inputs), reference(model, inputs), "fp16")
    assert layer_kernels(loaded, inputs) == layer_kernels(engine, inputs)
    assert tuning_log.read_text() == contests
    # Anything compiled or tuned again would have been stored.
    assert [*empty.glob("kernels/*"), *empty.glob("tuning/*")] == []


@pytest.mark.parametrize(("axis", "is_copied"), [(1, False), (3, True)])
def test_convolutions_write_into_their_concatenation(cuda_runtime, axis, is_copied):
    inputs = {"x": random(2, 32, 9, 10)}
    constants = {"last": weights(8, 64 if axis == 1 else 32, 1, 1)}
    nodes = []
    for size in (1, 3):
        constants |= {f"w{size}": weights(32, 32, size, size), f"b{size}": random(32)}
        nodes.append(node("Conv", f"x w{size} b{size}", f"c{size}", pads=[size // 2] * 4))
        nodes.append(node("Relu", f"c{size}", f"r{size}"))
    nodes += [node("Concat", "r1 r3", "both", axis=axis), node("Conv", "both last", "y")]
    model = make_model(nodes, inputs, "y", constants)
    kernels = check(cuda_runtime, model, inputs, tunes=True)
    assert [name.endswith("+copy") for name in kernels] == [is_copied, is_copied, False]


def test_linear_reads_swapped_rows_in_place(cuda_runtime):
    inputs = {"x": random(3, 5, 16)}
    nodes = [
        node("Transpose", "x", "swapped", perm=[1, 0, 2]),
        node("MatMul", "swapped w", "product"),
        node("Softmax", "product", "y", axis=0),
    ]
    model = make_model(nodes, inputs, "y", {"w": weights(24, 16).T})
    (kernel,) = check(cuda_runtime, model, inputs, "fp32")
    assert "copy" not in kernel
