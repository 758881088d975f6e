"""Tells the CUDA back end where pip put NVIDIA's libraries, so that it takes PyTorch's copies."""

import os
from importlib.util import find_spec
from pathlib import Path


def announce_packages() -> None:
    """The back end looks beside this package by itself. Only other places need the variable."""
    package = find_spec("nvidia")
    folders = list(package.submodule_search_locations or []) if package else []
    if folders and folders != [str(Path(__file__).parents[1] / "nvidia")]:
        os.environ.setdefault("SNUG_NVIDIA_PACKAGES", os.pathsep.join(folders))
