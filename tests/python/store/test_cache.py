"""What the cache's keys cover, and that an engine from the cache is the one that was built."""

import shutil

import numpy as np
import onnx
import pytest

import snugrt
from support import (
    assert_outputs_close,
    load,
    make_graph,
    make_model,
    node,
    random,
    reference,
    shared_path,
)

X = {"x": random(2, 160, seed=0)}


@pytest.fixture
def cached(device, tmp_path):
    """A runtime with an empty cache."""
    return snugrt.Runtime(device, threads=1, cache_dir=tmp_path / "cache")


def layer(weight=1.0, alpha=0.1, rows="rows"):
    weights = random(160, 160, seed=1)
    weights[77, 99] = weight
    nodes = [node("MatMul", "x w", "h"), node("LeakyRelu", "h", "y", alpha=alpha, name="last")]
    return make_model(nodes, {"x": (np.float32, [rows, 160])}, ["y"], {"w": weights})


def origin(runtime, model, precision="fp32", **options):
    """Checks an answer too."""
    engine = load(runtime, model, precision, **options)
    assert_outputs_close(engine.run(X), reference(model, X), precision)
    return engine.origin


def test_each_change_misses_once(cached):
    shape = (2, 160)
    variants = [
        (layer(), {}),
        (layer(weight=50), {}),
        (layer(alpha=0.9), {}),
        (layer(rows=2), {}),
        (layer(), {"precision": "fp16"}),
        (layer(), {"precision": "fp16", "fp32_nodes": ["last"]}),
        (layer(), {"fusion": False}),
        (layer(), {"tuning": False}),
        (layer(), {"loop_limit": 5}),
        (layer(), {"profiles": [{"x": (shape, shape, shape)}]}),
        (layer(), {"profiles": [{"x": (shape, shape, (3, 160))}]}),
    ]
    for expected in ("built", "cache"):
        origins = [origin(cached, model, **options) for model, options in variants]
        assert origins == [expected] * len(variants)


def save_apart(model, folder):
    folder.mkdir(exist_ok=True)
    (folder / "weights").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def test_external_data_counts_and_names_do_not(cached, tmp_path):
    first = save_apart(layer(), tmp_path / "first")
    second = save_apart(layer(weight=50), tmp_path / "second")
    assert first.read_bytes() == second.read_bytes()
    assert [origin(cached, path) for path in (first, second) * 2] == ["built"] * 2 + ["cache"] * 2
    shutil.copytree(first.parent, tmp_path / "copy")
    assert origin(cached, (tmp_path / "copy/model.onnx").rename(tmp_path / "copy/b")) == "cache"
    assert origin(cached, save_apart(layer(weight=-50), first.parent)) == "built"


def test_a_file_and_its_bytes_share_an_entry(cached, tmp_path):
    onnx.save(layer(), tmp_path / "model.onnx")
    assert [origin(cached, tmp_path / "model.onnx"), origin(cached, layer())] == ["built", "cache"]


def test_devices_do_not_share_entries(cached, device, open_runtime, tmp_path):
    other = "test" if device == "cpu" else "cpu"
    open_runtime(other)
    neighbour = snugrt.Runtime(other, threads=1, cache_dir=tmp_path / "cache")
    assert [origin(cached, layer()), origin(neighbour, layer())] == ["built", "built"]


def test_the_cache_is_on_by_default(device, tmp_path, monkeypatch):
    monkeypatch.delenv("SNUG_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert origin(snugrt.Runtime(device, cache=False), layer()) == "built"
    assert not list(tmp_path.iterdir())
    assert [origin(snugrt.Runtime(device), layer()) for _ in range(2)] == ["built", "cache"]
    assert len(list((tmp_path / "snug/engines").iterdir())) == 1


def picture_model():
    constants = {
        "stem": random(64, 3, 11, 11, seed=1) / 20,
        "deep": random(512, 64, 1, 1, seed=2) / 8,
        "each": random(512, 1, 7, 7, seed=3) / 7,
        "wide": random(32, 512, 3, 3, seed=4) / 60,
        "head": random(1000, 32, seed=5),
        "bias": random(1000, seed=6),
    }
    nodes = [
        node("Conv", "x stem", "a", strides=[4, 4]),
        node("Conv", "a deep", "b"),
        node("Conv", "b each", "c", group=512, pads=[3] * 4),
        node("Conv", "c wide", "d", pads=[1] * 4),
        node("GlobalAveragePool", "d", "e"),
        node("Flatten", "e", "f"),
        node("Gemm", "f head bias", "y", transB=1),
    ]
    inputs = {"x": random(1, 3, 19, 23, seed=7)}
    return make_model(nodes, {"x": (np.float32, ["n", 3, "h", "w"])}, ["y"], constants), inputs


def branching_model():
    def branch(op):
        return make_graph([node(op, "x table", f"by{op}")], {}, [f"by{op}"])

    nodes = [
        node("If", "which", "chosen", then_branch=branch("Add"), else_branch=branch("Sub")),
        node("Relu", "chosen", "kept"),
        node("NonZero", "x", "places"),
    ]
    inputs = {"x": random(160, seed=1), "which": np.array(False)}
    return make_model(nodes, inputs, "kept places", {"table": random(160, 160, seed=2)}), inputs


def wild_model():
    path = shared_path("wild", "yunet_dynamic.onnx")
    return path, {"input": 100 * random(1, 3, 32, 64, seed=1)}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("make", [picture_model, branching_model, wild_model])
def test_an_engine_from_the_cache_is_the_same(cached, make, precision):
    model, inputs = make()
    built, recalled = (load(cached, model, precision) for _ in range(2))
    assert (built.origin, recalled.origin) == ("built", "cache")
    assert (recalled.dump(), recalled.outputs) == (built.dump(), built.outputs)
    assert recalled.stats().weights == built.stats().weights
    assert_outputs_close(recalled.run(inputs), built.run(inputs), tolerance=1e-6)


def test_a_deferred_engine_answers_for_the_file_as_it_was_loaded(cached, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(layer(), path)
    engine = load(cached, path, deferred=True)
    onnx.save(layer(weight=50), path)
    assert (engine.origin, cached.memory().total) == ("deferred", 0)
    assert_outputs_close(engine.run(X), reference(layer(), X))
    assert (engine.origin, origin(cached, path)) == ("built", "built")


def test_a_deferred_engine_refuses_external_data_that_has_changed(cached, tmp_path):
    engine = load(cached, save_apart(layer(), tmp_path), deferred=True)
    save_apart(layer(weight=50), tmp_path)
    with pytest.raises(snugrt.Error, match="'weights' has changed since the model was loaded"):
        engine.run(X)
    save_apart(layer(), tmp_path)
    assert_outputs_close(engine.run(X), reference(layer(), X))


def test_an_engine_outlives_its_file_and_keeps_its_settings(cached, tmp_path):
    path = tmp_path / "model.snug"
    model = save_apart(layer(), tmp_path)
    pinned = load(cached, model, "fp16", fp32_nodes=["last"])
    pinned.save(path)
    engine = cached.load(path)
    path.write_bytes(b"")
    assert (engine.origin, engine.dump()) == ("file", pinned.dump())
    assert_outputs_close(engine.run(X), reference(model, X), "fp16")
