"""A small picture model whose weights and scratch are measured in a device's pages."""

import functools
import math

import numpy as np

from support import assert_close, load, make_model, node, random, reference

CHANNELS = 4


def page_size(device):
    return 2 << 20 if device.startswith("cuda") else 64 << 10


@functools.cache
def _model(table_bytes, seed):
    constants = {
        f"w{layer}": random(CHANNELS, CHANNELS, 3, 3, seed=4 * seed + layer) / 4
        for layer in range(3)
    }
    constants["table"] = random(table_bytes // (4 * CHANNELS), CHANNELS, 1, 1, seed=4 * seed + 3)
    nodes = [
        node("Conv", "image w0", "a", pads=[1] * 4),
        node("Tanh", "a", "b"),
        node("Conv", "b w1", "c", pads=[1] * 4),
        node("Tanh", "c", "d"),
        node("Conv", "d w2", "e", pads=[1] * 4),
        node("Gather", "table picks", "tint"),
        node("Add", "e tint", "tinted"),
        node("Softmax", "tinted", "y", axis=1),
    ]
    inputs = {
        "image": (np.float32, ["batch", CHANNELS, "height", "width"]),
        "picks": (np.int64, ["batch"]),
    }
    return make_model(nodes, inputs, ["y"], constants)


class Sized:
    """An engine with just under `pages` pages of weights. Different seeds give other weights."""

    def __init__(self, runtime, pages=1, seed=0, **options):
        self.page = page_size(runtime.device.name)
        self._table_bytes = pages * self.page - self.page // 2
        self.model = _model(self._table_bytes, seed)
        self.engine = load(runtime, self.model, **options)

    def shapes(self, batch=1, side=None):
        """By default each picture takes a quarter of a page."""
        side = side or math.isqrt(self.page // (16 * CHANNELS))
        return {"image": (batch, CHANNELS, side, side), "picks": (batch,)}

    def request(self, batch=1, side=None):
        """Inputs, and the output that they should give."""
        rows = self._table_bytes // (4 * CHANNELS)
        inputs = {
            "image": random(*self.shapes(batch, side)["image"]),
            "picks": np.linspace(rows - 1, 0, batch).astype(np.int64),
        }
        return inputs, reference(self.model, inputs)["y"]

    def check(self, batch=1, side=None, times=1):
        inputs, expected = self.request(batch, side)
        for _ in range(times):
            assert_close(self.engine.run(inputs)["y"], expected)
