"""The Python package: arrays of every kind, contexts, queries, options and lifetimes."""

import copy
import gc
import math
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import snugrt
from net import table
from support import assert_close, load, make_model, node, node_model, random, unaligned

WEIGHTS = random(16, 16, seed=0)
DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()
ROWS = {"x": ((1, 16), (4, 16), (8, 16))}
MANY_ROWS = {"x": ((100, 16), (100, 16), (4096, 16))}


def arithmetic_model():
    nodes = [node("Sub", "a b", "difference"), node("Add", "a b", "both")]
    matrix = (np.float32, ["rows", "columns"])
    return make_model(nodes, {"a": matrix, "b": matrix}, ["difference", "both"])


def layers_model():
    nodes = [node("MatMul", "x w", "h"), node("Relu", "h", "r"), node("MatMul", "r w", "y")]
    return make_model(nodes, {"x": (np.float32, ["rows", 16])}, ["y"], {"w": WEIGHTS})


def layers(x):
    return np.maximum(x @ WEIGHTS, 0) @ WEIGHTS


@pytest.fixture(scope="module")
def arithmetic(runtime):
    return load(runtime, arithmetic_model())


def assert_arithmetic(outputs, a, b):
    assert list(outputs) == ["difference", "both"]
    np.testing.assert_array_equal(np.asarray(outputs["difference"]), a - b, strict=True)
    np.testing.assert_array_equal(np.asarray(outputs["both"]), a + b, strict=True)


