"""The Python examples, and another project's code with Convolt in ONNX Runtime's place."""

import importlib.util
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from .common import ROOT, execute


def run_example(name, *words):
    lines = execute(sys.executable, ROOT / "examples" / name, *words).stdout.splitlines()
    return np.array([line.split() for line in lines], int)


def test_detect_faces(test_data, tmp_path):
    model, photo = test_data / "models/ultraface_rfb320.onnx", test_data / "photos/astronaut.png"
    ((left, top, right, bottom),) = run_example("detect_faces.py", model, photo, tmp_path / "a.png")
    assert 160 < left < 200 and 40 < top < 90 and 250 < right < 290 and 150 < bottom < 200
    assert Image.open(tmp_path / "a.png").getpixel((left, top)) == (0, 255, 0)


def test_track(test_data, tmp_path):
    photo = Image.open(test_data / "photos/astronaut.png")
    moves = np.array([(14 * i, 9 * i) for i in range(6)])
    frames = [tmp_path / f"{i}.bmp" for i in range(len(moves))]
    for move, frame in zip(moves, frames, strict=True):
        photo.rotate(0, translate=tuple(move)).save(frame)
    models = [test_data / f"models/nanotrack_v3_{part}.onnx" for part in ("backbone", "head")]
    boxes = run_example("track.py", *models, "170,50,280,180", *frames)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    assert np.abs(centres - moves[1:] - (225, 115)).max() < 15


READ_TEXT = """
import importlib, sys
sys.modules["onnxruntime"] = importlib.import_module(sys.argv[1])
from rapidocr import RapidOCR
print(*RapidOCR()(sys.argv[2]).txts, sep="\\n")
"""


@pytest.mark.skipif(not importlib.util.find_spec("rapidocr"), reason="needs rapidocr")
def test_rapidocr_reads_the_same_text(tmp_path):
    text = "Convolution networks\nInvoice 40213, due in May\n"
    page = Image.new("RGB", (480, 400), "white")
    ImageDraw.Draw(page).text((20, 40), text, "black", ImageFont.load_default(32), spacing=40)
    page.save(tmp_path / "page.png")
    for runtime in ("onnxruntime", "convolt"):
        assert (
            execute(sys.executable, "-c", READ_TEXT, runtime, tmp_path / "page.png").stdout == text
        )
