"""The server's gRPC port, with NVIDIA's unmodified client and with clients that misbehave."""

import asyncio
import queue
import signal
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from grpc_client import SERVICE, connect, open_channel, refusal, tensors, triton
from program import DEVICE
from serving import DATATYPES, Server, add_model, require_program, scaling, wait_until
from serving import serve as serve
from support import make_model, node, random

messages = triton.service_pb2
HELD = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 100000000 }"
PENDING = 'nv_inference_pending_request_count{model="held",version="1"}'
X = np.float32([[1, 2]])


@pytest.fixture(scope="module")
def repository(tmp_path_factory, open_runtime):
    open_runtime(DEVICE)
    require_program()
    root = tmp_path_factory.mktemp("repository")
    for name in ("m", "spare", "caf\u00e9 %"):
        add_model(root, name, scaling())
    add_model(root, "held", scaling(), HELD)
    for name, dtype in DATATYPES.items():
        add_model(root, name, make_model([node("Identity", "x", "y")], {"x": (dtype, ["n"])}, "y"))
    return root


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, "--grpc-port", 0, "--allow-load", "--max-body", "24MiB") as running:
        yield running


@pytest.fixture
def client(server):
    with connect(server.grpc_address) as connected:
        yield connected


@pytest.fixture
def channel(server):
    with open_channel(server.grpc_address) as opened:
        yield opened


@pytest.fixture
def small(serve, repository):
    """Starts a server of the test's own, with two models."""
    flags = ["--grpc-port", 0, "--load-model=m", "--load-model=held"]
    return lambda *more, **options: serve(repository, *flags, *more, **options)


def request(model="m", x=X, **fields):
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    message = messages.ModelInferRequest(model_name=model, inputs=[tensor], **fields)
    message.raw_input_contents.append(x.tobytes())
    return message.SerializeToString()


def test_there_is_no_grpc_port_beside_a_chosen_http_port(serve, repository):
    assert serve(repository, "--load-model=m").grpc_address is None


def test_health_and_descriptions_are_those_of_http(server, client):
    assert server.grpc_address.startswith("127.0.0.1:")
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m")
    assert not client.is_model_ready("m", "2") and not client.is_model_ready("absent")
    assert client.get_server_metadata(as_json=True) == server.get("/v2").json()
    metadata = client.get_model_metadata("caf\u00e9 %")
    assert (metadata.name, list(metadata.inputs[0].shape)) == ("caf\u00e9 %", [-1, -1])
    config = client.get_model_config("held").config
    assert config.max_batch_size == 2 and list(config.output[0].dims) == [-1]
    assert config.dynamic_batching.max_queue_delay_microseconds == 100000000
    assert config.input[0].data_type == triton.model_config_pb2.TYPE_FP32
    assert {row.name for row in client.get_model_repository_index().models} == set(server.index())
    assert refusal(client.get_model_metadata, "caf\u00e9%\n") == (
        "NOT_FOUND",
        "unknown model 'caf\u00e9%\n'",
    )
    assert refusal(client.get_log_settings)[0] == "UNIMPLEMENTED"


def test_load_unload_and_statistics(client):
    client.unload_model("spare")
    assert not client.is_model_ready("spare")
    client.load_model("spare", config='{"max_batch_size": 3}')
    client.infer("spare", tensors(x=random(3, 2)))
    assert "max_batch_size is 3" in refusal(client.infer, "spare", tensors(x=random(4, 2)))[1]
    (stats,) = client.get_inference_statistics("spare").model_stats
    assert (stats.inference_count, stats.inference_stats.fail.count) == (3, 1)
    assert stats in client.get_inference_statistics().model_stats
    files = {"file:1/model.onnx": b"\xff"}
    assert "cannot bring files" in refusal(client.load_model, "spare", None, "{}", files)[1]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (5, 60000)])
def test_tensors_of_any_size(client, shape, compression):
    x = random(*shape, dtype=np.uint8).astype(np.float32)
    result = client.infer("m", tensors(x=x), request_id="\u00e9", compression_algorithm=compression)
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * x, strict=True)
    assert (result.get_response().id, result.get_response().model_version) == ("\u00e9", "1")


def test_a_message_wider_than_any_window(client):
    x = random(50, 60000)
    np.testing.assert_array_equal(client.infer("m", tensors(x=x)).as_numpy("y"), 2 * x)


def test_classification(client):
    wanted = [triton.InferRequestedOutput("y", class_count=1)]
    assert client.infer("m", tensors(x=X), outputs=wanted).as_numpy("y") == b"4.000000:1"


CONTENTS = {"BOOL": "bool", "INT64": "int64", "UINT64": "uint64", "FP32": "fp32", "FP64": "fp64"}


