"""Without cuDNN and cuBLASLt, the layers that need them still answer in fp16."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import pytest

import snugrt
from bench.fleet.cards import hide_libraries
from support import Const, assert_outputs_close, node_model, random, reference

LAYERS = {
    "volume": lambda: ("Conv", [random(1, 8, 4, 5, 6), Const(random(8, 8, 3, 3, 3) / 9)]),
    "transposed": lambda: ("ConvTranspose", [random(1, 4, 5, 6), Const(random(4, 8, 3, 3))]),
    "batched": lambda: ("MatMul", [random(3, 20, 16), random(3, 16, 24)]),
}


def answer(model, inputs, precision):
    """Runs in the process that lacks the libraries."""
    with warnings.catch_warnings(record=True, action="always") as said:
        context = (
            snugrt.Runtime("cuda", cache=False).load(model, precision=precision).context(inputs)
        )
        outputs = {name: array.copy() for name, array in context.run().items()}
        kernels = [step.kernel for step in context.time_kernels()]
    return outputs, kernels, " ".join(str(warning.message) for warning in said)


@pytest.fixture(scope="module")
def bare(cuda_runtime):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), hide_libraries) as process:
        yield lambda model, *rest: process.submit(answer, model.SerializeToString(), *rest).result()


@pytest.mark.parametrize("layer", LAYERS)
def test_fp16_falls_back_with_a_warning(bare, layer):
    model, inputs = node_model(*LAYERS[layer]())
    outputs, kernels, said = bare(model, inputs, "fp16")
    assert_outputs_close(outputs, reference(model, inputs), "fp16")
    assert any(kernel.startswith("elements") for kernel in kernels)
    assert "slow reference kernels" in said


@pytest.mark.parametrize("layer", LAYERS)
def test_fp32_names_a_library(bare, layer):
    with pytest.raises(snugrt.Error, match="cuDNN|cuBLASLt"):
        bare(*node_model(*LAYERS[layer]()), "fp32")
