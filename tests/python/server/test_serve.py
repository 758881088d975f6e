"""The server's protocol: tensors in each form, descriptions, metrics, and bad requests."""

import gzip
import json
import struct
import zlib
from urllib.parse import quote

import ml_dtypes
import numpy as np
import pytest

from program import DEVICE
from serving import (
    DATATYPES,
    JSON_LENGTH,
    Server,
    add_model,
    binary_request,
    require_program,
    scaling,
)
from support import make_model, node, random

TYPES = {**DATATYPES, "BF16": ml_dtypes.bfloat16}
INFER = "/v2/models/double/infer"
ODD_NAME = 'a "b"\\\n{é}%'


def identity(dtype):
    return make_model([node("Identity", "x", "y")], {"x": (dtype, ["n"])}, "y")


@pytest.fixture(scope="module")
def server(tmp_path_factory, open_runtime):
    open_runtime(DEVICE)
    require_program()
    root = tmp_path_factory.mktemp("repository")
    for name in ("double", "counted", ODD_NAME, "caf\udce9"):
        add_model(root, name, scaling())
    for name, dtype in TYPES.items():
        add_model(root, name, identity(dtype))
    inputs = {"a": (np.int8, ["n"]), "b": (np.int64, ["m"])}
    nodes = [node("Neg", "a", "p"), node("Neg", "b", "q"), node("NonZero", "b", "r")]
    add_model(root, "pair", make_model(nodes, inputs, "p q r"))
    config = """max_batch_size: 2
        input {name: "x" dims: [2, 2] reshape {shape: [4]}}
        output {name: "y" dims: [1, 4] reshape {shape: [4]} label_filename: "labels.txt"}"""
    add_model(root, "reshaped", scaling(shape=["n", 4]), config)
    (root / "reshaped" / "labels.txt").write_bytes('\ufeffcat\r\n"dog" \r\nélan'.encode())
    with Server(root, "--max-body", "4MiB") as running:
        yield running


def listed(data, shape, datatype="FP32", more=""):
    """A request whose data is this very text."""
    tensor = f'"name": "x", "datatype": "{datatype}", "shape": {shape}, "data": {data}'
    return f'{{"inputs": [{{{tensor}}}]{more}}}'


def test_health_and_descriptions(server):
    assert server.host == "127.0.0.1"
    for path in ("health/live", "health/ready", "models/double/ready"):
        assert server.get(f"/v2/{path}").status == 200
    assert "binary_tensor_data" in server.get("/v2").json()["extensions"]
    metadata = server.get("/v2/models/reshaped/versions/1").json()
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 2, 2]}]
    config = server.get("/v2/models/reshaped/config").json()
    assert config["input"][0]["dims"] == [2, 2] and config["input"][0]["reshape"] == {"shape": [4]}
    assert config["max_batch_size"] == 2 and "dynamic_batching" not in config
    assert "dynamic_batching" in server.get("/v2/models/double/config").json()
    assert "dynamic_batching" not in server.get("/v2/models/pair/config").json()


@pytest.mark.parametrize("name", DATATYPES)
def test_every_type_is_exact_in_both_forms(server, name):
    dtype = np.dtype(DATATYPES[name])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [info.max, info.min, info.smallest_subnormal, 0.1, -0.0, np.inf, -np.inf]
    else:
        values = [True, False] if name == "BOOL" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.array(values, dtype)
    assert server.infer(name, {"x": x}).arrays()["y"].tobytes() == x.tobytes()
    answer = server.post(f"/v2/models/{name}/infer", listed(json.dumps(x.tolist()), [len(x)], name))
    assert JSON_LENGTH not in answer.headers and answer.arrays()["y"].tobytes() == x.tobytes()


