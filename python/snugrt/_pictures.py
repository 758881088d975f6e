"""Resizes and normalises arrays of pixels for a model's input, on the model's device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _dtypes, _native
from ._engine import Engine
from ._errors import Error
from ._tensors import DeviceArray

_Option = str | float | Sequence[float]


class Picture(NamedTuple):
    """A place in `tensor` is the place in the pixels times `scale`, plus `offset`, as (x, y)."""

    tensor: DeviceArray
    scale: tuple[float, float]
    offset: tuple[float, float]


def _spell(name: str, value: _Option) -> str:
    if isinstance(value, str):
        return f"{name}={value}"
    return f"{name}={('x' if name == 'size' else ',').join(map(str, np.ravel(value)))}"


class Preprocessor:
    """Makes one input of an engine out of pictures, as `snug run` does. Any thread may call it."""

    def __init__(self, engine: Engine, input: str | None = None, **options: _Option) -> None:
        """`input` may be left out if there is only one.

        The options are the picture flags of `snug run`: size, as (height, width) or one number,
        fit, pad, filter, layout, channels, scale, mean and std.
        """
        names = [port.name for port in engine.inputs]
        if input not in names and (input is not None or len(names) != 1):
            raise Error(f"the input is {input!r}: expected one of {names}")
        index = 0 if input is None else names.index(input)
        text = " ".join(_spell(name, value) for name, value in options.items())
        self._place = engine._model.place
        self._dtype = engine.inputs[index].dtype
        self._handle = _native.picture_open(self._place.handle, engine._handle, index, text)

    def __call__(self, pixels: ArrayLike) -> Picture:
        """Takes uint8 or uint16 of shape [height, width, 3], in RGB order, or a Pillow image.

        One channel, or none, is grey. A fourth is alpha, and is dropped.
        """
        if hasattr(pixels, "getbands") and getattr(pixels, "mode", "") != "I;16":
            pixels = pixels.convert("RGB")  # type: ignore[union-attr]
        given = np.asarray(pixels)
        array = given[..., None] if given.ndim == 2 else given
        is_samples = array.dtype.kind == "u" and array.itemsize <= 2
        if not is_samples or array.ndim != 3 or array.shape[2] not in (1, 3, 4):
            raise Error(
                f"the pixels are {given.dtype} {given.shape}: expected uint8 or uint16 of shape "
                "(height, width, 3)"
            )
        height, width, _ = array.shape
        shape, scale, offset = _native.picture_plan(self._handle, height, width)
        colours = np.broadcast_to(array[..., :3], (height, width, 3))
        dense = np.ascontiguousarray(colours, array.dtype.newbyteorder("="))
        size = math.prod(shape) * _dtypes.item_size(self._dtype)
        block = _native.runtime_allocate(self._place.handle, size, 0)
        # The block is ready for the default stream, and the work runs on one of the runtime's.
        _native.runtime_synchronize(self._place.handle, 0)
        source = (dense.ctypes.data, height, width, dense.itemsize)
        _native.picture_fill(self._handle, *source, block.address)
        tensor = DeviceArray(self._place, block, block.address, self._dtype, shape, None)
        return Picture(tensor, scale, offset)
