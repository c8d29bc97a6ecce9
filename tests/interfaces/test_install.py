"""`cmake --install`, and the C example built against what it installs."""

import os

import pytest

from .common import BUILD, DEMO, ROOT, execute

STAR = [DEMO / "shapes.onnx", DEMO / "images" / "star.png", DEMO / "labels.txt"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    execute("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.mark.parametrize("name, flags", [("libconvolt.so", ["--dynamic"]), ("libconvolt.a", [])])
def test_libraries_export_only_the_public_names(prefix, name, flags):
    (library,) = prefix.rglob(name)
    listing = execute("nm", "--extern-only", "--defined-only", "-j", *flags, library).stdout
    names = [line for line in listing.split() if not line.endswith(":")]
    assert "convolt_session_run" in names
    assert [name for name in names if not name.startswith("convolt_")] == []


def test_the_installed_command_runs(prefix):
    assert (
        "star" in execute(prefix / "bin" / "convolt", "run", *STAR[:2], "--labels", STAR[2]).stdout
    )


def test_the_c_example_builds_through_cmake(prefix, tmp_path):
    execute(
        "cmake", "-S", ROOT / "examples", "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    execute("cmake", "--build", tmp_path)
    for program in ("classify", "classify_static"):
        assert execute(tmp_path / program, *STAR).stdout == "star\n"


def test_the_c_example_builds_through_pkg_config(prefix, tmp_path):
    (description,) = prefix.rglob("convolt.pc")
    settings = {"PKG_CONFIG_PATH": description.parent, "LD_LIBRARY_PATH": description.parents[1]}
    environment = os.environ | settings
    flags = execute("pkg-config", "--cflags", "--libs", "convolt", "libpng", env=environment).stdout
    source = ROOT / "examples" / "classify.c"
    execute(
        "cc", "-Wall", "-Wextra", "-Werror", source, *flags.split(), "-o", tmp_path / "classify"
    )
    assert execute(tmp_path / "classify", *STAR, env=environment).stdout == "star\n"