@pytest.mark.parametrize("name", ["FP16", "BF16"])
def test_json_rounds_to_16_bits_as_numpy_does(server, name):
    x = np.float32([*(random(500) * 10.0 ** np.linspace(-9, 4, 500)), 2049, 2051, 257, 259, np.nan])
    answer = server.post(f"/v2/models/{name}/infer", listed(json.dumps(x.tolist()), [len(x)], name))
    data = answer.json()["outputs"][0]["data"]
    np.testing.assert_array_equal(np.float32(data), x.astype(TYPES[name]).astype(np.float32))


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (40, 20000)])
def test_binary_tensors_of_any_size(server, shape):
    x = random(*shape)
    answer = server.infer("double", {"x": x}, id='"é\n')
    np.testing.assert_array_equal(answer.arrays()["y"], 2 * x)
    assert answer.json()["id"] == '"é\n'


def test_forms_mix_and_outputs_are_chosen(server):
    a, b = np.int8([1, 2, 3]), np.int64([0, 2**62, 0, -5])
    outputs = [{"name": "r"}, {"name": "p", "parameters": {"binary_data": False}}, {"name": "q"}]
    answer = server.infer("pair", {"a": a, "b": b}, outputs=outputs)
    assert ["data" in output for output in answer.json()["outputs"]] == [False, True, False]
    arrays = {name: array.tolist() for name, array in answer.arrays().items()}
    assert arrays == {"r": [[1, 3]], "p": [-1, -2, -3], "q": [0, -(2**62), 0, 5]}
    assert list(server.infer("pair", {"b": b, "a": a}, outputs=[{"name": "q"}]).arrays()) == ["q"]


@pytest.mark.parametrize(
    "body",
    [
        listed("[1, 2, 3, 4e0]", [2, 2]),
        listed("[ [1,2] ,\r\n\t[3.0,4] ]", [2, 2]),
        "\ufeff" + listed("[1,2,3,4]", [2, 2], more=', "id": "\\"data\\": [", "outputs": null'),
        listed("[1,2,3,4]", [2, 2], more=f', "parameters": {{"timeout": {2**64 - 1}}}'),
        listed("[1,2,3,4]", [2, 2]).replace('"data"', '"d\\u0061ta"'),
    ],
)
def test_spellings_of_one_request(server, body):
    assert server.post(INFER, body.encode()).arrays()["y"].tolist() == [[2, 4], [6, 8]]


def test_raw_and_chunked_bodies(server):
    x = random(1, 50000)
    answer = server.post(INFER, x.tobytes(), {JSON_LENGTH: "0"})
    np.testing.assert_array_equal(answer.arrays()["y"], 2 * x)
    assert "5 bytes does not fit" in server.post(INFER, b"12345", {JSON_LENGTH: "0"}).error()
    body, headers = binary_request({"x": x})
    answer = server.post(INFER, iter([body[:7], body[7:]]), headers)
    np.testing.assert_array_equal(answer.arrays()["y"], 2 * x)


def test_booleans_are_normalised(server):
    y = server.infer("BOOL", {"x": np.uint8([0, 2, 255]).view(bool)}).arrays()["y"]
    assert y.tobytes() == bytes([0, 1, 1])


@pytest.mark.parametrize(("name", "codec"), [("gzip", gzip), ("deflate", zlib)])
def test_compression(server, name, codec):
    x = random(3, 30000)
    body, headers = binary_request({"x": x})
    headers |= {"Content-Encoding": name, "Accept-Encoding": f"br, {name};q=0.5"}
    answer = server.post(INFER, codec.compress(body), headers)
    assert answer.headers["Content-Encoding"] == name
    plain = answer._replace(body=codec.decompress(answer.body))
    np.testing.assert_array_equal(plain.arrays()["y"], 2 * x)
    assert server.get("/v2", {"Accept-Encoding": f"{name};q=0"}).json()["name"] == "snug"

    headers = {"Content-Encoding": name}
    assert "ends too soon" in server.post(INFER, codec.compress(body)[:-9], headers).error()
    assert "cannot be decompressed" in server.post(INFER, body, headers).error()
    assert "once decompressed" in server.post(INFER, codec.compress(bytes(5 << 20)), headers).error(
        413
    )


