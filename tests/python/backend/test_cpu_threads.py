"""The CPU's kernels on several threads, through the program, so that CI can run them under TSan."""

import numpy as np
import onnx

from program import snug as snug
from support import assert_close, ints, make_model, node, random, reference


def network():
    """Each layer is large enough to be shared among three threads."""
    nodes = [
        node("Conv", "x stem", "a", pads=[1] * 4),
        node("Conv", "a dense", "b", pads=[1] * 4),
        node("Conv", "b depthwise", "c", pads=[1] * 4, group=32),
        node("InstanceNormalization", "c scale scale", "d"),
        node("MaxPool", "d", "e", kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", "e up", "f", strides=[2, 2]),
        node("Resize", ["e", "", "", "size"], "g", mode="linear"),
        node("Concat", "f g", "h", axis=1),
        node("Erf", "h", "i"),
        node("Pad", "i pads", "j", mode="reflect"),
        node("ReduceMean", "j", "mean", axes=[2, 3]),
        node("Sub", "j mean", "k"),
        node("Reshape", "k tokens", "l"),
        node("LayerNormalization", "l wide", "m"),
        node("Transpose", "m", "t", perm=[0, 2, 1]),
        node("MatMul", "m t", "s"),
        node("Softmax", "s", "p"),
        node("MatMul", "p m", "v"),
        node("CumSum", "v last", "w"),
        node("TopK", "w count", "y order"),
    ]
    constants = {
        "stem": random(32, 3, 3, 3),
        "dense": random(32, 32, 3, 3),
        "depthwise": random(32, 1, 3, 3),
        "scale": random(32),
        "up": random(32, 32, 2, 2) / 8,
        "size": ints(1, 32, 62, 62),
        "pads": ints(0, 0, 1, 1, 0, 0, 1, 1),
        "tokens": ints(16, 256, 64),
        "wide": random(64) / 4,
        "last": np.int64(2),
        "count": ints(8),
    }
    return make_model(nodes, {"x": (np.float32, [1, 3, 62, 62])}, ["y"], constants, opset=17)


def test_threads_give_the_right_answer_each_time(snug, cpu_runtime):
    model, picture = network(), random(1, 3, 62, 62)
    onnx.save(model, snug.folder / "model.onnx")
    flags = ["--input", snug.array(picture), "--threads", 3]
    answers = []
    for folder in ("first", "second"):
        snug("run", "model.onnx", *flags, "--output-dir", folder, device="cpu")
        answers.append(np.load(snug.folder / folder / "y.npy"))
    assert_close(answers[0], reference(model, {"x": picture})["y"])
    np.testing.assert_array_equal(*answers)
