"""The route for a request's memory, and the status page in a headless browser."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from serving import add_model, scaling
from serving import serve as serve
from support import load, make_model, node, random

WIDE = make_model(
    [node("MatMul", "x w", "wide"), node("MatMul", "wide v", "y")],
    {"x": (np.float32, ["n", "m", 4])},
    "y",
    {"w": random(4, 256), "v": random(256, 1)},
)
NAMES = [
    "<img src=x onerror=alert(1)>",
    "\"'&amp;${x}`",
    "\u05d0\u05d1 \U0001f600",
    "a\nb",
    "w" * 200,
]


def test_the_memory_route_says_what_the_library_does(serve, tmp_path, device, runtime):
    add_model(tmp_path, "m", WIDE)
    server = serve(tmp_path, "--precision", "fp32", "--budget", "8MiB", device=device)

    def ask(*inputs):
        return server.post("/v2/models/m/memory", {"inputs": inputs})

    engine = load(runtime, WIDE, "fp32")
    for shape in ([1, 10, 4], [8, 100000, 4]):
        (found,) = ask({"name": "x", "shape": shape}).json()["devices"]
        need = engine.memory_for({"x": shape})
        assert (found["scratch"], found["weights"]) == (need.scratch, need.weights)
        assert (found["budget"], found["complete"]) == (8 << 20, True)
    assert found["scratch"] > 8 << 20 and server.stats("m")["execution_count"] == 0
    assert "the model takes [-1,-1,4]" in ask({"name": "x", "shape": [1]}).error()
    assert "given twice" in ask(*[{"name": "x", "shape": [1, 1, 4]}] * 2).error()
    assert "'x'" in ask().error() and "no input 'z'" in ask({"name": "z"}).error()


class Page(HTMLParser):
    """The tags of a page, all of its text, and the texts of its table's cells."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.rows, self.is_in_cell = [], "", [], False
        self.feed(source.split("<script>")[0])

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        if tag == "td":
            self.rows[-1].append("")
            self.is_in_cell = True

    def handle_endtag(self, tag):
        self.is_in_cell &= tag != "td"

    def handle_data(self, data):
        self.text += data
        if self.is_in_cell:
            self.rows[-1][-1] += data


@pytest.fixture
def browse(tmp_path_factory):
    """Gives a server's page once its script has run. The browser can resolve no other host."""
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("Chromium is not installed; scripts/setup.sh test installs Debian's")

    def open_page(server):
        command = [browser, "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"]
        command += ["--disable-background-networking", "--disable-component-update"]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command += [f"--user-data-dir={tmp_path_factory.mktemp('browser')}"]
        command += ["--virtual-time-budget=1000", "--dump-dom", f"{server.url}/status"]
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.getbasetemp())}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        return Page(done.stdout)

    return open_page


def test_the_page_shows_memory_and_keeps_names_as_text(serve, tmp_path, open_runtime, browse):
    open_runtime("test")
    for name in NAMES:
        add_model(tmp_path, name, scaling())
    for name in ("first", "second"):
        weights = {"t": random(1536, 1024)}
        lookup = make_model([node("Gather", "t x", "y")], {"x": (np.int64, ["n"])}, "y", weights)
        add_model(tmp_path, name, lookup)
    add_model(tmp_path, "broken", scaling(), 'platform: "<b>"')
    server = serve(tmp_path, "--budget", "10MiB", "--precision", "fp32", device="test")
    for name in ("first", "first", "second"):
        server.infer(name, {"x": np.int64([0])}).arrays()
    page = browse(server)
    rows = {row[0]: row[1:] for row in page.rows if row}
    assert set(rows) == {*NAMES, "first", "second", "broken"}
    assert not {"img", "b"} & {tag for tag, _ in page.tags} and "is '<b>'" in rows["broken"][0]
    _, weights, place, _, evictions, requests, failed, rate, latency, *_ = rows["first"]
    assert (weights, place, requests, failed) == ("6.0 MiB", "host only", "2", "0")
    assert int(evictions) >= 1 and float(rate) > 0 and latency.endswith(" ms")
    assert rows["second"][2] == "test" and "of a budget of 10.0 MiB" in page.text
    (part,) = (tag for _, tag in page.tags if tag.get("title") == "second: 6.0 MiB")
    assert "width: 60" in part["style"]


def test_the_page_asks_for_the_token(serve, tmp_path, browse):
    add_model(tmp_path, "secret", scaling())
    server = serve(tmp_path, env={"SNUG_TOKEN": "sesame"})
    page = browse(server)
    assert ("form", {"id": "login"}) in page.tags and "secret" not in page.text
    status = server.get("/v2/status", {"Authorization": "Bearer sesame"}).json()
    assert [model["name"] for model in status["models"]] == ["secret"]
