"""A CUDA toolkit that cannot build Snug is refused before anything is compiled."""

import subprocess

from commands import ROOT


def test_an_old_toolkit_is_refused(tmp_path):
    nvcc = tmp_path / "bin/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.8, V12.8.93'\n")
    nvcc.chmod(0o755)
    (tmp_path / "include").mkdir()
    (tmp_path / "include/cudnn_graph.h").touch()
    options = [f"-DCUDAToolkit_ROOT={tmp_path}", "-DSNUG_CPU=OFF", "-DSNUG_CLI=OFF"]
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    message = " ".join(done.stderr.split())
    assert done.returncode != 0
    assert f"needs the CUDA 13 toolkit, but {nvcc} is release 12.8" in message
    assert "-DSNUG_CUDA=OFF" in message
