"""Saving and loading .snug files, also damaged ones and those of the first format version."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import snugrt
from support import make_model, node

# What `save_sample` wrote in format version 1. Later releases must go on reading it.
VERSION_1 = Path(__file__).parents[1] / "data" / "version_1.snug"

WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3)
PROFILES = [{"x": ((1, 4), (2, 4), (8, 4))}]
X = np.float32([[1, 0, -1, 2], [0, 3, 0, 1]])


def load_sample(runtime, folder):
    model = make_model(
        [node("MatMul", "x w", "y")], {"x": (np.float32, ["n", 4])}, "y", {"w": WEIGHTS}
    )
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, location="weights")
    return runtime.load(path, precision="fp16", profiles=PROFILES)


def save_sample(runtime, folder):
    load_sample(runtime, folder).save(folder / "sample.snug")
    (folder / "model.onnx").unlink()
    (folder / "weights").unlink()
    return folder / "sample.snug"


def assert_is_sample(runtime, source):
    engine = runtime.load(source)
    np.testing.assert_array_equal(engine.run({"x": X})["y"], X @ WEIGHTS, strict=True)
    assert (engine.origin, engine.profiles) == ("file", PROFILES)
    assert engine.info.precision == ("fp32" if runtime.device.is_host else "fp16")


def test_a_saved_engine_is_whole_and_loads_on_any_device(runtime, cpu_runtime, tmp_path):
    path = save_sample(cpu_runtime, tmp_path)
    assert list(tmp_path.iterdir()) == [path]
    assert_is_sample(runtime, path)
    assert_is_sample(runtime, path.read_bytes())
    assert_is_sample(runtime, path.rename(tmp_path / "misnamed.onnx"))


def test_version_1_still_loads(runtime):
    assert_is_sample(runtime, VERSION_1)


def test_options_replace_the_files_own(runtime):
    wider = [{"x": ((1, 4), (2, 4), (99, 4))}]
    engine = runtime.load(VERSION_1, precision="fp32", profiles=wider)
    assert (engine.info.precision, engine.profiles) == ("fp32", wider)


def test_saving_again_over_the_same_file_changes_nothing(cpu_runtime, tmp_path):
    path = save_sample(cpu_runtime, tmp_path)
    content = path.read_bytes()
    for source in (path, content):
        cpu_runtime.load(source).save(path)
        assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["model.onnx", "weights"])
def test_a_source_that_has_changed_is_not_saved(cpu_runtime, tmp_path, name):
    engine = load_sample(cpu_runtime, tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[::-1])
    (tmp_path / "old.snug").write_bytes(b"old")
    with pytest.raises(snugrt.Error, match=f"{name}' has changed"):
        engine.save(tmp_path / "old.snug")
    assert (tmp_path / "old.snug").read_bytes() == b"old"
    np.testing.assert_array_equal(engine.run({"x": X})["y"], X @ WEIGHTS)


def test_a_place_that_cannot_be_written(cpu_runtime, tmp_path):
    engine = cpu_runtime.load(VERSION_1)
    for path, words in [(tmp_path / "absent" / "a.snug", "No such"), (tmp_path, "not a regular")]:
        with pytest.raises(snugrt.Error, match=words):
            engine.save(path)
    assert not list(tmp_path.iterdir())


def test_damage_to_any_byte_is_found(cpu_runtime):
    content = VERSION_1.read_bytes()
    for place in range(8, len(content)):
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 8
        with pytest.raises(snugrt.Error, match="engine file (is damaged|is truncated|has format)"):
            cpu_runtime.load(damaged)


def test_a_file_of_the_wrong_length(cpu_runtime):
    content = VERSION_1.read_bytes()
    for size in [*range(8, 130), 4096, len(content) - 1]:
        with pytest.raises(snugrt.Error, match="engine file is truncated"):
            cpu_runtime.load(content[:size])
    with pytest.raises(snugrt.Error, match="engine file is damaged"):
        cpu_runtime.load(content + b"\0")


def test_a_newer_format_says_what_to_do(cpu_runtime):
    content = bytearray(VERSION_1.read_bytes())
    content[8] = 99
    with pytest.raises(snugrt.Error, match="format version 99.*build it again") as caught:
        cpu_runtime.load(content)
    assert caught.value.status == "unsupported"
