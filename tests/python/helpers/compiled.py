"""What the tests of the passes share: pieces of models, requests, and the compiled nodes."""

import re

import numpy as np
from onnx import helper

from support import make_graph, random


def floats(*shape):
    """A declared input; a name stands for a size that varies."""
    return (np.float32, list(shape))


def nodes_of(engine):
    """The operator and the result's dtype of each node, in the order in which they run. For a
    Linear that reads 16 bits and writes float32, the dtype is "widened"."""
    found = re.findall(r": (\w+)\[.*?\] = (\w+)\((.*)", engine.dump())
    return [
        (op, "widened" if op == "Linear" and "result_dtype" in rest else dtype)
        for dtype, op, rest in found
    ]


def operators(engine):
    return [op for op, _ in nodes_of(engine)]


def requests(*shapes):
    return [{"x": random(*shape)} for shape in shapes]


def choice(condition, then_nodes, else_nodes):
    branches = {
        "then_branch": make_graph(then_nodes, {}, then_nodes[-1].output),
        "else_branch": make_graph(else_nodes, {}, else_nodes[-1].output),
    }
    return helper.make_node("If", [condition], ["chosen"], **branches)
