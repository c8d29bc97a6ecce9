"""Runs the code samples of README.md and docs/. Those that install or build are only checked."""

import os
import re
import shlex

import numpy as np
import pytest

import convolt
from support.devices import select_devices

from .common import BUILD, DEMO, ROOT, execute, json_lines, noise
from .samples import CLASSES, PAGES, SAMPLES, lay_out_files, samples

SHELL_LINES = [line for s in samples("sh") for line in s.text.replace("\\\n", "").splitlines()]

# What a page's C sample takes for granted, and what must hold after it.
C_SETTINGS = {
    "c.md": (
        """static float values[3 * 224 * 224];
        int classes = 0;
        #define use(data, dims, rank) (classes = (data) && (rank) == 2 ? (dims)[1] : 0)""",
        f"classes == {CLASSES}",
    ),
    "images.md": (
        """enum { pitch = 6144 };
        static uint8_t pixels[1080 * pitch];
        convolt_session *session = NULL;
        convolt_session_open("detector.onnx", NULL, &session);""",
        "input.data && input.dims[3] == 640",
    ),
}


def by_page(sample):
    return sample.page


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    lay_out_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_sample_names_a_language_that_is_tested():
    languages = {sample.language for sample in SAMPLES} - {"text"}  # which is for diagrams
    assert languages == {"sh", "python", "c", "json"}


@pytest.mark.parametrize("line", [line for line in SHELL_LINES if line.startswith("convolt ")])
def test_command_line(line, folder):
    environment = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    if "fp16" in line:
        environment |= select_devices("cuda")[0].environment
    if ".mnn" in line:
        pytest.importorskip("mnn_files.oracle").convert(folder / "model.onnx", folder)
    line = line.replace("convolt bench", "convolt bench --seconds 0.01")
    printed = execute("sh", "-c", line, env=environment).stdout
    if redirected := re.search(r"> (\S+)", line):
        printed = (folder / redirected[1]).read_text()
    assert json_lines(printed) if "--json" in line else printed


def test_other_shell_lines_name_targets_and_files_that_exist():
    for words in (shlex.split(line, comments=True) for line in SHELL_LINES):
        if words[0] == "make":
            assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        for word in words:
            assert not word.startswith(("tests/", "examples/")) or (ROOT / word).exists(), word


@pytest.mark.parametrize("sample", [s for s in samples("python") if not s.uses_ray], ids=by_page)
def test_python(sample, rng):
    names = {"convolt": convolt, "array": np.ones([1, 3, 224, 224], np.float32)}
    names["frame"] = noise(rng, 1080, 1920, 3)
    if "torch." in sample.text:
        torch = names["torch"] = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("PyTorch sees no GPU")
        names["session"] = convolt.InferenceSession("resnet50.onnx", "cuda")
    sample.run(names)
    if sample.page == "README.md":
        labels = (DEMO / "labels.txt").read_text().split()
        assert labels[names["probabilities"].argmax()] == "star"


@pytest.mark.parametrize("sample", samples("c"), ids=by_page)
def test_c(sample, folder):
    before, outcome = C_SETTINGS[sample.page]
    (folder / "sample.c").write_text(
        "#include <convolt.h>\n#include <stdio.h>\n"
        f"int main(void) {{\n{before}\n{sample.text}return !({outcome});\n}}\n"
    )
    linking = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lconvolt"]
    execute("cc", "-Wall", "-Wextra", "-Werror", "sample.c", *linking, "-o", "sample")
    execute("./sample")


def test_the_json_sample_has_the_command_s_fields(folder):
    (folder / "photos/b.jpg").write_bytes((folder / "cat.jpg").read_bytes()[:-100])
    words = ["run", "resnet50.onnx", "photos/a.jpg", "photos/b.jpg", "--top", 1, "--json"]
    words += ["--labels", "classes.txt"]
    printed = execute(BUILD / "convolt", *words, status=1).stdout
    (sample,) = samples("json")
    assert re.findall(r'"\w+":', printed) == re.findall(r'"\w+":', sample.text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
