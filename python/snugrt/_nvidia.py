"""Tells the CUDA back end where pip put NVIDIA's libraries, so that it takes PyTorch's copies."""

import os
import warnings
from importlib.util import find_spec
from pathlib import Path


def announce_packages() -> None:
    """The back end looks beside this package by itself. Only other places need the variable."""
    package = find_spec("nvidia")
    folders = list(package.submodule_search_locations or []) if package else []
    if folders and folders != [str(Path(__file__).parents[1] / "nvidia")]:
        os.environ.setdefault("SNUG_NVIDIA_PACKAGES", os.pathsep.join(folders))
    for folder in folders:
        _warn_of_two_cudnns(Path(folder).parent)


def _warn_of_two_cudnns(site: Path) -> None:
    """cuDNN's packages for CUDA 12 and 13 hold the same files, so one overwrites the other."""
    if all(any(site.glob(f"nvidia_cudnn_cu{major}-*.dist-info")) for major in (12, 13)):
        warnings.warn(
            f"nvidia-cudnn-cu12 and nvidia-cudnn-cu13 are both installed in {site}, and one has "
            "overwritten the other's files. A PyTorch for CUDA 12 needs the first, and Snug the "
            "second. Install a PyTorch for CUDA 13, or give Snug an environment of its own.",
            RuntimeWarning,
            stacklevel=2,
        )
