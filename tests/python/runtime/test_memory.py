"""Memory follows the request, scratch is shared, and the budget holds."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import snugrt
from resident import resident_growth
from sized import Sized, page_size
from support import assert_close, load, make_model, node

WARM = 6


@pytest.fixture
def page(device):
    return page_size(device)


@pytest.fixture(scope="module")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def fresh(device, cache_dir):
    """Makes runtimes that no other test has used."""
    return lambda **options: snugrt.Runtime(device, threads=1, cache_dir=cache_dir, **options)


def test_scratch_follows_the_request(fresh, page):
    runtime = fresh()
    model = Sized(runtime, pages=2)
    assert runtime.memory().total == 2 * page
    for batch in (1, 8):
        need = model.engine.memory_for(model.shapes(batch))
        assert batch * page // 5 < need.live <= need.scratch
        assert page < need.weights <= 2 * page
        inputs, expected = model.request(batch)
        on_device = {name: runtime.to_device(array) for name, array in inputs.items()}
        assert_close(model.engine.run(on_device, location="device")["y"].numpy(), expected)
        assert need.scratch <= runtime.memory().scratch <= 1.5 * need.scratch + page


def test_engines_share_scratch_and_trim_returns_it(fresh, page):
    runtime = fresh()
    models = [Sized(runtime, seed=seed) for seed in range(4)]
    models[0].check(4)
    scratch = runtime.memory().scratch
    for model in models[1:]:
        model.check(4)
    assert runtime.memory().peak == 4 * page + scratch
    runtime.trim()
    assert runtime.memory().total == 4 * page
    del models, model
    assert runtime.memory().total == 0


def test_contexts_share_one_copy_of_the_weights(fresh, page):
    runtime = fresh()
    model = Sized(runtime, pages=3)
    inputs, expected = model.request(side=8)
    contexts = [model.engine.context(inputs) for _ in range(8)]
    for context in contexts:
        assert_close(context.run()["y"], expected)
    runtime.trim()
    assert runtime.memory().total == 3 * page


def test_idle_scratch_goes_back_by_itself(fresh, page):
    runtime = fresh(idle_timeout=0.01)
    model = Sized(runtime)
    model.check()
    assert runtime.memory().peak > page
    give_up = time.monotonic() + 120
    while runtime.memory().scratch > 0 and time.monotonic() < give_up:
        time.sleep(0.005)
    assert runtime.memory().total == page
    model.check()


def test_replays_outlive_their_pages(fresh):
    runtime = fresh()
    model = Sized(runtime, pages=6)
    model.check(side=12, times=WARM)
    for disturb in (runtime.trim, model.engine.evict, lambda: model.check(6)):
        disturb()
        replays = model.engine.stats().replays
        model.check(side=12, times=2)
        assert runtime.device.is_host or model.engine.stats().replays > replays
    assert model.engine.stats().evictions == 1


def test_a_huge_profile_costs_nothing(fresh):
    def profile(batch, side):
        image = ((1, 4, 1, 1), (batch, 4, side, side), (batch, 4, side, side))
        return {"image": image, "picks": ((1,), (batch,), (batch,))}

    profiles = [profile(1, 8), profile(2, 16), profile(16, 2048)]
    peaks = []
    for count in (2, 3):
        runtime = fresh()
        model = Sized(runtime, profiles=profiles[:count])
        model.check(side=8, times=WARM)
        peaks.append(runtime.memory().peak)
    assert peaks[1] <= peaks[0] + model.page
    assert model.engine.memory().scratch == model.engine.memory(2).scratch > 1 << 29
    assert model.engine.memory(0).scratch == model.engine.memory_for(model.shapes(1, 8)).scratch
    with pytest.raises(snugrt.Error, match=r"outside every profile.*to 16x4x2048x2048, not 17x4"):
        model.check(17, side=4)
    model.check(3, side=5)


def test_threads_stay_within_half_the_weights(fresh, page):
    runtime = fresh(budget=12 * page)
    models = [Sized(runtime, pages=4, seed=seed) for seed in range(6)]
    requests = [model.request(side=10) for model in models]

    def serve(first):
        for turn in range(first, first + 18):
            inputs, expected = requests[turn % 6]
            assert_close(models[turn % 6].engine.run(inputs)["y"], expected)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))
    assert runtime.memory().peak <= 12 * page
    assert all(model.engine.stats().evictions > 0 for model in models)


def test_a_batch_that_cannot_fit_is_split(fresh, page):
    runtime = fresh(budget=4 * page)
    model = Sized(runtime)
    assert model.engine.memory_for(model.shapes(13)).scratch > 3 * page
    model.check(13, times=WARM)
    assert model.engine.stats().splits == WARM
    assert runtime.memory().peak <= 4 * page


def test_a_batch_whose_rows_mix_is_never_split(fresh, page):
    nodes = [node("Softmax", "x", "a", axis=0), node("Softmax", "a", "y", axis=1)]
    model = make_model(nodes, {"x": (np.float32, ["rows", 256])}, ["y"])
    engine = load(fresh(budget=2 * page), model)
    with pytest.raises(snugrt.OutOfMemory, match=f"the budget is {2 * page} bytes"):
        engine.run({"x": np.zeros((4 * page // 1024, 256), np.float32)})
    assert engine.stats().splits == 0
    assert_close(engine.run({"x": np.zeros((2, 256), np.float32)})["y"][0, 0], np.float32(1 / 256))


def test_what_cannot_fit_gets_the_figures_and_the_next_request_works(fresh, page):
    runtime = fresh(budget=4 * page)
    small, large = Sized(runtime, deterministic=True), Sized(runtime, pages=5)
    figures = rf"are needed \(weights {5 * page}, scratch \d+.* the budget is {4 * page} bytes"
    with pytest.raises(snugrt.OutOfMemory, match=figures):
        large.check(side=4)
    with pytest.raises(snugrt.OutOfMemory, match=f"weights {page}"):
        small.check(side=4 * small.shapes()["image"][2])
    small.check()
    assert runtime.memory().peak <= 4 * page


def test_a_caller_may_supply_the_scratch(fresh):
    runtime = fresh()
    model = Sized(runtime)
    inputs, expected = model.request(2, side=20)
    context = model.engine.context(inputs)
    need = context.memory().scratch
    context.set_scratch(runtime.empty([256], np.uint8))
    with pytest.raises(snugrt.Error, match=r"has 256 bytes, but the request needs \d+"):
        context.run()
    context.set_scratch(runtime.empty([need], np.uint8))
    for _ in range(WARM):
        assert_close(context.run()["y"], expected)
    # Tuning borrows from the pool while it runs.
    model.engine.wait_tuned()
    assert runtime.memory().scratch == 0


@pytest.mark.usefixtures("cpu_runtime")
@pytest.mark.own_process
def test_trim_and_eviction_give_memory_back_to_the_system():
    runtime = snugrt.Runtime("cpu", threads=1)
    model = Sized(runtime, pages=512)
    image = np.ones((1, 4, 1024, 1024), np.float32)
    model.engine.run({"image": image, "picks": np.zeros(1, int)}, outputs={"y": image.copy()})
    held = runtime.memory()
    for give_back, size in ((model.engine.evict, held.weights), (runtime.trim, held.scratch)):
        with resident_growth() as growth:
            give_back()
            assert -growth() > 0.8 * size > 10 << 20
    model.check()
