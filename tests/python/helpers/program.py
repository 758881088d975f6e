"""Calls the snug program, which is $SNUG_PROGRAM or build/snug, in a test's own folder."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import make_model, node

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("SNUG_PROGRAM", ROOT / "build" / "snug")).resolve()

# For tests that no device affects: the CPU, unless $SNUG_DEVICES leaves it out.
DEVICES = os.environ.get("SNUG_DEVICES", "").replace(",", " ").split() or ["cpu"]
DEVICE = "cpu" if "cpu" in DEVICES else DEVICES[0]


def environment(given=None):
    """Without the sanitizer that CI preloads into Python. Preloaded into the program, it leaves
    the C library's locale lock in a state on which p11-kit hangs at exit."""
    return {
        key: text
        for key, text in (given or os.environ).items()
        if key != "LD_PRELOAD" or "libasan" not in text
    }


class Program:
    def __init__(self, folder, cache):
        self.folder = folder
        self.cache = cache

    def call(self, *arguments, device=DEVICE, **options):
        """`device` goes before the other options, so that they can override it."""
        words = [str(argument) for argument in arguments]
        if device is not None:
            words[1:1] = ["--device", device]
        options.setdefault("stdout", subprocess.PIPE)
        options["env"] = environment(options.get("env"))
        return subprocess.run(
            [PROGRAM, *words], cwd=self.folder, stderr=subprocess.PIPE, timeout=300, **options
        )

    def __call__(self, *arguments, **options):
        """The standard output of a call that must succeed in silence."""
        result = self.call(*arguments, **options)
        assert (result.returncode, result.stderr.decode()) == (0, "")
        return result.stdout.decode()

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options))

    def fails(self, *arguments, status=1, **options):
        """The one line that a failing call prints."""
        result = self.call(*arguments, **options)
        message = result.stderr.decode()
        assert result.returncode == status, message
        assert message.startswith("snug: ") and message.count("\n") == 1, message
        assert not result.stdout
        return message

    def write(self, name, content):
        (self.folder / name).write_bytes(content)
        return name

    def model(self, *arguments, **options):
        onnx.save(make_model(*arguments, **options), self.folder / "model.onnx")
        return "model.onnx"

    def identity(self, dtype, shape):
        return self.model([node("Identity", "x", "y")], {"x": (dtype, shape)}, "y")

    def array(self, array, name="x.npy"):
        np.save(self.folder / name, array)
        return name

    def echo(self, file, dtype, shape, *flags):
        """The tensor that the program makes of a file, for an input of this type and shape."""
        self("run", self.identity(dtype, shape), "--input", file, "--output-dir", "out", *flags)
        return np.load(self.folder / "out" / "y.npy")


@pytest.fixture
def snug(tmp_path, tmp_path_factory, monkeypatch, open_runtime):
    open_runtime(DEVICE)
    if "SNUG_PROGRAM" not in os.environ and not PROGRAM.exists():
        pytest.skip(f"{PROGRAM} is not built; set $SNUG_PROGRAM to the snug program")
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("SNUG_CACHE_DIR", str(cache))
    return Program(tmp_path, cache)
