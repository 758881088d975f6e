"""Who goes first in the server: sizes, priorities, timeouts and clients that leave.

A request that blocks others is a Loop too long to end, which stops only when its client has gone.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from serving import JSON_LENGTH, add_model, binary_request, counting, scaling, wait_until
from serving import serve as serve

LEVELS = "dynamic_batching { priority_levels: 3 default_priority_level: 2 ? }"
PENDING = 'nv_inference_pending_request_count{model="m",version="1"}'
ENDLESS = 10**9


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as threads:
        yield threads


@pytest.fixture
def start(serve, tmp_path, cpu_runtime):
    def start_with(config="", *flags):
        add_model(
            tmp_path,
            "m",
            counting(),
            f'parameters {{key: "loop_limit" value {{string_value: "{ENDLESS}"}}}} {config}',
        )
        add_model(tmp_path, "other", scaling())
        return serve(tmp_path, "--threads", 1, "--lanes", 2, *flags, device="cpu")

    return start_with


def feed(size=1000, count=1):
    return {"x": np.zeros(size, np.float32), "count": np.int64([count])}


def send(server, size=1000, count=ENDLESS, **parameters):
    """A connection with a request whose answer nobody has read yet."""
    body, headers = binary_request(feed(size, count), parameters=parameters)
    head = f"POST /v2/models/m/infer HTTP/1.1\r\nHost: s\r\nContent-Length: {len(body)}\r\n"
    link = server.connect()
    link.sendall(f"{head}{JSON_LENGTH}: {headers[JSON_LENGTH]}\r\n\r\n".encode() + body)
    return link


def block(server, **parameters):
    """Returns once the endless request runs."""
    link = send(server, **parameters)
    wait_until(lambda: server.metrics()['snug_device_scratch_bytes{device="cpu"}'] > 0)
    return link


def await_queue(server, length):
    wait_until(lambda: server.metrics()[PENDING] == length)


def failures(server):
    return server.stats("m")["inference_stats"]["fail"]["count"]


def test_a_small_request_overtakes_large_ones_of_its_model(start, pool):
    server = start()
    with block(server):
        large = [pool.submit(server.infer, "m", feed()) for _ in range(2)]
        await_queue(server, 2)
        assert server.infer("m", feed(10)).arrays()["y"].tolist() == [1] * 10
        assert server.metrics()[PENDING] == 2
    assert [answer.result().status for answer in large] == [200, 200]


def test_small_requests_never_starve_a_large_one(start, pool):
    server = start()
    with block(server) as first, send(server, size=10):
        large = pool.submit(server.infer, "m", feed())
        wait_until(
            lambda: server.metrics()[PENDING] == 1 and server.metrics()["snug_connections"] >= 4
        )
        with send(server, size=10):
            await_queue(server, 2)
            first.close()
            assert large.result().status == 200


def test_priority_goes_before_size_and_arrival(start, pool):
    server = start(LEVELS.replace("?", ""))
    with block(server, priority=1) as first, send(server, size=1, priority=3), send(server):
        await_queue(server, 2)
        urgent = pool.submit(server.infer, "m", feed(5000), parameters={"priority": 1})
        await_queue(server, 3)
        first.close()
        assert urgent.result().status == 200


def test_a_higher_priority_overtakes_a_running_request(start):
    server = start(LEVELS.replace("?", ""))
    with block(server):
        assert server.infer("m", feed(5000), parameters={"priority": 1}).status == 200
        for priority in (2, 3, 99):
            wishes = {"priority": priority, "timeout": 20000}
            assert "timed out" in server.infer("m", feed(), parameters=wishes).error(503)


def test_each_level_has_its_own_policy(start, pool):
    policies = """default_queue_policy { max_queue_size: 1 allow_timeout_override: false }
        priority_queue_policy { key: 3 value { default_timeout_microseconds: 1000 } }"""
    server = start(LEVELS.replace("?", policies))
    with block(server, priority=1):
        patient = pool.submit(server.infer, "m", feed(), parameters={"timeout": 1})
        await_queue(server, 1)
        assert "queue is full" in server.infer("m", feed()).error(503)
        assert "after 1 ms" in server.infer("m", feed(), parameters={"priority": 3}).error(503)
    assert patient.result().status == 200


def test_delay_puts_a_late_request_behind_the_others(start, pool):
    server = start("dynamic_batching { default_queue_policy { timeout_action: DELAY } }")
    with block(server) as first, send(server, timeout=1):
        await_queue(server, 1)
        punctual = pool.submit(server.infer, "m", feed())
        await_queue(server, 2)
        first.close()
        assert punctual.result().status == 200


def test_the_wait_for_a_lane_times_out_and_counts_as_queueing(start, pool):
    server = start("", "--lanes", 1)
    x = {"x": np.ones((1, 1), np.float32)}
    with block(server):
        assert "after 50 ms" in server.infer("other", x, parameters={"timeout": 50000}).error(503)
        waiting = pool.submit(server.infer, "other", x)
        time.sleep(0.5)
    assert waiting.result().status == 200
    tallies = server.stats("other")["inference_stats"]
    assert tallies["queue"]["ns"] > tallies["compute_infer"]["ns"] > 0


def test_a_timeout_does_not_limit_computing(start):
    server = start()
    answer = server.infer("m", feed(1, 50000), parameters={"timeout": 20000})
    assert answer.arrays()["y"] == 50000


def test_a_run_stops_when_its_client_has_gone(start):
    server = start()
    block(server).close()
    wait_until(lambda: failures(server) == 1)
    assert server.infer("m", feed()).status == 200
