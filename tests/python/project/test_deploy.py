"""The files under deploy/ agree with the program and with one another. Nothing here runs them."""

import json
import re

import yaml

from program import ROOT, snug  # noqa: F401

DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text()
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
RUNTIME, SERVICE = (
    yaml.safe_load((ROOT / "deploy" / "kserve" / name).read_text())
    for name in ("serving-runtime.yaml", "inference-service.yaml")
)
CONTAINER = RUNTIME["spec"]["containers"][0]
MODEL = SERVICE["spec"]["predictor"]["model"]
FLAG = r"--[a-z][a-z-]*"


def test_snug_serve_has_every_flag(snug):  # noqa: F811
    used = set(re.findall(FLAG, " ".join(ENTRYPOINT + CONTAINER["command"] + MODEL["args"])))
    assert "--host" in used
    assert used <= set(re.findall(FLAG, snug("serve", "--help", device=None)))


def test_the_manifests_agree_with_the_image():
    command = CONTAINER["command"]
    assert command[: len(ENTRYPOINT)] == ENTRYPOINT
    ports = {
        re.search(r"^EXPOSE (\d+)", DOCKERFILE, re.MULTILINE)[1],
        command[command.index("--port") + 1],
        RUNTIME["spec"]["annotations"]["prometheus.kserve.io/port"],
        str(CONTAINER["ports"][0]["containerPort"]),
        *(str(CONTAINER[key]["httpGet"]["port"]) for key in CONTAINER if key.endswith("Probe")),
    }
    assert len(ports) == 1
    assert MODEL["runtime"] == RUNTIME["metadata"]["name"]
    assert MODEL["protocolVersion"] in RUNTIME["spec"]["protocolVersions"]


def test_the_image_is_built_with_every_library_that_setup_installs():
    setup = (ROOT / "scripts" / "setup.sh").read_text()
    group = re.search(r"^    build\)$(.*?);;", setup, re.MULTILINE | re.DOTALL)[1]
    needed = set(re.findall(r"\S*lib\S+-dev", group))
    assert needed and needed <= set(DOCKERFILE.split())
