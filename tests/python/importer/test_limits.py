"""The limits of docs/limits.md: a model within one loads, and a model beyond it is refused."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import snugrt
from support import OPSET, Const, assert_refused, make_graph, make_model, node, node_model

X = np.float32([1, -2])
MIB = 2**20


def run(runtime, model, **inputs):
    return runtime.load(model.SerializeToString()).run(inputs)["y"]


def field(number, content):
    """A protobuf field. Python's own encoder refuses the depths and counts that are tested."""
    head = bytearray()
    for value in (number << 3 | 2, len(content)):
        while value > 127:
            head.append(value & 127 | 128)
            value >>= 7
        head.append(value)
    return bytes(head) + content


def around(graph):
    model = make_model([], {}, [])
    model.ClearField("graph")
    return model.SerializeToString() + field(7, graph)


def negation():
    return make_model([node("Neg", "x", "y")], {"x": X}, "y")


@pytest.mark.parametrize(
    ("start", "size", "words"),
    [
        (negation().SerializeToString(), 2**31 + 1, "limit of 2 GiB .* external data"),
        (negation().SerializeToString(), 2**40, "limit of 2 GiB"),
        (b"\x89SNUG\r\n\x1a", 2**40 + 1, "limit of 1 TiB"),
    ],
    ids=["onnx", "huge_onnx", "snug"],
)
def test_file_size(cpu_runtime, tmp_path, start, size, words):
    path = tmp_path / "holes"
    path.write_bytes(start)
    os.truncate(path, size)
    try:
        assert_refused(cpu_runtime, path, "unsupported", f"holes.*{size} bytes.*{words}")
    finally:
        path.unlink()


def nested_branches(depth):
    graph = make_graph([node("Neg", "x", "y0")], {}, "y0").SerializeToString()
    other = make_graph([node("Identity", "x", "z")], {}, "z")
    then = onnx.AttributeProto(name="then_branch", type="GRAPH").SerializeToString()
    for level in range(1, depth + 1):
        branch = node("If", "flag", f"y{level}", else_branch=other).SerializeToString()
        inputs = {"x": X, "flag": np.array(True)} if level == depth else {}
        graph = make_graph([], inputs, f"y{level}").SerializeToString() + field(
            1, branch + field(5, then + field(6, graph))
        )
    return around(graph)


def test_nesting_of_subgraphs(cpu_runtime):
    outputs = cpu_runtime.load(nested_branches(64)).run({"x": X, "flag": np.array(True)})
    np.testing.assert_array_equal(outputs["y64"], -X)
    for depth in (65, 2000):
        assert_refused(
            cpu_runtime, nested_branches(depth), "unsupported", "nested more than 64 deep"
        )


def nested_functions(depth, calls=1):
    """Each function calls the one below it `calls` times."""
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("local", 1)]
    functions = [helper.make_function("local", "F1", ["a"], ["b"], [node("Neg", "a", "b")], opsets)]
    names = ["a", *(f"t{index}" for index in range(1, calls)), "b"]
    for level in range(2, depth + 1):
        nodes = [node(f"F{level - 1}", *names[at : at + 2], domain="local") for at in range(calls)]
        functions.append(helper.make_function("local", f"F{level}", ["a"], ["b"], nodes, opsets))
    call = node(f"F{depth}", "x", "y", domain="local")
    return make_model([call], {"x": X}, "y", functions=functions)


def test_nesting_of_functions(cpu_runtime):
    np.testing.assert_array_equal(run(cpu_runtime, nested_functions(64), x=X), -X)
    assert_refused(cpu_runtime, nested_functions(65), "unsupported", "nested more than 64 deep")


def test_functions_that_multiply(cpu_runtime):
    np.testing.assert_array_equal(run(cpu_runtime, nested_functions(10, calls=2), x=X), X)
    assert_refused(cpu_runtime, nested_functions(60, calls=2), "unsupported", "grows too large")


def test_rank(cpu_runtime):
    most, beyond = np.ones([1] * 10, np.float32), np.ones([1] * 11, np.float32)
    np.testing.assert_array_equal(
        run(cpu_runtime, make_model([node("Neg", "x", "y")], {"x": most}, "y"), x=most), -most
    )
    for model in [
        make_model([node("Neg", "x", "y")], {"x": beyond}, "y"),
        make_model([node("Neg", "c", "y")], {}, "y", {"c": beyond}),
        make_model([node("Unsqueeze", "x c", "y")], {"x": most}, "y", {"c": np.int64([0])}),
        make_model([node("Reshape", "x c", "y")], {"x": most}, "y", {"c": np.ones(11, np.int64)}),
    ]:
        with pytest.raises(snugrt.Error, match=r"\b11\b.*\b10\b"):
            run(cpu_runtime, model, x=most)


def test_count_of_nodes(cpu_runtime):
    assert_refused(
        cpu_runtime, around(field(1, b"") * (2**23 + 1)), "unsupported", "more than 8388608 nodes"
    )


def test_count_of_attributes(cpu_runtime):
    crowded = node("Neg", "x", "y", **{f"a{index}": 0 for index in range(257)})
    assert_refused(
        cpu_runtime, make_model([crowded], {"x": X}, "y"), "unsupported", "more than 256 attributes"
    )


