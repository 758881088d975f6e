"""The sdist, the wheel built from it, and that wheel's use in a clean environment.

The wheel's build takes its objects from build/, so it links and packs but compiles nothing.
"""

import json
import re
import select
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from commands import BUILD, MODEL, MODULES, ROOT, call, environment, run, setting

HERE = Path(__file__).parent
SITE = Path(f"lib/python3.{sys.version_info.minor}/site-packages")
OUR_SITE = Path(np.__file__).parents[1]
ROWS, RESULTS = [[3, 2, 1], [4, 5, 6]], [[6, 2], [15, 0]]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "-n", "--outdir", folder, ROOT, cwd=folder)
    (sdist,) = folder.glob("*.tar.gz")
    run("tar", "xf", sdist, cwd=folder)
    return folder / sdist.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def wheel(source):
    launcher = f"{HERE / 'reuse_object.sh'};{BUILD}"
    options = {f"CMAKE_{language}_COMPILER_LAUNCHER": launcher for language in ("C", "CUDA")}
    options["SNUG_CUDA"] = "ON" if "libsnug_cuda.so" in MODULES else "OFF"
    for name in ("SNUG_CUDA_ARCHITECTURES", "SNUG_ONNXRUNTIME_INCLUDE"):
        if setting(name):
            options[name] = setting(name)
    flags = [f"-Ccmake.define.{name}={value}" for name, value in options.items()]
    run(sys.executable, "-m", "build", "--wheel", "-n", "--outdir", "plain", *flags, cwd=source)
    (plain,) = (source / "plain").iterdir()
    return run(
        sys.executable, "scripts/bundle_wheel.py", plain, source / "dist", cwd=source
    ).strip()


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """Holds the wheel and NumPy alone."""
    venv = tmp_path_factory.mktemp("clean venv")
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run(*pip, "install", "--no-index", "--no-deps", wheel, cwd=venv)
    for folder in OUR_SITE.glob("numpy*"):
        (venv / SITE / folder.name).symlink_to(folder)
    return venv


def test_the_sdist_holds_every_tracked_file(source):
    tracked = call("git", "-C", ROOT, "ls-files", "-z", cwd=source)
    if tracked.returncode != 0:
        pytest.skip("this tree is not a git checkout")
    assert [name for name in tracked.stdout.split("\0") if not (source / name).exists()] == []


def test_the_package_holds_the_back_ends_the_integrations_and_the_stubs(venv):
    names = {path.name for path in (venv / SITE / "snugrt").iterdir()}
    assert {name for name in names if "libsnug_" in name} == MODULES
    assert names >= {"_native.pyi", "py.typed"}


def test_the_wheel_needs_only_the_toolchains_libraries(venv):
    package = venv / SITE / "snugrt"
    listing = run("ldd", package / "snug", *package.glob("*.so*"), cwd=venv, LD_LIBRARY_PATH="")
    found = re.findall(r"(\S+)\.so\S* => (.*)", listing)
    outside = {name for name, path in found if not path.startswith(str(venv))}
    assert "libc" in outside
    assert outside <= {"libc", "libm", "libresolv", "libgcc_s", "libstdc++", "libz"}


def test_the_wheel_carries_the_licences(venv):
    (metadata,) = (venv / SITE).glob("snugrt-*.dist-info")
    assert "License-Expression: Apache-2.0" in (metadata / "METADATA").read_text()
    assert "Apache License" in (metadata / "licenses" / "LICENSE").read_text()
    notices = " ".join(path.name for path in (metadata / "licenses" / "bundled").iterdir())
    for name in ("dnnl", "exif", "gomp", "jansson", "jpeg", "microhttpd", "png", "xxhash", "LGPL"):
        assert name in notices


def test_python_runs_a_model(venv, tmp_path):
    code = (
        "import sys, numpy, snugrt\n"
        "engine = snugrt.Runtime().load(sys.argv[1])\n"
        f"print(engine.run({{'x': numpy.float32({ROWS})}})['y'].tolist())"
    )
    assert json.loads(run(venv / "bin" / "python", "-c", code, MODEL, cwd=tmp_path)) == RESULTS


def test_the_command_runs_a_model_and_passes_its_status_on(venv, tmp_path):
    np.save(tmp_path / "x.npy", np.float32(ROWS))
    run("snug", "run", MODEL, "--input=x.npy", "--output-dir=.", cwd=tmp_path, PATH=venv / "bin")
    assert np.load(tmp_path / "y.npy").tolist() == RESULTS
    assert call(venv / "bin" / "snug", "--no-such-flag", cwd=tmp_path).returncode == 2


def test_the_command_serves_and_ends_cleanly_on_sigterm(venv, tmp_path):
    (tmp_path / "models" / "dense" / "1").mkdir(parents=True)
    (tmp_path / "models" / "dense" / "1" / "model.onnx").write_bytes(MODEL.read_bytes())
    words = [venv / "bin" / "snug", "serve", tmp_path / "models", "--port", "0", "--no-cache"]
    with subprocess.Popen(words, env=environment(), stdout=subprocess.PIPE, text=True) as server:
        try:
            assert select.select([server.stdout], [], [], 120)[0]
            url = re.search(r"http://\S+:\d+", server.stdout.readline())[0]
            tensor = {"name": "x", "shape": [2, 3], "datatype": "FP32", "data": ROWS}
            body = json.dumps({"inputs": [tensor]}).encode()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{url}/v2/models/dense/infer", body) as answer:
                assert json.load(answer)["outputs"][0]["data"] == np.ravel(RESULTS).tolist()
            assert Path(f"/proc/{server.pid}/exe").samefile(venv / SITE / "snugrt" / "snug")
            server.send_signal(signal.SIGTERM)
            assert server.wait(120) == 0
        finally:
            server.kill()


def test_nvidias_packages_elsewhere_on_the_path_are_announced(venv, tmp_path):
    (tmp_path / "site" / "nvidia").mkdir(parents=True)
    code = "import os, snugrt; print(os.environ.get('SNUG_NVIDIA_PACKAGES'), end='')"
    ask = (venv / "bin" / "python", "-c", code)
    assert run(*ask, cwd=tmp_path) == "None"
    assert run(*ask, cwd=tmp_path, PYTHONPATH=tmp_path / "site") == f"{tmp_path}/site/nvidia"


@pytest.mark.parametrize("first", ["snugrt", "torch"])
def test_it_works_beside_pytorch(venv, tmp_path, first):
    words = (venv / "bin" / "python", HERE / "beside_torch.py", first, "cpu")
    assert run(*words, cwd=tmp_path, PYTHONPATH=OUR_SITE).startswith(str(venv))
