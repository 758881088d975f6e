"""Names what is in a photograph, at two sizes, with a trained ResNet from the Hugging Face hub.

    python examples/demo.py --snug build/snug --folder build/demo

The first run needs the network and the packages huggingface_hub, safetensors, onnx and
scikit-image. Later runs find their files in the folder and need none of them.
"""

from __future__ import annotations

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resnet_onnx import Weights

REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "microsoft/resnet-50"}
LABELS_REPOSITORY = "microsoft/resnet-50"
PACKAGES = "huggingface_hub safetensors onnx scikit-image"
PHOTOGRAPH = "coffee.png"
SIZES = ["224x224", "320x480"]
IMAGENET_STATISTICS = ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]


def download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    print(f"Fetching {name} of {repository}", flush=True)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # The hub's client passes on the errors of several libraries.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        sys.exit(
            f"demo: cannot fetch {repository} from the Hugging Face hub. Check the network, "
            f"or set HF_ENDPOINT to a mirror. The cause: {cause}"
        )


def make_model(name: str) -> bytes:
    import resnet_onnx
    from safetensors.numpy import load_file

    weights: Weights = load_file(download(REPOSITORIES[name], "model.safetensors"))
    convert = resnet_onnx.from_timm if name == "resnet18" else resnet_onnx.from_transformers
    return bytes(convert(weights).SerializeToString())


def make_labels() -> bytes:
    labels = json.loads(download(LABELS_REPOSITORY, "config.json").read_bytes())["id2label"]
    return "".join(f"{labels[str(index)]}\n" for index in range(len(labels))).encode()


def make_photograph() -> bytes:
    return (resources.files("skimage") / "data" / PHOTOGRAPH).read_bytes()


def provide(path: Path, make: Callable[[], bytes]) -> str:
    """Makes the file unless it is there. It appears whole, so a later run can trust it."""
    if not path.exists():
        content = make()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.partial")
        partial.write_bytes(content)
        partial.replace(path)
    return str(path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--snug", default="build/snug", help="the program (default %(default)s)")
    parser.add_argument(
        "--folder", type=Path, default="build/demo", help="for the files (default %(default)s)"
    )
    parser.add_argument("--model", choices=REPOSITORIES, default="resnet18")
    parser.add_argument("--picture", help="a JPEG or PNG file of your own")
    parser.add_argument("--device", default="auto", help="auto (default), cpu or cuda[:N]")
    parser.add_argument("--precision", default="fp16", help="on a GPU (default %(default)s)")
    parser.add_argument("--repeat", default="20", help="timed runs (default %(default)s)")
    return parser.parse_args()


def classify(arguments: argparse.Namespace) -> int:
    folder = arguments.folder
    picture = arguments.picture or provide(folder / PHOTOGRAPH, make_photograph)
    labels = provide(folder / "labels.txt", make_labels)
    model = provide(folder / f"{arguments.model}.onnx", lambda: make_model(arguments.model))
    for size in SIZES:
        command = [arguments.snug, "run", model, "--input", f"image={picture}", "--size", size]
        command += ["--fit", "crop", "--filter", "bicubic", *IMAGENET_STATISTICS]
        command += ["--labels", labels, "--repeat", arguments.repeat]
        command += ["--device", arguments.device, "--precision", arguments.precision]
        print(f"\n$ {shlex.join(command)}\n", flush=True)
        if status := subprocess.run(command, check=False).returncode:
            return status
    return 0


def main() -> int:
    try:
        return classify(parse_arguments())
    except ModuleNotFoundError as error:
        sys.exit(f"demo: {error}. Install what the first run needs: pip install {PACKAGES}")
    except OSError as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    sys.exit(main())