def typed(name, values, shape=None):
    field = CONTENTS.get(name, "uint" if name[0] == "U" else "int")
    tensor = {"name": "x", "datatype": name, "shape": shape or [len(values)]}
    tensor["contents"] = {f"{field}_contents": values}
    return messages.ModelInferRequest(model_name=name, inputs=[tensor]).SerializeToString()


@pytest.mark.parametrize("name", [name for name in DATATYPES if name != "FP16"])
def test_typed_contents(channel, name):
    dtype = np.dtype(DATATYPES[name])
    limits = None if name == "BOOL" else np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    x = np.array([False, True] if limits is None else [limits.min, limits.max], dtype)
    answer = channel.unary_unary(SERVICE + "ModelInfer")(typed(name, x.tolist()))
    assert messages.ModelInferResponse.FromString(answer).raw_output_contents == [x.tobytes()]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (request()[:-1], "malformed"),
        (b"\xff" * 20, "malformed"),
        (request() + b"\x3a\x00", "more raw_input_contents than inputs"),
        (request(x=np.float64([[1, 2]])), "is 16, but the shape [1,2] of FP32 needs 8"),
        (request(outputs=[{"name": "z"}]), "no output 'z'"),
        (request(parameters={"timeout": {"string_param": "9"}}), '"timeout" must be'),
        (request("m\0"), "zero byte"),
        (typed("INT8", [128]), "element 0 is 128, which is not a value that INT8"),
        (typed("INT8", [1], [2**40]), "fewer than the 1099511627776 elements"),
        (typed("INT8", [1, 2], [1]), "more than the 1 elements"),
        (typed("INT8", [1], [-1]), "axis 0 of the shape"),
        (typed("INT8", [1], [1] * 11), "more than 10 axes"),
        (typed("FP16", [1]), "must come in raw_input_contents"),
    ],
    ids=range(13),
)
def test_bad_messages(channel, message, cause):
    status, text = refusal(channel.unary_unary(SERVICE + "ModelInfer"), message)
    assert status == "INVALID_ARGUMENT" and cause in text


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_message_past_the_limit(client, compression):
    large = tensors(x=np.zeros((7, 1 << 20), np.float32))
    status, text = refusal(client.infer, "m", large, compression_algorithm=compression)
    assert status == "RESOURCE_EXHAUSTED" and "--max-body" in text
    assert client.infer("m", tensors(x=X)).as_numpy("y").tolist() == [[2, 4]]


def test_a_stream_keeps_its_order_and_survives_errors(client):
    """Far more requests than the server takes in at once."""
    answers = queue.SimpleQueue()
    client.start_stream(lambda result, error: answers.put(error or result))
    arrays = [random(1, 20000 if index % 50 == 0 else 3) for index in range(400)]
    for index, x in enumerate(arrays):
        model = "absent" if index == 7 else "m"
        client.async_stream_infer(model, tensors(x=x), request_id=str(index))
    client.stop_stream()
    for index, x in enumerate(arrays):
        answer = answers.get_nowait()
        if index == 7:
            assert "unknown model 'absent'" in answer.message()
        else:
            assert answer.get_response().id == str(index)
            np.testing.assert_array_equal(answer.as_numpy("y"), 2 * x)


def test_asyncio(server):
    aio = pytest.importorskip("tritonclient.grpc.aio")
    arrays = [random(1, 5) for _ in range(40)]

    async def requests():
        for x in arrays:
            yield {"model_name": "m", "inputs": tensors(x=x)}

    async def ask():
        async with connect(server.grpc_address, aio) as client:
            results = await asyncio.gather(*(client.infer("m", tensors(x=x)) for x in arrays))
            return results + [result async for result, _ in client.stream_infer(requests())]

    for x, result in zip(arrays * 2, asyncio.run(ask()), strict=True):
        np.testing.assert_array_equal(result.as_numpy("y"), 2 * x)


def test_deadlines_and_cancellation_empty_the_queue(server, client, channel):
    assert refusal(client.infer, "held", tensors(x=X), client_timeout=0.1)[0] == "DEADLINE_EXCEEDED"
    status, text = refusal(client.infer, "held", tensors(x=X), timeout=20000)
    assert status == "UNAVAILABLE" and "after 20 ms" in text
    wait_until(lambda: server.metrics()[PENDING] == 0)
    call = channel.unary_unary(SERVICE + "ModelInfer").future(request("held"))
    wait_until(lambda: server.metrics()[PENDING] == 1)
    call.cancel()
    wait_until(lambda: server.metrics()[PENDING] == 0)
    assert server.stats("held")["execution_count"] == 0


