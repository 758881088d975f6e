"""Checks that includes point one way along the pipeline, and that no two structs share a name.

usage: check_structure.py [ROOT]
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# A file may include from its own layer and from those before it. "backend" is the interface, the
# files directly in that folder; "runtime" likewise stands for the files above its three folders.
LAYERS = [
    "base",
    "ir",
    "ops",
    "onnx",
    "passes",
    "backend",
    "compile",
    "store",
    "plan",
    "runtime/memory",
    "runtime/engine",
    "runtime/exec",
    "runtime",
]
# Each folder in src/backend is a module, which is linked with these layers alone.
SEEN_BY_MODULES = {"base", "ir", "ops", "backend"}
# These use the public header, and nothing in src.
CLIENTS = ["apps", "examples", "integrations", "python"]

COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
DEFINITION = re.compile(r"\bstruct\s+(?:alignas\([^)]*\)\s+)?(\w+)\s*(?::[^{;()]*)?\{")
OPAQUE_TYPE = re.compile(r"\btypedef struct (\w+) \1;")


def sources(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in {".c", ".h", ".cu", ".cuh"})


def layer_of(path: Path) -> str:
    """The layer or the module of a path relative to src."""
    first, *rest = path.parts
    return f"{first}/{rest[0]}" if first in {"backend", "runtime"} and len(rest) > 1 else first


def is_module(layer: str) -> bool:
    return layer.startswith("backend/")


def may_include(layer: str, other: str) -> bool:
    if layer == other:
        return True
    if is_module(layer):
        return other in SEEN_BY_MODULES
    return other in LAYERS[: LAYERS.index(layer)]


def includes_from_src(root: Path, path: Path) -> Iterator[Path]:
    """The files in src that `path` includes, relative to src."""
    src = root / "src"
    for name in INCLUDE.findall(path.read_text()):
        places = [(folder / name).resolve() for folder in [path.parent, *path.parents[1:3], src]]
        found = next((place for place in places if place.is_file()), None)
        if found is not None and found.is_relative_to(src):
            yield found.relative_to(src)


def misdirected_includes(root: Path) -> Iterator[str]:
    for path in sources(root / "src"):
        name = path.relative_to(root)
        layer = layer_of(path.relative_to(root / "src"))
        if layer not in LAYERS and not is_module(layer):
            yield f"{name}: {layer} has no place among the layers of scripts/check_structure.py"
            continue
        for included in includes_from_src(root, path):
            if not may_include(layer, layer_of(included)):
                yield f"{name} includes {included}, but {layer} may not use {layer_of(included)}"
    for path in (path for client in CLIENTS for path in sources(root / client)):
        for included in includes_from_src(root, path):
            yield f"{path.relative_to(root)} includes {included}, which is not public"


def shared_struct_names(root: Path) -> Iterator[str]:
    # Each module gives its own body to the types that the interface leaves opaque.
    interface = "".join(path.read_text() for path in (root / "src/backend").glob("*.h"))
    opaque = set(OPAQUE_TYPE.findall(interface))
    definitions: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in (
        path for folder in ["include", "src", *CLIENTS] for path in sources(root / folder)
    ):
        layer = layer_of(path.relative_to(root / "src")) if root / "src" in path.parents else ""
        for name in DEFINITION.findall(COMMENT.sub("", path.read_text())):
            scope = layer if name in opaque and is_module(layer) else ""
            definitions[name, scope].append(str(path.relative_to(root)))
    for (name, _), paths in sorted(definitions.items()):
        if len(paths) > 1:
            yield f"struct {name} is defined in {' and '.join(paths)}"


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1]).resolve()
    faults = [*misdirected_includes(root), *shared_struct_names(root)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
