"""The manual is true: its examples run, its links lead somewhere and the names in it exist."""

import functools
import importlib.util
import pkgutil
import re

import pytest

import snugrt
from manual import (
    PAGES,
    Example,
    Reader,
    anchors_of,
    examples_of,
    furnish,
    is_runnable,
    prose_of,
    read,
)
from program import ROOT
from serving import require_program

INSTALLS = "installs packages"
BENCHMARK = "a benchmark"
PREFIX = "needs an installed prefix, which the packaging tests make and link against"
NOT_CODE = "output, a diagram or a file's content"

# Commands that are not run on any page, by how they begin.
COMMANDS_NOT_RUN = {
    "make": INSTALLS,
    "pip install": INSTALLS,
    "sudo apt-get": INSTALLS,
    "cmake --install": "installs outside the checkout",
    "python -m bench.": BENCHMARK,
    "docker": "needs Docker",
    "kubectl": "needs a cluster",
}

# Other examples that are not run, by page and by a piece of their text.
NOT_RUN = {
    "docs/architecture.md": {"onnx -> ir": NOT_CODE},
    "docs/cli.md": {"lower bound": NOT_CODE, "first node": NOT_CODE},
    "docs/ensembles.md": {"ensemble_scheduling": NOT_CODE},
    "docs/gpu-kernels.md": {"IMITATE": "needs a Hopper card"},
    "docs/pictures.md": {
        "picture:image": NOT_CODE,
        "snugrt.Preprocessor(": "needs a detector; test_pictures.py runs the same calls",
        "street.jpg": "needs a detector; test_serve_pictures.py sends a raw body",
    },
    "docs/install.md": {"/opt/snug": PREFIX, "find_package": PREFIX},
    "docs/scaling.md": {
        "serve.run(": "needs GPUs under Ray; test_ray.py runs the application",
        "serve_multiplexed_model_id": "needs that application",
    },
    "docs/serving.md": {"detector/config.pbtxt": NOT_CODE},
    "docs/triton.md": {
        'backend: "snug"': NOT_CODE,
        "tritonserver": "needs an installed Triton; test_triton.py runs the backend",
        "onnxruntime": "changes an installed Triton",
    },
}

PACKAGES = {"docs/tvm.md": "tvm"}


def is_listed(example):
    if example.language == "sh" and example.text.startswith(tuple(COMMANDS_NOT_RUN)):
        return True
    return any(piece in example.text for piece in NOT_RUN.get(example.page, ()))


def to_run(page):
    return [each for each in examples_of(page) if is_runnable(each) and not is_listed(each)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    require_program()
    furnish(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def has_gpu():
    return not snugrt.Runtime().device.is_host


@pytest.mark.parametrize("page", [page for page in PAGES if to_run(page)])
def test_examples_run(page, folder, has_gpu):
    if page in PACKAGES:
        pytest.importorskip(PACKAGES[page])
    with Reader(page, has_gpu) as reader:
        for example in to_run(page):
            reader.run(example)


@pytest.mark.parametrize(
    "language, text, complaint",
    [
        ("python", "import snugrt\nsnugrt.Runtime(bugdet=1)", "bugdet"),
        ("sh", "snug inspect model.onnx --no-such-flag", "no-such-flag"),
        ("sh", "curl localhost:8000/v2", "no server"),
        ("c", "snug_runtime_make(NULL, &runtime);", "snug_runtime_make"),
        ("c", 'snug_engine_load(runtime, "model.onnx", NULL, &engine);', "snug_engine_load: "),
    ],
)
def test_a_stale_example_fails(folder, language, text, complaint):
    with Reader("README.md", False) as reader, pytest.raises(Exception, match=complaint):
        reader.run(Example("README.md", 1, language, text))


def test_every_example_is_run_or_listed():
    examples = [example for page in PAGES for example in examples_of(page)]
    left = [
        f"{each}: {each.text}" for each in examples if not is_runnable(each) and not is_listed(each)
    ]
    assert not left, "make these runnable, or list them in NOT_RUN with a reason"
    assert not [page for page in PAGES if re.search(r"```|~~~", prose_of(page))], "a stray fence"


def test_every_listed_example_exists():
    gone = [
        (page, piece)
        for page, pieces in NOT_RUN.items()
        for piece in pieces
        if not any(piece in example.text for example in examples_of(page))
    ]
    assert not gone


def test_links_resolve():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose_of(page)):
            path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / path if path else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page}: {link}")
    assert not broken


def test_the_readme_leads_to_every_page():
    assert not [page for page in PAGES[1:] if f"]({page}" not in read("README.md")]


@functools.cache
def words_in(*patterns):
    paths = [path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()]
    return {word for path in paths for word in re.findall(r"\w+", path.read_text(errors="replace"))}


def exists(name):
    if name.startswith("snugrt."):
        # Importing an integration is slow, and needs its package.
        if name.count(".") == 1 and importlib.util.find_spec(name):
            return True
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            return False
        return True
    # Besides the header's names there are metrics, build options and environment variables.
    public = ["include/snug/*.h", "apps/**/*.[ch]", "integrations/**/*.[ch]", "CMakeLists.txt"]
    if name.startswith("SNUG_"):
        public += [
            "src/**/*.[ch]",
            "python/snugrt/*.py",
            "tests/python/**/*.py",
            "src/**/CMakeLists.txt",
        ]
    words = words_in(*public)
    return any(word.startswith(name) for word in words) if name.endswith("_") else name in words


def test_names_exist():
    pytest.importorskip("tvm", reason="the manual names parts of snugrt.tvm, which needs it")
    pattern = r"(?:(?<![\w/])|(?<=-D))(?:snug_\w+|SNUG_\w+|snugrt(?:\.\w+)+)"
    mentioned = {(page, name) for page in PAGES for name in re.findall(pattern, read(page))}
    assert ("docs/c.md", "snug_engine_load") in mentioned
    assert not exists("snug_engine_lode") and not exists("snugrt.Runtime.lode")
    assert not sorted(mention for mention in mentioned if not exists(mention[1]))
