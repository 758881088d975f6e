"""The server at its edges: descriptors, host memory, unusable GPUs, and rarer forms of HTTP."""

import gzip
import os
import resource
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from program import snug as snug
from serving import add_model, binary_request, scaling
from serving import serve as serve
from support import random

X = {"x": np.float32([[1, 2]])}


@pytest.fixture
def repository(tmp_path):
    add_model(tmp_path / "models", "m", scaling())
    return tmp_path / "models"


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("lowered", ["at the start", "while it runs"])
def test_probes_pass_when_descriptors_run_out(serve, repository, lowered):
    limits = (resource.RLIMIT_NOFILE, (64, 64))
    if lowered == "at the start":
        server = serve(repository, prepare=lambda: resource.setrlimit(*limits))
        assert "may open only 64 files" in server.log()
    else:
        server = serve(repository)
        resource.prlimit(server.process.pid, *limits)
    with ExitStack() as crowd:
        for _ in range(150):
            crowd.enter_context(server.connect())
        assert server.get("/v2/health/live").status == 200
        before = processor_seconds(server.process)
        time.sleep(0.5)
        assert processor_seconds(server.process) - before < 0.1
        assert server.get("/v2/health/ready").status == 200
    server.await_connections(1)
    assert server.infer("m", X).arrays()["y"].tolist() == [[2, 4]]


def test_a_request_that_can_never_fit_host_memory_is_too_large(serve, repository):
    """Each of its blocks fits the limit, but not all of them together."""
    server = serve(repository, "--host-memory", "4MiB")
    assert "this request holds" in server.infer("m", {"x": random(1, 700_000)}).error(413)
    x = random(1, 250_000)
    as_text = server.infer("m", {"x": x}, parameters={"binary_data_output": False})
    assert "--host-memory" in as_text.error(413)
    body, headers = binary_request({"x": random(1, 700_000)})
    packed = gzip.compress(body, 1)
    answer = server.post("/v2/models/m/infer", packed, headers | {"Content-Encoding": "gzip"})
    assert "--host-memory" in answer.error(413)
    np.testing.assert_array_equal(server.infer("m", {"x": x}).arrays()["y"], 2 * x)


def test_whole_urls_and_the_old_name_of_gzip(serve, repository):
    server = serve(repository)
    assert server.get(f"{server.url}/v2/models/m?a=b").json()["name"] == "m"
    assert "no route" in server.get(server.url).error(404)
    body, headers = binary_request(X)
    headers |= {"Content-Encoding": "X-Gzip", "Accept-Encoding": "x-gzip"}
    answer = server.post(f"{server.url}/v2/models/m/infer", gzip.compress(body), headers)
    assert answer._replace(body=gzip.decompress(answer.body)).arrays()["y"].tolist() == [[2, 4]]


def test_health_answers_in_json(serve, repository):
    server = serve(repository)
    assert server.get("/v2/health/live").json() == {"live": True}
    assert server.get("/v2/health/ready").json() == {"ready": True}
    assert server.get("/v2/models/m/ready").json() == {"name": "m", "ready": True}


def test_a_client_that_never_reads_those_answers_goes_on(serve, repository):
    http = pytest.importorskip("tritonclient.http")
    with http.InferenceServerClient(serve(repository).address, concurrency=1) as client:
        for _ in range(20):
            assert client.is_server_live() and client.is_model_ready("m")
        assert client.get_model_metadata("m")["name"] == "m"


@pytest.fixture
def broken_gpus(tmp_path, monkeypatch):
    """A driver that counts three GPUs and can do nothing else."""
    source = (
        "int cuInit(int flags) { return 0; } int cuDeviceGetCount(int *n) { *n = 3; return 0; }"
    )
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source.encode(), check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}")


def test_all_tries_every_gpu(snug, repository, broken_gpus):
    result = snug.call("serve", repository, "--port", 0, device="all")
    log = result.stderr.decode()
    assert result.returncode == 1 and "none of the 3 GPUs can be used" in log
    assert all(f"passes over cuda:{ordinal}: " in log for ordinal in range(3))


def test_the_librarys_warnings_reach_the_log(serve, repository, tmp_path):
    (tmp_path / "file").touch()
    server = serve(repository, "--cache-dir", tmp_path / "file" / "cache")
    assert "snug: warning: " in server.log() and "cache" in server.log()
