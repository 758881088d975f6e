"""snugrt.ray: its import, and the checks of ray_checks.py on a cluster of their own."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import snugrt

pytestmark = pytest.mark.skipif(
    "libasan" in os.environ.get("LD_PRELOAD", ""),
    reason="Ray is too slow under the sanitizers, and snugrt.ray has no C code of its own",
)
needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")


def private_environment(home):
    """Keeps Ray off the network, and away from any cluster that the user has."""
    # Without this file Ray asks the clouds' metadata services where it is, statistics or not.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | {
        "SNUG_RAY_CHECKS": "1",
        "PYTHONPATH": str(Path(snugrt.__file__).parents[1]),
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray would still report that statistics are off. It has no client for this scheme.
        "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
        # On Linux too, this gives nodes the loopback address in place of the route to 8.8.8.8.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Serve's own threads would connect again while the cluster is being shut down.
        "RAY_ENABLE_AUTO_CONNECT": "0",
        # On a busy machine the proxy needs longer to start than Serve would wait for it.
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
        "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "60",
        "RAY_enable_metrics_collection": "0",
        "RAY_memory_monitor_refresh_ms": "0",
        # ONNX Runtime, which support.py imports, would report to Microsoft.
        "ORT_DISABLE_TELEMETRY": "1",
    }


@needs_ray
def test_on_a_cluster_of_two_nodes(cpu_runtime):
    """One test, so that parallel workers do not each start a cluster."""
    # A replica's own gRPC port listens on every interface, and Ray has no setting against that.
    # The process namespace ends every process of Ray's with the test, even after a timeout.
    confined = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    probe = subprocess.run([*confined, "true"], capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip(f"only a network namespace keeps Ray on loopback: {probe.stderr.strip()}")
    # Ray's sockets go under this folder, and a socket's path has at most 107 bytes.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        checks = Path(__file__).with_name("ray_checks.py")
        command = [*confined, sys.executable, "-m", "pytest", "-qx", "--disable-warnings", checks]
        subprocess.run(command, env=private_environment(Path(home)), timeout=500, check=True)


def test_only_snugrt_ray_needs_ray():
    code = "import sys; sys.modules['ray'] = None; import snugrt; print('ok'); import snugrt.ray"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "ok\n"
    assert result.stderr.endswith("pip install 'snugrt[ray]'\n")


LOST_DEVICE = """
import asyncio, pathlib, sys, types
import ray, snugrt.ray
ray.get_runtime_context = lambda: types.SimpleNamespace(get_assigned_resources=dict)
replica = snugrt.ray._Replica(snugrt.ray.Settings(repository=sys.argv[1], device="test"))
asyncio.run(replica.check_health())
print("healthy")
pathlib.Path(sys.argv[1], "ruin").touch()
asyncio.run(replica.check_health())
"""


@needs_ray
def test_a_replica_whose_device_is_lost_fails_its_health_check(open_runtime, tmp_path):
    """No cluster starts: the replica is an object of the script's own."""
    open_runtime("test")
    environment = private_environment(tmp_path) | {"SNUG_TEST_RUIN_FILE": str(tmp_path / "ruin")}
    command = [sys.executable, "-c", LOST_DEVICE, tmp_path]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == "healthy\n" and result.returncode == 1, result.stderr
    assert "runtime_health" in result.stderr and "Error: " in result.stderr.splitlines()[-1]
