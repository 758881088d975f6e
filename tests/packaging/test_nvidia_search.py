"""The order in which NVIDIA's libraries are looked for, with stand-ins that name their place."""

from pathlib import Path

import pytest

from commands import BUILD, MODULES, ROOT, run, setting

PLACES = ["listed/probe/lib", "nvidia/probe/lib", "system", "toolkit/lib64"]


@pytest.mark.skipif("libsnug_cuda.so" not in MODULES, reason="the CUDA back end is not built")
def test_pip_comes_before_the_system_and_the_toolkit(tmp_path):
    for place in PLACES:
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / "origin.c").write_text(f'const char origin[] = "{place}";')
        run("cc", "-shared", "origin.c", "-o", f"{place}/libprobe.so.1", cwd=tmp_path)
    (tmp_path / "snugrt").mkdir()
    probe = tmp_path / "snugrt" / "probe"
    headers = [
        ROOT / "include",
        ROOT / "src",
        Path(setting("SNUG_NVCC")).resolve().parents[1] / "include",
    ]
    flags = ["-D_GNU_SOURCE", '-DSN_CUDA_TOOLKIT="toolkit"', *(f"-I{path}" for path in headers)]
    sources = [
        Path(__file__).with_name("loader_probe.c"),
        ROOT / "src/backend/cuda/device/loader.c",
    ]
    run("cc", *flags, *sources, BUILD / "libsnug.a", "-lm", "-o", probe, cwd=tmp_path)

    def search():
        listed = f"{tmp_path}/absent::{tmp_path}/listed"
        return run(probe, cwd=tmp_path, SNUG_NVIDIA_PACKAGES=listed, LD_LIBRARY_PATH="system")

    for place in PLACES:
        assert search() == f"{place}\n"
        (tmp_path / place / "libprobe.so.1").unlink()
    assert "libprobe.so.1" in search() and "snugrt[cuda]" in search()
