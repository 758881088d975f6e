"""Writes a ResNet's trained weights as an ONNX model that takes any batch, height and width."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Weights = dict[str, NDArray[Any]]

# The names of a convolution and of the batch norm after it.
Layer = tuple[str, str]

STAGES = 4
OPSET = 17
IR_VERSION = 8


class ResNet:
    """Adds nodes to a graph. Each method takes and gives the names of values."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, op: str, inputs: list[str], name: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, name: str) -> str:
        """Filters and matrices are stored as float16, which halves the file."""
        array = self.weights[name]
        if array.ndim == 1:
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        self.constants.append(numpy_helper.from_array(array.astype(np.float16), f"{name}.half"))
        return self.add("Cast", [f"{name}.half"], name, to=onnx.TensorProto.FLOAT)

    def blocks(self, stage: str) -> Iterator[str]:
        names = (f"{stage}.{index}" for index in count())
        return takewhile(lambda name: any(k.startswith(f"{name}.") for k in self.weights), names)

    def filter_size(self, layer: Layer) -> int:
        return int(self.weights[f"{layer[0]}.weight"].shape[-1])

    def convolve(self, value: str, layer: Layer, stride: int) -> str:
        conv, norm = layer
        pads = [self.filter_size(layer) // 2] * 4
        inputs = [value, self.constant(f"{conv}.weight")]
        value = self.add("Conv", inputs, conv, pads=pads, strides=[stride] * 2)
        parts = ["weight", "bias", "running_mean", "running_var"]
        statistics = [self.constant(f"{norm}.{part}") for part in parts]
        return self.add("BatchNormalization", [value, *statistics], norm)

    def relu(self, value: str) -> str:
        return self.add("Relu", [value], f"{value}.relu")

    def stem(self, layer: Layer) -> str:
        value = self.relu(self.convolve("image", layer, stride=2))
        return self.add(
            "MaxPool", [value], "pool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
        )

    def block(self, value: str, layers: list[Layer], shortcut: Layer, is_later_stage: bool) -> str:
        """After the first stage, a block with a shortcut halves the size at its first 3x3."""
        has_shortcut = f"{shortcut[0]}.weight" in self.weights
        stride = 2 if has_shortcut and is_later_stage else 1
        residual = self.convolve(value, shortcut, stride) if has_shortcut else value
        strided = next(layer for layer in layers if self.filter_size(layer) == 3)
        for layer in layers:
            value = self.convolve(value, layer, stride if layer == strided else 1)
            if layer == layers[-1]:
                value = self.add("Add", [value, residual], f"{value}.sum")
            value = self.relu(value)
        return value

    def finish(self, value: str, classifier: str) -> onnx.ModelProto:
        value = self.add("Flatten", [self.add("GlobalAveragePool", [value], "mean")], "features")
        matrix, bias = (self.constant(f"{classifier}.{part}") for part in ["weight", "bias"])
        self.add("Gemm", [value, matrix, bias], "logits", transB=1)
        real = onnx.TensorProto.FLOAT
        image = helper.make_tensor_value_info("image", real, ["batch", 3, "height", "width"])
        logits = helper.make_tensor_value_info("logits", real, ["batch", len(self.weights[bias])])
        graph = helper.make_graph(self.nodes, "resnet", [image], [logits], self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def from_timm(weights: Weights) -> onnx.ModelProto:
    """A ResNet of basic blocks, as the timm package names its weights."""
    net = ResNet(weights)
    value = net.stem(("conv1", "bn1"))
    for stage in range(STAGES):
        for block in net.blocks(f"layer{stage + 1}"):
            layers = [(f"{block}.conv{index}", f"{block}.bn{index}") for index in [1, 2]]
            shortcut = (f"{block}.downsample.0", f"{block}.downsample.1")
            value = net.block(value, layers, shortcut, stage > 0)
    return net.finish(value, "fc")


def from_transformers(weights: Weights) -> onnx.ModelProto:
    """A ResNet of bottleneck blocks, as the transformers package names its weights."""

    def layer(name: str) -> Layer:
        return f"{name}.convolution", f"{name}.normalization"

    net = ResNet(weights)
    value = net.stem(layer("resnet.embedder.embedder"))
    for stage in range(STAGES):
        for block in net.blocks(f"resnet.encoder.stages.{stage}.layers"):
            layers = [layer(name) for name in net.blocks(f"{block}.layer")]
            value = net.block(value, layers, layer(f"{block}.shortcut"), stage > 0)
    return net.finish(value, "classifier.1")
