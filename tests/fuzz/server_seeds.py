"""Writes first inputs for the fuzzers of the server's readers."""

import gzip
import json

TYPES = {
    1: "FP32",
    3: "INT8",
    7: "INT64",
    9: "BOOL",
    10: "FP16",
    11: "FP64",
    13: "UINT64",
    16: "BF16",
}
HAS_BATCH, HAS_SECOND_INPUT = 0x20, 0x40
IS_RAW, IS_COMPRESSED = 1, 2

CONFIGS = [
    r"""name: "m\x41\101\u00e9\n" platform: 'onnxruntime_' "onnx"  # a comment
max_batch_size: 8
input [{name: "x", data_type: TYPE_FP32, dims: [2, 2], reshape: {shape: [4]}}]
output {name: "y" dims: -1 label_filename: "labels.txt"}
version_policy: {specific {versions: [1, 3]}}
instance_group [<count: 2; kind: KIND_GPU; gpus: [0, 1]>, {kind: KIND_CPU}]
""",
    """backend: "onnxruntime" default_model_filename: "net.onnx"
input {name: "x" dims: [-1, 4] format: FORMAT_NCHW}
dynamic_batching {
  preferred_batch_size: [2, 4] max_queue_delay_microseconds: 100
  default_queue_policy {max_queue_size: 4 default_timeout_microseconds: 1000}
}
parameters {key: "precision" value {string_value: "fp16"}}
parameters {key: "other"} optimization {graph {level: 1}}
version_policy {latest {num_versions: 2}}
""",
    '{"version_policy": {"all": {}}, "parameters": {"precision": {"string_value": "bf16"}}}',
]


def requests():
    wishes = {
        "id": "\u00e9",
        "parameters": {"binary_data_output": True, "timeout": 5},
        "outputs": [{"name": "y", "parameters": {"binary_data": False, "classification": 2}}],
    }
    second = {"name": "z", "datatype": "UINT8", "shape": [2, 1, 2]}
    second["parameters"] = {"binary_data_size": 4}
    for code, name in TYPES.items():
        row = [True, False] if name == "BOOL" else [0, 127]
        reals = [-1.5e-3, float("inf") if code % 2 else float("nan")]
        data = [row, reals if "F" in name else row]
        first = {"name": "x", "datatype": name, "shape": [2, 2], "data": data}
        plain = json.dumps({"inputs": [first], **wishes}).encode()
        mixed = json.dumps({"inputs": [first, second]}).encode() + b"\0abc"
        yield bytes([code, 0]) + plain
        yield bytes([code | HAS_BATCH | HAS_SECOND_INPUT, 0]) + mixed
        yield bytes([code | HAS_BATCH, IS_RAW]) + bytes(range(16))
        yield bytes([code, IS_COMPRESSED]) + gzip.compress(plain)


def write_server_seeds(root):
    for kind, seeds in {"request": requests(), "config": map(str.encode, CONFIGS)}.items():
        (root / kind).mkdir()
        for index, seed in enumerate(seeds):
            (root / kind / str(index)).write_bytes(seed)
