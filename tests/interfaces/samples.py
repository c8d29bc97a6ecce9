"""The code samples in README.md and docs/, and stand-ins for the files that they name."""

import re
from dataclasses import dataclass

import numpy as np
from PIL import Image

from support import Net

from .common import ROOT, difference, noise
from .detectors import ULTRALYTICS, planted

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CLASSES = 10


@dataclass(frozen=True)
class Sample:
    page: str
    language: str
    text: str

    @property
    def uses_ray(self):
        """Such a sample would start a cluster, so it runs only on the one in test_ray.py."""
        return re.search(r"\bray\b", self.text) is not None

    def run(self, names):
        exec(compile(self.text, self.page, "exec"), names)


SAMPLES = [
    Sample(page.name, *block)
    for page in PAGES
    for block in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
]


def samples(language):
    return [sample for sample in SAMPLES if sample.language == language]


def image_model(name, side):
    """A classifier that looks at few pixels, so that an emulated GPU can run it."""
    net = Net()
    x = net.input([1, 3, side, side], ["batch", 3, side, side])
    x = net.op("Slice", x, [0, 0], [side, side], [2, 3], [side // 2] * 2)
    model = net.output(net.op("Flatten", net.conv(x, CLASSES, 2, pads=[0] * 4))).model()
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    return model.SerializeToString()


def lay_out_files(folder):
    """Writes every file that a sample reads, but for the .mnn one."""
    rng = np.random.default_rng(0)
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "model.onnx").write_bytes(image_model("input", 224))
    (folder / "resnet50.onnx").write_bytes(image_model("image", 224))
    (folder / "detector.onnx").write_bytes(image_model("images", 640))
    yolo = planted({"y": np.ones((9, 84), np.float32)}, metadata=ULTRALYTICS)
    (folder / "yolo11n.onnx").write_bytes(yolo)
    (folder / "head.onnx").write_bytes(difference(names=("template", "search")))
    (folder / "classes.txt").write_text("".join(f"class {i}\n" for i in range(CLASSES)))
    (folder / "photos").mkdir()
    (folder / "calibration").symlink_to("photos")
    photos = [f"photos/{letter}.jpg" for letter in "abcdefghij"]  # the fewest that quantize takes
    for name in ("cat.jpg", "frame.jpg", "street.jpg", *photos):
        Image.fromarray(noise(rng, 48, 64, 3)).save(folder / name)
    for name, shape in {"z.npy": [1, 4], "x.npy": [1, 4], "input.npy": [1, 3, 224, 224]}.items():
        np.save(folder / name, rng.random(shape, np.float32))
