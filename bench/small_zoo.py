"""The zoo's models at sizes that a processor of two cores answers in a second or two."""

import warnings
from pathlib import Path
from typing import Any

from bench.fleet import cases

SIZES = cases.ZOO | {
    "unet": (256, 256),
    "esrgan": (64, 64),
    "latent_decoder": (16, 16),
    "hrnet_w32": (256, 192),
    "segformer_b2": (256, 256),
    "depth_anything_s": (266, 266),
    "rt_detr_r50": (320, 320),
    "dinov2_b": (224, 224),
    "sam_b": (448, 448),
}


def shrink_sam(model: Any, side: int) -> None:
    """Cuts its tables of positions down to a smaller picture's."""
    patches = side // model.patch_embed.patch_size[0]
    model.patch_embed.img_size = (side, side)
    model.pos_embed.data = model.pos_embed.data[:, :patches, :patches].contiguous()
    for block in model.blocks:
        for table in (block.attn.rel_pos_h, block.attn.rel_pos_w):
            table.data = table.data[: 2 * patches - 1]


def write_model(model: Any, picture: Any, path: Path) -> None:
    """Exports it for the shape of this picture alone."""
    import torch

    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model,
            (picture,),
            str(partial),
            dynamo=False,
            opset_version=17,
            input_names=["image"],
            output_names=["logits"],
        )
    partial.replace(path)


def export(name: str, path: Path) -> None:
    from bench.fleet import networks

    model = networks.build(name)
    if name == "dinov2_b":
        model.set_input_size(SIZES[name])
    if name == "sam_b":
        shrink_sam(model, SIZES[name][0])
    write_model(model, networks.calibration_pictures(1, *SIZES[name]), path)


def model_path(folder: Path, name: str) -> Path:
    """The file for one picture of that size, which is exported unless it is there."""
    path = folder / f"{name}.small.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        export(name, path)
    return path
