"""Priorities, timeouts, cancellation and Ctrl-C, from Python."""

import concurrent.futures
import signal
import threading

import numpy as np
import onnx.parser
import pytest

import snugrt
from support import load

# Its condition comes from the device, so every iteration is a segment.
LOOP = """<ir_version: 10, opset_import: ["": 21]>
g (float[N] x, int64 k) => (float[] y) <bool go = {1}, float low = {-1}> {
    y = Loop(k, go, x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] o) {
        o = Softmax(a)
        m = ReduceMax<keepdims = 0>(o)
        d = Greater(m, low)
    }>
}"""
ENDLESS = {"x": np.ones(4, np.float32), "k": np.array(2**60)}
BRIEF = {"x": np.ones(4, np.float32), "k": np.array(2)}


@pytest.fixture
def engine(device):
    """On one lane, which an endless request keeps."""
    runtime = snugrt.Runtime(device, lanes=1)
    return load(runtime, onnx.parser.parse_model(LOOP), loop_limit=2**62)


def start_endless(engine):
    future = engine.submit(ENDLESS)
    while engine.stats().plans_built < 4:
        assert not future.done()
    return future


def assert_still_answers(engine):
    np.testing.assert_allclose(engine.run(BRIEF)["y"], 0.25)


def test_a_timeout_ends_a_loop_and_does_not_outlast_its_request(engine):
    with pytest.raises(snugrt.DeadlineExceeded, match="timeout of 0.05 s") as raised:
        engine.run(ENDLESS, timeout=0.05)
    assert isinstance(raised.value, TimeoutError)
    assert raised.value.status == "deadline_exceeded"
    engine.run(BRIEF, timeout=60, priority=3)
    assert_still_answers(engine)


def test_futures_are_cancelled_while_they_wait_and_between_segments(engine):
    endless = start_endless(engine)
    y = np.zeros(4, np.float32)
    waiting = engine.submit(BRIEF, outputs={"y": y})
    late = engine.submit(BRIEF, timeout=0.05)
    assert isinstance(late.exception(), snugrt.DeadlineExceeded)
    with pytest.raises(snugrt.DeadlineExceeded, match="waited for a lane|before it started"):
        engine.run(BRIEF, timeout=0.2)
    assert waiting.cancel() and waiting.cancelled()
    assert not endless.cancel()
    concurrent.futures.wait([waiting, endless])
    assert endless.cancelled()
    assert not y.any()
    finished = engine.submit(BRIEF)
    np.testing.assert_allclose(finished.result()["y"], 0.25)
    assert not finished.cancel()


def test_another_thread_cancels_a_contexts_run(engine):
    context = engine.context(ENDLESS)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        running = thread.submit(context.run)
        while engine.stats().plans_built < 4:
            assert not running.done()
        context.cancel()
        assert running.exception().status == "cancelled"
    assert_still_answers(engine)


@pytest.mark.parametrize("waits_for_a_lane", [False, True])
def test_ctrl_c_stops_a_request(engine, waits_for_a_lane):
    endless = start_endless(engine) if waits_for_a_lane else None
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    main = threading.main_thread().ident
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
            engine.run(ENDLESS)
    finally:
        signal.signal(signal.SIGINT, previous)
        if endless is not None:
            endless.cancel()
    assert_still_answers(engine)


@pytest.mark.parametrize(
    "setting",
    [
        {"priority": 0.5},
        {"priority": "high"},
        {"priority": 2**31},
        {"timeout": 0},
        {"timeout": -1},
        {"timeout": float("nan")},
        {"timeout": "1s"},
    ],
    ids=str,
)
def test_bad_settings_are_refused_by_name(cpu_runtime, setting):
    engine = load(cpu_runtime, onnx.parser.parse_model(LOOP))
    for start in (engine.run, engine.submit):
        with pytest.raises(snugrt.Error, match=f"the {next(iter(setting))} is"):
            start(BRIEF, **setting)