def test_the_token_guards_all_but_health(small):
    server = small(env={"SNUG_TOKEN": "sesame"})
    with connect(server.grpc_address) as client, open_channel(server.grpc_address) as channel:
        assert client.is_server_live() and client.is_server_ready()
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(b"") == b"\x08\x01" and refusal(check, b"\x0a\x01?")[0] == "NOT_FOUND"
        assert refusal(check, bytes(9999))[0] == "RESOURCE_EXHAUSTED"
        for wrong in (None, {"authorization": "Bearer sesam"}):
            assert refusal(client.infer, "m", tensors(x=X), headers=wrong)[0] == "UNAUTHENTICATED"
        right = {"authorization": "Bearer sesame"}
        assert client.infer("m", tensors(x=X), headers=right).as_numpy("y").sum() == 6
        assert refusal(client.unload_model, "m", right)[0] == "PERMISSION_DENIED"


def test_draining_answers_what_has_begun_and_tells_watchers(small):
    server = small()
    hold = threading.Event()

    def one_then_silence():
        yield request()
        hold.wait()

    with open_channel(server.grpc_address) as channel:
        watcher = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        stream = channel.stream_stream(SERVICE + "ModelStreamInfer")(one_then_silence())
        waiting = channel.unary_unary(SERVICE + "ModelInfer").future(request("held"))
        assert next(watcher) == b"\x08\x01" and next(stream)
        wait_until(lambda: server.metrics()[PENDING] == 1)
        server.process.send_signal(signal.SIGTERM)
        assert waiting.result().endswith((2 * X).tobytes())
        assert next(watcher) == b"\x08\x02"
        assert refusal(next, stream) == ("UNAVAILABLE", "the server is shutting down")
        hold.set()
    server.process.wait()


def test_too_many_requests_are_refused(small):
    server = small("--max-connections", 4)
    with open_channel(server.grpc_address) as channel:
        infer = channel.unary_unary(SERVICE + "ModelInfer")
        waiting = [infer.future(request("held", random(1, width))) for width in range(1, 5)]
        wait_until(lambda: server.metrics()[PENDING] == 4)
        status, text = refusal(infer, request())
        assert status == "UNAVAILABLE" and "--max-connections" in text
        assert channel.unary_unary(SERVICE + "ServerLive")(b"") == b"\x08\x01"
        assert all(call.cancel() for call in waiting)


# ---- Clients that stall ----

DATA, HEADERS, END_STREAM, END_HEADERS = 0, 1, 1, 4


def frame(kind, flags, stream, payload):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def open_streams(server, method, count, data):
    """A connection in plain HTTP/2 whose streams have each sent these bytes."""
    host, port = server.grpc_address.rsplit(":", 1)
    link = socket.create_connection((host, int(port)), 30)
    fields = {":method": "POST", ":scheme": "http", ":authority": "s", ":path": SERVICE + method}
    fields["content-type"] = "application/grpc"
    texts = [(name.encode(), value.encode()) for name, value in fields.items()]
    block = b"".join(bytes([0, len(name), *name, len(value), *value]) for name, value in texts)
    link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b""))
    for stream in range(1, 2 * count, 2):
        link.sendall(frame(HEADERS, END_HEADERS, stream, block))
        for start in range(0, len(data), 16384):
            link.sendall(frame(DATA, 0, stream, data[start : start + 16384]))
    return link


def framed(message):
    return struct.pack(">BI", 0, len(message)) + message


def test_clients_that_stall_are_told_and_cut_off(small):
    server = small("--client-timeout", 0.4)
    hold = threading.Event()
    with open_channel(server.grpc_address) as channel:
        silent = channel.stream_unary(SERVICE + "ModelInfer")
        status, text = refusal(silent, iter(hold.wait, True))
        hold.set()
    assert status == "DEADLINE_EXCEEDED" and "--client-timeout" in text

    def is_cut_off(link):
        with link, suppress(ConnectionError):
            while link.recv(65536):
                pass
        return True

    links = [
        open_streams(server, "ModelInfer", 0, b""),
        open_streams(server, "ModelInfer", 200, framed(bytes(1 << 20))[:100]),
        open_streams(server, "ModelStreamInfer", 20, b""),
        open_streams(server, "ModelStreamInfer", 20, framed(request())[:3]),
        # These never widen their window, so their answers cannot leave.
        open_streams(server, "ModelInfer", 2, framed(request(x=random(1, 20000)))),
        open_streams(server, "ModelStreamInfer", 1, framed(request(x=random(1, 500))) * 200),
    ]
    with connect(server.grpc_address) as client:
        assert client.infer("m", tensors(x=X)).as_numpy("y").sum() == 6
    with ThreadPoolExecutor(len(links)) as pool:
        assert all(pool.map(is_cut_off, links))
    server.await_connections(1)
    assert server.metrics()["snug_host_buffer_bytes"] == 0


def test_a_stream_may_rest_while_its_client_lives(small):
    server = small("--client-timeout", 0.2)
    answers = queue.SimpleQueue()
    with connect(server.grpc_address) as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        with pytest.raises(queue.Empty):
            answers.get(timeout=1)
        client.async_stream_infer("m", tensors(x=X))
        assert answers.get(timeout=30).as_numpy("y").sum() == 6
