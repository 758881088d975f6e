"""Scatters of whole slices, as detectors use them to join the regions of several levels."""

import numpy as np
import pytest

import snugrt
from support import check_model, check_node, load, make_model, node, random


def two_scatters(rows, slice_shape, dtype, channels_last=False):
    """The second scatter can work in place. Some rows are named more than once."""
    height, width, depth = slice_shape
    shape = (height, width, depth) if channels_last else (depth, height, width)
    inputs = {
        "data": random(50, depth, height, width, dtype=dtype),
        "rows": random(rows, 1, 1, 1, dtype=np.int64) * 5,
        "given": random(rows, *shape, dtype=dtype),
    }
    nodes = [
        node("Transpose", "given", "updates", perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        node("Shape", "updates", "shape"),
        node("Expand", "rows shape", "first"),
        node("ScatterElements", "data first updates", "half"),
        node("Neg", "rows", "other_rows"),
        node("Expand", "other_rows shape", "second"),
        node("ScatterElements", "half second updates", "whole"),
        node("Flatten", "whole", "y"),
    ]
    return make_model(nodes, inputs, "y"), inputs


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("rows", "slice_shape", "dtype"),
    [
        (1, (4, 4, 64), np.float32),
        (5, (3, 3, 2), np.float32),
        (40, (3, 3, 7), np.uint8),
        (40, (2, 3, 6), np.float16),
        (300, (2, 2, 16), np.int64),
    ],
)
def test_expanded_indices(runtime, rows, slice_shape, dtype, channels_last):
    check_model(runtime, *two_scatters(rows, slice_shape, dtype, channels_last), tolerance=0)


@pytest.mark.parametrize("width", [3, 1026])
def test_tuples_that_name_slices(runtime, width):
    tuples = np.stack(np.unravel_index(np.arange(0, 70, 2), (7, 10)), -1)
    arguments = [random(7, 10, width), tuples, random(35, width)]
    check_node(runtime, "ScatterND", arguments, tolerance=0)


def test_a_slice_out_of_range(runtime):
    model, inputs = two_scatters(40, (2, 2, 8), np.float32)
    inputs["rows"][17] = 50
    with pytest.raises(snugrt.Error, match="out of range"):
        load(runtime, model).run(inputs)
