"""Quantised copies of a float model, written by ONNX Runtime's quantiser."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnxruntime import quantization

from bench.fleet.cases import Request

FORMS = ["qdq", "qoperator", "dynamic"]
UNSIGNED = quantization.QuantType.QUInt8
LAYERS = ["Conv", "Gemm", "MatMul"]

# Without VNNI, ONNX Runtime's kernels saturate on signed weights. Its manual advises unsigned ones.
EXACT: dict[str, Any] = {"per_channel": True, "activation_type": UNSIGNED, "weight_type": UNSIGNED}

# Rounds only the weights and the inputs of layers, which is the least that its quantiser can do.
SPARING = EXACT | {
    "op_types_to_quantize": LAYERS,
    "extra_options": {
        "MatMulConstBOnly": True,
        "OpTypesToExcludeOutputQuantization": LAYERS,
        "CalibStridedMinMax": 1,
    },
}

# The arguments of quantize_static. QOperator has the types that are fastest on x86.
STATIC_SETTINGS: dict[str, dict[str, Any]] = {
    "qdq": {},
    "qoperator": {"quant_format": quantization.QuantFormat.QOperator, "activation_type": UNSIGNED},
    "channels": {"per_channel": True},
    "unsigned": EXACT,
    "layers": SPARING,
    "percentile": SPARING | {"calibrate_method": quantization.CalibrationMethod.Percentile},
}


class Requests:
    """What the quantiser takes for a CalibrationDataReader."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._requests = requests
        self.set_range(0, len(requests))

    def __len__(self) -> int:
        return len(self._requests)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._next = iter(self._requests[start_index:end_index])

    def get_next(self) -> Request | None:
        return next(self._next, None)


def quantized(source: Path, form: str, requests: Sequence[Request]) -> Path:
    """The copy beside `source`, which is written unless it is there. The form is "dynamic" or one
    of STATIC_SETTINGS."""
    path = source.with_suffix(f".{form}.onnx")
    if path.exists():
        return path
    logging.getLogger().setLevel(logging.ERROR)
    partial = path.with_suffix(".partial.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(source, partial, weight_type=quantization.QuantType.QInt8)
    else:
        with contextlib.redirect_stdout(None):
            quantization.quantize_static(
                source, partial, Requests(requests), **STATIC_SETTINGS[form]
            )
    return partial.replace(path)
