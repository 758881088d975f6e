"""The fleet's models and their requests."""

import argparse
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Array = NDArray[Any]
Request = dict[str, Array]

MIB = 1 << 20

ANY_SIZE = """resnet18 resnet34 resnet50 resnet101 resnet152 resnext50_32x4d wide_resnet50_2
densenet121 densenet169 googlenet inception_v3 squeezenet1_1 mobilenet_v2 mobilenet_v3_small
mobilenet_v3_large mnasnet1_0 shufflenet_v2_x1_0 shufflenet_v2_x2_0 efficientnet_b0
efficientnet_b2 efficientnet_b4 efficientnet_v2_s regnet_x_400mf regnet_x_3_2gf regnet_y_800mf
regnet_y_3_2gf convnext_tiny convnext_small""".split()
FIXED_SIZE = "vgg11 vit_b_16 vit_b_32 swin_t".split()
SEGMENTERS = """fcn_resnet50 deeplabv3_resnet50 deeplabv3_mobilenet_v3_large
lraspp_mobilenet_v3_large""".split()
DETECTORS = """ssdlite320_mobilenet_v3_large retinanet_resnet50_fpn
fasterrcnn_mobilenet_v3_large_fpn maskrcnn_resnet50_fpn""".split()
FLEET = ANY_SIZE + FIXED_SIZE + SEGMENTERS + DETECTORS

# Not of the fleet: the speed benchmark's one text model.
BERT = "bert_base"

# Nor are these, of zoo.py: each one's usual height and width, and those for which they are fixed.
ZOO = {
    "yolo_s": (640, 640),
    "unet": (1024, 1024),
    "esrgan": (256, 256),
    "latent_decoder": (64, 64),
    "hrnet_w32": (384, 288),
    "segformer_b2": (512, 512),
    "depth_anything_s": (518, 518),
    "rt_detr_r50": (640, 640),
    "dinov2_b": (518, 518),
    "clip_l14": (224, 224),
    "sam_b": (1024, 1024),
    "swin_b": (384, 384),
}
FIXED_SIZE_ZOO = "depth_anything_s rt_detr_r50 dinov2_b clip_l14 sam_b swin_b".split()
MODELS = [*FLEET, BERT, *ZOO]

# Detectors scale pictures up, and a narrow one stays cheap.
BLIND_SHAPE = (1, 3, 64, 640)


def usual_shape(name: str) -> Shape:
    if name == BERT:
        return (1, 128)
    if name in ZOO:
        return (1, 3, *ZOO[name])
    if name in DETECTORS:
        return (1, 3, 480, 640)
    return (1, 3, 512, 512) if name in SEGMENTERS else (1, 3, 224, 224)


def large_shape(name: str) -> Shape:
    """The rare request that a worst-case reservation is sized for."""
    if name in FIXED_SIZE:
        return (32, 3, 224, 224)
    if name in DETECTORS:
        return (1, 3, 1080, 1920)
    return (4, 3, 1080, 1920) if name in SEGMENTERS else (8, 3, 1024, 1024)


def checked_shapes(name: str) -> list[Shape]:
    """The shapes at which answers are compared: the usual one, batch 3 and odd sizes."""
    if name == BERT:
        return [usual_shape(name), (3, 37), (2, 130)]
    if name in ZOO:
        return [usual_shape(name)] + ([] if name in FIXED_SIZE_ZOO else [(3, 3, 64, 96)])
    if name in FIXED_SIZE:
        return [usual_shape(name), (3, 3, 224, 224), (2, 3, 224, 224)]
    if name in DETECTORS:
        return [usual_shape(name), (1, 3, 333, 331), (1, 3, 257, 183)]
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


def request(shape: Shape) -> Request:
    """Pictures, or for a shape of two axes BERT's tokens, of which the last few are padding."""
    if len(shape) == 4:
        return {"image": pictures(shape)}
    mask = np.ones(shape, np.int64)
    mask[:, -5:] = 0
    return {
        "input_ids": np.random.default_rng(shape).integers(1000, 30000, shape),
        "attention_mask": mask,
    }


@cache
def equal_rows(shape: Shape) -> Request:
    """A batch that repeats one row, so that one row of reference checks it all."""
    row = request((1, *shape[1:]))
    return {name: np.repeat(array, shape[0], axis=0) for name, array in row.items()}


def blind_twin(name: str) -> str:
    """The name of a detector's copy whose threshold no score can pass."""
    return f"{name}.blind"


def model_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.onnx"


def _fleet_name(text: str) -> str:
    if text not in MODELS:
        raise argparse.ArgumentTypeError(f"'{text}' is not one of {', '.join(MODELS)}")
    return text


def fleet_parser(description: str | None, names: list[str] = FLEET) -> argparse.ArgumentParser:
    """A parser of the models' folder and, as `names`, a choice among them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    parser.add_argument(
        "names", nargs="*", type=_fleet_name, default=names, help=f"default: {len(names)} models"
    )
    return parser
