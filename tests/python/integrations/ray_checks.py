"""snugrt.ray on two nodes on loopback. test_ray.py runs these, in namespaces of their own."""

import fcntl
import json
import os
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
import pytest
import ray
import safetensors.numpy
import yaml
from ray import serve
from ray.cluster_utils import Cluster
from ray.exceptions import RayActorError
from ray.serve.scripts import cli

import snugrt
from snugrt.ray import Settings
from support import assert_close, make_graph, make_model, node, random

if "SNUG_RAY_CHECKS" not in os.environ:
    pytest.skip("test_ray.py runs these, with Ray kept off the network", allow_module_level=True)

EXAMPLE = Path(__file__).resolve().parents[3] / "deploy" / "ray" / "serve.yaml"
LOOPBACK = "127.0.0.1"
WIDTH = 1024
NAMES = ["plain", "saved", "versioned", "with space"]
WEIGHTS = {name: random(WIDTH, WIDTH, seed=seed) for seed, name in enumerate(NAMES)}
ROW = {"x": random(1, WIDTH, seed=9)}


def product(weights):
    inputs = {"x": (np.float32, ["rows", len(weights)])}
    return make_model([node("MatMul", "x w", "y")], inputs, "y", {"w": weights})


def repeater():
    """Takes as long as its input `count` says."""
    square = (np.float32, [WIDTH, WIDTH])
    steps = [node("MatMul", "m m", "p"), node("Tanh", "p", "next"), node("Identity", "on", "more")]
    body = make_graph(steps, {"i": (np.int64, []), "on": (bool, []), "m": square}, "more next")
    nodes = [node("Loop", ["count", "", "w"], "y", body=body)]
    return make_model(nodes, {"count": (np.int64, [])}, "y", {"w": WEIGHTS["plain"]})


def write_repository(folder):
    outer = [node("Transpose", "x", "t"), node("MatMul", "t x", "m"), node("MatMul", "x m", "y")]
    models = {
        "plain.onnx": product(WEIGHTS["plain"]),
        "with space.onnx": product(WEIGHTS["with space"]),
        "versioned/10/model.onnx": product(WEIGHTS["versioned"]),
        "versioned/9/model.onnx": product(WEIGHTS["plain"]),
        "versioned/011/model.onnx": product(WEIGHTS["plain"]),
        "café.onnx": product(WEIGHTS["plain"]),
        "../outside.onnx": product(WEIGHTS["plain"]),
        "repeater.onnx": repeater(),
        "outer.onnx": make_model(outer, ROW, "y", dynamic=True),
        "bytes.onnx": make_model([node("Identity", "x", "y")], {"x": (np.uint8, ["n"])}, "y"),
        "log.onnx": make_model([node("Log", "x", "y")], {"x": (np.float32, [])}, "y"),
        "odd.onnx": make_model([node("NoSuchOperator", "x", "y")], ROW, "y"),
    }
    for name, model in models.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / name)
    saved = snugrt.Runtime("cpu").load(product(WEIGHTS["saved"]).SerializeToString())
    saved.save(folder / "saved.snug")
    (folder / "broken.onnx").write_bytes(b"not a model")
    (folder / "link.onnx").symlink_to("../outside.onnx")


def raise_loopback():
    """It is down in a new network namespace."""
    set_flags, up = 0x8914, 1
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))


