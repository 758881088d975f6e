"""Writes first inputs for the fuzzers of the server's readers."""

import gzip
import io
import json
import struct

import onnx.parser
from PIL import Image
from tritonclient.grpc import service_pb2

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

ENSEMBLE = """platform: "ensemble" max_batch_size: 2
input {name: "x" data_type: TYPE_STRING dims: 1} output {name: "y" data_type: TYPE_FP32 dims: 2}
ensemble_scheduling {
  step {model_name: "m" input_map {key: "x" value: "t"} output_map {key: "y" value: "y"}}
  step {model_name: "p" input_map {key: "x" value: "x"} output_map {key: "x.scale" value: "t"}}
}"""
TAKES_PICTURES = 'parameters {key: "picture:x" value {string_value: "size=4 fit=letterbox"}}'
PICTURES = [
    ("JPEG", "RGB", {}),
    ("JPEG", "CMYK", {"progressive": True}),
    ("PNG", "P", {}),
    ("PNG", "I;16", {}),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGBA", {"lossless": True}),
]
PICTURE_OPTIONS = ["size=8x6 fit=letterbox pad=1,2,3", "--size 20 --fit crop --filter bicubic", ""]

CONFIGS = [
    ENSEMBLE,
    """dynamic_batching {priority_levels: 2 default_priority_level: 1
  priority_queue_policy {key: 2 value {timeout_action: DELAY allow_timeout_override: true}}}
optimization {execution_accelerators {gpu_execution_accelerator {
  name: "tensorrt" parameters {key: "precision_mode" value: "FP16"}}}}""",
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


def pictures():
    for kind, mode, options in PICTURES:
        file = io.BytesIO()
        Image.radial_gradient("L").resize((11, 9)).convert(mode).save(file, kind, **options)
        yield file.getvalue()
    # Large enough to be decoded as planes.
    file = io.BytesIO()
    Image.radial_gradient("L").resize((65, 67)).convert("RGB").save(file, "JPEG")
    yield file.getvalue()


def grpc_messages():
    """Each begins with its method's place in the list of fuzz_grpc.c."""
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2]}
    classes = {"name": "y", "parameters": {"classification": {"int64_param": 1}}}
    requests = [
        {"model_name": "m", "inputs": [x], "raw_input_contents": [bytes(8)], "outputs": [classes]},
        {"model_name": "m", "inputs": [x | {"contents": {"fp32_contents": [1, 2]}}], "id": "a"},
    ]
    requests[1]["parameters"] = {"priority": {"uint64_param": 1}, "timeout": {"int64_param": 0}}
    for model in "pe":
        for file in pictures():
            raw = [struct.pack("<I", len(file)) + file]
            files = {"name": "x", "datatype": "BYTES", "shape": [1, 1]}
            requests.append({"model_name": model, "inputs": [files], "raw_input_contents": raw})
    for index, fields in enumerate(requests):
        message = service_pb2.ModelInferRequest(**fields).SerializeToString()
        yield bytes([index % 2]) + message
    yield b"\x80" + gzip.compress(message)
    for method in range(2, 11):
        yield bytes([method]) + b"\x0a\x01e\x12\x011"


def write_repository(root):
    for name, config, shape in [("m", "", "n, m"), ("p", TAKES_PICTURES, "n, 3, h, w")]:
        graph = f"g (float[{shape}] x) => (float[{shape}] y) {{y = Neg(x)}}"
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + graph)
        (root / name / "1").mkdir(parents=True)
        onnx.save(model, root / name / "1/model.onnx")
        (root / name / "config.pbtxt").write_text(config)
    (root / "e/1").mkdir(parents=True)
    (root / "e/config.pbtxt").write_text(ENSEMBLE)


def write_server_seeds(root):
    write_repository(root / "repository")
    kinds = {
        "request": requests(),
        "config": map(str.encode, CONFIGS),
        "grpc": grpc_messages(),
        "picture": [f"{text}\n".encode() + file for text in PICTURE_OPTIONS for file in pictures()],
    }
    for kind, seeds in kinds.items():
        (root / kind).mkdir()
        for index, seed in enumerate(seeds):
            (root / kind / str(index)).write_bytes(seed)
