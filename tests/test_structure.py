"""Includes go one way through the stages of docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# The folders that each may include, beside itself and all that those may.
BUILT_ON = {
    "base": [],
    "graph": ["base"],
    "image": ["graph"],
    "ops": ["graph"],
    "formats": ["ops"],
    "passes": ["ops"],
    "runtime": ["formats", "passes", "image"],
    "detect": ["runtime"],
    "quantize": ["runtime"],
    "backends/reference": ["runtime"],
    "backends/cpu": ["backends/reference"],
    "backends/gpu": ["runtime"],
}


def reach(folder):
    return {folder}.union(*map(reach, BUILT_ON[folder]))


def includes(folder):
    for path in (ROOT / folder).rglob("*.[ch]"):
        for name in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
            yield path, name


def test_every_folder_has_its_place():
    folders = [*ROOT.glob("src/*/"), *ROOT.glob("src/backends/*/")]
    assert {str(folder.relative_to(ROOT / "src")) for folder in folders} == {*BUILT_ON, "backends"}


@pytest.mark.parametrize("folder", BUILT_ON)
def test_a_stage_includes_only_those_before_it(folder):
    allowed = ("convolt.h", *(f"{other}/" for other in reach(folder)))
    assert [found for found in includes(f"src/{folder}") if not found[1].startswith(allowed)] == []


@pytest.mark.parametrize(("importer", "other"), [("onnx", "mnn"), ("mnn", "onnx")])
def test_the_importers_are_strangers(importer, other):
    assert [
        found for found in includes(f"src/formats/{importer}") if f"/{other}/" in found[1]
    ] == []


@pytest.mark.parametrize("folder", ["cli", "python/extension"])
def test_programs_use_only_the_public_header(folder):
    strays = [name for path, name in includes(folder) if not (path.parent / name).exists()]
    assert set(strays) == {"convolt.h"}
