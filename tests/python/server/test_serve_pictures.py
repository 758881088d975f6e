"""Pictures that clients send as files."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

from grpc_client import connect, tensors
from pictures import BATCH, echo, encode, files, send, taking
from program import snug as snug
from serving import JSON_LENGTH, add_model
from serving import serve as serve
from support import random

IMAGENET = "mean=0.485,0.456,0.406 std=0.229,0.224,0.225"


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode(exif=exif)


CASES = [
    (np.float32, BATCH, f"size=16x24 fit=crop {IMAGENET}", encode(size=(200, 150))),
    (np.float32, BATCH, "size=64 filter=bicubic channels=bgr", encode("PNG")),
    (np.float32, BATCH, "size=20 fit=letterbox pad=1,2,3 mean=0.5", encode("WEBP")),
    (np.float32, BATCH, "", turned()),
    (np.float32, BATCH, "size=10x90 filter=bicubic", encode(progressive=True)),
    (np.float32, ["n", 1, 9, 9], "fit=letterbox", encode("PNG", depth=np.uint16)),
    (np.float16, ["n", 1, 30, 12], "fit=letterbox scale=1/127.5 mean=1", encode()),
    (np.uint8, ["n", 11, 13, 3], "", encode()),
    (np.float32, [3, 8, 8], "", encode(size=(1, 1))),
]


def test_the_answers_are_those_of_snug_run(serve, snug, tmp_path_factory, device):
    root = tmp_path_factory.mktemp("models")
    for index, (dtype, shape, options, _) in enumerate(CASES):
        add_model(root, f"m{index}", echo(dtype, shape), taking(options))
    server = serve(root, device=device)
    assert server.log() == ""
    for index, (dtype, shape, options, content) in enumerate(CASES):
        flags = [f"--{option}" for option in options.split()]
        expected = snug.echo(snug.write("picture", content), dtype, shape, *flags)
        found = send(server, f"m{index}", content).arrays()["y"]
        tolerance = {np.float32: 2e-4, np.float16: 2e-3, np.uint8: 1}[dtype]
        assert (found.dtype, found.shape) == (dtype, expected.shape)
        np.testing.assert_allclose(np.float32(found), expected, atol=tolerance, err_msg=options)
        assert np.mean(np.abs(np.float32(found) - expected)) < tolerance / 4


def test_a_gpu_finishes_decoding_to_the_very_bytes_of_libjpeg(serve, tmp_path, device):
    add_model(tmp_path, "m", echo(np.uint8, ["n", "height", "width", 3]), taking(""))
    server = serve(tmp_path, device=device)
    for size, options in [
        ((64, 64), {"quality": 100}),
        ((65, 71), {"progressive": True}),
        ((97, 66), {"quality": 10}),
        ((72, 121), {}),
        ((70, 70), {"subsampling": "4:2:2"}),
    ]:
        content = encode(size=size, **options)
        expected = np.asarray(Image.open(io.BytesIO(content)))
        np.testing.assert_array_equal(send(server, "m", content).arrays()["y"][0], expected)
        assert "truncated" in send(server, "m", content[: len(content) // 2]).error()


def test_a_gpu_gets_the_bytes_and_the_host_what_is_past_its_budget(serve, tmp_path, open_runtime):
    open_runtime("test")
    add_model(tmp_path, "m", echo(), taking("size=8"))
    large = encode(size=(1200, 1200))
    peak = 'snug_device_memory_peak_bytes{device="test"}'
    server, tight = (
        serve(tmp_path, device="test"),
        serve(tmp_path, "--budget", "4MiB", device="test"),
    )
    found = [send(each, "m", large).arrays()["y"] for each in (server, tight)]
    np.testing.assert_allclose(*found, atol=1e-4)
    assert tight.metrics()[peak] <= 4 << 20 < 1200 * 1200 * 3 <= server.metrics()[peak]


@pytest.mark.parametrize(
    ("fit", "scale", "offset"),
    [("letterbox", [0.5, 0.5], [0, 5]), ("crop", [1, 1], [-10, 0]), ("stretch", [0.5, 1], [0, 0])],
)
def test_scale_and_offset(serve, tmp_path, fit, scale, offset):
    add_model(tmp_path, "m", echo(), taking(f"--size 20 --fit {fit} --mean 0, 0, 0"))
    server = serve(tmp_path)
    wide, square = encode(size=(20, 40)), encode(size=(10, 10))
    found = send(server, "m", wide, square, outputs=["x.offset", "x.scale"]).arrays()
    assert found["x.scale"].tolist() == [scale, [2, 2]]
    assert found["x.offset"].tolist() == [offset, [0, 0]]
    assert list(send(server, "m", wide).arrays()) == ["y"]
    wish = [{"name": "x.scale"}]
    assert "not as pictures" in server.infer("m", {"x": random(1, 3, 2, 2)}, outputs=wish).error()


def test_sizes_share_a_batch_and_a_damaged_picture_fails_alone(serve, tmp_path, device):
    held = "max_batch_size: 5 dynamic_batching { max_queue_delay_microseconds: 100000000 }"
    add_model(tmp_path, "m", echo(), taking("size=8") + held)
    add_model(tmp_path, "alone", echo(), taking("size=8"))
    server = serve(tmp_path, "--grpc-port", 0, device=device)
    pictures = [encode(size=(20, 30)), encode("PNG", (50, 9)), encode("WEBP", (8, 8)), encode()]
    expected = send(server, "alone", *pictures).arrays()["y"]
    x = random(1, 3, 8, 8)
    with ThreadPoolExecutor(3) as pool, connect(server.grpc_address) as client:
        pair = pool.submit(client.infer, "m", tensors(x=files(*pictures[:2])))
        raw = pool.submit(server.post, "/v2/models/m/infer", pictures[2], {JSON_LENGTH: "0"})
        plain = pool.submit(server.infer, "m", {"x": x})
        assert "picture 1: the JPEG" in send(server, "m", pictures[0], pictures[3][:700]).error()
        last = send(server, "m", pictures[3], shape=[1, 1]).arrays()["y"]
        found = [pair.result().as_numpy("y"), raw.result().arrays()["y"], last]
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-6)
    np.testing.assert_array_equal(plain.result().arrays()["y"], x)
    assert server.stats("m")["execution_count"] == 1


def declaring(side):
    """A small PNG whose header claims a square of this side."""
    content = encode("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def test_bad_pictures(serve, tmp_path):
    add_model(tmp_path, "m", echo(), taking("") + "max_batch_size: 2")
    add_model(tmp_path, "plain", echo())
    server = serve(tmp_path, "--host-memory", "64MiB")
    good = encode()
    assert "32000x32000 is out of range" in send(server, "m", declaring(32000)).error()
    assert "--host-memory" in send(server, "m", declaring(16000)).error(413)
    assert "the PNG cannot be read" in send(server, "m", declaring(1000)).error()
    assert "format is unknown" in send(server, "m", b"GIF89a").error()
    assert "it is empty" in send(server, "m", b"").error()
    assert "3 pictures: expected 1 to 2" in send(server, "m", good, good, good).error()
    assert "give the parameter a size" in send(server, "m", good, encode(size=(5, 5))).error()
    assert "bytes end before" in send(server, "m", good, shape=[2]).error()
    assert "follow its 1 elements" in send(server, "m", good, good, shape=[1]).error()
    assert "[n] or [n,1]" in send(server, "m", good, good, shape=[1, 2]).error()
    assert "takes FP32" in send(server, "plain", good).error()
    assert "needs the header" in server.post("/v2/models/m/infer", good).error()
    raw = {"Inference-Header-Content-Length": "0"}
    assert "parameter 'picture:x'" in server.post("/v2/models/plain/infer", good, raw).error()
    as_text = {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1], "data": ["a"]}]}
    assert "binary form" in server.post("/v2/models/m/infer", as_text).error()
    assert send(server, "m", good).arrays()["y"].shape == (1, 3, 37, 53)


def test_bad_parameters(serve, tmp_path):
    causes = {
        taking("size=9"): "the size is 9x9, but the input is [-1,3,8,8]",
        taking("fit=squash"): "option 'fit': expected stretch|crop|letterbox",
        taking("colour=red"): "option 'colour'",
        taking("channels=grey"): "has 3 channels",
        taking("").replace(":x", ":z"): "parameter 'picture:z': the model has no such input",
    }
    for index, config in enumerate(causes):
        add_model(tmp_path, f"m{index}", echo(shape=["n", 3, 8, 8]), config)
    index = serve(tmp_path).index()
    for number, cause in enumerate(causes.values()):
        assert cause in index[f"m{number}"]["reason"]
