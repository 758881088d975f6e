"""Equal weights are held once, wherever in a model they lie and wherever the model came from."""

from pathlib import Path

import pytest

import snugrt
from sized import page_size
from support import assert_close, ints, load, make_model, node, random, reference

WIDTH = 256
BACKBONE_PAGES = 4


def tuned(device, seed, features=8, classes=8):
    """A model with a first and a last layer of its own around one backbone, and a request."""
    hidden = BACKBONE_PAGES * page_size(device) // (4 * WIDTH)
    constants = {
        "first": random(features, WIDTH, seed=2 * seed),
        "backbone": random(WIDTH, hidden, seed=1000) / 16,
        "last": random(classes, classes, seed=2 * seed + 1),
    }
    nodes = [
        node("MatMul", "x first", "a"),
        node("Tanh", "a", "b"),
        node("MatMul", "b backbone", "c"),
        node("Slice", "c start end axis", "d"),
        node("MatMul", "d last", "y"),
    ]
    constants |= {"start": ints(hidden - classes), "end": ints(hidden), "axis": ints(1)}
    feed = {"x": random(3, features)}
    return make_model(nodes, feed, ["y"], constants), feed


def check(engine, model, feed):
    assert_close(engine.run(feed)["y"], reference(model, feed)["y"])


def test_a_backbone_is_shared_behind_first_layers_of_any_size(device):
    runtime = snugrt.Runtime(device, cache=False)
    cases = [tuned(device, seed, 8 + 4 * seed, 4 + seed) for seed in range(4)]
    engines = [load(runtime, model) for model, _ in cases]
    assert runtime.memory().weights <= (BACKBONE_PAGES + 4) * page_size(device)
    for engine, case in zip(engines, cases, strict=True):
        assert engine.stats().weights > BACKBONE_PAGES * page_size(device)
        check(engine, *case)
    for engine in engines:
        engine.evict()
    evicted = runtime.memory()
    assert evicted.weights == 0
    for engine, case in zip(engines, cases, strict=True):
        check(engine, *case)
    restored = runtime.memory()
    assert 0 < restored.copied_weights - evicted.copied_weights <= restored.weights
    assert restored.mappings > evicted.mappings


def test_one_changed_element_is_not_shared(device):
    runtime = snugrt.Runtime(device, cache=False)
    table = random(page_size(device) // 4, seed=0)
    engines = []
    for last in (1, 2):
        table[-1] = last
        model = make_model(
            [node("Gather", "table x", "y")], {"x": ints(0)}, ["y"], {"table": table}
        )
        engines.append(load(runtime, model))
    assert [engine.run({"x": ints(-1)})["y"][0] for engine in engines] == [1, 2]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_built_cached_and_saved_engines_share(device, tmp_path, precision):
    runtime = snugrt.Runtime(device, cache_dir=tmp_path / "cache")
    model, feed = tuned(device, 0)
    built = load(runtime, model, precision)
    alone = runtime.memory().weights
    built.save(tmp_path / "model.snug")
    others = [load(runtime, model, precision), runtime.load(tmp_path / "model.snug")]
    assert runtime.memory().weights == alone
    for engine in others:
        assert_close(engine.run(feed)["y"], reference(model, feed)["y"], precision)


def test_a_version_1_file_loaded_twice_is_held_once(device):
    runtime = snugrt.Runtime(device, cache=False)
    path = Path(__file__).parents[1] / "data" / "version_1.snug"
    first = runtime.load(path)
    alone = runtime.memory().weights
    second = runtime.load(path)
    assert runtime.memory().weights == alone > 0
    assert first.stats().resident
    assert second.stats().resident
