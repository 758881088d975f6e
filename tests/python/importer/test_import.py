"""Reading ONNX files: old and new opsets, external data, functions, and files that are wrong."""

import os
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import snugrt
from net import table
from support import (
    Const,
    assert_outputs_close,
    assert_refused,
    check_model,
    check_node,
    load,
    make_graph,
    make_model,
    node,
    node_model,
    random,
    reference,
)

NEWEST_OPSET = 29
X = random(2, 4, 5, 6, seed=1)
STATISTICS = [Const(np.abs(random(4, seed=seed)) + 0.5) for seed in range(4)]
PER_ELEMENT = [Const(np.abs(random(4, 5, 6, seed=seed)) + 0.5) for seed in range(4)]


def scales(*values):
    return Const(values, np.float32)


# Operators whose spelling or meaning has changed: opset, operator, inputs, options.
OLD_SPELLINGS = {
    "clip": (7, "Clip", [X], {"min": -0.5, "max": 0.25}),
    "clip_one_bound": (10, "Clip", [X], {"max": 0.25}),
    "pad": (7, "Pad", [X], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "value": 1.5}),
    "pad_reflect": (10, "Pad", [X], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "mode": "reflect"}),
    "slice": (9, "Slice", [X], {"starts": [1, -3], "ends": [1000, -1], "axes": [1, 3]}),
    "split_sizes": (11, "Split", [X], {"split": [1, 4], "axis": 2, "outputs": 2}),
    "split_equal": (13, "Split", [X], {"axis": 3, "outputs": 3}),
    "squeeze": (11, "Squeeze", [X[:1, :, :1]], {"axes": [-2]}),
    "squeeze_all": (7, "Squeeze", [X[:1, :, :1]], {}),
    "unsqueeze": (11, "Unsqueeze", [X], {"axes": [-1, 1]}),
    "reduce_sum": (11, "ReduceSum", [X], {"axes": [1, -1], "keepdims": 0}),
    "reduce_mean": (17, "ReduceMean", [X], {"axes": [2, 3]}),
    "reduce_all": (7, "ReduceMax", [X], {}),
    "softmax_flattens": (11, "Softmax", [X], {}),
    "log_softmax_flattens": (7, "LogSoftmax", [X], {"axis": 2}),
    "hardmax_flattens": (11, "Hardmax", [X], {"axis": -2}),
    "softmax_one_axis": (13, "Softmax", [X], {"axis": 1}),
    "upsample_attribute": (7, "Upsample", [X], {"scales": [1.0, 1.0, 2.0, 3.0]}),
    "upsample_input": (9, "Upsample", [X, scales(1, 1, 2, 1.5)], {"mode": "linear"}),
    "resize_nearest": (10, "Resize", [X, scales(1, 1, 0.6, 1.7)], {}),
    "resize_linear": (10, "Resize", [X, scales(1, 1, 0.6, 1.7)], {"mode": "linear"}),
    "resize_empty": (11, "Resize", [X, scales(), scales(), Const([2, 4, 7, 3])], {}),
    "batch_norm": (7, "BatchNormalization", [X, *STATISTICS], {"momentum": 0.9, "spatial": 1}),
    "batch_norm_per_element": (7, "BatchNormalization", [X, *PER_ELEMENT], {"spatial": 0}),
    "group_norm": (18, "GroupNormalization", [X, scales(2, 3), scales(1, -1)], {"num_groups": 2}),
    "dropout": (7, "Dropout", [X], {"ratio": 0.5}),
    "dropout_mask": (13, "Dropout", [X], {"outputs": 2}),
    "scatter": (9, "Scatter", [X[0, 0], Const([[1, 3]]), X[0, 1, :1, :2]], {}),
    "gemm": (7, "Gemm", [X[0, 0], X[0, 1], X[0, 2, 0]], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
    "mean": (8, "Mean", [X, X[0], X[0, 0]], {}),
}


@table("opset, op, arguments, options", OLD_SPELLINGS)
def test_old_spellings(runtime, opset, op, arguments, options):
    check_node(runtime, op, arguments, opset=opset, dynamic=op != "Squeeze", **options)


