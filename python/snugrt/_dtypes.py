"""Maps NumPy's types to the numbers in snug.h."""

from contextlib import suppress
from typing import Any

import numpy as np

from ._errors import Error

NUMBERS_BY_NAME = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}

_DTYPES = {name: np.dtype(name) for name in NUMBERS_BY_NAME if name != "bfloat16"}
with suppress(ImportError):
    import ml_dtypes

    _DTYPES["bfloat16"] = np.dtype(ml_dtypes.bfloat16)

# Types of the other byte order are not among its keys.
NUMBERS = {dtype: NUMBERS_BY_NAME[name] for name, dtype in _DTYPES.items()}


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy's type for one of Snug's."""
    if name not in _DTYPES:
        raise Error(f"NumPy needs the package ml_dtypes to hold {name}", "unsupported")
    return _DTYPES[name]


def item_size(name: str) -> int:
    """Bytes per element, also of a type that NumPy lacks."""
    return 2 if name == "bfloat16" else _DTYPES[name].itemsize
