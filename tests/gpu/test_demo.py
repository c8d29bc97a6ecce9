"""The demo model, on every form of every GPU under test."""

from pathlib import Path

import convolt
from support.devices import select_devices

DEMO = Path(__file__).parents[2] / "examples" / "demo"


def pytest_generate_tests(metafunc):
    gpus = [gpu for gpu in select_devices(metafunc.config.getoption("device")) if gpu.is_gpu]
    metafunc.parametrize("card", gpus, ids=lambda gpu: gpu.label)


def test_demo_names_each_shape(card, monkeypatch):
    for name, value in card.environment:
        monkeypatch.setenv(name, value)
    session = card.session(DEMO / "shapes.onnx", preprocess=convolt.Preprocess())
    labels = (DEMO / "labels.txt").read_text().split()
    for index, label in enumerate(labels):
        image = DEMO / "images" / f"{label}.png"
        [scores] = session.run(None, {session.get_inputs()[0].name: image})
        assert scores.argmax() == index
