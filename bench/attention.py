"""Snug's fused attention beside cuDNN's, as PyTorch calls it, in fp16 on the GPU.

Times are those of the kernels alone, from PyTorch's profiler.
"""

import argparse
import sys
from collections.abc import Callable
from statistics import median
from typing import Any

import onnx.parser
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import snugrt
from bench.fleet import answers

Shape = tuple[int, ...]

SHAPES = [(1, 12, 1370, 64), (32, 16, 257, 64), (1, 12, 4096, 64), (8, 16, 1024, 128)]
TARGET = 1.05
RUNS = 15


def model(heads: int, width: int, has_bias: bool) -> bytes:
    head = f"float16[B,{heads},T,{width}]"
    bias = f", float16[1,{heads},T,T] bias"
    text = f"""<ir_version: 10, opset_import: ["": 23]>
        attention ({head} q, {head} k, {head} v{bias * has_bias})
        => ({head} y) {{ y = Attention(q, k, v{", bias" * has_bias}) }}"""
    data: bytes = onnx.parser.parse_model(text).SerializeToString()
    return data


def microseconds(call: Callable[[], Any]) -> float:
    """The median over runs of their kernels' total time."""
    call()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(RUNS):
            call()
            torch.cuda.synchronize()
    times: dict[str, list[float]] = {}
    for event in profile.events():
        if event.device_time > 0:
            times.setdefault(event.name, []).append(event.device_time)
    return sum(median(each) * round(len(each) / RUNS) for each in times.values())


def compare(runtime: snugrt.Runtime, shape: Shape, has_bias: bool) -> tuple[float, float]:
    """Snug's microseconds and cuDNN's."""
    _, heads, tokens, width = shape
    shapes = dict.fromkeys("qkv", shape) | (
        {"bias": (1, heads, tokens, tokens)} if has_bias else {}
    )
    inputs = {name: torch.randn(it, device="cuda").half() for name, it in shapes.items()}
    torch.cuda.synchronize()
    context = runtime.load(model(heads, width, has_bias), precision="fp16").context(inputs)

    def peer() -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(*inputs.values())

    expected = {"y": peer().float().cpu().numpy()}
    answers.require_close(f"attention at {shape}", answers.on_host(context.run()), expected, "fp16")
    return microseconds(context.run), microseconds(peer)


def parse_shape(text: str) -> Shape:
    batch, heads, tokens, width = map(int, text.split("x"))
    return batch, heads, tokens, width


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "shapes", nargs="*", type=parse_shape, default=SHAPES, metavar="BATCHxHEADSxTOKENSxWIDTH"
    )
    parser.add_argument("--bias", action="store_true", help="add a bias to each head's scores")
    arguments = parser.parse_args()
    runtime = snugrt.Runtime("cuda", cache=False)
    ratios = []
    for shape in arguments.shapes:
        ours, theirs = compare(runtime, shape, arguments.bias)
        ratios.append(ours / theirs)
        label = "x".join(map(str, shape))
        print(f"{label:18}Snug {ours:7.1f} us   cuDNN {theirs:7.1f}   {ratios[-1]:.2f}", flush=True)
    print(f"Target: at most {TARGET} times cuDNN's time. On {runtime.device.description}")
    sys.exit(max(ratios) > TARGET)


if __name__ == "__main__":
    main()
