"""DLPack in both directions: with NumPy on the host, and with PyTorch and its streams on a GPU."""

import gc
import weakref

import numpy as np
import pytest

import snugrt
from support import load, make_model, node, random, torch_on_gpu

SHAPE = (64, 96)

# GPU cycles, about a tenth of a second: work that is wrongly ordered runs ahead of this delay.
DELAY = 200_000_000


def negation(runtime, dtype=np.float32):
    model = make_model([node("Neg", "x", "y")], {"x": (dtype, ["rows", "columns"])}, ["y"])
    return load(runtime, model)


class Foreign:
    """Shows an array through DLPack alone."""

    def __init__(self, array, device=(1, 0)):
        self.array = array
        self.device = device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
def test_host_tensors_come_in(runtime, kind):
    engine = negation(runtime)
    x, y = random(6, 8)[1:, ::2].T, np.zeros((4, 10), np.float32)
    np.testing.assert_array_equal(engine.run({"x": kind(x)})["y"], -x, strict=True)
    engine.run({"x": kind(x)}, outputs={"y": kind(y[:, ::2])})
    np.testing.assert_array_equal(y[:, ::2], -x)
    assert not y[:, 1::2].any()
    view = engine.run({"x": x}, outputs={"y": kind(y)})["y"]
    np.testing.assert_array_equal(np.from_dlpack(view), -x, strict=True)


def test_a_context_holds_a_tensor_until_it_is_replaced(runtime):
    x = random(2, 3)
    expected, reference = -x, weakref.ref(x)
    context = negation(runtime).context({"x": Foreign(x)})
    del x
    np.testing.assert_array_equal(context.run()["y"], expected)
    assert reference() is not None
    context.bind({"x": expected})
    assert reference() is None


def test_tensors_that_cannot_be_used(cpu_runtime):
    engine = negation(cpu_runtime)
    x = random(2, 3)
    with pytest.raises(snugrt.Error, match="input 'x' is on cuda:0, but the runtime is on cpu"):
        engine.run({"x": Foreign(x, (2, 0))})
    with pytest.raises(snugrt.Error, match="input 'x'.*DLPack type 5"):
        engine.run({"x": Foreign(x.astype(np.complex64))})
    with pytest.raises(snugrt.Error, match="output 'y'.*read.?only"):
        engine.run({"x": x}, outputs={"y": Foreign(np.broadcast_to(x + 1, x.shape))})
    with pytest.raises(snugrt.Error, match="expected a CUDA stream"):
        engine.run({"x": x}, stream="fast")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)], ids=str)
def test_arrays_go_out_without_a_copy(cpu_runtime, dtype, shape):
    array = random(*shape, dtype=dtype)
    held = cpu_runtime.to_device(array)
    for taken in (np.from_dlpack(held), np.from_dlpack(OldForeign(held))):
        np.testing.assert_array_equal(taken, array, strict=True)
        assert array.size == 0 or taken.ctypes.data == held.address


def test_memory_lives_as_long_as_what_was_made_from_it(cpu_runtime):
    runtime = snugrt.Runtime("cpu")
    held = runtime.to_device(np.arange(5))
    taken, unused = np.from_dlpack(held), held.__dlpack__()
    del held
    runtime.trim()
    assert taken.tolist() == [0, 1, 2, 3, 4]
    del taken
    runtime.trim()
    assert runtime.memory().buffers > 0
    del unused
    runtime.trim()
    assert runtime.memory().buffers == 0


@pytest.fixture(scope="module")
def torch(cuda_runtime):
    module = torch_on_gpu()
    with module.cuda.device(cuda_runtime.device.ordinal):
        yield module


@pytest.fixture
def engine(cuda_runtime, torch):
    """Warm, as are PyTorch's kernels, since loading one may wait for the whole device."""
    result = negation(cuda_runtime)
    x = torch.zeros(SHAPE, device="cuda")
    torch.cuda._sleep(1)
    x.fill_(1).clone()
    for _ in range(8):
        result.run({"x": x}, stream=0)
    result.wait()
    return result


def assert_filled(torch, tensor, value):
    torch.cuda.synchronize()
    np.testing.assert_array_equal(torch.from_dlpack(tensor).cpu().numpy(), np.full(SHAPE, value))


def late_tensor(torch, value):
    """It gets its value only after a delay on the current stream."""
    tensor = torch.zeros(SHAPE, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY)
    return tensor.fill_(value)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int64"])