def sparse(elements):
    model = make_model([node("Gather", "table x", "y")], {"x": np.int64([0, 0])}, "y")
    values = numpy_helper.from_array(np.float32([7]), "table")
    indices = numpy_helper.from_array(np.int64([3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [elements]))
    return model


def test_sparse_tensors(cpu_runtime):
    assert run(cpu_runtime, sparse(MIB), x=np.int64([3, -1])).tolist() == [7, 0]
    assert_refused(cpu_runtime, sparse(9 * MIB), "unsupported", "sparse tensor is too large")


def filled(name):
    return node("ConstantOfShape", "shape", name, value=numpy_helper.from_array(np.float32([1])))


def weights_of(runtime, nodes, shape):
    """Folded results become weights. Loading runs nothing else."""
    inputs = {"x": np.zeros(1, np.float32)}
    model = make_model(nodes, inputs, "y", {"shape": np.int64(shape)})
    return runtime.load(model.SerializeToString()).memory_for({"x": (1,)}).weights


def test_a_large_fill_is_not_folded(cpu_runtime):
    nodes = [filled("ones"), node("Add", "x ones", "y")]
    assert weights_of(cpu_runtime, nodes, [MIB // 4]) >= MIB
    assert weights_of(cpu_runtime, nodes, [2**33]) < MIB


def test_constants_that_double_stop_being_folded(cpu_runtime):
    nodes = [node("Concat", f"c{at} c{at}", f"c{at + 1}", axis=0) for at in range(10)]
    nodes = [filled("c0"), *nodes, node("Add", "x c10", "y")]
    assert weights_of(cpu_runtime, nodes, [MIB // 4]) <= 65 * MIB


def test_long_arithmetic_is_not_folded(cpu_runtime):
    pool = node("MaxPool", "ones", "pooled", kernel_shape=[2**14], auto_pad="SAME_UPPER")
    nodes = [filled("ones"), pool, node("Add", "x pooled", "y")]
    for length, stays in [(2**8, False), (2**14, True)]:
        constants = {"shape": np.int64([1, 1, length])}
        model = make_model(nodes, {"x": np.zeros(1, np.float32)}, "y", constants)
        assert ("MaxPool" in cpu_runtime.load(model.SerializeToString()).dump()) == stays


@pytest.mark.parametrize(
    ("op", "constants", "attributes"),
    [
        (
            "Resize",
            [np.ones([1] * 10, np.float32), None, None, np.int64([3] * 10)],
            {"mode": "cubic"},
        ),
        (
            "RoiAlign",
            [np.ones([1] * 4, np.float32), np.float32([[0, 0, 1, 1]]), np.int64([0])],
            {"sampling_ratio": 256},
        ),
    ],
    ids=["Resize", "RoiAlign"],
)
def test_arithmetic_that_sizes_do_not_bound_is_not_folded(cpu_runtime, op, constants, attributes):
    arguments = [None if array is None else Const(array) for array in constants]
    model, _ = node_model(op, arguments, **attributes)
    assert f"= {op}(" in cpu_runtime.load(model.SerializeToString()).dump()


def external(location):
    """y = x + w, where w is eight bytes at `location`."""
    model = make_model([node("Add", "x w", "y")], {"x": X}, "y", {"w": X})
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


@pytest.fixture
def hub(tmp_path):
    """Makes a snapshot of links into a folder of blobs, as the Hugging Face client does."""
    snapshot, blobs = tmp_path / "model/snapshots/0a1b/onnx", tmp_path / "model/blobs"
    for folder in (snapshot, blobs, tmp_path / "other/blobs", tmp_path / "model/blobs_too"):
        folder.mkdir(parents=True)
        (folder / "data").write_bytes(X.tobytes())

    def make(target, location="weights"):
        (blobs / "graph").write_bytes(external(location))
        (snapshot / "model.onnx").symlink_to("../../../blobs/graph")
        (snapshot / "weights").symlink_to(target)
        return snapshot / "model.onnx"

    return make


def test_a_snapshot_loads_through_its_links(cpu_runtime, hub):
    outputs = cpu_runtime.load(hub("../../../blobs/data")).run({"x": X})
    np.testing.assert_array_equal(outputs["y"], 2 * X)


@pytest.mark.parametrize(
    ("target", "location"),
    [
        ("../../../../other/blobs/data", "weights"),
        ("../../../blobs_too/data", "weights"),
        ("../../../../other", "weights/blobs/data"),
        ("../../../blobs/data", "../../../blobs/data"),
    ],
    ids=["other_blobs", "similar_name", "linked_folder", "parent_steps"],
)
def test_a_snapshot_reaches_only_its_own_blobs(cpu_runtime, hub, target, location):
    assert_refused(cpu_runtime, hub(target, location), "invalid_model", "within the model's folder")


def test_external_data_that_is_a_pipe_is_not_waited_for(cpu_runtime, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "model.onnx").write_bytes(external("pipe"))
    assert_refused(cpu_runtime, tmp_path / "model.onnx", "invalid_model", "not a regular file")
