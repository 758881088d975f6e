"""The same requests to `snug serve` and to a real Triton with Snug's backend, field by field."""

import queue
import uuid
from pathlib import Path

import numpy as np
import pytest

from grpc_client import connect, refusal, tensors, triton
from program import DEVICE
from serving import Server, add_model, require_program, wait_until
from support import make_model, node, random
from triton_server import Triton, install_backend

http = pytest.importorskip("tritonclient.http")

KIND = "KIND_GPU" if DEVICE.startswith("cuda") else "KIND_CPU"
MODEL = make_model(
    [node("Add", "a b", "sum"), node("Neg", "a", "negative")],
    dict.fromkeys("ab", (np.float32, ["n", 4])),
    "sum negative",
)
CONFIG = f"""backend: "snug" max_batch_size: 8 instance_group {{ kind: {KIND} }}
    input [{{ name: "a" data_type: TYPE_FP32 dims: [4] }},
           {{ name: "b" data_type: TYPE_FP32 dims: [2, 2] reshape {{ shape: [4] }} }}]
    output [{{ name: "negative" data_type: TYPE_FP32 dims: [4] }},
            {{ name: "sum" data_type: TYPE_FP32 dims: [4] label_filename: "labels.txt" }}]
    dynamic_batching {{ preferred_batch_size: [4] priority_levels: 2 default_priority_level: 2 }}
    parameters {{ key: "metadata" value {{ string_value: "{{'task': 'detect'}}" }} }}"""
ENSEMBLE = """platform: "ensemble" max_batch_size: 8
    input [{ name: "a" data_type: TYPE_FP32 dims: [4] },
           { name: "b" data_type: TYPE_FP32 dims: [2, 2] }]
    output { name: "sum" data_type: TYPE_FP32 dims: [4] }
    ensemble_scheduling { step [
        { model_name: "m" model_version: -1 output_map { key: "negative" value: "t" }
          input_map [{ key: "a" value: "a" }, { key: "b" value: "b" }] },
        { model_name: "m" model_version: 1 output_map { key: "sum" value: "sum" }
          input_map [{ key: "a" value: "t" }, { key: "b" value: "b" }] } ] }"""
FEED = {"a": random(3, 4), "b": random(3, 2, 2)}


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    """For each transport, ours and Triton's."""
    require_program()
    backends = install_backend(tmp_path_factory.mktemp("prefix"))
    with Triton(tmp_path_factory.mktemp("triton"), backends) as theirs:
        add_model(theirs.repository, "m", MODEL, CONFIG)
        (theirs.repository / "m" / "labels.txt").write_text("a\nb\nc\nd\n")
        theirs.load("m", None, None)
        (theirs.repository / "pair").mkdir()
        theirs.load("pair", None, ENSEMBLE)
        with Server(theirs.repository, "--grpc-port", 0, "--allow-client-shm") as ours:
            yield {
                "http": (ours.address, f"127.0.0.1:{theirs.http_port}"),
                "grpc": (ours.grpc_address, f"127.0.0.1:{theirs.grpc_port}"),
            }


@pytest.fixture(params=["http", "grpc"])
def both(request, addresses):
    """Gives a function that asks both servers, given one of the client's module and the client."""
    module = http if request.param == "http" else triton
    open_client = http.InferenceServerClient if module is http else connect
    ours, theirs = map(open_client, addresses[request.param])
    with ours, theirs:
        yield lambda ask: [ask(module, client) for client in (ours, theirs)]


def describe(method, *arguments):
    def ask(module, client):
        return getattr(client, method)(*arguments, **{} if module is http else {"as_json": True})

    return ask


def fields_of(result, module=triton):
    """Triton lists the outputs in an order of its own."""
    reply = dict(result.get_response(**{} if module is http else {"as_json": True}))
    reply.pop("raw_output_contents", None)
    reply["outputs"] = {output["name"]: output for output in reply["outputs"]}
    return reply


def values_of(result, module=triton):
    return {name: result.as_numpy(name).tolist() for name in fields_of(result, module)["outputs"]}


@pytest.mark.parametrize("wanted", [None, {"sum": 0}, {"sum": 2, "negative": 0}])
def test_inference(both, wanted):
    def ask(module, client):
        outputs = [module.InferRequestedOutput(k, class_count=v) for k, v in (wanted or {}).items()]
        inputs = tensors(module, **FEED)
        result = client.infer("m", inputs, outputs=outputs or None, request_id="7", priority=1)
        return fields_of(result, module), values_of(result, module)

    ours, theirs = both(ask)
    assert ours == theirs


