"""On a GPU, doubling a picture and convolving it is one transposed convolution."""

import numpy as np
import pytest

from net import table

SIZES = ({"n": 1, "h": 1, "w": 1}, {"n": 2, "h": 3, "w": 4})
LARGE_SIZES = ({"n": 1, "h": 17, "w": 23}, {"n": 3, "h": 75, "w": 61})
FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def upsampled(net, channels=32, scale=2, pad=1, **resizing):
    x = net.add("Conv", net.input("n", 8, "h", "w"), net.noise(32, 8, 1, 1, scale=0.3))
    x = net.add("Resize", x, "", np.float32([1, 1, scale, scale]), **resizing)
    weights = net.noise(channels, 32, 3, 3, scale=0.06)
    y = net.add("LeakyRelu", net.add("Conv", x, weights, net.noise(channels), pads=[pad] * 4))
    return net.add("Conv", y, net.noise(8, channels, 1, 1, scale=0.2))


@table("resizing", {"as PyTorch writes it": FLOOR, "ONNX's defaults": {}})
def test_the_resize_goes(gpu, net, resizing):
    y = upsampled(net, **resizing)
    found = net.operators(gpu, y, precision="fp16")
    assert (found["Resize"], found["ConvTranspose"]) == (0, 1)
    net.check(gpu, y, SIZES, "fp16")


@pytest.mark.parametrize("channels", [32, 64, 96, 256])
def test_all_phases_in_one_launch(cuda_runtime, net, channels):
    net.check(cuda_runtime, upsampled(net, channels), LARGE_SIZES, "fp16")


@table(
    "options",
    {
        "linear": {"mode": "linear"},
        "shifted pixels": {"nearest_mode": "floor"},
        "corners": {"coordinate_transformation_mode": "align_corners"},
        "tripled": {"scale": 3, **FLOOR},
        "other padding": {"pad": 2},
    },
)
def test_other_resizes_stay(gpu, net, options):
    y = upsampled(net, **options)
    assert net.operators(gpu, y, precision="fp16")["Resize"] == 1
    net.check(gpu, y, SIZES[1:], "fp16")