def test_torch_round_trip(cuda_runtime, torch, name):
    engine = negation(cuda_runtime, np.dtype(name))
    whole = torch.randint(-9, 9, (8, 12), device="cuda").to(getattr(torch, name))
    for x in (whole, whole.T, whole[1:, 1::2], whole.flatten()[1:7].view(2, 3), whole[:0]):
        y = engine.run({"x": x})["y"]
        assert y.__dlpack_device__() == (2, cuda_runtime.device.ordinal)
        taken = torch.from_dlpack(y)
        assert taken.dtype == x.dtype and torch.equal(taken, -x)
        assert x.numel() == 0 or taken.data_ptr() == y.address


def test_torch_tensors_in_any_place(torch, engine):
    places = [lambda t: t.clone(), lambda t: t.pin_memory(), lambda t: t.cuda()]
    x = torch.randn(SHAPE)
    for place_input in places:
        for place_output in places:
            y = place_output(torch.zeros(SHAPE))
            assert engine.run({"x": place_input(x)}, outputs={"y": y})["y"] is y
            assert torch.equal(y.cpu(), -x)


def test_device_tensors_are_not_copied(torch, engine):
    x, y = torch.ones(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")
    before = engine.stats().staged_bytes
    engine.run({"x": x}, outputs={"y": y})
    assert engine.stats().staged_bytes == before
    assert_filled(torch, y, -1)


@pytest.mark.parametrize("producer", ["default", "side"])
@pytest.mark.parametrize("consumer", ["none", "same", "other"])
def test_a_run_follows_the_work_that_makes_its_input(torch, engine, producer, consumer):
    current = torch.cuda.Stream() if producer == "side" else torch.cuda.default_stream()
    stream = {"none": None, "same": current, "other": torch.cuda.Stream()}[consumer]
    with torch.cuda.stream(current):
        y = engine.run({"x": late_tensor(torch, 3)}, stream=stream)["y"]
    np.testing.assert_array_equal(y.numpy(), np.full(SHAPE, -3))


def test_an_enqueued_run_waits_for_nothing_and_keeps_its_input(torch, engine):
    stream = torch.cuda.Stream()
    x, y = torch.full(SHAPE, 4.0, device="cuda"), torch.zeros(SHAPE, device="cuda")
    engine.run({"x": x}, outputs={"y": y}, stream=stream)
    engine.wait()
    y.zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(5 * DELAY)
    engine.run({"x": x}, outputs={"y": y}, stream=stream)
    assert not stream.query()
    address = x.data_ptr()
    del x
    others = [torch.full(SHAPE, 9.0, device="cuda") for _ in range(4)]
    assert address not in [other.data_ptr() for other in others]
    assert_filled(torch, y, -4)


def test_a_consumer_on_another_stream_waits_for_the_result(torch, engine):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(producer):
        y = engine.run({"x": late_tensor(torch, 5)}, stream=producer)["y"]
    with torch.cuda.stream(consumer):
        copied = torch.from_dlpack(y).clone()
    assert_filled(torch, copied, -5)


def test_memory_is_not_reused_under_a_slow_consumer(torch, engine):
    consumer = torch.cuda.Stream()
    six, seven = (torch.full(SHAPE, value, device="cuda") for value in (6.0, 7.0))
    with torch.cuda.stream(consumer):
        copied = torch.zeros(SHAPE, device="cuda")
        taken = torch.from_dlpack(engine.run({"x": six})["y"])
        torch.cuda._sleep(DELAY)
        copied.copy_(taken)
    del taken
    gc.collect()
    later = [engine.run({"x": seven})["y"] for _ in range(16)]
    assert_filled(torch, copied, -6)
    assert_filled(torch, later[0], -7)


def test_a_context_over_torch_tensors(torch, engine):
    stream = torch.cuda.Stream()
    x, y = late_tensor(torch, 1), torch.zeros(SHAPE, device="cuda")
    context = engine.context({"x": x}, {"y": y})
    context.enqueue(stream)
    assert_filled(torch, y, -1)
    with torch.cuda.stream(stream):
        for value in range(10):
            x.fill_(value)
            context.enqueue(stream)
    context.wait()
    assert_filled(torch, y, -9)
    torch.cuda._sleep(DELAY)
    x.fill_(2)
    context.run()
    assert_filled(torch, y, -2)
    assert context.time_kernels()


def test_scratch_from_torch(cuda_runtime, torch):
    sizes = []

    def allocator(size):
        sizes.append(size)
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    runtime = snugrt.Runtime(cuda_runtime.device.name, allocator=allocator)
    x = random(*SHAPE)
    np.testing.assert_array_equal(negation(runtime).run({"x": x})["y"], -x)
    assert sizes and runtime.memory().scratch == 0


def test_a_tensor_that_needs_gradients_is_refused(torch, engine):
    with pytest.raises(snugrt.Error, match="input 'x'.*detach"):
        engine.run({"x": torch.zeros(SHAPE, device="cuda", requires_grad=True)})