def test_reshape_and_classification(server):
    x = np.float32([[[1, 3], [2, 0]], [[np.nan, 0], [-1, 4]]])
    y = server.infer("reshaped", {"x": x}).arrays()["y"]
    np.testing.assert_array_equal(y, 2 * x.reshape(2, 1, 4))
    assert "max_batch_size is 2" in server.infer("reshaped", {"x": random(3, 2, 2)}).error()
    classes = ['6.000000:1:"dog"', "4.000000:2:élan", "8.000000:3", '0.000000:1:"dog"']
    wish = {"name": "y", "parameters": {"classification": 2, "binary_data": False}}
    output = server.infer("reshaped", {"x": x}, outputs=[wish]).json()["outputs"][0]
    assert output == {"name": "y", "datatype": "BYTES", "shape": [2, 2], "data": classes}
    wish["parameters"]["binary_data"] = True
    answer = server.infer("reshaped", {"x": x}, outputs=[wish])
    packed = b"".join(struct.pack("<I", len(text.encode())) + text.encode() for text in classes)
    assert answer.body[int(answer.headers[JSON_LENGTH]) :] == packed


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "the body is empty"),
        ("[]", "must be an object"),
        ("{}", '"inputs" is missing'),
        ('{"inputs": []}', "input 'x': it is missing"),
        ('{"inputs": [1]}', "each input must be an object"),
        ('{"inputs": [], "inputs": []}', "duplicate"),
        ('{"inputs": [{"name": "z"}]}', "no input 'z': expected 'x'"),
        ('{"inputs": [{"data": [1, 2', "lacks its closing ]"),
        (b'{"id": "\xff"}', "malformed JSON"),
        pytest.param("[" * 100000, "nested more than 32 deep", id="deep"),
        pytest.param(listed("[" * 9999 + "]" * 9999, [1, 1]), "nested more", id="deep data"),
        (listed("[[[1]]]", [1, 1]), "nested deeper than the shape [1,1]"),
        (listed("[1]", [1, 1]) + "x", "malformed JSON"),
        (listed("[1 2]", [1, 2]), "expected ',' or ']'"),
        (listed("[1,]", [1, 1]), "element 1 is ''"),
        (listed("0", [1, 1]), "must be a list"),
        (listed("null", [1, 1]), 'expected either "data"'),
        (listed("[1, 2, 3]", [2, 2]), "has 3 elements, but the shape [2,2] needs 4"),
        (listed("[1, 2, 3]", [1, 2]), "more than the 2 elements"),
        (listed("[[1, 2, 3], [4, 5, 6]]", [3, 2]), "a list within the data has 3 elements"),
        (listed("[1]", [10**8, 10**8]), "fewer than the 10000000000000000 elements"),
        (listed("[1]", [2**32, 2**32]), "overflows"),
        (listed("[]", [0, 2**63 - 1]), "overflows"),
        (listed("[1]", [1, 2**64]), "too big"),
        (listed("[1]", [-1, -1]), "axis 0 of the shape"),
        (listed("[1]", [1, 1.0]), "axis 1 of the shape"),
        (listed("[1]", [1] * 11), "more than 10 axes"),
        (listed("[1]", [1]), "the shape is [1], but the model takes [-1,-1]"),
        (listed("[1]", [1, 1], "BYTES"), "'BYTES', but the model takes FP32"),
        (listed("[1]", [1, 1], more=', "id": 3'), '"id" must be a string'),
        (listed("[1]", [1, 1], more=', "parameters": {"timeout": -1}'), '"timeout" must be'),
        (listed("[1]", [1, 1], more=', "outputs": [{"name": "x"}]'), "no output 'x'"),
        (listed("[1]", [1, 1], more=', "outputs": [{"name": "y"}, {"name": "y"}]'), "twice"),
    ],
)
def test_bad_json(server, body, cause):
    assert cause in server.post(INFER, body).error()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("INT8", "128 -129 1.5 1e2 true NaN 01 +1"),
        ("UINT8", "256 -1"),
        ("INT64", f"{2**63} {-(2**63) - 1}"),
        ("UINT64", f"{2**64} -1"),
        ("BOOL", "1 null"),
        ("FP16", "65520"),
        ("FP32", '3.5e38 "1" 0x10 .5 1. inf null'),
        ("FP64", "1e309"),
    ],
)
def test_values_that_a_type_cannot_hold(server, name, values):
    for value in values.split():
        answer = server.post(f"/v2/models/{name}/infer", listed(f"[{value}]", [1], name))
        assert f"element 0 is '{value}', which is not a value that {name}" in answer.error()


