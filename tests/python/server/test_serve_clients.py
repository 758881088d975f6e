"""NVIDIA's own clients, unmodified, against `snug serve`: tritonclient.http and perf_analyzer."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from program import DEVICE
from serving import Server, add_model, require_program
from support import make_model, node, random

http = pytest.importorskip("tritonclient.http")
utils = pytest.importorskip("tritonclient.utils")

TOKEN = "correct-horse"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}
TYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64".split()

ARITHMETIC = """
name: "arithmetic"
platform: "onnxruntime_onnx"
max_batch_size: 8
input [
  { name: "a" data_type: TYPE_FP32 dims: [ -1 ] },
  { name: "b" data_type: TYPE_FP32 dims: [ -1 ] }
]
output [
  { name: "sum" data_type: TYPE_FP32 dims: [ -1 ] },
  { name: "difference" data_type: TYPE_FP32 dims: [ -1 ] }
]
dynamic_batching { }
version_policy: { all { } }
"""
# The delay is never waited out, since the tests fill the batch.
PATIENT = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 20000000 }"


def arithmetic(second="Sub"):
    nodes = [node("Add", ["a", "b"], "sum"), node(second, ["a", "b"], "difference")]
    return make_model(nodes, dict.fromkeys("ab", (np.float32, ["n", "k"])), ["sum", "difference"])


def echo():
    nodes = [node("Identity", name, f"{name}_out") for name in TYPES]
    inputs = {name: (np.dtype(name), ["n", "k"]) for name in TYPES}
    return make_model(nodes, inputs, [f"{name}_out" for name in TYPES])


@pytest.fixture(scope="module")
def repository(tmp_path_factory, open_runtime):
    open_runtime(DEVICE)
    require_program()
    folder = tmp_path_factory.mktemp("repository")
    add_model(folder, "arithmetic", arithmetic("Mul"), ARITHMETIC)
    add_model(folder, "arithmetic", arithmetic(), version=2)
    add_model(folder, "patient", arithmetic(), PATIENT)
    add_model(folder, "spare", arithmetic())
    add_model(folder, "echo", echo())
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, "--allow-load", "--grpc-port", 0, "--allow-client-shm") as running:
        yield running


@pytest.fixture(scope="module")
def guarded(repository):
    with Server(repository, env={"SNUG_TOKEN": TOKEN}) as running:
        yield running


@pytest.fixture
def client(server):
    with http.InferenceServerClient(server.address, concurrency=8) as connected:
        yield connected


def tensors(binary=True, **arrays):
    inputs = []
    for name, array in arrays.items():
        inputs.append(http.InferInput(name, array.shape, utils.np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, binary_data=binary)
    return inputs


def require_sum(client, model, **options):
    a, b = random(2, 5), random(2, 5)
    result = client.infer(model, tensors(a=a, b=b), **options)
    np.testing.assert_array_equal(result.as_numpy("sum"), a + b, strict=True)


def refusal(call, *arguments, **options):
    with pytest.raises(utils.InferenceServerException) as caught:
        call(*arguments, **options)
    return caught.value.status(), caught.value.message()


def test_health_and_server_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("arithmetic") and client.is_model_ready("arithmetic", "1")
    assert not client.is_model_ready("arithmetic", "3") and not client.is_model_ready("absent")
    extensions = set(client.get_server_metadata()["extensions"])
    assert extensions >= {"binary_tensor_data", "model_configuration", "statistics"}


def test_model_metadata_and_config(client):
    metadata = client.get_model_metadata("arithmetic")
    assert (metadata["name"], metadata["versions"]) == ("arithmetic", ["1", "2"])
    assert metadata["inputs"] == [
        {"name": it, "datatype": "FP32", "shape": [-1, -1]} for it in "ab"
    ]
    assert [output["name"] for output in metadata["outputs"]] == ["sum", "difference"]
    config = client.get_model_config("arithmetic", "1")
    assert config["max_batch_size"] == 8 and "dynamic_batching" in config
    assert (config["input"][0]["data_type"], config["input"][0]["dims"]) == ("TYPE_FP32", [-1])


@pytest.mark.parametrize("binary_output", [True, False])
@pytest.mark.parametrize("binary_input", [True, False])
def test_every_type_keeps_its_extremes(client, binary_input, binary_output):
    arrays = {"bool": np.array([[True, False, True]])}
    for name in TYPES[1:]:
        limits = np.finfo(name) if "float" in name else np.iinfo(name)
        arrays[name] = np.array([[limits.min, getattr(limits, "tiny", 1), limits.max]], name)
    # The protocol has no FP16 in JSON, so those requests mix the two forms.
    inputs = [tensors(binary_input or it == "float16", **{it: arrays[it]})[0] for it in TYPES]
    outputs = [
        http.InferRequestedOutput(f"{name}_out", binary_output or name == "float16")
        for name in TYPES
    ]
    result = client.infer("echo", inputs, outputs=outputs)
    assert ("data" in result.get_output("int8_out")) != binary_output
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"{name}_out"), array, strict=True)


@pytest.mark.parametrize("response", [None, "gzip", "deflate"])
@pytest.mark.parametrize("sent", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_compression(client, binary, sent, response):
    a, b = random(3, 700), random(3, 700)
    result = client.infer(
        "arithmetic",
        tensors(binary, a=a, b=b),
        outputs=[http.InferRequestedOutput("difference", binary)],
        request_compression_algorithm=sent,
        response_compression_algorithm=response,
    )
    np.testing.assert_array_equal(result.as_numpy("difference"), a - b, strict=True)
    assert result.as_numpy("sum") is None


def test_version_id_and_parameters(client):
    a, b = random(1, 4), random(1, 4)
    name = 'caf\u00e9 "7"\n'
    options = {"request_id": name, "priority": 1, "timeout": 10**8, "parameters": {"mine": 1}}
    result = client.infer("arithmetic", tensors(a=a, b=b), "1", query_params={"q": 1}, **options)
    response = result.get_response()
    assert (response["id"], response["model_version"]) == (name, "1")
    np.testing.assert_array_equal(result.as_numpy("difference"), a * b)


def test_async_requests_share_a_run_and_are_counted(client):
    rows = [random(1, 6) for _ in range(8)]
    pending = [client.async_infer("patient", tensors(a=row, b=row)) for row in rows]
    for row, request in zip(rows, pending, strict=True):
        np.testing.assert_array_equal(request.get_result().as_numpy("sum"), row + row)
    (stats,) = client.get_inference_statistics("patient", "1")["model_stats"]
    assert (stats["inference_count"], stats["execution_count"]) == (8, 1)
    assert stats["inference_stats"]["success"]["count"] == 8
    assert stats in client.get_inference_statistics()["model_stats"]


def test_errors_carry_their_cause(client):
    a = random(1, 4)
    status, message = refusal(client.infer, "absent", tensors(a=a, b=a))
    assert status == "404" and "absent" in message
    status, message = refusal(client.infer, "arithmetic", tensors(a=a))
    assert status == "400" and "'b'" in message
    status, message = refusal(client.infer, "arithmetic", tensors(a=a, b=a.astype(np.int32)))
    assert status == "400" and "INT32" in message
    require_sum(client, "arithmetic")


def test_unsupported_calls_are_refused_in_words(client):
    for call in (client.get_trace_settings, client.get_log_settings):
        status, message = refusal(call)
        assert status.startswith("4") and message


def test_classification(client):
    a = np.array([[1, 4, 2], [3, 0, 1]], np.float32)
    outputs = [http.InferRequestedOutput("sum", class_count=2)]
    found = client.infer("arithmetic", tensors(a=a, b=a), outputs=outputs).as_numpy("sum")
    assert found.tolist() == [[b"8.000000:1", b"4.000000:2"], [b"6.000000:0", b"2.000000:2"]]


def test_no_shared_memory_is_registered(client):
    client.unregister_system_shared_memory()
    client.unregister_cuda_shared_memory()
    assert client.get_system_shared_memory_status() == client.get_cuda_shared_memory_status() == []


def test_index_unload_and_load(client):
    def state():
        return next(
            it["state"] for it in client.get_model_repository_index() if it["name"] == "spare"
        )

    assert state() == "READY"
    client.unload_model("spare")
    assert state() == "UNAVAILABLE" and not client.is_model_ready("spare")
    assert "spare" in refusal(require_sum, client, "spare")[1]
    client.load_model("spare")
    assert state() == "READY"
    require_sum(client, "spare")
    client.load_model("spare", config='{"max_batch_size": 1}')
    assert "max_batch_size" in refusal(require_sum, client, "spare")[1]
    assert "absent" in refusal(client.load_model, "absent")[1]


def test_token(guarded):
    with http.InferenceServerClient(guarded.address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert refusal(client.get_server_metadata)[0] == "401"
        wrong = {"Authorization": f"Bearer {TOKEN}x"}
        assert refusal(require_sum, client, "arithmetic", headers=wrong)[0] == "401"
        require_sum(client, "arithmetic", headers=AUTHORISED)
        assert refusal(client.unload_model, "arithmetic", headers=AUTHORISED)[0].startswith("4")


@pytest.fixture
def perf_analyzer(tmp_path):
    """Runs the program that scripts/setup.sh installs, or else the one on the path."""
    folder = Path(sys.prefix) / "perf-analyzer"
    program = shutil.which("perf_analyzer", path=f"{folder / 'bin'}:{os.environ['PATH']}")
    if program is None:
        pytest.skip("perf_analyzer is not installed; scripts/setup.sh test installs it")
    environment = {"LD_LIBRARY_PATH": str(folder / "nvidia" / "cuda_runtime" / "lib")}

    def run(server, *flags, protocol="http"):
        address = server.address if protocol == "http" else server.grpc_address
        command = [program, "-i", protocol, "-u", address, "-f", "report.csv", *flags]
        command += ["-m", "arithmetic", "--shape", "a:16", "--shape", "b:16"]
        command += ["--request-count", "40"]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stdout + result.stderr
        with open(tmp_path / "report.csv") as report:
            (row,) = csv.DictReader(report)
        assert float(row["Inferences/Second"]) > 0
        return result.stdout

    return run


def successes(client, **options):
    stats = client.get_inference_statistics("arithmetic", "2", **options)["model_stats"][0]
    return stats["inference_stats"]["success"]["count"], stats["inference_count"]


@pytest.mark.parametrize(
    "flags", ["--sync", "--async --input-tensor-format json --output-tensor-format json"]
)
def test_perf_analyzer(server, client, perf_analyzer, flags):
    requests, rows = successes(client)
    metrics = ["--collect-metrics", "--metrics-url", f"{server.address}/metrics"]
    metrics += ["--metrics-interval", "100"]
    report = perf_analyzer(server, "-b", "2", "--concurrency-range", "4", *metrics, *flags.split())
    assert successes(client) == (requests + 40, rows + 80)
    assert "Execution count" in report and "compute infer" in report


@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("grpc", "--sync"),
        ("grpc", "--async --streaming"),
        ("grpc", "--shared-memory system"),
        ("http", "--shared-memory system"),
    ],
)
def test_perf_analyzer_over_grpc_and_shared_memory(server, client, perf_analyzer, protocol, flags):
    requests, rows = successes(client)
    perf_analyzer(server, "-b", "2", "--concurrency-range", "4", *flags.split(), protocol=protocol)
    assert successes(client) == (requests + 40, rows + 80)


def test_perf_analyzer_with_a_token(guarded, perf_analyzer):
    assert "Request count: 40" in perf_analyzer(guarded, "-H", f"Authorization:Bearer {TOKEN}")
