"""Quantised copies of a float model, written by ONNX Runtime's quantiser."""

import logging
from collections.abc import Iterable
from pathlib import Path

from onnxruntime import quantization

from bench.fleet.cases import Request

FORMS = ["qdq", "qoperator", "dynamic"]


class Requests:
    """What the quantiser takes for a CalibrationDataReader."""

    def __init__(self, requests: Iterable[Request]) -> None:
        self._requests = iter(requests)

    def get_next(self) -> Request | None:
        return next(self._requests, None)


def quantized(source: Path, form: str, requests: Iterable[Request]) -> Path:
    """The copy beside `source`, which is written unless it is there. QDQ has the defaults, and
    "channels" is QDQ with a scale for each channel of the weights. The other forms have the types
    that ONNX Runtime's kernels for x86 are fastest with."""
    path = source.with_suffix(f".{form}.onnx")
    if path.exists():
        return path
    logging.getLogger().setLevel(logging.ERROR)
    partial = path.with_suffix(".partial.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(source, partial, weight_type=quantization.QuantType.QInt8)
    elif form in ("qdq", "channels"):
        quantization.quantize_static(
            source, partial, Requests(requests), per_channel=form == "channels"
        )
    else:
        quantization.quantize_static(
            source,
            partial,
            Requests(requests),
            quant_format=quantization.QuantFormat.QOperator,
            activation_type=quantization.QuantType.QUInt8,
        )
    return partial.replace(path)
