"""Reads the manual's pages, and runs their examples in a folder with the files that they name."""

import ast
import asyncio
import contextlib
import inspect
import os
import re
import shlex
import subprocess
import sys
import textwrap
import types
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from program import PROGRAM, ROOT
from serving import Server, scaling
from support import make_model, node, random

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
HEADER = (ROOT / "include" / "snug" / "snug.h").read_text()
FENCED = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
CLASSES = 10
MODULE = "manual_page"

# Where the pages' servers listen. Ours takes a free port, and its address replaces this one.
ADDRESS = re.compile(r"(localhost|127\.0\.0\.1):8000")

# Shell examples may start only these, so that a new one cannot install or delete anything.
PROGRAMS = {"snug", "build/snug", "cc", "./dense", "curl"}

# Without a GPU, the Python examples for one run on the CPU.
ON_THE_CPU = {"torch.cuda.current_stream()": "0", '"cuda"': '"cpu"', '"CUDA"': '"CPU"'}

C_PRELUDE = """
#include <snug/snug.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

snug_runtime *runtime;
snug_engine *engine;
snug_context *context;
float pixels[3 * 320 * 480];
atomic_bool stop;

static snug_status must(snug_status status, const char *call) {
    if (status != SNUG_OK) {
        fprintf(stderr, "%s: %s\\n", call, snug_last_error());
        exit(1);
    }
    return status;
}
"""


@dataclass(frozen=True)
class Example:
    """A fenced block, or one command of a shell block."""

    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def read(page):
    return (ROOT / page).read_text()


def examples_of(page):
    source = read(page)
    for block in FENCED.finditer(source):
        line = source.count("\n", 0, block.start(3)) + 1
        language, text = block[2], textwrap.dedent(block[3])
        if language != "sh":
            yield Example(page, line, language, text)
            continue
        for command in re.finditer(r"^[^#\s](\\\n|.)*", text, re.MULTILINE):
            yield Example(page, line + text.count("\n", 0, command.start()), "sh", command[0])


def is_runnable(example):
    if example.language == "sh":
        return example.text.split()[0] in PROGRAMS
    return example.language in ("python", "c")


def prose_of(page):
    return FENCED.sub("", read(page))


def anchors_of(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _classifier():
    nodes = [
        node("Conv", "image filters", "features", strides=[8, 8]),
        node("Relu", "features", "active"),
        node("GlobalAveragePool", "active", "pooled"),
        node("Flatten", "pooled", "flat"),
        node("MatMul", "flat weights", "logits"),
    ]
    constants = {"filters": random(8, 3, 3, 3), "weights": random(8, CLASSES)}
    image = {"image": (np.float32, ["batch", 3, "height", "width"])}
    model = make_model(nodes, image, [], constants)
    logits = onnx.helper.make_tensor_value_info(
        "logits", onnx.TensorProto.FLOAT, ["batch", CLASSES]
    )
    model.graph.output.append(logits)
    return model


def furnish(folder):
    """Writes the files that the pages take for granted."""
    for name in ["examples", "include"]:
        (folder / name).symlink_to(ROOT / name)
    (folder / "build").symlink_to(PROGRAM.parent)
    for name in ["model.onnx", "resnet18.onnx"]:
        onnx.save(_classifier(), folder / name)
    (folder / "photos").mkdir()
    for name in ["cat.jpg", "coffee.png", "photos/dog.jpg"]:
        Image.fromarray(25 * random(48, 64, 3, dtype=np.uint8)).save(folder / name)
    (folder / "labels.txt").write_text("".join(f"class {index}\n" for index in range(CLASSES)))
    (folder / "models").mkdir()
    onnx.save(scaling(), folder / "models" / "double.onnx")


def _given_names(page, device):
    """What the pages leave to the reader. Imports are the pages' own business."""
    names = {"array": random(1, 3, 224, 224)}
    if "import torch" in read(page):
        torch = pytest.importorskip("torch")
        image = torch.from_numpy(names["array"]).to(device)
        logits = torch.empty(1, CLASSES, device=device)
        names |= {"cuda_tensor": image, "image": image.clone(), "logits": logits}
        names["frames"] = [image, -image]
    return names


class Reader(contextlib.ExitStack):
    """Follows one page in the current folder. Later examples see what earlier ones made."""

    def __init__(self, page, has_gpu):
        super().__init__()
        self.changes = {} if has_gpu else ON_THE_CPU
        self.module = sys.modules[MODULE] = types.ModuleType(MODULE)
        self.callback(sys.modules.pop, MODULE)
        vars(self.module).update(_given_names(page, "cuda" if has_gpu else "cpu"))
        self.server = None
        self.c_fragments = []

    def run(self, example):
        text = example.text
        if ADDRESS.search(text) or text.startswith("curl"):
            assert self.server and ADDRESS.search(text), f"{example} calls no server of its page"
            text = ADDRESS.sub(self.server.address, text)
        {"python": self._python, "sh": self._shell, "c": self._c}[example.language](example, text)

    def _python(self, example, text):
        for old, new in self.changes.items():
            text = text.replace(old, new)
        # TVMScript reads its source from the module's file. Lines keep their numbers in the page.
        path = Path(f"{Path(example.page).stem}_{example.line}.py").resolve()
        path.write_text("\n" * (example.line - 1) + text)
        self.module.__file__ = str(path)
        code = compile(path.read_text(), path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        result = eval(code, vars(self.module))
        if inspect.iscoroutine(result):
            asyncio.run(result)

    def _shell(self, example, text):
        words = shlex.split(text.replace("\\\n", " "), comments=True)
        if words[0].endswith("snug") and words[1] == "serve":
            self.server = self.enter_context(Server(*words[2:], "--port", 0))
            return
        text = re.sub(r"^curl", "curl --silent --fail-with-body --noproxy '*'", text)
        path = f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"
        result = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", text],
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, f"{example}: {text}\n{result.stdout}{result.stderr}"

    def _c(self, example, text):
        """A whole program runs as it is. A fragment runs after the page's earlier ones."""
        if "int main(" not in text:
            self.c_fragments.append(text)
            text = _c_program(self.c_fragments)
        Path("example.c").write_text(text)
        build = 'cc -std=c11 -Werror example.c -Iinclude -Lbuild -lsnug -Wl,-rpath,"$PWD/build"'
        self._shell(example, f"{build} -o example && ./example")


def _c_program(fragments):
    """Puts the fragments' statements in main, and checks each status, which the pages leave out."""
    calls = re.findall(r"snug_status\s+(snug_\w+)\(", HEADER)
    checks = [f'#define {call}(...) must({call}(__VA_ARGS__), "{call}")\n' for call in calls]
    function = re.compile(r"^static [^\n]*\{$.*?^\}$", re.MULTILINE | re.DOTALL)
    functions = [found + "\n" for text in fragments for found in function.findall(text)]
    # Each opens a scope inside the one before, so that it may use or hide that one's names.
    body = "".join("{\n" + function.sub("", text) for text in fragments) + "}" * len(fragments)
    return "".join([C_PRELUDE, *checks, *functions, "int main(void) {\n", body, "}\n"])
