"""Files from other people's exporters against ONNX Runtime: on real pictures, and on the cases of
their manifest."""

import functools
import json
import re

import numpy as np
import pytest
from PIL import Image

from support import assert_outputs_close, load, reference, shared_path


def pixels(picture, height, width):
    """RGB from 0 to 255, as 3 x height x width."""
    with Image.open(shared_path("wild", "pictures", picture)) as image:
        resized = image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized, np.float32).transpose(2, 0, 1)


def blue_first(batch):
    return batch[:, ::-1]


def centred(batch):
    return (batch - 127) / 128


def standardised(batch):
    mean = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
    deviation = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
    return (batch / 255 - mean) / deviation


def ultraface_confidence(outputs):
    return outputs["scores"][..., 1].max()


def yunet_confidence(outputs):
    return max(np.sqrt(outputs[f"cls_{n}"] * outputs[f"obj_{n}"]).max() for n in (8, 16, 32))


def yolox_confidence(outputs):
    rows = outputs["output"]
    return (rows[..., 4:5] * rows[..., 5:]).max()


def text_confidence(outputs):
    (probabilities,) = outputs.values()
    return probabilities.max()


# The input's name, its preparation, the best detection's score, and requests of pictures at a size.
MODELS = {
    "ultraface_rfb320": ("input", centred, ultraface_confidence, [(["astronaut.jpg"], 240, 320)]),
    "yunet_dynamic": (
        "input",
        blue_first,
        yunet_confidence,
        [(["astronaut.jpg"], 320, 320), (["astronaut.jpg", "cat.png", "dog_human.jpg"], 192, 256)],
    ),
    "yolox_nano": ("images", blue_first, yolox_confidence, [(["dog_human.jpg"], 416, 416)]),
    "ppocr_v3_det": (
        "x",
        standardised,
        text_confidence,
        [(["page.png"], 192, 384), (["page.png", "text_line.png", "cat.png"], 160, 320)],
    ),
}


@functools.cache
def cases(name):
    """Each request's inputs, with the expected outputs."""
    input_name, prepare, _, requests = MODELS[name]
    found = []
    for pictures, height, width in requests:
        batch = np.stack([pixels(picture, height, width) for picture in pictures])
        inputs = {input_name: np.ascontiguousarray(prepare(batch))}
        found.append((inputs, reference(shared_path("wild", f"{name}.onnx"), inputs)))
    return found


def joined(outputs):
    """Joins heads that differ only in their stride, such as obj_8 and obj_16.

    A head that finds nothing holds only tiny probabilities. ONNX Runtime's Sigmoid gives those to
    about 1e-7, which is too coarse to judge that head alone by a relative distance.
    """
    heads = {}
    for name, array in outputs.items():
        heads.setdefault(re.sub(r"_(8|16|32)$", "", name), []).append(array)
    return {name: np.concatenate(arrays, axis=1) for name, arrays in heads.items()}


def check(runtime, name, precision):
    engine = load(runtime, shared_path("wild", f"{name}.onnx"), precision)
    confidence = MODELS[name][2]
    for inputs, expected in cases(name):
        outputs = engine.run(inputs)
        assert_outputs_close(joined(outputs), joined(expected), precision)
        assert confidence(outputs) > 0.5, "the picture shows what the model looks for"


@pytest.mark.parametrize("name", MODELS)
def test_agrees_in_fp32(runtime, device, name):
    if device == "test":
        pytest.skip("the test device is too slow for whole detectors")
    check(runtime, name, "fp32")


@pytest.mark.parametrize("name", MODELS)
def test_agrees_in_fp16(cuda_runtime, name):
    check(cuda_runtime, name, "fp16")


FILES = [
    "blazeface_weighted_nms",
    "deeplabv3_tf",
    "mnist_cntk",
    "ppocr_rec_lstm",
    "ppocr_v3_det",
    "retinaface_qdq",
    "silero_vad",
    "squeezenet_fp16_caffe2",
    "ultraface_rfb320",
    "xfeat_keypoints",
    "yolox_nano",
    "yunet_dynamic",
]


def draw(generator, description):
    if "value" in description:
        return np.full(description["shape"], description["value"], description["dtype"])
    values = generator.uniform(*description["range"], description["shape"])
    return values.astype(description["dtype"])


@functools.cache
def manifest_cases(name):
    manifest = json.loads(shared_path("wild", "manifest.json").read_text())
    (entry,) = [entry for entry in manifest if entry["file"] == f"{name}.onnx"]
    generator = np.random.default_rng(0)
    requests = [{key: draw(generator, item) for key, item in c.items()} for c in entry["cases"]]
    return [(inputs, reference(shared_path("wild", entry["file"]), inputs)) for inputs in requests]


def by_position(outputs):
    """Orders keypoints by where they are, since nearly equal scores may swap rows."""
    points = next(array for array in outputs.values() if array.shape[-1] == 2).reshape(-1, 2)
    order = np.lexsort(np.round(points).T)
    return {name: array.reshape(len(order), -1)[order] for name, array in outputs.items()}


def assert_agreement(name, outputs, expected):
    assert {k: v.shape for k, v in outputs.items()} == {k: v.shape for k, v in expected.items()}
    if name == "xfeat_keypoints":
        assert_outputs_close(by_position(outputs), by_position(expected))
    elif name == "ppocr_v3_det":
        # Noise holds no text, and the reference's Sigmoid is only good to about 1e-7.
        for key, array in expected.items():
            np.testing.assert_allclose(outputs[key], array, rtol=1e-3, atol=3e-7)
    else:
        assert_outputs_close(joined(outputs), joined(expected))


@pytest.mark.parametrize("name", FILES)
def test_manifest_cases(runtime, device, name):
    if device == "test":
        pytest.skip("the test device is too slow for whole models")
    engine = load(runtime, shared_path("wild", f"{name}.onnx"))
    for inputs, expected in manifest_cases(name):
        assert_agreement(name, engine.run(inputs), expected)


@pytest.mark.parametrize("name", ["ppocr_rec_lstm", "silero_vad"])
def test_recurrent_models_agree_in_fp16(cuda_runtime, name):
    engine = load(cuda_runtime, shared_path("wild", f"{name}.onnx"), "fp16")
    for inputs, expected in manifest_cases(name):
        assert_outputs_close(engine.run(inputs), expected, tolerance=0.05)
