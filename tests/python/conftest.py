"""Fixtures: a runtime on each device that exists. $SNUG_DEVICES, such as "cpu,test", narrows them.

A device that $SNUG_DEVICES names must work; any other is skipped if it is unavailable.
"""

import os
import subprocess
import sys
import tempfile

import pytest

import snugrt

# Tests and the programs that they start stay out of the user's own cache.
CACHE = tempfile.TemporaryDirectory(prefix="snug-cache-")
os.environ["SNUG_CACHE_DIR"] = CACHE.name

# ONNX Runtime contacts its makers' telemetry service when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

REQUESTED = os.environ.get("SNUG_DEVICES", "").replace(",", " ").split()
DEVICES = REQUESTED or ["cpu", "cuda", "test"]


@pytest.fixture(scope="session")
def open_runtime(tmp_path_factory):
    """Gives a function from a device's name to its shared runtime, which skips if there is none."""
    cache_dir = tmp_path_factory.mktemp("cache")
    runtimes = {}
    reasons = {}

    def open_one(device):
        if not any(name.split(":")[0] == device.split(":")[0] for name in DEVICES):
            pytest.skip(f"$SNUG_DEVICES leaves out {device}")
        if device not in runtimes and device not in reasons:
            try:
                runtimes[device] = snugrt.Runtime(device=device, cache_dir=cache_dir)
            except snugrt.Error as error:
                if REQUESTED or error.status != "device_unavailable":
                    raise
                reasons[device] = str(error)
        if device in reasons:
            pytest.skip(reasons[device])
        return runtimes[device]

    return open_one


@pytest.fixture(scope="session", params=DEVICES)
def device(request, open_runtime):
    """The name of each available device, for tests that make a runtime of their own."""
    open_runtime(request.param)
    return request.param


@pytest.fixture(scope="session")
def runtime(device, open_runtime):
    """A runtime on each available device, shared by all tests."""
    return open_runtime(device)


@pytest.fixture(scope="session")
def cpu_runtime(open_runtime):
    """For tests of what no device affects."""
    return open_runtime("cpu")


@pytest.fixture(scope="session")
def cuda_runtime(open_runtime):
    return open_runtime(next((name for name in DEVICES if name.startswith("cuda")), "cuda"))


@pytest.fixture(params=["cuda", "test"])
def gpu(request, open_runtime):
    """A GPU, and the test device, which runs the definitions of the same fused operators."""
    return open_runtime(request.param)


@pytest.fixture
def net():
    from net import Net  # imports ONNX Runtime, so only once its telemetry is off

    return Net()


def pytest_runtest_setup(item):
    precision = getattr(item, "callspec", None) and item.callspec.params.get("precision")
    if os.environ.get("SNUG_IMITATE") == "sm_75" and precision in ("tf32", "bf16"):
        pytest.skip(f"Turing has no {precision}")


def pytest_configure(config):
    config.addinivalue_line("markers", "own_process: runs in a new process, for a fresh heap")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.get_closest_marker("own_process") or "SNUG_OWN_PROCESS" in os.environ:
        return None
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    environment = {**os.environ, "SNUG_OWN_PROCESS": "1"}
    done = subprocess.run(
        command, cwd=pyfuncitem.config.rootpath, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
    return True
