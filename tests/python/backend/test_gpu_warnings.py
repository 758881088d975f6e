"""Snug says so when it passes over a GPU, or when NVIDIA's packages are in disorder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from program import ROOT

MODULE = ROOT / "build/libsnug_cuda.so"
NO_DEVICE, DRIVER_MISMATCH = 100, 803


def python(code, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def open_auto(tmp_path_factory, cpu_runtime):
    """Opens "auto" under the stand-in driver, and gives the device and the warnings."""
    if not MODULE.exists():
        pytest.skip("the CUDA back end is not built")
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("stand_in_driver.c")
    # All the other functions of a driver succeed and do nothing, but for the one by which the
    # CUDA runtime would find the rest.
    names = {name.decode() for name in re.findall(rb"\bcu[A-Z]\w+", MODULE.read_bytes())}
    names = {name for name in names if not name.startswith("cuGetProcAddress")}
    names -= {*re.findall(r"\bcu[A-Z]\w+", source.read_text()), "cuGetExportTable"}
    (folder / "rest.c").write_text("".join(f"int {name}() {{ return 0; }}\n" for name in names))
    for age, sources in {"old": [source], "new": [source, folder / "rest.c"]}.items():
        (folder / age).mkdir()
        command = ["cc", "-shared", "-fPIC", *sources, "-o", folder / age / "libcuda.so.1"]
        subprocess.run(command, check=True)

    def open_it(age="new", init_result=0, version=13000, major=9):
        done = python(
            "import snugrt; print(snugrt.Runtime().device.name)",
            SNUG_BACKEND_PATH=MODULE.parent,
            LD_LIBRARY_PATH=folder / age,
            INIT_RESULT=init_result,
            DRIVER_VERSION=version,
            MAJOR=major,
        )
        return done.stdout.strip(), done.stderr

    return open_it


@pytest.mark.parametrize(
    ("driver", "cause"),
    [
        ({"age": "old"}, "driver is too old for CUDA 13"),
        ({"version": 12040}, "driver supports CUDA 12.4"),
        ({"init_result": DRIVER_MISMATCH}, "cuInit failed"),
        ({"major": 6}, "Stand-in has compute capability 6.1"),
        ({}, "Stand-in (compute capability 9.1) cannot run this build"),
    ],
)
def test_auto_warns_of_a_gpu_that_it_passes_over(open_auto, driver, cause):
    device, warnings = open_auto(**driver)
    assert device == "cpu"
    assert "RuntimeWarning: running on cpu, because the first GPU cannot be used" in warnings
    assert cause in warnings


def test_auto_is_silent_where_there_is_no_gpu(open_auto):
    assert open_auto(init_result=NO_DEVICE) == ("cpu", "")


def test_a_gpu_that_works_gives_no_warning(cuda_runtime):
    code = "import snugrt; print(snugrt.Runtime().device.name)"
    done = python(code)
    assert done.stdout == "cuda:0\n"
    assert "cannot be used" not in done.stderr


def test_two_cudnn_packages_in_one_place(tmp_path):
    path = f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"
    (tmp_path / "nvidia").mkdir()
    (tmp_path / "nvidia/__init__.py").touch()
    (tmp_path / "nvidia_cudnn_cu12-9.10.2.21.dist-info").mkdir()
    assert python("import snugrt", PYTHONPATH=path).stderr == ""
    (tmp_path / "nvidia_cudnn_cu13-9.19.0.56.dist-info").mkdir()
    assert "overwritten the other's files" in python("import snugrt", PYTHONPATH=path).stderr
