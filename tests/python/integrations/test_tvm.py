"""Relax programs, compiled by the real TVM for the CPU, that call engines on every device."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import snugrt
from support import assert_close, make_model, node, random, reference

tvm = pytest.importorskip("tvm", reason="needs the package apache-tvm")
relax = pytest.importorskip("tvm.relax", reason="needs TVM's compiler")
bridge = pytest.importorskip("snugrt.tvm")

NAME = "snug_test"
ROWS = {"x": (np.float32, ["rows", 4])}
WEIGHTS = random(4, 3, seed=1)
DENSE = make_model([node("MatMul", "x w", "p"), node("Tanh", "p", "y")], ROWS, "y", {"w": WEIGHTS})
POSITIVE = make_model([node("Relu", "x", "y"), node("NonZero", "y", "where")], ROWS, ["where", "y"])


@pytest.fixture
def register():
    def register_one(runtime, model, **options):
        return bridge.register(
            NAME, runtime, model.SerializeToString(), precision="fp32", **options
        )

    yield register_one
    if tvm.get_global_func(NAME, allow_missing=True):
        bridge.tvm_ffi.remove_global_func(NAME)


def machine(module, device=None, **options):
    return relax.VirtualMachine(tvm.compile(module, "llvm", **options), device or tvm.cpu())


def program(body):
    """A module whose main gives body(builder, x, rows), for x of shape (rows, 4)."""
    rows = tvm.tirx.Var("rows", "int64")
    x = relax.Var("x", relax.TensorType([rows, 4], "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(body(builder, x, rows)))
    return builder.get()


def alone(function):
    return tvm.IRModule({"main": function.relax_function()})


def call(vm, *arrays):
    result = vm["main"](*map(tvm.runtime.tensor, arrays))
    return result.numpy() if hasattr(result, "numpy") else [item.numpy() for item in result]


def into(x, shape, dtype="float32"):
    return relax.op.call_dps_packed(NAME, [x], relax.TensorType(shape, dtype))


@pytest.fixture(scope="module")
def sandwich():
    """TVM's kernels on both sides of a destination-passing call."""

    def body(builder, x, rows):
        y = builder.emit(into(builder.emit(relax.op.add(x, x)), [rows, 3]))
        return relax.op.exp(y)

    return tvm.compile(program(body), "llvm")


def expected_of_sandwich(x):
    return np.exp(np.tanh((x + x) @ WEIGHTS))


def test_first_call_builds_and_later_ones_take_any_size(runtime, register, sandwich):
    engine = register(runtime, DENSE).engine
    vm = relax.VirtualMachine(sandwich, tvm.cpu())
    assert engine.origin == "deferred"
    for rows in [2, 7, 0, 1, 2, 2, 2, 2, 2]:
        x = random(rows, 4)
        assert_close(call(vm, x), expected_of_sandwich(x))
    assert engine.origin in ("built", "cache")
    assert engine.stats().runs == 9
    # Only a separate address space costs a copy.
    assert (engine.stats().staged_bytes == 0) == runtime.device.is_host


