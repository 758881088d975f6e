"""The server under many clients: batching, limits, reloads, slow clients and draining."""

import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from serving import JSON_LENGTH, add_model, scaling, wait_until
from serving import serve as serve
from support import make_model, node, random

INFER = "/v2/models/m/infer"


def holding(rows, policy=""):
    """A config under which requests wait in the queue until they make so many rows."""
    return f"""max_batch_size: {rows}
        dynamic_batching {{max_queue_delay_microseconds: 100000000 {policy}}}"""


def await_queue(server, length):
    name = 'nv_inference_pending_request_count{model="m",version="1"}'
    wait_until(lambda: server.metrics()[name] == length)


def begin_post(server, length):
    """A connection that has sent the headers of a raw request, and been told to go on."""
    link = server.connect()
    headers = f"Host: s\r\nExpect: 100-continue\r\n{JSON_LENGTH}: 0\r\nContent-Length: {length}"
    link.sendall(f"POST {INFER} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    assert link.recv(4096).startswith(b"HTTP/1.1 100")
    return link


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


@pytest.fixture
def infer_all(pool):
    def call(server, arrays):
        return list(pool.map(lambda x: server.infer("m", {"x": x}), arrays))

    return call


def test_equal_shapes_share_a_run(infer_all, serve, tmp_path, device):
    add_model(tmp_path, "m", scaling(), holding(6))
    server = serve(tmp_path, device=device)
    arrays = [random(rows, width) for rows in (1, 2, 3) for width in (5, 9000)]
    for x, answer in zip(arrays, infer_all(server, arrays), strict=True):
        np.testing.assert_array_equal(answer.arrays()["y"], 2 * x)
    stats = server.stats("m")
    assert (stats["inference_count"], stats["execution_count"]) == (12, 2)


def test_preferred_sizes_and_the_delay_end_the_wait(infer_all, serve, tmp_path):
    add_model(tmp_path, "m", scaling(), holding(8, "preferred_batch_size: 3"))
    add_model(tmp_path, "brief", scaling(), holding(8).replace("100000000", "50000"))
    server = serve(tmp_path)
    infer_all(server, [random(1, 2)] * 6)
    assert [row["batch_size"] for row in server.stats("m")["batch_stats"]] == [3]
    server.infer("brief", {"x": random(1, 2)}).arrays()
    assert server.stats("brief")["inference_stats"]["queue"]["ns"] >= 50_000_000


def test_rows_that_depend_on_others_never_share(infer_all, serve, tmp_path):
    model = make_model([node("Softmax", "x", "y", axis=0)], {"x": (np.float32, ["n", 2])}, "y")
    add_model(tmp_path, "m", model, holding(4))
    server = serve(tmp_path)
    for answer in infer_all(server, [random(1, 2) for _ in range(8)]):
        np.testing.assert_allclose(answer.arrays()["y"], 1, rtol=1e-3)
    assert server.stats("m")["execution_count"] == 8
    assert "not provably independent" in server.log()


def test_a_failure_spares_its_batch_mates(infer_all, serve, tmp_path, device):
    table = np.float32([10, 20, 30])
    model = make_model([node("Gather", "t x", "y")], {"x": (np.int64, ["n", 1])}, "y", {"t": table})
    add_model(tmp_path, "m", model, holding(3))
    server = serve(tmp_path, device=device)
    assert "dynamic_batching" in server.get("/v2/models/m/config").json()
    first, bad, last = infer_all(server, [np.int64([[index]]) for index in (0, 7, 2)])
    assert (first.arrays()["y"], last.arrays()["y"]) == (10, 30) and "index" in bad.error()


def test_what_cannot_fit_the_budget_is_refused(serve, tmp_path):
    nodes = [node("MatMul", "x w", "wide"), node("MatMul", "wide v", "y")]
    weights = {"w": np.ones((1, 256), np.float32), "v": np.ones((256, 1), np.float32)}
    add_model(tmp_path, "m", make_model(nodes, {"x": (np.float32, ["n", "m", 1])}, "y", weights))
    server = serve(tmp_path, "--budget", "8MiB")
    cause = server.infer("m", {"x": np.ones((1, 100000, 1), np.float32)}).error(413)
    assert "MiB) are needed" in cause and "the budget is 8388608 bytes" in cause
    assert server.infer("m", {"x": np.ones((1, 1, 1), np.float32)}).arrays()["y"] == 256
    peaks = [value for name, value in server.metrics().items() if "memory_peak" in name]
    assert 0 < peaks[0] <= 8 << 20


def test_a_full_queue_and_a_timeout_get_503(pool, serve, tmp_path):
    add_model(tmp_path, "m", scaling(), holding(4, "default_queue_policy {max_queue_size: 2}"))
    add_model(
        tmp_path,
        "n",
        scaling(),
        holding(4, "default_queue_policy {default_timeout_microseconds: 9}"),
    )
    server = serve(tmp_path)
    x = {"x": random(1, 2)}
    assert "after 0.009 ms" in server.infer("n", x).error(503)
    assert "after 20 ms" in server.infer("m", x, parameters={"timeout": 20000}).error(503)
    waiting = [pool.submit(server.infer, "m", x) for _ in range(2)]
    await_queue(server, 2)
    assert "queue is full" in server.infer("m", x).error(503)
    server.process.send_signal(signal.SIGTERM)
    assert [answer.result().status for answer in waiting] == [200, 200]
    server.process.wait()


def test_a_request_leaves_the_queue_with_its_client(pool, serve, tmp_path):
    add_model(tmp_path, "m", scaling(), holding(3))
    server = serve(tmp_path)
    with begin_post(server, 4) as leaving:
        leaving.sendall(bytes(4))
        await_queue(server, 1)
        staying = pool.submit(server.infer, "m", {"x": np.float32([[4]])})
        await_queue(server, 2)
    await_queue(server, 1)
    server.infer("m", {"x": random(2, 1)}).arrays()
    assert staying.result().arrays()["y"] == 8
    tallies = server.stats("m")["inference_stats"]
    assert (tallies["success"]["count"], tallies["fail"]["count"]) == (2, 1)


@pytest.mark.parametrize("found_by", ["run", "load"])
def test_a_lost_device_fails_health(serve, tmp_path, open_runtime, found_by):
    open_runtime("test")

    def with_new_weights():
        table = {"t": random(3, 100)}
        return make_model([node("Gather", "t x", "y")], {"x": (np.int64, [1])}, "y", table)

    add_model(tmp_path, "m", with_new_weights())
    ruin = tmp_path / "ruin"
    server = serve(tmp_path, "--allow-load", device="test", env={"SNUG_TEST_RUIN_FILE": str(ruin)})
    probes = ("/v2/health/live", "/v2/health/ready", "/v2/models/m/ready")
    assert "index" in server.infer("m", {"x": np.int64([7])}).error()
    assert [server.get(path).status for path in probes] == [200] * 3
    ruin.touch()
    if found_by == "run":
        answer = server.infer("m", {"x": np.int64([0])})
    else:
        # Weights that the device holds already would not be sent to it again.
        (tmp_path / "m/1/model.onnx").write_bytes(with_new_weights().SerializeToString())
        answer = server.post("/v2/repository/models/m/load")
    assert "device test is lost" in answer.error(500) and "device test is lost" in server.log()
    for path in probes:
        assert "restart the server" in server.get(path).error()


def test_host_memory_is_bounded(serve, tmp_path):
    add_model(tmp_path, "m", scaling())
    grow = make_model([node("Tile", "x k", "y")], {"x": (np.float32, ["n"])}, "y", {"k": [2**21]})
    add_model(tmp_path, "grow", grow)
    server = serve(tmp_path, "--host-memory", "4MiB")
    x = {"x": random(1, 300000)}
    with begin_post(server, 3 << 20):
        assert "overloaded" in server.infer("m", x).error(503)
        assert server.get("/v2/health/ready").status == 200
    wait_until(lambda: server.metrics()["snug_host_buffer_bytes"] == 0)
    server.infer("m", x).arrays()
    assert "8388609 bytes do not fit" in server.infer("grow", {"x": random(1)}).error(413)


def test_connections_are_bounded(serve, tmp_path):
    add_model(tmp_path, "m", scaling())
    server = serve(tmp_path, "--max-connections", 2)
    with begin_post(server, 4), begin_post(server, 4):
        assert "--max-connections" in server.get("/v2").error(503)
        assert server.get("/v2/health/live").status == 200
    wait_until(lambda: server.get("/v2").status == 200)


def test_slow_clients_are_cut_off_but_slow_models_are_not(pool, serve, tmp_path):
    add_model(tmp_path, "m", scaling(), holding(2).replace("100000000", "2500000"))
    server = serve(tmp_path, "--client-timeout", 0.8)
    patient = pool.submit(server.infer, "m", {"x": random(1, 2)})

    def trickle(link):
        with link, suppress(ConnectionError):
            for _ in range(1000):
                if select.select([link], [], [], 0.05)[0]:
                    return link.recv(1) == b""
                link.sendall(b"G")
            return False
        return True

    with server.connect() as silent, begin_post(server, 16 << 20) as deaf:
        deaf.sendall(bytes(16 << 20))
        assert all(pool.map(trickle, [server.connect(), begin_post(server, 4000)]))
        assert silent.recv(1) == b""
        patient.result().arrays()
        wait_until(lambda: server.metrics()["snug_host_buffer_bytes"] == 0)


def test_reloads_drop_no_request(pool, serve, tmp_path, device):
    add_model(tmp_path, "m", scaling(1))
    server = serve(tmp_path, "--allow-load", device=device)
    newest = 8

    def ask_until_newest(width):
        factors = [0]
        while factors[-1] < newest:
            x = random(1 + len(factors) % 3, width, dtype=np.uint8).astype(np.float32) + 1
            (factor,) = np.unique(server.infer("m", {"x": x}).arrays()["y"] / x)
            factors.append(factor)
        assert factors == sorted(factors)
        return len(factors) - 1

    clients = [pool.submit(ask_until_newest, width) for width in (3, 9000) * 4]
    for factor in range(2, newest + 1):
        time.sleep(0.03)
        begin_post(server, 100000).close()
        server.metrics()
        add_model(tmp_path, "m", scaling(factor))
        assert server.post("/v2/repository/models/m/load").status == 200
    total = sum(client.result() for client in clients)
    assert server.stats("m")["inference_stats"]["success"]["count"] == total


def test_unloading_lets_waiting_requests_finish(pool, serve, tmp_path):
    add_model(tmp_path, "m", scaling(), holding(2))
    server = serve(tmp_path, "--allow-load")
    waiting = pool.submit(server.infer, "m", {"x": np.float32([[4]])})
    await_queue(server, 1)
    assert server.post("/v2/repository/models/m/unload").status == 200
    server.process.send_signal(signal.SIGINT)
    assert waiting.result().arrays()["y"] == 8
    server.process.wait()


def test_draining_finishes_what_has_begun(serve, tmp_path):
    add_model(tmp_path, "m", scaling())
    server = serve(tmp_path)
    with server.connect() as idle, begin_post(server, 4) as begun:
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            wait_until(lambda: server.get("/v2/health/live").status != 200)
        idle.sendall(b"GET /v2 HTTP/1.1\r\nHost: s\r\n\r\n")
        assert idle.recv(4096).startswith(b"HTTP/1.1 503")
        begun.sendall(np.float32(4).tobytes())
        answer = b"".join(iter(lambda: begun.recv(4096), b""))
        assert answer.startswith(b"HTTP/1.1 200") and answer.endswith(np.float32(8).tobytes())
    server.process.wait()


def test_draining_gives_up_at_its_timeout(serve, tmp_path):
    add_model(tmp_path, "m", scaling())
    server = serve(tmp_path, "--drain-timeout", 0.1)
    server.expected_status = 1
    with begin_post(server, 4):
        server.process.send_signal(signal.SIGTERM)
        server.process.wait()
    assert "requests unfinished: 1" in server.log()