def wait_for(find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Service:
    def __init__(self, repository, port):
        self.repository = repository
        self.port = port
        self.handle = serve.get_app_handle("fleet")

    def call(self, name, inputs):
        return self.handle.options(multiplexed_model_id=name).remote(inputs).result(timeout_s=120)

    def post(self, name, body, kind="application/json", method="POST"):
        headers = {"serve_multiplexed_model_id": name.encode(), "Content-Type": kind}
        with closing(HTTPConnection(LOOPBACK, self.port, timeout=120)) as connection:
            connection.request(method, "/", body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def call_http(self, name, inputs):
        status, body = self.post(name, safetensors.numpy.save(inputs), "application/octet-stream")
        if status == 500:
            raise ConnectionError(body)
        assert status == 200, body
        return safetensors.numpy.load(body)

    def check(self, name, rows=1, way="call"):
        x = random(rows, WIDTH, seed=rows)
        assert_close(getattr(self, way)(name, {"x": x})["y"], x @ WEIGHTS[name])

    def reports(self):
        reports = self.handle.broadcast("report").results(timeout_s=120)
        return sorted(reports, key=lambda report: report.process)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The example config, deployed by Ray's own command, with half of a notional GPU a node."""
    folder = tmp_path_factory.mktemp("ray")
    write_repository(folder / "models")
    raise_loopback()
    with socket.create_server((LOOPBACK, 0)) as unused:
        port = unused.getsockname()[1]
    config = yaml.safe_load(EXAMPLE.read_text())
    config |= {"proxy_location": "HeadOnly", "http_options": {"host": LOOPBACK, "port": port}}
    config["applications"][0]["args"] |= {
        "repository": str(folder / "models"),
        "cache_dir": str(folder / "cache"),
        "device": "cpu",
        "precision": "fp32",
        "budget": "32MiB",
        "body_limit": "1MiB",
        "models_per_replica": 2,
    }
    (folder / "serve.yaml").write_text(yaml.safe_dump(config))

    # Ray asks a metadata service about any TPU that it finds, so it is told that there are none.
    options = {"num_cpus": 1, "num_gpus": 1, "resources": {"TPU": 0}, "node_ip_address": LOOPBACK}
    options |= {"dashboard_agent_listen_port": 0, "include_log_monitor": False}
    cluster = Cluster()
    try:
        cluster.add_node(include_dashboard=False, no_monitor=True, gcs_server_port=0, **options)
        cluster.add_node(**options)
        ray.init(cluster.address, namespace="serve", log_to_driver=False)
        cli(["run", "--non-blocking", str(folder / "serve.yaml")], standalone_mode=False)
        wait_for(
            lambda: serve.status().applications["fleet"].status not in ("NOT_STARTED", "DEPLOYING")
        )
        assert serve.status().applications["fleet"].status == "RUNNING", serve.status()
        yield Service(folder / "models", port)
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"repository": "models"}, "absolute path"),
        ({"budget": "lots"}, "lots"),
        ({"body_limit": 0}, "body_limit"),
        ({"gpus": 2}, "gpus"),
        ({"replica": 2}, "replica"),
    ],
)
def test_wrong_settings_are_refused(given, cause):
    with pytest.raises(ValueError, match=cause):
        Settings(**{"repository": "/models"} | given)


def test_each_node_has_a_replica_with_the_settings(service):
    reports = service.reports()
    assert {report.node for report in reports} == {each["NodeID"] for each in ray.nodes()}
    assert {each["NodeManagerAddress"] for each in ray.nodes()} == {LOOPBACK}
    assert [report.memory.budget for report in reports] == [32 << 20] * 2
    wait_for(lambda: ray.available_resources().get("GPU") == 1)


@pytest.mark.parametrize("way", ["call", "call_http"])
def test_every_layout_answers(service, way):
    for rows, name in enumerate(NAMES):
        service.check(name, rows, way)
    assert any((service.repository.parent / "cache").iterdir())


def test_json(service):
    status, body = service.post("plain", json.dumps({"x": ROW["x"].tolist()}))
    assert status == 200
    assert_close(np.float32(json.loads(body)["y"]), ROW["x"] @ WEIGHTS["plain"])
    assert service.post("bytes", b'\xef\xbb\xbf{"x":\r\n[0, 255]}') == (200, b'{"y": [0, 255]}')
    assert service.post("log", '{"x": 1}') == (200, b'{"y": 0.0}')


def test_bad_http_requests_get_the_cause(service):
    unfit = ["[1.5]", "[256]", "[-1]", "[null]", '["1"]', "[true]", "[[1], [1, 2]]"]
    for arguments, status, cause in [
        *[(("bytes", f'{{"x": {values}}}'), 400, "fit uint8") for values in unfit],
        (("log", '{"x": 1e60}'), 400, "fit float32"),
        (("log", '{"x": 0}'), 400, "infinite or NaN"),
        (("bytes", '{"x": [[1]]}'), 400, "'x'"),
        (("bytes", '{"z": [1]}'), 400, "inputs ['x']"),
        (("bytes", '{"x": [1], "x": [2]}'), 400, "twice"),
        (("bytes", "{"), 400, "not JSON"),
        (("bytes", "[" * 100000), 400, "not JSON"),
        (("bytes", b"\xff" * 16, "application/octet-stream"), 400, "not safetensors"),
        (("bytes", " " * (2**20 + 1)), 413, "body_limit"),
        (("bytes", None, "", "GET"), 405, "POST"),
        (("", "{}"), 400, "serve_multiplexed_model_id"),
        (('"absent"', "{}"), 404, '"absent"'),
        (("broken", "{}"), 500, "broken.onnx"),
    ]:
        got, body = service.post(*arguments)
        assert got == status and cause in json.loads(body)["error"], body