def test_a_stream_with_a_bad_request_in_it(addresses):
    def ask(address):
        answers, found = queue.Queue(), []
        with connect(address) as client:
            client.start_stream(lambda result, error: answers.put(result))
            for number, model in enumerate(["m", "absent", "m"]):
                client.async_stream_infer(model, tensors(**FEED), request_id=str(number))
                result = answers.get(timeout=60)
                found.append(result and (fields_of(result), values_of(result)))
        return found

    ours, theirs = map(ask, addresses["grpc"])
    assert ours == theirs and [bool(each) for each in ours] == [True, False, True]


def test_an_ensemble(both):
    def ask(module, client):
        result = client.infer("pair", tensors(module, **FEED))
        return fields_of(result, module), values_of(result, module)

    ours, theirs = both(ask)
    assert all(name.startswith("sequence_") for name in theirs[0].pop("parameters"))
    assert ours == theirs
    ours, theirs = both(describe("get_model_metadata", "pair"))
    assert ours == theirs
    ours, theirs = (it.get("config", it) for it in both(describe("get_model_config", "pair")))
    for step in theirs["ensemble_scheduling"]["step"]:
        step.pop("model_namespace", None)
    assert ours["ensemble_scheduling"] == theirs["ensemble_scheduling"]


def unregisters(module, client, region):
    """Triton answers a request just before it lets go of its regions, and refuses until then."""
    try:
        client.unregister_system_shared_memory(region)
    except module.InferenceServerException as error:
        if "currently in use" not in str(error):
            raise
        return False
    return True


def test_system_shared_memory(both):
    size = FEED["a"].nbytes
    path = Path("/dev/shm", f"snug-test-{uuid.uuid4()}")

    def ask(module, client):
        path.write_bytes(FEED["a"].tobytes() + bytes(size))
        client.register_system_shared_memory("r", f"/{path.name}", 2 * size)
        status = describe("get_system_shared_memory_status")(module, client)
        a = module.InferInput("a", FEED["a"].shape, "FP32").set_shared_memory("r", size)
        output = module.InferRequestedOutput("sum")
        output.set_shared_memory("r", size, size)
        result = client.infer("m", [a, *tensors(module, b=FEED["b"])], outputs=[output])
        wait_until(lambda: unregisters(module, client, "r"))
        return status, fields_of(result, module), path.read_bytes()

    try:
        ours, theirs = both(ask)
    finally:
        path.unlink()
    assert ours == theirs


def test_metadata(both):
    ours, theirs = both(describe("get_model_metadata", "m"))
    assert (ours.pop("platform"), theirs.pop("platform")) == ("onnxruntime_onnx", "snug")
    assert ours == theirs


def test_config(both):
    ours, theirs = (each.get("config", each) for each in both(describe("get_model_config", "m")))
    for key in ("name", "backend", "max_batch_size", "version_policy"):
        assert ours[key] == theirs[key]
    for mine, other in zip(*(c["input"] + c["output"] for c in (ours, theirs)), strict=True):
        other.pop("is_non_linear_format_io", None)
        assert mine == other
    for key in ("preferred_batch_size", "priority_levels", "default_priority_level"):
        assert ours["dynamic_batching"][key] == theirs["dynamic_batching"][key]
    assert ours["parameters"]["metadata"] == theirs["parameters"]["metadata"]


def test_counts_and_the_index(both):
    both(lambda module, client: client.infer("m", tensors(module, **FEED)))
    ours, theirs = (each["model_stats"][0] for each in both(describe("get_inference_statistics")))
    for key in ("name", "version", "inference_count", "execution_count"):
        assert ours[key] == theirs[key]
    assert ours["inference_stats"].keys() == theirs["inference_stats"].keys()
    ours, theirs = both(describe("get_model_repository_index"))
    if isinstance(ours, list):
        assert [model.pop("reason") for model in ours] == ["", ""]
    assert ours == theirs


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        ("absent", FEED),
        ("m", {"a": FEED["a"]}),
        ("m", FEED | {"a": FEED["a"].astype(np.int32)}),
        ("m", {"a": random(9, 4), "b": random(9, 2, 2)}),
    ],
)
def test_refusals_have_the_same_status(both, model, feed):
    ours, theirs = both(
        lambda module, client: refusal(client.infer, model, tensors(module, **feed))
    )
    assert ours[0] == theirs[0]
