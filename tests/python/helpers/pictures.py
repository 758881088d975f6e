"""Makes picture files and models that take them, and sends them to a server."""

import io
import json
import struct

import numpy as np
from PIL import Image

from serving import JSON_LENGTH
from support import make_model, node

BATCH = ["n", 3, "height", "width"]


def echo(dtype=np.float32, shape=BATCH):
    return make_model([node("Identity", "x", "y")], {"x": (dtype, shape)}, "y")


def taking(options):
    return f'parameters {{ key: "picture:x" value {{ string_value: "{options}" }} }} '


def encode(kind="JPEG", size=(37, 53), depth=np.uint8, **options):
    shape = (*size, 3) if depth == np.uint8 else size
    pixels = np.random.default_rng(size).integers(0, np.iinfo(depth).max, shape, depth)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def files(*contents):
    return np.array([[content] for content in contents], object)


def send(server, model, *contents, outputs=(), shape=None):
    data = b"".join(struct.pack("<I", len(content)) + content for content in contents)
    x = {"name": "x", "datatype": "BYTES", "shape": shape or [len(contents)]}
    request = {"inputs": [x | {"parameters": {"binary_data_size": len(data)}}]}
    request["outputs"] = [{"name": name} for name in outputs]
    head = json.dumps(request | {"parameters": {"binary_data_output": True}}).encode()
    return server.post(f"/v2/models/{model}/infer", head + data, {JSON_LENGTH: str(len(head))})
