"""Runs other people's programs on Snug, and compares their results with those on ONNX Runtime.

Ultralytics and RapidOCR get snugrt.InferenceSession in place of ONNX Runtime's, and nothing else.
Ultralytics' Triton client also calls `snug serve`, over HTTP and gRPC.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import onnxruntime

import snugrt
from bench.fleet.cases import Array
from bench.foreign import yolo
from bench.serve import client, server

DETECTORS = {
    "yolov8n": ("detect", {}),
    "yolo11n-seg": ("segment", {"dynamic": True}),
    "yolo11n": ("detect", {"nms": True}),
    "yolo26n": ("detect", {}),
}
PIXEL_TOLERANCE = 0.05
SCORE_TOLERANCE = 1e-3


def on_both(owner: object, program: Callable[[], Any]) -> tuple[Any, Any]:
    """The program's results as it is, and with InferenceSession swapped in the module `owner`."""
    expected = program()
    with mock.patch.object(owner, "InferenceSession", wraps=snugrt.InferenceSession) as swapped:
        found = program()
    if not swapped.called:
        raise ValueError("the program never made a session of Snug's")
    return expected, found


def detect(source: Path | str, task: str, pictures: list[Array]) -> list[Any]:
    detector = yolo.import_ultralytics().YOLO(str(source), task=task)
    return [detector(picture, device="cpu")[0] for picture in pictures]


def in_order_of(expected: Array, found: Array) -> Array:
    """Detections whose scores all but tie may come in either order."""
    order: Array = np.abs(expected[:, None] - found[None]).sum(-1).argmin(1)
    return order


def compare_detections(what: str, expected: list[Any], found: list[Any]) -> None:
    for theirs, ours in zip(expected, found, strict=True):
        wanted, rows = theirs.boxes.data.numpy(), ours.boxes.data.numpy()
        np.testing.assert_equal((rows.shape, ours.names), (wanted.shape, theirs.names), what)
        if len(wanted) > 0:
            order = in_order_of(wanted, rows)
            np.testing.assert_allclose(rows[order, :4], wanted[:, :4], 0, PIXEL_TOLERANCE)
            np.testing.assert_allclose(rows[order, 4:], wanted[:, 4:], 0, SCORE_TOLERANCE)
            if theirs.masks is not None:
                differing = ours.masks.data.numpy()[order] != theirs.masks.data.numpy()
                np.testing.assert_array_less(differing.mean(), 1e-4)
    if (count := sum(len(each.boxes) for each in expected)) == 0:
        raise ValueError(f"{what}: there is no detection to compare")
    print(f"{what:48}the same {count} detections", flush=True)


def triton_config(path: Path) -> str:
    """Ultralytics' client reads the task and the names of the classes from this parameter."""
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    text = repr(metadata).replace("\\", "\\\\").replace('"', '\\"')
    return f'parameters {{ key: "metadata" value {{ string_value: "{text}" }} }}'


def check_ultralytics(arguments: argparse.Namespace, name: str, folder: Path) -> None:
    task, options = DETECTORS[name]
    path = yolo.export(name, folder, **options)
    pictures = list(yolo.scenes().flip(1).permute(0, 2, 3, 1).contiguous().numpy())  # in BGR
    expected, found = on_both(onnxruntime, lambda: detect(path, task, pictures))
    compare_detections(f"Ultralytics {name}, InferenceSession", expected, found)
    with server.empty_repository() as repository:
        server.add_model(repository, "yolo", path, triton_config(path))
        with server.Server(arguments, repository) as running:
            for scheme, port in {"http": running.port, "grpc": running.grpc_port}.items():
                found = detect(f"{scheme}://{client.HOST}:{port}/yolo", task, pictures)
                compare_detections(f"Ultralytics {name}, snug serve over {scheme}", expected, found)


def check_rapidocr(pictures: list[Path]) -> None:
    import rapidocr
    from rapidocr.inference_engine.onnxruntime import main as sessions

    # The models that come in its package, so that it downloads none.
    models = Path(rapidocr.__file__).with_name("models")
    settings = {"Global.log_level": "error"} | {
        f"{stage}.model_path": str(next(models.glob(f"*_{stage.lower()}_*.onnx")))
        for stage in ("Det", "Cls", "Rec")
    }

    def read() -> list[Any]:
        reader = rapidocr.RapidOCR(params=settings)
        return [reader(picture) for picture in pictures]

    count = 0
    for theirs, ours in zip(*on_both(sessions, read), strict=True):
        np.testing.assert_equal(ours.txts, theirs.txts)
        if theirs.txts:
            np.testing.assert_allclose(ours.boxes, theirs.boxes, 0, PIXEL_TOLERANCE)
            np.testing.assert_allclose(ours.scores, theirs.scores, 0, SCORE_TOLERANCE)
            count += len(theirs.txts)
    if count == 0:
        raise ValueError("the pictures hold no text to compare")
    print(f"{'RapidOCR, InferenceSession':48}the same {count} lines of text")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, nargs="+", help="of text, for RapidOCR")
    server.add_options(parser, "cpu")
    arguments = parser.parse_args()
    check_rapidocr(arguments.pictures)
    with tempfile.TemporaryDirectory() as folder:
        for name in DETECTORS:
            check_ultralytics(arguments, name, Path(folder))


if __name__ == "__main__":
    main()
