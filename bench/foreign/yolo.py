"""Ultralytics' detectors with seeded weights, exported by Ultralytics itself."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import torch

from bench.fleet import networks

SIDE = 320


def import_ultralytics() -> Any:
    """Without these settings it installs packages, reports its use and keeps files at home."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())
    import ultralytics

    return ultralytics


def scenes() -> torch.Tensor:
    """What the models are calibrated on. On other pictures their scores saturate and tie."""
    torch.manual_seed(1)
    return (255 * networks.calibration_pictures(3, SIDE, SIDE)).byte()


def spread_scores(layer: Any, _: Any, logits: Any) -> None:
    """Rescales a last layer, so that a few scores pass the usual threshold and none saturates."""
    sums = logits - layer.bias[:, None, None]
    spread = sums.std((0, 2, 3))
    layer.weight /= spread[:, None, None, None]
    layer.bias.copy_(-4.5 - sums.mean((0, 2, 3)) / spread)


def export(name: str, folder: Path, **options: object) -> Path:
    """`name` is that of a configuration, such as yolo11n. `options` go to Ultralytics' exporter."""
    torch.manual_seed(0)
    detector = import_ultralytics().YOLO(f"{name}.yaml")
    network = detector.model.eval()
    norms = [part for part in network.modules() if isinstance(part, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.weight.data.uniform_(0.2, 0.4)
        norm.bias.data.uniform_(0.1, 0.4)
        norm.momentum = 1.0
        norm.train()
    hooks = [
        part.register_forward_hook(spread_scores)
        for key, part in network.model[-1].named_modules()
        if re.fullmatch(r"\w*cv3\.\d\.2", key)
    ]
    with torch.no_grad():
        network(scenes() / 255)
    for hook in hooks:
        hook.remove()
    network.eval().pt_path = str(folder / f"{name}.pt")
    return Path(detector.export(format="onnx", imgsz=SIDE, simplify=False, opset=17, **options))
