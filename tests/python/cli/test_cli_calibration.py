"""Calibration from the program."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from calibrated import classifier
from program import snug as snug


@pytest.fixture
def pictures(snug, open_runtime):
    """The flags that calibrate the classifier with a folder of pictures."""
    open_runtime("test")
    snug.write("model.onnx", classifier()[1])
    (snug.folder / "data").mkdir()
    for index in range(3):
        pixels = np.random.default_rng(index).integers(0, 256, (20, 16, 3), np.uint8)
        Image.fromarray(pixels).save(snug.folder / "data" / f"{index}.png")
    snug.write("data/notes.txt", b"no request")
    return ["model.onnx", "--calibrate", "data", "--size", "8x8", "--mean", "0.5"]


def test_the_program_builds_and_ranks(snug, pictures):
    built = snug("build", *pictures, "--precision", "int8", "-o", "a.snug", device="test")
    assert re.search(r"calibration +3 requests; 5 of 5 layers quantised; 0\.0\d+ from fp32", built)
    assert re.search(r"loses most +0\.0\d+ \w+", snug("check", "a.snug", device="test"))
    result = snug.call("check", "a.snug", "--json", "--tolerance", "1e-4", device="test")
    found = json.loads(result.stdout)
    assert (result.returncode, found["precision"]) == (1, "int8")
    assert len(found["calibration"]["layers"]) == 5 and not found["comparison"]["agrees"]


def test_a_request_may_be_a_folder(snug, pictures):
    (snug.folder / "more" / "first").mkdir(parents=True)
    flags = "build", "model.onnx", "--precision", "fp8", "--calibrate", "more", "-o", "a.snug"
    assert "expected a file named after input 'input0'" in snug.fails(*flags, device="test")
    snug.array(np.ones((1, 3, 5, 5), np.float32), "more/first/input0.npy")
    assert "1 request;" in snug(*flags, device="test")


@pytest.mark.parametrize("flag", ["--int8", "--fp8"])
def test_exec_calibrates_with_noise_and_says_so(snug, pictures, flag):
    flags = "--onnx=model.onnx", "--shapes=input0:1x3x8x8", "--buildOnly", "--fp16", flag
    result = snug.call("exec", *flags, device="test")
    assert f"test, {flag[2:]}: " in result.stdout.decode()
    assert "warning: calibrating with noise" in result.stderr.decode()


def test_bad_folders(snug, pictures):
    build = "build", "model.onnx", "--precision", "int8", "-o", "a.snug"
    (snug.folder / "empty").mkdir()
    assert "needs calibration data" in snug.fails(*build)
    assert "'empty' has nothing to calibrate with" in snug.fails(*build, "--calibrate", "empty")
    assert "cannot read the folder 'gone'" in snug.fails(*build, "--calibrate", "gone")
    snug.array(np.full((1, 3, 5, 5), np.nan, np.float32), "data/5.npy")
    assert re.search(
        "request 3: .* NaN .* is data/5.npy", snug.fails(*build, "--calibrate", "data")
    )
    (snug.folder / "data" / "5.npy").unlink()
    snug.write("data/9.png", b"\x89PNG\r\n\x1a\nbroken")
    assert "data/9.png: " in snug.fails(*build, "--calibrate", "data")
    assert not (snug.folder / "a.snug").exists()