def small_network(opset=21):
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("GlobalAveragePool", "r", "p"),
        node("Flatten", "p", "f"),
        node("Gemm", "f v b", "g"),
        node("Softmax", "g", "y"),
    ]
    constants = {"w": random(3, 4, 3, 3, seed=2), "b": random(3, seed=3), "v": random(3, 3, seed=4)}
    return make_model(nodes, {"x": (np.float32, ["n", 4, "h", "w"])}, ["y"], constants, opset=opset)


def assert_is_small_network(engine):
    assert_outputs_close(engine.run({"x": X}), reference(small_network(), {"x": X}))


def test_every_opset(cpu_runtime):
    for opset in range(7, NEWEST_OPSET + 1):
        assert_is_small_network(load(cpu_runtime, small_network(opset)))
    for opset in (6, NEWEST_OPSET + 1):
        words = f"opset {opset}; Snug reads opsets 7 to {NEWEST_OPSET}"
        assert_refused(cpu_runtime, small_network(opset), "unsupported", words)


def test_initializers_among_the_inputs_are_constants(cpu_runtime):
    model = small_network()
    model.graph.input.extend(
        helper.make_tensor_value_info(item.name, item.data_type, item.dims)
        for item in model.graph.initializer
    )
    engine = load(cpu_runtime, model)
    assert [port.name for port in engine.inputs] == ["x"]
    assert_is_small_network(engine)


def test_declared_shapes_are_not_believed(runtime):
    model = small_network()
    model.graph.value_info.append(helper.make_tensor_value_info("c", TensorProto.INT64, [9, 9]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1000]))
    for axis in (0, 2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "size"
    engine = load(runtime, model)
    assert engine.outputs[0].shape[1] == 3
    assert_is_small_network(engine)


def test_nodes_in_any_order_and_unused_ones_of_any_kind(cpu_runtime):
    model = small_network()
    model.graph.node.append(node("Mystery", "c", "unused", domain="vendor"))
    model.graph.node.reverse()
    assert_is_small_network(load(cpu_runtime, model))


def test_outputs_that_no_kernel_makes(runtime):
    nodes = [node("Identity", "x", "same"), node("Relu", "x", "r"), node("Identity", "r", "again")]
    nodes.append(node("Shape", "x", "shape"))
    inputs = {"x": X, "unused": X[0]}
    model = make_model(nodes, inputs, "x same r again shape c", {"c": random(3)}, dynamic=True)
    results = load(runtime, model).run(inputs)
    expected = {"x": X, "same": X, "r": np.maximum(X, 0), "again": np.maximum(X, 0)}
    expected |= {"shape": X.shape, "c": numpy_helper.to_array(model.graph.initializer[0])}
    assert_outputs_close(results, expected)


def test_names_are_any_text(runtime):
    names = ["größe 100% %s", 'a/b "c"\n']
    model = make_model([node("Relu", names[:1], names[1:])], {names[0]: X}, names[1:])
    engine = check_model(runtime, model, {names[0]: X})
    with pytest.raises(snugrt.Error, match="größe 100% %s"):
        engine.run({})


@pytest.mark.parametrize(
    "dtype", "bool int8 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64".split()
)
def test_tensors_in_typed_fields(cpu_runtime, dtype):
    array = random(2, 3, dtype=np.dtype(dtype))
    value = helper.make_tensor("c", helper.np_dtype_to_tensor_dtype(array.dtype), [2, 3], array)
    assert not value.raw_data
    engine = load(cpu_runtime, make_model([node("Constant", "", "y", value=value)], {}, ["y"]))
    np.testing.assert_array_equal(engine.run({})["y"], array, strict=True)


def test_other_kinds_of_constant(cpu_runtime):
    values, places = numpy_helper.from_array(np.float32([7, 8])), np.int64([[0, 1], [1, 2]])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [2, 3])
    kinds = {"value_int": 3, "value_ints": [1, 2], "value_float": 0.5, "value_floats": [1.5]}
    nodes = [node("Constant", "", kind, **{kind: value}) for kind, value in kinds.items()]
    nodes.append(node("Constant", "", "sparse", sparse_value=sparse))
    results = load(cpu_runtime, make_model(nodes, {}, [*kinds, "sparse"])).run({})
    expected = kinds | {"sparse": [[0, 7, 0], [0, 0, 8]]}
    assert {name: array.tolist() for name, array in results.items()} == expected


def function(name, nodes, opset=21, **options):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


