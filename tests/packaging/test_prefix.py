"""The installed prefix, the library's exports, and what a build says of missing packages."""

import re
import shlex
import shutil

import pytest

from commands import BUILD, MODEL, MODULES, ROOT, call, run

EXAMPLE = ROOT / "examples" / "dense.c"
RESULTS = "(6, 2)\n(6, 2)(15, 0)(0, 3)\n"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "first", "--strip", cwd=folder)
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def libraries(prefix):
    (library,) = prefix.rglob("libsnug.so")
    return library.parent


def test_the_prefix_holds_a_versioned_library_and_the_real_back_ends(libraries, tmp_path):
    assert {path.name for path in libraries.glob("libsnug_*")} == MODULES
    assert "soname: [libsnug.so.0]" in run("readelf", "-d", libraries / "libsnug.so", cwd=tmp_path)


def test_the_program_finds_its_back_ends_through_a_link(prefix, tmp_path):
    (tmp_path / "snug").symlink_to(prefix / "bin" / "snug")
    run("./snug", "build", MODEL, "-o", "dense.snug", cwd=tmp_path)
    assert (tmp_path / "dense.snug").stat().st_size > 0


def test_the_example_builds_with_pkg_config(libraries, tmp_path):
    path = libraries / "pkgconfig"
    flags = run("pkg-config", "--cflags", "--libs", "snug", cwd=tmp_path, PKG_CONFIG_PATH=path)
    run("cc", EXAMPLE, *shlex.split(flags), f"-Wl,-rpath,{libraries}", "-o", "dense", cwd=tmp_path)
    assert run("./dense", MODEL, cwd=tmp_path) == RESULTS


def test_the_example_builds_with_the_cmake_package(prefix, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        "project(dense C)\n"
        "find_package(snug 0.1 REQUIRED)\n"
        "add_executable(dense dense.c)\n"
        "target_link_libraries(dense PRIVATE snug::snug)\n"
    )
    run("cmake", "-S.", "-Bout", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "out", cwd=tmp_path)
    assert run("out/dense", MODEL, cwd=tmp_path) == RESULTS


def test_the_symbol_list_matches_the_header_and_the_library(libraries, tmp_path):
    run(ROOT / "scripts" / "symbols.sh", libraries / "libsnug.so", cwd=tmp_path)


def test_the_symbol_check_names_what_differs(libraries, tmp_path):
    for folder in ("include", "packaging", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with open(tmp_path / "include" / "snug" / "snug.h", "a") as header:
        header.write("void snug_novel(void);\n")
    check = ("scripts/symbols.sh", libraries / "libsnug.so")
    unlisted = call(*check, cwd=tmp_path)
    assert unlisted.returncode == 1 and "\n+snug_novel\n" in unlisted.stdout
    run("scripts/symbols.sh", "--update", cwd=tmp_path)
    unexported = call(*check, cwd=tmp_path)
    assert unexported.returncode == 1 and "\n-snug_novel\n" in unexported.stdout


def test_the_docker_context_holds_what_is_configured_and_installed(tmp_path):
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (tmp_path / name).symlink_to(ROOT / name)
    run("cmake", "-S.", "-Bout", "-GNinja", "-DSNUG_CUDA=OFF", cwd=tmp_path)
    rules = (tmp_path / "out" / "cmake_install.cmake").read_text()
    copied = re.findall(rf'FILES "{re.escape(str(tmp_path))}/(?!out/)([^"]+)"', rules)
    assert "LICENSE" in copied
    assert [name for name in copied if not (tmp_path / name).exists()] == []


def configuration_error(folder, *options):
    result = call("cmake", "-S", ROOT, "-Bout", "-GNinja", "-DSNUG_CUDA=OFF", *options, cwd=folder)
    assert result.returncode != 0
    return result.stderr


def test_missing_packages_are_named_together(tmp_path):
    for header in ("jansson.h", "microhttpd.h"):
        (tmp_path / header).write_text("#error hidden\n")
    hide = ("-DCMAKE_IGNORE_PATH=/usr/include;/include", f"-DCMAKE_C_FLAGS=-I{tmp_path}")
    message = configuration_error(tmp_path, *hide)
    assert "apt-get install libjansson-dev libmicrohttpd-dev\n" in message


def test_a_build_without_any_back_end_is_refused(tmp_path):
    message = configuration_error(tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON")
    assert "No back end" in message and "apt-get install libdnnl-dev" in message