def field_of_records(array):
    records = np.zeros(array.shape, [("flag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    array.flags.writeable = False
    return array


WRITABLE_LAYOUTS = {
    "dense": np.copy,
    "column_major": np.asfortranarray,
    "every_other": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
}
OTHER_LAYOUTS = {
    "read_only": read_only,
    "byte_swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "field_of_records": field_of_records,
    "broadcast": lambda array: np.broadcast_to(array[:1], array.shape),
}


@table("arrange", WRITABLE_LAYOUTS | OTHER_LAYOUTS)
def test_inputs_of_any_layout(arithmetic, arrange):
    a, b = arrange(random(5, 7)), random(5, 7)
    assert_arithmetic(arithmetic.run({"b": b, "a": a}), a.astype(np.float32), b)


@table("arrange", WRITABLE_LAYOUTS)
def test_outputs_of_any_layout(arithmetic, arrange):
    a, b, both = random(5, 7), random(5, 7), arrange(random(5, 7))
    outputs = arithmetic.run({"a": a, "b": b}, outputs={"both": both})
    assert outputs["both"] is both
    assert_arithmetic(outputs, a, b)


@table("arrange", OTHER_LAYOUTS)
def test_an_output_that_cannot_be_written_in_place_is_refused(arithmetic, arrange):
    inputs = {"a": random(5, 7), "b": random(5, 7)}
    with pytest.raises(snugrt.Error, match="output 'both'.*(read-only|byte order)"):
        arithmetic.run(inputs, outputs={"both": arrange(random(5, 7))})


@pytest.mark.parametrize("dtype", [*DTYPES, ml_dtypes.bfloat16])
def test_every_type_passes_through(runtime, dtype):
    array = random(3, 4, dtype=dtype)
    engine = load(runtime, node_model("Transpose", [array])[0])
    assert engine.inputs[0].dtype == engine.outputs[0].dtype == array.dtype.name
    for given in (array, runtime.to_device(array)):
        result = engine.run({"in0": given})["out0"]
        np.testing.assert_array_equal(np.asarray(result), array.T, strict=True)


def test_scalars_and_empty_arrays(runtime):
    engine = load(runtime, make_model([node("Neg", "x", "y")], {"x": (np.float32, None)}, ["y"]))
    for x in (np.float32(2), random(), random(0), random(3, 0, 2)):
        for given in (x, runtime.to_device(x)):
            np.testing.assert_array_equal(
                np.asarray(engine.run({"x": given})["y"]), -x, strict=True
            )


def test_results_are_the_callers_own(arithmetic):
    a, b = random(2, 3), random(2, 3)
    first = arithmetic.run({"a": a, "b": b})
    arithmetic.run({"a": b, "b": a})["difference"] += 1
    assert_arithmetic(first, a, b)


def test_a_larger_output_buffer_gives_a_view_and_a_smaller_one_an_error(runtime, arithmetic):
    a, b = random(2, 3), random(2, 3)
    for buffer in (np.zeros(10, np.float32), runtime.to_device(np.zeros(10, np.float32))):
        assert_arithmetic(arithmetic.run({"a": a, "b": b}, outputs={"both": buffer}), a, b)
        np.testing.assert_array_equal(np.asarray(buffer), np.pad((a + b).ravel(), (0, 4)))
    with pytest.raises(snugrt.Error, match="output 'both'.*20 bytes.*2x3 needs 24") as caught:
        arithmetic.run({"a": a, "b": b}, outputs={"both": np.zeros(5, np.float32)})
    assert caught.value.status == "buffer_too_small"


def test_nothing_leaks_from_one_run_into_the_next(arithmetic):
    a, b, both = random(2, 3), random(2, 3), random(2, 3)
    arithmetic.run({"a": a, "b": b}, outputs={"both": both})
    with pytest.raises(snugrt.Error, match="input 'b' is missing"):
        arithmetic.run({"a": a})
    assert_arithmetic(arithmetic.run({"a": b, "b": b}), b, b)
    np.testing.assert_array_equal(both, a + b)
    references = [weakref.ref(array) for array in (b, both)]
    del b, both
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("stream", [None, 0])
def test_host_and_device_mix(runtime, arithmetic, stream):
    a, b = random(4, 5), random(4, 5)
    for inputs, location, kind in [
        ({"a": a, "b": b}, None, np.ndarray),
        ({"a": a, "b": b}, "device", snugrt.DeviceArray),
        ({"a": runtime.to_device(a), "b": b}, None, snugrt.DeviceArray),
        ({"a": runtime.to_device(a), "b": runtime.to_device(b)}, "host", np.ndarray),
    ]:
        outputs = arithmetic.run(inputs, stream=stream, location=location)
        assert {type(output) for output in outputs.values()} == {kind}
        assert_arithmetic(outputs, a, b)
    arithmetic.wait()


def test_enqueued_runs_keep_their_inputs_and_then_let_go(runtime, arithmetic):
    ones = np.ones((8, 8), np.float32)
    total = runtime.to_device(ones)
    first = weakref.ref(total)
    for _ in range(50):
        total = arithmetic.run({"a": total, "b": runtime.to_device(ones)}, stream=0)["both"]
    np.testing.assert_array_equal(total.numpy(), 51 * ones)
    arithmetic.run({"a": ones, "b": ones})
    assert first() is None


def test_a_fault_of_an_enqueued_run_is_raised_once(runtime):
    engine = load(runtime, node_model("Gather", [random(3), np.int64([1])])[0])
    data = runtime.to_device(np.float32([4, 5, 6]))
    with pytest.raises(snugrt.Error, match="index is out of range"):
        engine.run({"in0": data, "in1": np.int64([3])}, stream=0)
        engine.wait()
    result = engine.run({"in0": data, "in1": np.int64([2])}, stream=0)["out0"]
    engine.wait()
    assert result.numpy().tolist() == [6]


def test_many_threads_share_an_engine(runtime):
    engine = load(runtime, layers_model())

    def work(seed):
        for turn in range(20):
            x = random(1 + (seed + turn) % 5, 16, seed=seed * 100 + turn)
            given = runtime.to_device(x) if turn % 2 else x
            y = engine.run({"x": given}, stream=0 if turn % 3 == 0 else None)["y"]
            assert_close(np.asarray(y), layers(x))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    engine.wait()
    assert (engine.stats().runs, engine.stats().failures) == (120, 0)


@table("arrange", {"dense": np.copy, "byte_swapped": OTHER_LAYOUTS["byte_swapped"]})
def test_a_context_reads_its_inputs_at_each_run(arithmetic, arrange):
    a, b, both = arrange(random(3, 4)), random(3, 4), random(3, 4)
    context = arithmetic.context({"a": a, "b": b}, {"both": both})
    for run in (context.run, lambda: context.enqueue(0), context.run):
        a += 1
        outputs = run()
        context.wait()
        assert context.done()
        assert outputs["both"] is both
        assert_arithmetic(outputs, a.astype(np.float32), b)
    context.bind({"a": b}, {"both": None})
    assert_arithmetic(context.run(), b, b)
    np.testing.assert_array_equal(both, a + b)


def test_a_context_that_is_always_rebound_lets_old_inputs_go(runtime, arithmetic):
    a = runtime.to_device(random(3, 4))
    first = weakref.ref(a)
    context = arithmetic.context({"a": a, "b": random(3, 4)})
    for _ in range(100):
        context.enqueue(0)
        a = runtime.empty([3, 4])
        context.bind({"a": a})
    assert first() is None


def test_inputs_may_be_written_once_they_are_consumed(runtime, arithmetic):
    a, b = random(3, 4), random(3, 4)
    held, other = runtime.to_device(a), runtime.to_device(b)
    context = arithmetic.context({"a": held, "b": other})
    outputs = context.enqueue(0)
    context.wait_for_inputs(0)
    context.wait_for_inputs()
    assert context.inputs_consumed()
    arithmetic.run({"a": b, "b": b}, outputs={"both": held})
    assert_arithmetic(outputs, a, b)


def test_submitted_requests_end_in_futures(runtime):
    engine = load(runtime, node_model("Gather", [random(9), np.int64([1])])[0])
    data = random(9)
    sources = [data, runtime.to_device(data)]
    futures = [engine.submit({"in0": sources[i % 2], "in1": np.int64([i])}) for i in range(10)]
    del engine, sources
    for index, future in enumerate(futures[:9]):
        assert np.asarray(future.result(60)["out0"]) == data[index]
    with pytest.raises(snugrt.Error, match="index is out of range"):
        futures[9].result(60)


def test_a_deferred_build_reports_and_can_be_cancelled(device):
    answers = [False, KeyboardInterrupt()]
    seen = []

    def progress(stage, fraction):
        seen.append((stage, fraction))
        answer = answers.pop() if answers and stage == "compiling" else None
        if isinstance(answer, BaseException):
            raise answer
        return answer

    runtime = snugrt.Runtime(device, cache=False)
    engine = load(runtime, layers_model(), deferred=True, progress=progress)
    del progress
    assert engine.origin == "deferred"
    with pytest.raises(KeyboardInterrupt):
        engine.build()
    x = random(2, 16)
    with pytest.raises(snugrt.Error) as caught:
        engine.run({"x": x})
    assert caught.value.status == "cancelled"
    assert_close(engine.run({"x": x})["y"], layers(x))
    assert (engine.origin, seen[-1]) == ("built", ("done", 1))


def test_the_cache_can_be_listed_and_pruned(cpu_runtime, tmp_path):
    runtime = snugrt.Runtime("cpu", cache_dir=tmp_path, cache_limit="1GiB")
    assert [load(runtime, layers_model()).origin for _ in range(2)] == ["built", "cache"]
    (entry,) = snugrt.cache_entries(tmp_path)
    assert entry.kind == "engine" and entry.path.startswith(str(tmp_path))
    assert snugrt.prune_cache("1GiB", tmp_path) == 0
    assert snugrt.prune_cache(0, tmp_path) == entry.bytes > 0
    assert snugrt.cache_entries(tmp_path) == []


def test_a_cache_that_cannot_be_written_is_a_warning(cpu_runtime, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(RuntimeWarning, match="cache"):
        load(snugrt.Runtime("cpu", cache_dir=tmp_path / "file" / "cache"), layers_model())


def test_kernel_times_name_their_nodes(runtime):
    x, y = random(4, 16), random(4, 16)
    times = load(runtime, layers_model()).context({"x": x}, {"y": y}).time_kernels()
    assert "y" in [time.node for time in times]
    assert all(time.op and time.kernel and time.microseconds >= 0 for time in times)
    assert_close(y, layers(x))


def test_a_context_refuses_a_second_thread(open_runtime):
    open_runtime("cpu")
    inside, finish = threading.Event(), threading.Event()

    def allocator(size):
        inside.set()
        finish.wait()
        return np.empty(size, np.uint8)

    x = random(64, 16)
    context = load(snugrt.Runtime("cpu", allocator=allocator), layers_model()).context({"x": x})
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(context.run)
        try:
            assert inside.wait(60)
            with pytest.raises(snugrt.Error, match="in use"):
                context.run()
        finally:
            finish.set()
        assert_close(first.result()["y"], layers(x))


def test_scratch_from_the_caller(device):
    runtime = snugrt.Runtime(device)
    x = random(64, 16)
    context = load(runtime, layers_model(), tuning=False).context({"x": x})
    need = context.memory().scratch
    context.set_scratch(runtime.empty([16], np.uint8))
    with pytest.raises(snugrt.Error, match="scratch"):
        context.run()
    context.set_scratch(runtime.empty([need], np.uint8))
    assert_close(context.run()["y"], layers(x))
    assert runtime.memory().scratch == 0
    context.set_scratch(None)
    context.run()
    assert runtime.memory().scratch > 0


def test_scratch_from_an_allocator(open_runtime):
    open_runtime("cpu")
    loans = []
    is_open = False

    def allocator(size):
        if not is_open:
            raise ValueError("closed")
        loan = unaligned(np.empty(size, np.uint8))
        loans.append(weakref.ref(loan))
        return loan

    runtime = snugrt.Runtime("cpu", allocator=allocator)
    engine = load(runtime, layers_model())
    x = random(64, 16)
    with pytest.raises(snugrt.OutOfMemory) as caught:
        engine.run({"x": x})
    assert str(caught.value.__cause__) == "closed"
    is_open = True
    assert_close(engine.run({"x": x})["y"], layers(x))
    assert loans and all(loan() is None for loan in loans)


def test_an_engine_describes_itself(device):
    engine = load(snugrt.Runtime(device, cache=False), layers_model())
    assert engine.inputs == (snugrt.Port("x", "float32", ("rows", 16)),)
    assert engine.outputs == (snugrt.Port("y", "float32", ("rows", 16)),)
    assert (engine.origin, engine.info.precision, engine.info.imported_nodes) == (
        "built",
        "fp32",
        3,
    )
    assert "output %y" in engine.dump()
    plan, need = engine.plan({"x": (64, 16)}), engine.memory_for({"x": np.array([64, 16])})
    assert plan.output_shapes == {"y": (64, 16)}
    assert 64 * 16 * 4 <= need.live <= need.scratch and need.complete
    assert all(buffer.offset + buffer.bytes <= need.scratch for buffer in plan.buffers)
    assert all(buffer.last_step < len(plan.steps) for buffer in plan.buffers)
    assert engine.output_bounds({"x": (5, 16)}) == {"y": (5, 16)}
    assert engine.stats().runs == 0


def test_profiles_by_index(runtime):
    engine = load(runtime, layers_model(), profiles=[ROWS, MANY_ROWS])
    assert engine.profiles == [ROWS, MANY_ROWS]
    assert engine.memory(0) == engine.memory_for({"x": (8, 16)})
    assert engine.memory() == engine.memory(1) == engine.memory_for({"x": (4096, 16)})
    x = random(100, 16)
    with pytest.raises(snugrt.Error, match="100x16"):
        engine.run({"x": x}, profile=0)
    assert_close(engine.run({"x": x}, profile=1)["y"], layers(x))
    assert_close(engine.run({"x": x[:2]})["y"], layers(x[:2]))
    for profile in (2, -1):
        with pytest.raises(snugrt.Error, match="profile"):
            engine.memory(profile)


def test_budget_eviction_and_trim(device):
    runtime = snugrt.Runtime(device, budget="16MiB", idle_timeout=math.inf, lanes=2, threads=1)
    engine = load(runtime, layers_model(), tuning=False, replay=False, fusion=False)
    x = random(64, 16)
    engine.run({"x": x})
    with pytest.raises(snugrt.OutOfMemory):
        runtime.empty([17 << 20], np.uint8)
    memory = runtime.memory()
    assert 0 < memory.weights < memory.total <= memory.peak <= memory.budget == 16 << 20
    engine.evict()
    runtime.trim()
    assert (runtime.memory().total, engine.stats().resident) == (0, False)
    assert_close(engine.run({"x": x})["y"], layers(x))


def test_objects_go_in_any_order(device):
    runtime = snugrt.Runtime(device)
    x = random(4, 16)
    context = load(runtime, layers_model()).context({"x": runtime.to_device(x)})
    del runtime
    gc.collect()
    y = context.enqueue(0)["y"]
    del context
    gc.collect()
    assert_close(y.numpy(), layers(x))


def run_python(tmp_path, model, *lines):
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    program = [sys.executable, "-c", "\n".join(lines), tmp_path / "model.onnx"]
    result = subprocess.run(program, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_python_may_end_with_work_in_flight(device, tmp_path):
    run_python(
        tmp_path,
        layers_model(),
        "import sys, snugrt",
        f"runtime = snugrt.Runtime({device!r})",
        "engine = runtime.load(sys.argv[1])",
        "y = engine.run({'x': runtime.empty([512, 16])}, stream=0)['y']",
        "capsule = y.__dlpack__()",
        "futures = [engine.submit({'x': y}) for _ in range(4)]",
    )


def test_numpy_alone_is_enough(cpu_runtime, tmp_path):
    printed = run_python(
        tmp_path,
        node_model("Cast", [random(2)], to=16)[0],
        "import sys",
        "sys.modules['ml_dtypes'] = None",
        "import numpy, snugrt",
        "engine = snugrt.Runtime('cpu').load(sys.argv[1])",
        "print(engine.run({'in0': numpy.ones(2, 'f')}, location='device')['out0'])",
        "try: engine.run({'in0': numpy.ones(2, 'f')})",
        "except snugrt.Error as error: print(error)",
    )
    assert (
        "DeviceArray(bfloat16, (2,), cpu)" in printed and "needs the package ml_dtypes" in printed
    )


def test_auto_says_what_it_chose(runtime):
    try:
        device = snugrt.Runtime().device
    except snugrt.Error as error:
        assert error.status == "device_unavailable" and runtime.device.name == "test"
    else:
        assert (device.name == "cpu") == device.is_host == bool(device.reason)


@table(
    "options, words",
    {
        "device": ({"device": "tpu"}, "expected auto, cpu, cuda"),
        "budget_text": ({"budget": "plenty"}, "plenty"),
        "budget_zero": ({"budget": 0}, "positive size"),
        "threads": ({"threads": -1}, "threads is -1"),
        "lanes": ({"lanes": -1}, "lanes is -1"),
        "idle_timeout": ({"idle_timeout": math.nan}, "idle_timeout is nan"),
    },
)
def test_bad_runtime_options(options, words):
    with pytest.raises(snugrt.Error, match=words) as caught:
        snugrt.Runtime(**options)
    assert caught.value.status == "invalid_argument"


@table(
    "options, words",
    {
        "precision": ({"precision": "fp4"}, "fp4.*fp32"),
        "pinned_node": ({"precision": "fp16", "fp32_nodes": ["h", "absent"]}, "absent"),
        "pinned_text": ({"fp32_nodes": "h"}, "list of names"),
        "loop_limit": ({"loop_limit": 0}, "loop_limit is 0"),
        "not_a_list": ({"profiles": ROWS}, "list of dicts"),
        "two_shapes": ({"profiles": [{"x": ((1, 16), (2, 16))}]}, r"\(min, opt, max\)"),
        "flat": ({"profiles": [{"x": (1, 2, 3)}]}, "sequence of integers"),
        "name": ({"profiles": [{"z": ROWS["x"]}]}, "no input 'z'"),
        "order": ({"profiles": [{"x": ROWS["x"][::-1]}]}, "min <= opt <= max"),
        "rank": ({"profiles": [{"x": [[1] * 11] * 3}]}, "11 axes"),
    },
)
def test_bad_load_options(cpu_runtime, options, words):
    with pytest.raises(snugrt.Error, match=words):
        load(cpu_runtime, layers_model(), **options)


@table(
    "inputs, words",
    {
        "name": ({"image": random(1, 16)}, "no input 'image': expected 'x'"),
        "missing": ({}, r"input 'x' is missing; the model takes float32 \[rows, 16\]"),
        "type": ({"x": np.zeros((1, 16))}, "input 'x' has type float64: expected float32"),
        "text": ({"x": np.array([["a"]])}, "input 'x' has type <U1: expected float32"),
        "rank": ({"x": random(16)}, "input 'x' has rank 1 .*expected rank 2"),
        "huge_rank": ({"x": random(*[1] * 11)}, "input 'x'.* 11 axes"),
        "size": ({"x": random(2, 15)}, "shape 2x15: expected size 16 on axis 1"),
        "list": ({"x": [[0.0] * 16]}, "input 'x' is a list, not a NumPy array"),
        "bare_array": (random(1, 16), "expected a dict of 'x'"),
    },
)
def test_bad_inputs(runtime, inputs, words):
    engine = load(runtime, layers_model())
    with pytest.raises(snugrt.Error, match=words) as caught:
        engine.run(inputs)
    assert caught.value.status == "invalid_argument"
    x = random(2, 16)
    assert_close(engine.run({"x": x})["y"], layers(x))


def test_errors_survive_pickling_and_handles_refuse_copying(cpu_runtime):
    error = pickle.loads(pickle.dumps(snugrt.Error("no GPU", "device_unavailable")))
    assert (str(error), error.status) == ("no GPU", "device_unavailable")
    for handle in (cpu_runtime.empty([1]), load(cpu_runtime, layers_model()).context()):
        with pytest.raises(TypeError, match="cannot be pickled or copied"):
            copy.copy(handle)
