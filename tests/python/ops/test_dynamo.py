"""Models as PyTorch's dynamo exporter writes them, with sizes that vary."""

import functools

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

from support import check_model, random

# PyTorch's exporter warns about its own internals.
pytestmark = pytest.mark.filterwarnings("ignore")


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU())
        self.head = nn.Conv2d(11, 4, 1)

    def forward(self, x):
        up = functional.interpolate(self.down(x), x.shape[2:], mode="bilinear")
        return self.head(torch.cat([x, up], 1)).log_softmax(1)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.project = nn.Linear(16, 48)

    def forward(self, x):
        x = x + torch.arange(x.shape[1])[:, None].sin()
        heads = self.project(self.norm(x)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        return functional.gelu(mixed.transpose(1, 2).flatten(2))


class Detector(nn.Module):
    def forward(self, x):
        x = x[x[:, 4] > 0]
        boxes = torch.cat([x[:, :2], x[:, :2] + x[:, 2:4].exp()], 1)
        return boxes[torchvision.ops.nms(boxes, x[:, 4], 0.3)]


# The opset, and the shapes to run. The first is the example, and axes that differ may vary.
CASES = {
    Segmenter: (18, [(2, 3, 12, 16), (1, 3, 9, 21)]),
    Decoder: (23, [(2, 5, 16), (1, 19, 16)]),
    Detector: (20, [(40, 5), (7, 5)]),
}


@functools.cache
def export(kind):
    opset, shapes = CASES[kind]
    sizes = enumerate(zip(*shapes, strict=True))
    torch.manual_seed(0)
    program = torch.onnx.export(
        kind().eval(),
        (torch.randn(shapes[0]),),
        dynamo=True,
        dynamic_shapes=({axis: torch.export.Dim.DYNAMIC for axis, (a, b) in sizes if a != b},),
        opset_version=opset,
        verbose=False,
    )
    return program.model_proto, shapes


@pytest.mark.parametrize("kind", CASES, ids=lambda kind: kind.__name__)
def test_agrees_at_each_shape(runtime, kind):
    model, shapes = export(kind)
    check_model(runtime, model, *[{"x": random(*shape)} for shape in shapes])
