"""A model's `parameters` mean the same to `snug serve` and to the backend in a real Triton."""

import numpy as np
import pytest

from program import DEVICE
from serving import Server, add_model, counting, require_program
from support import make_model, node
from triton_server import RefusedError, Triton, install_backend

KIND = "KIND_GPU" if DEVICE.startswith("cuda") else "KIND_CPU"
FLOATS = {"x": (np.float32, ["n", 4])}
PRODUCT = make_model(
    [node("MatMul", "x w", "y", name="product")], FLOATS, "y", {"w": np.eye(4, dtype=np.float32)}
)


def config(more="", **parameters):
    entries = [
        f'parameters {{ key: "{key}" value {{ string_value: "{text}" }} }}'
        for key, text in parameters.items()
    ]
    return f'backend: "snug" instance_group {{ kind: {KIND} }} {more} {" ".join(entries)}'


class Served:
    """`snug serve`, with the calls of `Triton`."""

    def __init__(self, server, repository):
        self.server, self.repository = server, repository

    @staticmethod
    def check(answer):
        if answer.status != 200:
            raise RefusedError(answer.error(answer.status))
        return answer

    def load(self, name, model, text):
        add_model(self.repository, name, model, text)
        self.check(self.server.post(f"/v2/repository/models/{name}/load"))

    def infer(self, name, inputs):
        return self.check(self.server.infer(name, inputs)).arrays()

    def config(self, name):
        return self.server.get(f"/v2/models/{name}/config").json()


@pytest.fixture(scope="module", params=["serve", "triton"])
def host(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "triton":
        with Triton(folder, install_backend(tmp_path_factory.mktemp("prefix"))) as triton:
            yield triton
    else:
        require_program()
        with Server(folder, "--allow-load") as server:
            yield Served(server, folder)


def test_loop_limit(host):
    host.load("counter", counting(), config(loop_limit=5))
    assert host.infer("counter", {"x": np.float32([0]), "count": np.int64([5])})["y"] == 5
    with pytest.raises(RefusedError, match="(?i)loop.*5"):
        host.infer("counter", {"x": np.float32([0]), "count": np.int64([6])})


def test_deterministic_keeps_requests_apart(host):
    for name, truth in {"free": "false", "strict": "True"}.items():
        host.load(name, PRODUCT, config(deterministic=truth))
        assert ("dynamic_batching" in host.config(name)) == (name == "free")


def test_fp32_nodes_keep_their_precision(host):
    x = np.full((1, 4), 1 + 2**-9, np.float32)  # bf16 has no room for it, and tf32 has
    host.load("kept", PRODUCT, config(precision="bf16", fp32_nodes=" product ,"))
    np.testing.assert_array_equal(host.infer("kept", {"x": x})["y"], x)


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("fp32_nodes", "product, nobody", "'nobody'"),
        ("deterministic", "maybe", "deterministic: 'maybe' is neither true nor false"),
        ("loop_limit", "1,000", "loop_limit: .*'1,000' is not a whole number"),
    ],
)
def test_bad_values_fail_the_load(host, key, text, cause):
    with pytest.raises(RefusedError, match=cause):
        host.load(key, PRODUCT, config(**{key: text}))


@pytest.mark.parametrize("kind, name", [("input", "x"), ("output", "y")])
def test_one_list_of_ports_implies_batches(host, kind, name):
    host.load(kind, PRODUCT, config(f'{kind} {{ name: "{name}" data_type: TYPE_FP32 dims: 4 }}'))
    completed = host.config(kind)
    assert completed["max_batch_size"] == 4 and "dynamic_batching" in completed
    assert completed["input"][0]["dims"] == completed["output"][0]["dims"] == [4]
    assert host.infer(kind, {"x": np.ones((2, 4), np.float32)})["y"].sum() == 8


def test_an_optional_initializer(host):
    inputs = FLOATS | {"k": (np.float32, [1])}
    model = make_model([node("Mul", "x k", "y")], inputs, "y", {"k": np.float32([2])})
    ports = """input [{ name: "x" data_type: TYPE_FP32 dims: [-1, 4] },
                      { name: "k" data_type: TYPE_FP32 dims: [1] optional: true }]"""
    host.load("optional", model, config(ports))
    assert [port["optional"] for port in host.config("optional")["input"]] == [False, True]
    x = {"x": np.ones((1, 4), np.float32)}
    for given, factor in [({}, 2), ({"k": np.float32([5])}, 5), ({}, 2)]:
        assert host.infer("optional", x | given)["y"].tolist() == [[factor] * 4]