def with_reference(target, name, referred, kind=onnx.AttributeProto.FLOAT):
    target.attribute.append(onnx.AttributeProto(name=name, ref_attr_name=referred, type=kind))
    return target


def call(name, inputs, outputs, **attributes):
    return node(name, inputs, outputs, domain="local", **attributes)


def test_local_functions_nest_and_pass_attributes(runtime):
    leaky = function(
        "Leaky",
        [with_reference(node("LeakyRelu", "a", "b"), "alpha", "slope")],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    body = [with_reference(call("Leaky", "a", "x"), "slope", "first"), call("Leaky", "x", "b")]
    twice = function("Twice", body, attributes=["first"])
    nodes = [call("Twice", "x", "y", first=0.125), call("Leaky", "x", "z")]
    engine = load(runtime, make_model(nodes, {"x": X}, "y z", functions=[twice, leaky]))
    expected = {"y": np.where(X < 0, X / 16, X), "z": np.where(X < 0, X / 2, X)}
    assert_outputs_close(engine.run({"x": X}), expected)


def test_a_function_has_its_own_opset(cpu_runtime):
    old = function("Old", [node("Softmax", "a", "b")], opset=11)
    engine = load(
        cpu_runtime, make_model([call("Old", "x", "out0")], {"x": X}, "out0", functions=[old])
    )
    assert_outputs_close(engine.run({"x": X}), reference(*node_model("Softmax", [X], opset=11)))


def test_branches_see_the_values_around_them(runtime):
    then_branch = make_graph([node("Mul", "r c", "t")], {}, ["t"], {"c": random(6)})
    else_branch = make_graph([node("Concat", "x r", "e", axis=0)], {}, ["e"])
    nodes = [node("Relu", "x", "r")]
    nodes.append(node("If", "which", "y", then_branch=then_branch, else_branch=else_branch))
    requests = [{"x": X, "which": np.array(which)} for which in (True, False, True)]
    check_model(runtime, make_model(nodes, requests[0], ["y"], dynamic=True), *requests)


def save_external(folder, **options):
    path = folder / "model.onnx"
    onnx.save(small_network(), path, save_as_external_data=True, size_threshold=0, **options)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(runtime, tmp_path, one_file):
    path = save_external(tmp_path, all_tensors_to_one_file=one_file)
    assert len(list(tmp_path.iterdir())) == (2 if one_file else 4)
    assert_is_small_network(runtime.load(path, precision="fp32"))


def test_external_data_in_a_hub_snapshot(cpu_runtime, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save_external(blobs, location="weights")
    for index, name in enumerate(["model.onnx", "weights"]):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / str(index)))
    assert_is_small_network(cpu_runtime.load(snapshot / "model.onnx"))


def test_external_data_that_is_missing_or_short(cpu_runtime, tmp_path):
    path = save_external(tmp_path, location="weights")
    assert_refused(cpu_runtime, path.read_bytes(), "unsupported", "weights.*loaded by its path")
    os.truncate(tmp_path / "weights", 100)
    assert_refused(cpu_runtime, path, "invalid_model", "weights.*truncated: it has 100 bytes")
    (tmp_path / "weights").unlink()
    assert_refused(cpu_runtime, path, "not_found", "weights.*No such file")


def test_external_data_stays_within_the_models_folder(cpu_runtime, tmp_path):
    (tmp_path / "inner").mkdir()
    path = save_external(tmp_path / "inner", location="weights")
    outside = (tmp_path / "inner" / "weights").rename(tmp_path / "weights")
    (tmp_path / "inner" / "link").symlink_to(outside)
    for location in ("../weights", str(outside), "link"):
        relocate(path, location)
        assert_refused(cpu_runtime, path, "invalid_model", "within the model's folder")


MIB = 1 << 20