def test_threads_race_for_the_first_call(runtime, register, sandwich):
    engine = register(runtime, DENSE).engine

    def work(seed):
        vm = relax.VirtualMachine(sandwich, tvm.cpu())
        for rows in range(1, 9):
            x = random(rows, 4, seed=10 * seed + rows)
            assert_close(call(vm, x), expected_of_sandwich(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert engine.stats().runs == 64


def test_kernels_read_outputs_whose_size_depends_on_data(runtime, register):
    function = register(runtime, POSITIVE)

    def body(builder, x, rows):
        model = builder.add_func(function.relax_function("model"), "model")
        results = builder.emit(model(builder.emit(relax.op.negative(x))))
        found = relax.TensorType([2, tvm.tirx.Var("count", "int64")], "int64")
        where = builder.match_cast(results[0], found)
        return relax.Tuple([relax.op.add(where, where), results[1]])

    vm = machine(program(body))
    for x in [random(5, 4), np.ones((3, 4), np.float32), random(0, 4), random(9, 4)]:
        expected = reference(POSITIVE, {"x": -x})
        doubled, y = call(vm, x)
        assert_close(doubled, 2 * expected["where"])
        assert_close(y, expected["y"])


@pytest.mark.parametrize(
    "nodes, inputs, arrays, passes_destinations",
    [
        ([node("Relu", "a", "y"), node("Shape", "a", "z")], {"a": ["n", "m"]}, [(2, 3)], True),
        ([node("Relu", "a", "y")], {"a": []}, [()], True),
        ([node("Relu", "a", "y")], {"a": ["n", "n"]}, [(2, 3)], False),
        ([node("Relu", "a", "y")], {"a": [None, 3]}, [(2, 3)], False),
        ([node("Relu", "a", "y")], {"a": None}, [(2, 1, 3)], False),
        ([node("Concat", "a a", "y", axis=0)], {"a": ["n"]}, [(2,)], False),
        ([node("Sub", "a b/0", "y")], {"a": ["n"], "b/0": ["m"]}, [(1,), (5,)], False),
        ([node("Constant", "", "y", value_floats=[1.0, 2.0])], {}, [], True),
    ],
)
def test_function_made_from_ports(runtime, register, nodes, inputs, arrays, passes_destinations):
    declared = {name: (np.float32, shape) for name, shape in inputs.items()}
    model = make_model(nodes, declared, [each.output[0] for each in nodes])
    function = register(runtime, model)
    module = alone(function)
    assert function.engine.origin == "deferred"
    assert ("call_dps_packed" in module.script()) == passes_destinations
    arrays = [random(*shape) for shape in arrays]
    results = call(machine(module), *arrays)
    expected = reference(model, dict(zip(inputs, arrays, strict=True))).values()
    for result, value in zip(results if len(nodes) > 1 else [results], expected, strict=True):
        assert_close(result, value)


@pytest.mark.parametrize("size", ["n", None], ids=["filled", "returned"])
def test_element_types(runtime, register, size):
    kinds = {"BOOL": bool, "UINT8": np.uint8, "FLOAT16": np.float16, "BFLOAT16": ml_dtypes.bfloat16}
    nodes = [node("Cast", "x", kind, to=getattr(TensorProto, kind)) for kind in kinds]
    function = register(runtime, make_model(nodes, {"x": (np.int32, [size])}, list(kinds)))
    x = np.arange(5, dtype=np.int32)
    for result, dtype in zip(call(machine(alone(function)), x), kinds.values(), strict=True):
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, x.astype(dtype))


@pytest.mark.parametrize(
    "body, status, message",
    [
        (lambda x, rows: into(x, [rows, 5]), "invalid_argument", r"'y'.*\(2, 3\).*\(2, 5\)"),
        (lambda x, rows: into(x, [3, rows]), "invalid_argument", r"'y'.*\(2, 3\).*\(3, 2\)"),
        (lambda x, rows: into(x, [rows, 2]), "buffer_too_small", "'y'"),
        (lambda x, rows: into(x, [rows, 3], "int32"), "invalid_argument", "'y'.*int32"),
        (
            lambda x, rows: relax.op.call_pure_packed(NAME, x, x, x, ty_args=relax.AnyType()),
            "invalid_argument",
            r"3 arguments: expected the inputs \('x'\), alone or followed by the outputs \('y'\)",
        ),
    ],
)
def test_wrong_call_names_its_fault(cpu_runtime, register, body, status, message):
    register(cpu_runtime, DENSE)
    vm = machine(program(lambda builder, x, rows: body(x, rows)))
    with pytest.raises(snugrt.Error, match=message) as caught:
        call(vm, random(2, 4))
    assert caught.value.status == status
    assert NAME in caught.value.__notes__[0]


def test_call_from_a_tir_function_is_refused(cpu_runtime, register):
    register(cpu_runtime, DENSE)
    x = tvm.te.placeholder((2, 4), name="x")
    y = tvm.te.extern((2, 3), [x], lambda ins, outs: tvm.tirx.call_packed(NAME, ins[0], outs[0]))
    kernel = tvm.compile(tvm.te.create_prim_func([x, y]), "llvm")
    with pytest.raises(snugrt.Error, match="expected a call from Relax"):
        kernel(tvm.runtime.tensor(random(2, 4)), tvm.runtime.tensor(random(2, 3)))


def test_fault_in_a_run_reaches_the_caller_and_the_next_call_works(runtime, register):
    table = random(6)
    model = make_model([node("Gather", "t i", "y")], {"i": (np.int64, ["n"])}, "y", {"t": table})
    vm = machine(alone(register(runtime, model)))
    with pytest.raises(snugrt.Error, match="out of range"):
        call(vm, np.array([1, 6]))
    assert_close(call(vm, np.array([5, 0])), table[[5, 0]])


def test_error_keeps_its_class_and_cause(device, register):
    def refuse(size):
        raise KeyError("no room")

    model = make_model(
        [node("Softmax", "x", "p"), node("MatMul", "p w", "y")], ROWS, "y", {"w": WEIGHTS}
    )
    vm = machine(alone(register(snugrt.Runtime(device, allocator=refuse), model)))
    with pytest.raises(snugrt.OutOfMemory) as caught:
        call(vm, random(64, 4))
    assert isinstance(caught.value.__cause__, KeyError)


def test_names_and_lifetimes(cpu_runtime, register):
    with pytest.raises(snugrt.Error, match="Mystery"):
        register(cpu_runtime, make_model([node("Mystery", "x", "y")], ROWS, "y"))
    first = register(cpu_runtime, POSITIVE)
    with pytest.raises(snugrt.Error, match="already has"):
        register(cpu_runtime, DENSE)
    with pytest.raises(snugrt.Error, match="another name"):
        first.relax_function(NAME)
    second = register(cpu_runtime, DENSE, override=True)
    first.unregister()
    vm = machine(alone(second))
    second.unregister()
    assert tvm.get_global_func(NAME, allow_missing=True) is None
    engine = weakref.ref(second.engine)
    del second
    x = random(2, 4)
    assert_close(call(vm, x), np.tanh(x @ WEIGHTS))
    del vm
    gc.collect()
    assert engine() is None


@pytest.mark.parametrize("model", [DENSE, POSITIVE], ids=["filled", "returned"])
def test_cuda_tensors_follow_the_current_stream(cuda_runtime, register, model):
    gpu = tvm.cuda(cuda_runtime.device.ordinal)
    if not gpu.exist:
        pytest.skip("this TVM cannot reach the GPU")
    function = register(cuda_runtime, model)
    vm = machine(alone(function), gpu)
    x = random(1000, 4)
    stream = gpu.create_raw_stream()
    with bridge.tvm_ffi.use_raw_stream(gpu, stream):
        results = vm["main"](tvm.runtime.tensor(x, gpu))
        results = [results] if model is DENSE else results
        for result, expected in zip(results, reference(model, {"x": x}).values(), strict=True):
            assert result.device == gpu
            assert_close(result.numpy(), expected)
    function.engine.wait()
    assert function.engine.stats().staged_bytes == 0


def test_snugrt_alone_needs_no_tvm():
    code = "import sys; sys.modules.update(tvm=None, tvm_ffi=None); import snugrt, snugrt.tvm"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].endswith("needs Apache TVM: pip install 'snugrt[tvm]'")
