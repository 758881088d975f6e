"""Installs conda-forge's ONNX Runtime into a folder, for its headers, which PyPI's wheels lack."""

import asyncio
import sys

import rattler

# Headers are the same on every platform, and a provider built against these serves 1.23 and later.
PACKAGE = "onnxruntime-cpp ==1.24.2 *_cpu"


async def fetch(folder: str) -> None:
    found = await rattler.Gateway().query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
    records = [record for source in found for record in source]
    if not records:
        sys.exit(f"conda-forge has no {PACKAGE}")
    await rattler.install([max(records)], folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
