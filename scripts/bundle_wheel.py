"""Makes a wheel self-contained: adds the system libraries that it needs, and their licences."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Compiled into the library, so no search of its dependencies finds it.
INLINED_PACKAGES = {"libxxhash-dev"}
COMMON_LICENCES = Path("/usr/share/common-licenses")
CUDA_NOTICE = """\
libsnug_cuda.so contains NVIDIA's CUDA runtime, which is redistributed under the licence
agreement of the CUDA Toolkit: https://docs.nvidia.com/cuda/eula/
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_module(*words: str | Path) -> None:
    output_of(sys.executable, "-m", *words)


def unpack(wheel: Path, folder: Path) -> Path:
    run_module("wheel", "unpack", "--dest", folder, wheel)
    (tree,) = folder.iterdir()
    return tree


def needed_libraries(tree: Path) -> dict[str, Path]:
    """The files that the tree's binaries load, by their real names."""
    binaries = [path for path in tree.rglob("*") if path.is_file() and is_binary(path)]
    paths = re.findall(r"=> (/.*) \(0x", output_of("ldd", *binaries))
    return {Path(path).resolve().name: Path(path).resolve() for path in paths}


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def package_of(library: Path) -> str:
    # dpkg knows a file under /lib or /usr/lib, whichever its package named.
    for path in (str(library), str(library).removeprefix("/usr")):
        found = subprocess.run(["dpkg-query", "--search", path], capture_output=True, text=True)
        if found.returncode == 0:
            return found.stdout.split(":")[0]
    sys.exit(f"bundle_wheel: no Debian package owns {library}, so its licence is unknown")


def write_notices(packages: set[str], folder: Path) -> None:
    """Gives each package's source, its copyright file, and the licences that the file cites."""
    folder.mkdir(parents=True)
    for package in packages:
        form = "Built from the source package ${source:Package} ${source:Version}.\n"
        source = output_of("dpkg-query", "--show", "--showformat", form, package)
        notice = Path("/usr/share/doc", package, "copyright").read_bytes()
        (folder / f"{package}.txt").write_bytes(source.encode() + b"\n" + notice)
        for licence in COMMON_LICENCES.iterdir():
            if bytes(licence) in notice:
                shutil.copyfile(licence, folder / licence.name)


def bundle(wheel: Path, destination: Path, scratch: Path) -> None:
    originals = needed_libraries(unpack(wheel, scratch / "plain"))
    run_module("auditwheel", "repair", "-z", "0", "--wheel-dir", scratch / "repaired", wheel)
    (repaired,) = (scratch / "repaired").iterdir()
    tree = unpack(repaired, scratch / "bundled")

    # auditwheel adds a digest to the name of each copy.
    names = [re.sub(r"-[0-9a-f]{8}(?=\.)", "", copy.name) for copy in tree.glob("*.libs/*")]
    (metadata,) = tree.glob("*.dist-info")
    notices = metadata / "licenses" / "bundled"
    write_notices({package_of(originals[name]) for name in names} | INLINED_PACKAGES, notices)
    if any(tree.rglob("libsnug_cuda.so")):
        (notices / "cuda-runtime.txt").write_text(CUDA_NOTICE)

    destination.mkdir(parents=True, exist_ok=True)
    run_module("wheel", "pack", "--dest-dir", destination, tree)
    print(destination / repaired.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("destination", type=Path, help="a folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle(arguments.wheel, arguments.destination, Path(scratch))


if __name__ == "__main__":
    main()
