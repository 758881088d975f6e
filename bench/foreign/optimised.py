"""Models that have passed through ONNX Runtime's optimisers, beside their plain files.

Each row gives the distance from ONNX Runtime's answer to the optimised file, both files' times, how
the compiled layers differ from the plain file's, and the file's operators from outside ONNX.
"""

import argparse
import logging
import re
import shutil
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers

import snugrt
from bench import families
from bench.fleet import answers, networks, rounds
from bench.foreign import yolo
from bench.timing import median_milliseconds

TARGET = 1.05

TORCHVISION = ["resnet18", "mobilenet_v3_small", "efficientnet_b0", "convnext_tiny", "swin_t"]
TIMM = ["vit_tiny_patch16_224", "mobilevit_xxs", "convnext_atto", "levit_128s"]
ULTRALYTICS = ["yolov8n", "yolo11n"]
SMALL = {"num_hidden_layers": 2}

# name: the model's class, its configuration's settings, and its type for the transformers tool
TRANSFORMERS: dict[str, tuple[str, dict[str, Any], str]] = {
    "bert": ("BertModel", SMALL | {"vocab_size": 1000}, "bert"),
    "distilbert": ("DistilBertModel", {"n_layers": 2, "vocab_size": 1000}, "bert"),
    "vit": ("ViTModel", SMALL, "vit"),
    "clip": ("CLIPVisionModel", SMALL, "clip"),
    "dinov2": ("Dinov2Model", SMALL, "vit"),
    "swin": ("SwinModel", {"depths": [2, 2], "num_heads": [3, 6]}, "swin"),
}
# The transformers tool finds attention and embeddings only as older releases exported them, so this
# one comes from Hugging Face as it is.
DOWNLOADED = "minilm"
TOOL_TYPES = {name: kind for name, (_, _, kind) in TRANSFORMERS.items()} | {DOWNLOADED: "bert"}
NAMES = [*TORCHVISION, *TIMM, *TOOL_TYPES, *ULTRALYTICS]

# They cost nothing, or only a copy that the planner may well avoid.
VIEWS = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Split", "Expand"}


class Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        kind = getattr(transformers, TRANSFORMERS[name][0])
        self.model = kind(kind.config_class(**TRANSFORMERS[name][1], attn_implementation="eager"))
        for parameter in self.parameters():
            if not parameter.data.any():
                parameter.data.normal_(0, 0.05)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs).last_hidden_state


def request_for(name: str, batch: int) -> dict[str, Any]:
    generator = np.random.default_rng(0)
    if TOOL_TYPES.get(name) == "bert":
        lengths = generator.integers(64, 128, (batch, 1))
        request = {
            "input_ids": generator.integers(5, 1000, (batch, 128)),
            "attention_mask": (np.arange(128) < lengths).astype(np.int64),
        }
        types = {"token_type_ids": np.zeros((batch, 128), np.int64)}
        return request | types if name == DOWNLOADED else request
    side = yolo.SIDE if name in ULTRALYTICS else 224
    return {"images": generator.random((batch, 3, side, side), np.float32)}


def export(name: str, path: Path) -> None:
    if name == DOWNLOADED:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
        return
    if name in ULTRALYTICS:
        yolo.export(name, path.parent, dynamic=True).replace(path)
        return
    torch.manual_seed(0)
    build = Encoder if name in TRANSFORMERS else families.build if name in TIMM else networks.build
    inputs = request_for(name, 2)
    axes = {0: "batch", 1: "tokens"} if "input_ids" in inputs else {0: "batch"}
    torch.onnx.export(
        build(name).eval(),
        tuple(map(torch.from_numpy, inputs.values())),
        path,
        dynamo=False,
        opset_version=17,
        input_names=list(inputs),
        dynamic_axes=dict.fromkeys(inputs, axes),
    )


def open_session(path: Path, level: str, saved: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = saved
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def write_files(folder: Path, name: str) -> dict[str, Path]:
    """The plain file, and each tool's. Files that are there already are kept."""
    tools = ["plain", "extended", *(["transformers"] if name in TOOL_TYPES else [])]
    paths = {tool: folder / f"{name}.{tool}.onnx" for tool in tools}
    if all(path.exists() for path in paths.values()):
        return paths
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        export(name, paths["plain"])
        open_session(paths["plain"], "ORT_ENABLE_EXTENDED", str(paths["extended"]))
        if name in TOOL_TYPES:
            from onnxruntime.transformers.optimizer import optimize_model

            optimised = optimize_model(str(paths["plain"]), TOOL_TYPES[name])
            optimised.save_model_to_file(str(paths["transformers"]))
    return paths


def count_layers(engine: snugrt.Engine) -> Counter[str]:
    lines = [line for line in engine.dump().splitlines() if not line.endswith("[host]")]
    ops = (found[1] for line in lines if (found := re.search(r" = (\w+)\(", line)))
    return Counter(op for op in ops if op not in VIEWS)


def compare(
    arguments: argparse.Namespace, runtime: snugrt.Runtime, name: str, paths: dict[str, Path]
) -> bool:
    request = request_for(name, arguments.batch)
    engines = {
        tool: runtime.load(path, precision=arguments.precision) for tool, path in paths.items()
    }
    tensors = {key: runtime.to_device(array) for key, array in request.items()}
    calls = {tool: partial(engine.run, tensors) for tool, engine in engines.items()}
    for tool in calls if not runtime.device.is_host else ():
        rounds.warm_up(engines[tool], calls[tool])
    times = median_milliseconds(calls, arguments.seconds)
    plain = count_layers(engines.pop("plain"))
    all_agree = True
    for tool, engine in engines.items():
        expected = open_session(paths[tool], "ORT_DISABLE_ALL").run(None, request)[0]
        distance = answers.relative_l2(next(iter(engine.run(request).values())), expected)
        agrees = distance <= answers.TOLERANCES[arguments.precision]
        all_agree &= agrees
        foreign = {node.op_type for node in onnx.load(paths[tool]).graph.node if node.domain}
        layers = count_layers(engine)
        layers.subtract(plain)
        changes = ", ".join(f"{count:+} {op}" for op, count in layers.items() if count)
        ratio = times[tool] / times["plain"]
        print(
            f"{name:22}{tool:14}{distance:8.1e}{'' if agrees else ' WRONG'}{times['plain']:9.3f}"
            f"{times[tool]:9.3f}{ratio:7.2f}{' SLOW' if ratio > TARGET else ''}"
            f"  {changes or 'the same layers'} ({', '.join(sorted(foreign)) or 'none'})",
            flush=True,
        )
    return all_agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models are written")
    parser.add_argument("names", nargs="*", default=NAMES, help="default: all")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each file")
    parser.add_argument("--jobs", type=int, default=1, help="models exported at once")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        files = list(pool.map(partial(write_files, arguments.folder), arguments.names))
    runtime = snugrt.Runtime(arguments.device)
    print(f"{'':36}{'error':>8}{'plain ms':>9}{'its ms':>9}{'ratio':>7} (target: {TARGET})")
    agreeing = list(map(partial(compare, arguments, runtime), arguments.names, files))
    sys.exit(not all(agreeing))


if __name__ == "__main__":
    main()