def test_a_request_beyond_the_budget_fails_alone(service):
    with pytest.raises(snugrt.OutOfMemory):
        service.call("outer", {"x": random(1, 8192)})
    service.check("plain")


def test_bad_names_and_broken_models_unload_nothing(service):
    for name in NAMES:
        service.check(name)
    before = [report.models for report in service.reports()]
    assert max(map(len, before)) == 2
    outside = str(service.repository.parent / "outside")
    absent = ["../outside", outside, "..", ".", "versioned/../plain", "plain\0", "x" * 5000]
    for name, status, cause in [
        *[(name, "not_found", "no such model") for name in absent],
        ("café", "invalid_argument", "ASCII"),
        ("link", "not_found", "out of the repository"),
        ("broken", "invalid_model", "broken.onnx"),
        ("odd", "unsupported", "NoSuchOperator"),
    ]:
        with pytest.raises(snugrt.Error, match=cause) as raised:
            service.call(name, ROW)
        assert raised.value.status == status
    assert [report.models for report in service.reports()] == before


def test_a_mended_model_loads(service):
    file = service.repository / "mended.onnx"
    file.write_bytes(b"not a model")
    assert service.post("mended", '{"x": [[3]]}')[0] == 500
    onnx.save(product(np.float32([[2]])), file)
    assert service.post("mended", '{"x": [[3]]}') == (200, b'{"y": [[6.0]]}')


def test_unloading_frees_the_weights_even_after_bad_input(service):
    for name in NAMES:
        service.check(name)
        with pytest.raises(snugrt.Error, match=f"model '{name}'.*'x'"):
            service.call(name, {"x": random(2, 3)})
    # Five large models' worth of loads in all, so some replica has unloaded one.
    service.call("repeater", {"count": np.array(1)})
    for report in service.reports():
        large = set(report.models) & {*NAMES, "repeater"}
        assert len(report.models) <= 2
        assert report.memory.weights // WEIGHTS["plain"].nbytes == len(large)


def test_a_replica_killed_under_load(service):
    name = "endless"
    (service.repository / f"{name}.onnx").symlink_to("repeater.onnx")
    stop = threading.Event()
    answers, failures = [], []

    def client(model, way):
        while not stop.is_set():
            try:
                service.check(model, 1 + len(answers) % 7, way)
                answers.append(model)
            except (RayActorError, ConnectionError) as error:
                failures.append(error)

    def serves_every_model():
        start = len(answers)
        wait_for(lambda: any(each.done() for each in clients) or {*answers[start:]} == {*NAMES})

    def replaced():
        try:
            reports = service.reports()
        except RayActorError:
            return False
        return len({report.node for report in reports if report.process != victim.process}) == 2

    with ThreadPoolExecutor(5) as pool:
        endless = pool.submit(service.call, name, {"count": np.array(10**5)})
        victim = wait_for(lambda: [each for each in service.reports() if name in each.models])[0]
        clients = [
            pool.submit(client, *pair)
            for pair in zip(NAMES, ["call", "call_http"] * 2, strict=True)
        ]
        try:
            try:
                serves_every_model()
                # The victim's event loop answers in the middle of a run.
                assert victim.process in [report.process for report in service.reports()]
                assert not endless.done() and not failures
            finally:
                os.kill(victim.process, signal.SIGKILL)
            assert isinstance(endless.exception(120), RayActorError)
            wait_for(replaced)
            lost = len(failures)
            serves_every_model()
        finally:
            stop.set()
    for each in clients:
        each.result()
    assert len(failures) == lost <= len(clients)
