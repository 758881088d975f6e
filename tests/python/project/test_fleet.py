"""A quick subset of the fleet against ONNX Runtime; bench.fleet.accuracy covers all of it."""

import pytest

pytest.importorskip("torchvision", reason="the fleet is exported from torchvision")

from bench.fleet import accuracy, answers, export  # noqa: E402

SUBSET = [
    "resnet18",
    "mobilenet_v3_small",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "convnext_tiny",
    "swin_t",
    "lraspp_mobilenet_v3_large",
]


@pytest.mark.parametrize("name", SUBSET)
def test_model_agrees_at_three_shapes(name, open_runtime, tmp_path):
    runtime = open_runtime("cpu")
    export.export(tmp_path, name)
    assert accuracy.worst_distance(runtime, tmp_path, name, "fp32") <= answers.TOLERANCES["fp32"]


@pytest.mark.parametrize("name", SUBSET)
def test_model_agrees_on_the_gpu(name, cuda_runtime, tmp_path):
    export.export(tmp_path, name)
    for precision, tolerance in answers.TOLERANCES.items():
        assert accuracy.worst_distance(cuda_runtime, tmp_path, name, precision) <= tolerance
