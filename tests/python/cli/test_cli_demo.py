"""The demo: a trained model from the Hugging Face hub names a real photograph."""

import re
import subprocess
import sys

import pytest

from program import DEVICE, PROGRAM, ROOT
from program import snug as snug

UNREACHABLE = "from the Hugging Face hub. Check the network"


def demo(snug, *python_flags, program=PROGRAM):
    for package in ["huggingface_hub", "safetensors", "skimage"]:
        pytest.importorskip(package)
    script = [ROOT / "examples" / "demo.py", "--snug", program, "--folder", snug.folder]
    script += ["--device", DEVICE, "--repeat", "1"]
    return subprocess.run([sys.executable, *python_flags, *script], capture_output=True, text=True)


def test_the_photograph_is_named_at_two_sizes(snug):
    first = demo(snug)
    if UNREACHABLE in first.stderr:
        pytest.skip(first.stderr)
    assert first.returncode == 0, first.stderr
    assert re.findall(r"float32 1x3x(\w+)", first.stdout) == ["224x224", "320x480"]
    assert re.findall(r"\n\n *[\d.]+% +\d+ +(.*)", first.stdout) == ["espresso"] * 2

    without_packages = demo(snug, "-S", program="true")
    assert without_packages.returncode == 0, without_packages.stderr


def test_an_unreachable_hub_is_explained(snug, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(snug.folder / "hub"))
    result = demo(snug)
    assert result.returncode == 1
    assert UNREACHABLE in result.stderr and "Traceback" not in result.stderr