def test_bad_binary_sizes(server):
    body, headers = binary_request({"x": random(2, 2)})
    assert "only 15 bytes are left" in server.post(INFER, body[:-1], headers).error()
    assert f"need the header {JSON_LENGTH}" in server.post(INFER, body).error()
    assert "1 bytes more" in server.post(INFER, body + b"x", headers).error()
    assert (
        "needs 16 bytes" in server.post(INFER, body.replace(b": 16", b": 12", 1), headers).error()
    )
    for length in ("-1", "x", "9999", "9" * 30):
        assert (
            f"{JSON_LENGTH} is '{length}'"
            in server.post(INFER, body, {JSON_LENGTH: length}).error()
        )


def test_bodies_past_the_limit(server):
    assert "4194304 bytes of --max-body" in server.post(INFER, bytes(20 << 20)).error(413)
    assert "--max-body" in server.post(INFER, iter([bytes(1 << 20)] * 6)).error(413)
    assert "--max-body" in server.post(INFER, None, {"Content-Length": str(2**50)}).error(413)
    assert "besides its tensors" in server.post(INFER, {"id": [0] * 200000}).error(413)


def test_head_and_a_get_with_a_body(server):
    head = server.call("HEAD", "/v2")
    assert head.status == 200 and int(head.headers["Content-Length"]) == len(server.get("/v2").body)
    for body in (iter([]), b"{}", bytes(5 << 20)):
        assert server.call("GET", "/v2", body).json()["name"] == "snug"


def test_wrong_routes(server):
    assert "no route /v3" in server.get("/v3").error(404)
    assert "unknown model 'nothing'" in server.get("/v2/models/nothing/ready").error(404)
    assert "no version '2'" in server.get("/v2/models/double/versions/2").error(404)
    server.get("/v2/models/double%00").error(404)
    server.get("/v2/models/double%2Fconfig").error(404)
    assert "takes POST" in server.get(INFER).error(405)
    assert "'br'" in server.post(INFER, "{}", {"Content-Encoding": "br"}).error(415)
    assert "--allow-load" in server.post("/v2/repository/models/double/unload").error(403)
    assert "shared memory" in server.post("/v2/systemsharedmemory/region/r/register", {}).error()
    assert server.post("/v2/cudasharedmemory/unregister").status == 200


def test_statistics_and_metrics(server):
    for rows in (1, 3):
        server.infer("counted", {"x": random(rows, 2)}).arrays()
    server.infer("counted", {"x": random(2)}).error()
    stats = server.stats("counted")
    assert stats in server.get("/v2/models/stats").json()["model_stats"]
    assert (stats["inference_count"], stats["execution_count"]) == (4, 2)
    assert [row["batch_size"] for row in stats["batch_stats"]] == [1, 3]
    tallies = stats["inference_stats"]
    assert [tallies[name]["count"] for name in ("success", "fail", "cache_hit")] == [2, 1, 0]
    assert tallies["success"]["ns"] > tallies["compute_infer"]["ns"] > 0
    metrics = server.metrics()
    expected = {"request_success": 2, "request_failure": 1, "count": 4, "exec_count": 2}
    expected["compute_infer_duration_us"] = tallies["compute_infer"]["ns"] // 1000
    for name, value in expected.items():
        assert metrics[f'nv_inference_{name}{{model="counted",version="1"}}'] == value


@pytest.mark.parametrize(
    ("name", "label"), [(ODD_NAME, r"a \"b\"\\\n{é}%"), (r"caf\xe9", r"caf\\xe9")]
)
def test_odd_names_stay_text(server, name, label):
    assert server.index()[name]["state"] == "READY"
    assert server.get(f"/v2/models/{quote(name)}/config").json()["name"] == name
    assert server.infer(name, {"x": random(1, 1)}).json()["model_name"] == name
    assert server.metrics()[f'nv_inference_count{{model="{label}",version="1"}}'] == 1