def save_lookups(folder, places):
    """A model that looks `at` up in a table of 1 MiB at each (location, offset) of one file."""
    content = random(MIB // 4 + len(places))
    content.tofile(folder / "weights")
    names = [f"table{index}" for index in range(len(places))]
    nodes = [node("Gather", [name, "at"], f"{name}/found") for name in names]
    nodes.append(node("Concat", [f"{name}/found" for name in names], "y", axis=0))
    model = make_model(nodes, {"at": np.int64([0])}, "y")
    for name, (location, offset) in zip(names, places, strict=True):
        tensor = model.graph.initializer.add(
            name=name, dims=[MIB // 4], data_type=TensorProto.FLOAT
        )
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        tensor.external_data.add(key="offset", value=str(offset))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return content


@pytest.mark.parametrize("fusion", [True, False])
def test_tensors_that_name_one_range_are_one_weight(runtime, tmp_path, fusion):
    content = save_lookups(tmp_path, [("weights", 0), ("weights", 4)] * 100)
    runtime.load(tmp_path / "model.onnx", precision="fp32", fusion=fusion).save(tmp_path / "m.snug")
    engine = runtime.load(tmp_path / "m.snug")
    found = engine.run({"at": np.int64([7])})["y"]
    np.testing.assert_array_equal(found, np.tile(content[7:9], 100))
    assert 2 * MIB <= engine.stats().weights < 3 * MIB


@table(
    "place",
    {
        "shifted": lambda index: ("weights", 4 * index),
        "respelled": lambda index: ("./" * (index + 1) + "/" * (index % 3) + "weights", 0),
    },
)
def test_external_ranges_that_overlap_too_much(cpu_runtime, tmp_path, place):
    save_lookups(tmp_path, [place(index) for index in range(100)])
    assert_refused(cpu_runtime, tmp_path / "model.onnx", "unsupported", "overlap too much.*weights")


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_links_to_external_data_count_as_one_file(cpu_runtime, tmp_path, link):
    names = [f"weights{index}" for index in range(100)]
    save_lookups(tmp_path, [(name, 0) for name in names])
    for name in names:
        link(tmp_path / name, tmp_path / "weights")
    assert_refused(cpu_runtime, tmp_path / "model.onnx", "unsupported", "overlap too much.*weights")


def test_a_path_that_is_no_model(cpu_runtime, tmp_path):
    assert_refused(cpu_runtime, tmp_path / "absent.onnx", "not_found", "absent.onnx: No such file")
    assert_refused(cpu_runtime, tmp_path, "invalid_model", "a folder; expected an ONNX model")
    assert_refused(cpu_runtime, "a\0b", "invalid_argument", "zero byte")
    with pytest.raises(snugrt.Error, match="ModelProto: expected a path or bytes"):
        cpu_runtime.load(small_network())


@table(
    "content, words",
    {
        "empty": (b"", "an empty file"),
        "plan": (b"ftrt" + bytes(100), "a TensorRT plan.*use the ONNX file"),
        "old_plan": (b"ptrt" + bytes(100), "a TensorRT plan"),
        "wrapped_plan": (struct.pack("<I", 2) + b"{}ftrt" + bytes(100), "a TensorRT plan"),
        "checkpoint": (b"PK\3\4" + bytes(100), "PyTorch checkpoint.*export"),
        "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        "page": (b"<!DOCTYPE html><p>Not found", "an HTML page"),
        "noise": (np.random.default_rng(0).bytes(999), "ONNX model"),
    },
)
def test_other_kinds_of_file(cpu_runtime, tmp_path, content, words):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    assert_refused(cpu_runtime, path, "invalid_model", f"model.onnx: .*{words}")


def test_a_model_cut_at_any_byte_is_called_truncated(cpu_runtime):
    content = small_network().SerializeToString()
    for size in range(1, len(content)):
        assert_refused(cpu_runtime, content[:size], "invalid_model", "truncated")


def test_damage_to_any_byte_gives_an_answer_or_an_error(cpu_runtime):
    content = small_network().SerializeToString()
    generator = np.random.default_rng(0)
    statuses = set()
    for place in range(len(content)):
        damaged = bytearray(content)
        damaged[place] ^= 1 << generator.integers(8)
        try:
            cpu_runtime.load(damaged).run({"x": X})
            statuses.add("ok")
        except snugrt.Error as error:
            statuses.add(error.status)
    assert statuses == {"ok", "invalid_model", "invalid_argument", "unsupported"}


def test_unsupported_operators_are_listed_at_once(cpu_runtime):
    branch = make_graph([node("StringSplit", "x", "s")], {}, ["s"])
    nodes = [
        node("Mystery", "x", "a", domain="vendor"),
        node("Mystery", "a", "b", domain="vendor"),
        call("Hidden", "b", "c"),
        node("If", "c", "y", then_branch=branch, else_branch=branch),
    ]
    hidden = function("Hidden", [node("ImageDecoder", "a", "b")])
    words = r"3 unsupported operators: vendor.Mystery \(2 nodes\), .*ImageDecoder.*StringSplit"
    model = make_model(nodes, {"x": X}, ["y"], functions=[hidden])
    assert_refused(cpu_runtime, model, "unsupported", words)


@table(
    "nodes, status, words",
    {
        "undefined": ([node("Add", "x z", "y")], "invalid_model", "'z' is used but never defined"),
        "twice": ([node("Neg", "x", "y")] * 2, "invalid_model", "'y' is defined twice"),
        "cycle": ([node("Neg", "y", "z"), node("Neg", "z", "y")], "invalid_model", "cycle"),
        "recursion": ([call("Again", "x", "y")], "invalid_model", "'Again' is recursive"),
        "too_few_inputs": (
            [node("Add", "x", "y")],
            "invalid_model",
            "^[^:]*Add[^:]*: input 1 is missing",
        ),
        "attribute": ([node("Relu", "x", "y", fast=1)], "unsupported", "fast"),
        "attribute_kind": ([node("Flatten", "x", "y", axis="last")], "invalid_model", "axis"),
        "string": ([node("Cast", "x", "y", to=8)], "unsupported", "element type string"),
        "mixed_types": ([node("Add", "x i", "y")], "invalid_model", "float32 but input 1 is int64"),
        "sizes": ([node("Reshape", "x i", "y")], "invalid_model", "cannot reshape 2x4x5x6 to 7"),
    },
)
def test_graphs_that_are_wrong(cpu_runtime, nodes, status, words):
    again = function("Again", [call("Again", "a", "b")])
    model = make_model(nodes, {"x": X}, ["y"], {"i": np.int64([7])}, functions=[again])
    assert_refused(cpu_runtime, model, status, words)


def test_a_tensor_with_too_little_data(cpu_runtime):
    model = small_network()
    model.graph.initializer[0].raw_data = bytes(8)
    assert_refused(cpu_runtime, model, "invalid_model", "'w'.*needs 432 bytes, but has 8")


def test_batch_norm_per_element_may_have_a_parameter_per_channel(runtime):
    scale, zeros, ones = (Const(items, np.float32) for items in ([1, 10], [0, 0], [1, 1]))
    arguments = [np.ones((1, 2, 1, 2), np.float32), scale, zeros, zeros, ones]
    model, feed = node_model("BatchNormalization", arguments, opset=8, spatial=0, epsilon=0.0)
    assert load(runtime, model).run(feed)["out0"].tolist() == [[[[1, 1]], [[10, 10]]]]


def scaled_model():
    nodes = [node("Mul", "x gain", "a"), node("Add", "a shift", "y")]
    constants = {"gain": np.float32([2, 3]), "shift": np.float32(1)}
    model = make_model(nodes, {"x": (np.float32, ["n", 2])}, "y", constants)
    helper.set_model_props(model, {"names": "{0: 'chat gris é'}", "empty": ""})
    return model


def test_metadata_comes_from_every_kind_of_source(cpu_runtime, tmp_path):
    onnx.save(scaled_model(), tmp_path / "model.onnx")
    load(cpu_runtime, scaled_model()).save(tmp_path / "model.snug")
    for source in (scaled_model(), *[tmp_path / "model.onnx"] * 2, tmp_path / "model.snug"):
        assert load(cpu_runtime, source).metadata == {"names": "{0: 'chat gris é'}", "empty": ""}


@pytest.mark.parametrize("deferred", [False, True])
def test_a_request_may_replace_an_overridable_initializer(runtime, deferred):
    x = np.ones((1, 2), np.float32)
    assert load(runtime, scaled_model()).run({"x": x})["y"].tolist() == [[3, 4]]
    engine = load(runtime, scaled_model(), overridable=["gain"], deferred=deferred)
    assert engine.run({"x": x, "gain": np.float32([5, 6])})["y"].tolist() == [[6, 7]]
    assert engine.run({"x": x})["y"].tolist() == [[3, 4]]


@pytest.mark.parametrize(("names", "words"), [(["x"], "no initializer"), (["gain"] * 2, "twice")])
def test_only_initializers_are_overridable(cpu_runtime, names, words):
    with pytest.raises(snugrt.Error, match=words):
        load(cpu_runtime, scaled_model(), overridable=names)
