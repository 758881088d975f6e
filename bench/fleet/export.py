"""Exports the fleet to ONNX, with ONNX Runtime's answers. Models already there are kept."""

import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import Any

import onnx
import torch

from bench.fleet import answers, cases, networks

Axes = dict[int, str]


def interface(name: str, model: Any) -> tuple[dict[str, Any], Axes, dict[str, Axes]]:
    """Example inputs, their varying axes, and each output's. A batch of one would be frozen."""
    if name == cases.BERT:
        axes = {0: "batch", 1: "tokens"}
        request = cases.request((2, 128))
        return {key: torch.from_numpy(it) for key, it in request.items()}, axes, {"logits": axes}
    image = networks.calibration_pictures(2, *cases.usual_shape(name)[2:])
    if name in cases.DETECTORS:
        with torch.no_grad():
            outputs = {key: {0: "detections"} for key in model(image[:1])[0]}
        return {"image": image[:1]}, {2: "height", 3: "width"}, outputs
    is_fixed = name in cases.FIXED_SIZE + cases.FIXED_SIZE_ZOO
    axes = {0: "batch"} if is_fixed else {0: "batch", 2: "height", 3: "width"}
    return {"image": image}, axes, {"logits": axes if name in cases.SEGMENTERS else {0: "batch"}}


def write_model(name: str, path: Path) -> None:
    model = networks.build(name)
    inputs, axes, outputs = interface(name, model)
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            str(partial),
            dynamo=False,
            opset_version=17,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=dict.fromkeys(inputs, axes) | outputs,
        )
    partial.replace(path)


def write_blind_twin(source: Path, path: Path) -> None:
    model = onnx.load(source)
    thresholds = {node.input[1] for node in model.graph.node if node.op_type == "Greater"}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.output[0] in thresholds:
            tensor = node.attribute[0].t
            value = onnx.numpy_helper.to_array(tensor)
            if value.size == 1 and 0 < value.item() < 1:
                tensor.CopyFrom(onnx.numpy_helper.from_array(value + 1))
    onnx.save(model, path)


def export(folder: Path, name: str) -> None:
    torch.set_num_threads(1)
    path = cases.model_path(folder, name)
    if not path.exists():
        write_model(name, path)
    for shape in cases.checked_shapes(name):
        answers.reference(folder, name, shape)
    if name in cases.DETECTORS:
        twin = cases.blind_twin(name)
        if not cases.model_path(folder, twin).exists():
            write_blind_twin(path, cases.model_path(folder, twin))
        if len(answers.reference(folder, twin, cases.BLIND_SHAPE)["scores"]) != 0:
            raise ValueError(f"{twin} detects something")


def main() -> None:
    parser = cases.fleet_parser(__doc__)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        # The slowest models stand last in the fleet.
        list(pool.map(export, repeat(arguments.folder), reversed(arguments.names)))


if __name__ == "__main__":
    main()
