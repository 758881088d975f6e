"""ONNX Runtime's answers to the fleet's requests, and how far another answer is from them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bench.fleet import cases
from bench.fleet.cases import Array

Answer = Mapping[str, Array]

# Relative L2 distance from ONNX Runtime in fp32.
TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 1.5e-2, "bf16": 1e-1}


def reference(folder: Path, name: str, shape: cases.Shape) -> Answer:
    """The answer to `cases.request(shape)`, which is kept beside the model."""
    model = cases.model_path(folder, name)
    path = folder / f"{name}.{'x'.join(map(str, shape))}.npz"
    if not path.exists() or path.stat().st_mtime < model.stat().st_mtime:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = min(4, len(os.sched_getaffinity(0)))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        outputs = session.run(None, cases.request(shape))
        names = [output.name for output in session.get_outputs()]
        if names == ["logits"] and not outputs[0].any():
            raise ValueError(f"{name} answers only zeros, which would check nothing")
        partial = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, **dict(zip(names, outputs, strict=True)))
        partial.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)


def on_host(outputs: Mapping[str, Any]) -> Answer:
    return {
        name: array if isinstance(array, np.ndarray) else array.numpy()
        for name, array in outputs.items()
    }


def relative_l2(actual: Array, expected: Array) -> float:
    """Infinite for another shape or a NaN."""
    if actual.shape != expected.shape:
        return float("inf")
    value = float(np.linalg.norm(actual - expected)) / max(float(np.linalg.norm(expected)), 1e-30)
    return value if np.isfinite(value) else float("inf")


def _overlaps(actual: Answer, expected: Answer) -> Array:
    """Intersection over union of each expected box with each found one; zero across labels."""
    wanted, found = expected["boxes"][:, None].astype(float), actual["boxes"][None].astype(float)
    low, high = np.maximum(wanted, found)[..., :2], np.minimum(wanted, found)[..., 2:]
    shared = np.maximum(high - low, 0).prod(-1)
    areas = (wanted[..., 2:] - wanted[..., :2]).prod(-1) + (found[..., 2:] - found[..., :2]).prod(
        -1
    )
    same_label = expected["labels"][:, None] == actual["labels"][None]
    overlaps: Array = same_label * shared / np.maximum(areas - shared, 1e-30)
    return overlaps


def recall(actual: Answer, expected: Answer) -> float:
    """The share of the expected detections that a found one overlaps by half or more."""
    return float((_overlaps(actual, expected).max(1, initial=0) >= 0.5).mean())


def _in_expected_order(actual: Answer, expected: Answer) -> Answer:
    """Detections whose scores all but tie may come in either order."""
    if not 0 < len(actual["scores"]) == len(expected["scores"]):
        return actual
    costs = np.abs(expected["boxes"][:, None] - actual["boxes"][None]).sum(-1)
    costs += np.abs(expected["scores"][:, None] - actual["scores"][None])
    costs += expected["labels"][:, None] != actual["labels"][None]
    return {name: array[costs.argmin(1)] for name, array in actual.items()}


def distance(actual: Answer, expected: Answer, precision: str) -> float:
    """The largest relative L2 over the outputs.

    Below fp32, rounding changes which of an untrained detector's near-equal candidates survive, so
    there only the ranked scores are compared, as far as both lists go.
    """
    if "boxes" in expected and precision != "fp32":
        count = max(min(len(actual["scores"]), len(expected["scores"])), 1)
        return relative_l2(actual["scores"][:count], expected["scores"][:count])
    if "boxes" in expected:
        actual = _in_expected_order(actual, expected)
    return max(relative_l2(actual[name], expected[name]) for name in expected)


def require_close(what: str, actual: Answer, expected: Answer, precision: str) -> None:
    found = distance(actual, expected, precision)
    if found > TOLERANCES[precision]:
        raise ValueError(f"{what}: the answer is wrong, at a relative L2 of {found:.3g}")
