"""The fleet's models, their requests, and ONNX Runtime's answers to them."""

import argparse
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, int, int, int]
Array = NDArray[Any]

MIB = 1 << 20

# Relative L2 distance from ONNX Runtime in fp32.
TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 1.5e-2, "bf16": 1e-1}

ANY_SIZE = """resnet18 resnet34 resnet50 resnet101 resnet152 resnext50_32x4d wide_resnet50_2
densenet121 densenet169 googlenet inception_v3 squeezenet1_1 mobilenet_v2 mobilenet_v3_small
mobilenet_v3_large mnasnet1_0 shufflenet_v2_x1_0 shufflenet_v2_x2_0 efficientnet_b0
efficientnet_b2 efficientnet_b4 efficientnet_v2_s regnet_x_400mf regnet_x_3_2gf regnet_y_800mf
regnet_y_3_2gf convnext_tiny convnext_small""".split()
FIXED_SIZE = "vgg11 vit_b_16 vit_b_32 swin_t".split()
SEGMENTERS = """fcn_resnet50 deeplabv3_resnet50 deeplabv3_mobilenet_v3_large
lraspp_mobilenet_v3_large""".split()
FLEET = ANY_SIZE + FIXED_SIZE + SEGMENTERS


def usual_shape(name: str) -> Shape:
    return (1, 3, 512, 512) if name in SEGMENTERS else (1, 3, 224, 224)


def large_shape(name: str) -> Shape:
    """The rare request that a worst-case reservation is sized for."""
    if name in FIXED_SIZE:
        return (32, 3, 224, 224)
    return (4, 3, 1080, 1920) if name in SEGMENTERS else (8, 3, 1024, 1024)


def checked_shapes(name: str) -> list[Shape]:
    """The shapes at which answers are compared: the usual one, batch 3 and odd sizes."""
    if name in FIXED_SIZE:
        return [usual_shape(name), (3, 3, 224, 224), (2, 3, 224, 224)]
    return [usual_shape(name), (3, 3, 97, 131), (1, 3, 257, 183)]


def _stretcher(size: int, points: int) -> Array:
    """The matrix that interpolates `points` samples linearly to `size`."""
    distances = np.linspace(0, points - 1, size)[:, None] - np.arange(points)
    weights: Array = np.maximum(0, 1 - np.abs(distances)).astype(np.float32)
    return weights


def pictures(shape: Shape) -> Array:
    """Random pictures in [0, 1] with structure at several scales. The shape is the seed."""
    batch, channels, height, width = shape
    generator = np.random.default_rng(shape)
    scales = (2, 8, 32, 128)
    total = np.zeros(shape, np.float32)
    for points in scales:
        grid = generator.random((batch, channels, points, points), np.float32)
        total += _stretcher(height, points) @ grid @ _stretcher(width, points).T
    total /= len(scales)
    return total


@cache
def equal_rows(shape: Shape) -> Array:
    """A batch that repeats one picture, so that one row of reference checks it all."""
    return np.repeat(pictures((1, *shape[1:])), shape[0], axis=0)


def model_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.onnx"


def reference(folder: Path, name: str, shape: Shape) -> Array:
    """ONNX Runtime's answer to `pictures(shape)`, which is kept beside the model."""
    model = model_path(folder, name)
    path = folder / f"{name}.{'x'.join(map(str, shape))}.npy"
    if not path.exists() or path.stat().st_mtime < model.stat().st_mtime:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, session.run(None, {"image": pictures(shape)})[0])
        partial.replace(path)
    answer: Array = np.load(path)
    return answer


def distance(actual: Array, expected: Array) -> float:
    """Relative L2; infinite for another shape or a NaN."""
    if actual.shape != expected.shape:
        return float("inf")
    value = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return value if np.isfinite(value) else float("inf")


def require_close(what: str, actual: Array, expected: Array, precision: str) -> None:
    found = distance(actual, expected)
    if found > TOLERANCES[precision]:
        raise ValueError(f"{what}: the answer is wrong, at a relative L2 of {found:.3g}")


def _fleet_name(text: str) -> str:
    if text not in FLEET:
        raise argparse.ArgumentTypeError(f"'{text}' is not one of {', '.join(FLEET)}")
    return text


def fleet_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser of the models' folder and, as `names`, a choice among them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    parser.add_argument("names", nargs="*", type=_fleet_name, default=FLEET, help="default: all")
    return parser
