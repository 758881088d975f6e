"""The libraries of custom operators that tests load, and models that use them."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from program import PROGRAM, ROOT
from support import make_model, node

ROWS = {"x": (np.float32, ["n", "m"])}


@pytest.fixture(scope="module")
def example_library():
    path = Path(
        os.environ.get("SNUG_EXAMPLE_OPERATORS", PROGRAM.parent / "libexample_operators.so")
    )
    if not path.exists():
        pytest.skip(f"{path} is not built; set $SNUG_EXAMPLE_OPERATORS to the example's library")
    return path


def average(source="x", result="y", **attributes):
    return node("MovingAverage", source, result, domain="example", **attributes)


def averaged(x, window):
    return np.lib.stride_tricks.sliding_window_view(x, window, -1).mean(-1)


def compile_awkward(path, *macros):
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    source = Path(__file__).with_name("awkward_operators.c")
    options = ["-shared", "-fPIC", f"-I{ROOT / 'include'}", *(f"-D{each}" for each in macros)]
    subprocess.run(["cc", *options, source, "-o", path], check=True)
    return path


def tally(inputs="x", results="t", outputs="t", op="Tally", **attributes):
    return make_model([node(op, inputs, results, domain="awkward", **attributes)], ROWS, outputs)
