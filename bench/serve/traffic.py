"""The requests that clients draw for the fleet, and ONNX Runtime's answers to a sample of them.

A request's rows come from two pictures, cropped to its size. So two reference rows check any number
of requests of that size, and an answer that went to the wrong row or client shows.
"""

import math
import os
import random
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.fleet import answers, cases
from bench.fleet.cases import Array

Size = tuple[int, int]
# For each size that is checked, the thinned answer to each picture.
References = dict[Size, list[answers.Answer]]

PICTURES = 2
USUAL_SHARE = 0.5
SAMPLED_SHARE = 0.05
SEVERAL_ROWS_SHARE = 0.2
THINNING = 7
# Ranked scores hardly differ between pictures, so the boxes must tell them apart.
LEAST_RECALL = 0.75
# A large request's reference takes the CPU many seconds for models with files above this size.
LIGHT_MODEL_BYTES = 30 * cases.MIB


class Draw(NamedTuple):
    name: str
    kind: str
    size: Size
    rows: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} at {len(self.rows)}x3x{self.size[0]}x{self.size[1]}"


def _size(shape: cases.Shape) -> Size:
    return shape[2], shape[3]


def _sides(name: str) -> tuple[int, int]:
    """The least and the greatest height or width that is drawn."""
    if name in cases.FIXED_SIZE:
        return _size(cases.usual_shape(name))
    if name in cases.DETECTORS:
        return 320, 800
    return (256, 640) if name in cases.SEGMENTERS else (160, 384)


def _random_size(name: str, generator: random.Random) -> Size:
    return generator.randint(*_sides(name)), generator.randint(*_sides(name))


@cache
def _canvas(height: int, width: int) -> Array:
    return cases.pictures((PICTURES, 3, height, width))


def image(draw: Draw) -> Array:
    side = _sides(draw.name)[1]
    is_cropped = draw.kind in ("random", "sampled")
    canvas = _canvas(side, side) if is_cropped else _canvas(*draw.size)
    return np.stack([canvas[row, :, : draw.size[0], : draw.size[1]] for row in draw.rows])


def thinned(answer: answers.Answer) -> answers.Answer:
    """Keeps a regular grid of the pixels of outputs that are pictures."""
    return {
        name: array[..., ::THINNING, ::THINNING].copy() if array.ndim == 4 else array
        for name, array in answer.items()
    }


def _answer_all(path: Path, draws: list[Draw]) -> References:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(4, len(os.sched_getaffinity(0)))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def answer(draw: Draw, picture: int) -> answers.Answer:
        outputs = session.run(None, {"image": image(draw._replace(rows=(picture,)))})
        return thinned(dict(zip(names, outputs, strict=True)))

    by_size = {draw.size: draw for draw in draws}
    return {size: [answer(it, row) for row in range(PICTURES)] for size, it in by_size.items()}


class Traffic:
    def __init__(self, names: list[str], large_share: float, seed: int) -> None:
        self.names = names
        self._large_share = large_share
        generator = random.Random(seed)
        heavy = cases.SEGMENTERS + cases.DETECTORS
        self._sampled: dict[str, list[Size]] = {name: [] for name in names}
        for name, sizes in self._sampled.items():
            while len(sizes) < (1 if name in heavy else 3):
                size = _random_size(name, generator)
                if size != self.usual(name).size or name in cases.FIXED_SIZE:
                    sizes.append(size)
        self._references: dict[str, References] = {name: {} for name in names}

    @staticmethod
    def usual(name: str) -> Draw:
        return Draw(name, "usual", _size(cases.usual_shape(name)), (0,))

    @staticmethod
    def large(name: str) -> Draw:
        shape = cases.large_shape(name)
        return Draw(name, "large", _size(shape), (0,) * (shape[0] - 1) + (1,))

    def _fixed_draws(self, name: str) -> list[Draw]:
        """The large one comes last."""
        draws = [Draw(name, "sampled", size, (0,)) for size in self._sampled[name]]
        return [*draws, self.usual(name), self.large(name)._replace(rows=(0,))]

    def prepare(self, folder: Path | None) -> None:
        """Paints the pictures, for forked clients to share. With the models' folder, computes the
        references."""
        names = self.names[::-1]  # The slowest models stand last in the fleet.
        for name in names:
            for draw in self._fixed_draws(name):
                image(draw)
        if folder is None:
            return
        paths = [cases.model_path(folder, name) for name in names]
        wanted = []
        for name, path in zip(names, paths, strict=True):
            draws = self._fixed_draws(name)
            is_light = self._large_share > 0 and path.stat().st_size <= LIGHT_MODEL_BYTES
            wanted.append(draws if is_light else draws[:-1])
        with ProcessPoolExecutor(math.ceil(len(os.sched_getaffinity(0)) / 2)) as pool:
            self._references = dict(zip(names, pool.map(_answer_all, paths, wanted), strict=True))

    def draw(self, generator: random.Random) -> Draw:
        name = generator.choice(self.names)
        if generator.random() < self._large_share:
            return self.large(name)
        is_single = name in cases.DETECTORS or generator.random() >= SEVERAL_ROWS_SHARE
        count = 1 if is_single else generator.randint(2, 4)
        rows = tuple(generator.choices(range(PICTURES), k=count))
        chance = generator.random()
        if chance < USUAL_SHARE or name in cases.FIXED_SIZE:
            return self.usual(name)._replace(rows=rows)
        if chance < USUAL_SHARE + SAMPLED_SHARE:
            return Draw(name, "sampled", generator.choice(self._sampled[name]), rows)
        while (size := _random_size(name, generator)) == self.usual(name).size:
            pass
        return Draw(name, "random", size, rows)

    def is_checked(self, draw: Draw) -> bool:
        return draw.size in self._references[draw.name]

    def distance(self, draw: Draw, answer: answers.Answer, precision: str) -> float:
        """From ONNX Runtime if `is_checked`. Otherwise equal rows must agree, and be finite."""
        found = thinned(answer)
        references = self._references[draw.name].get(draw.size)
        if draw.name in cases.DETECTORS:
            if references is None:
                return 0 if all(np.isfinite(it).all() for it in found.values()) else math.inf
            wanted = references[draw.rows[0]]
            if len(wanted["scores"]) > 0 and answers.recall(found, wanted) < LEAST_RECALL:
                return math.inf
            return answers.distance(found, wanted, precision)
        logits = found["logits"]
        if len(logits) != len(draw.rows):
            return math.inf
        if references is None:
            expected = [logits[draw.rows.index(picture)] for picture in draw.rows]
        else:
            expected = [references[picture]["logits"][0] for picture in draw.rows]
        return max(map(answers.relative_l2, logits, expected))
