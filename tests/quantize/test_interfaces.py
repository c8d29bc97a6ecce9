"""The command and the Python call: the forms of samples, the reports, and the errors."""

import contextlib
import os
import pty
import resource
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image

import convolt
from interfaces.common import BUILD, command, json_lines, noise
from support import Net

from .common import classifier, draw_samples, quantize, save


@pytest.fixture
def source(rng, tmp_path):
    return save(classifier(rng), tmp_path)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def photos(rng, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for i in range(15):
        Image.fromarray(noise(rng, 2, 2, 3)).resize((30, 20)).save(folder / f"{i:02}.png")
    (folder / "notes.txt").write_text("not a photo")
    return folder


def test_the_command_and_python_write_the_same_file(source, photos, output, tmp_path):
    done = command("quantize", source, photos, "--imagenet", "--device=cpu", "--json", "-o", output)
    (printed,) = json_lines(done.stdout)
    assert done.stderr == ""
    files = sorted(photos.glob("*.png"))
    arrays = [np.asarray(Image.open(path)) for path in files]
    for form in (photos, files, map(Image.open, files), np.stack(arrays), {"input0": photos}):
        path = tmp_path / "python.onnx"
        report = convolt.quantize(source, form, path, preprocess=convolt.IMAGENET, device="cpu")
        assert path.read_bytes() == output.read_bytes()
    assert (report.calibrated, report.held_out) == (12, 3)
    assert report.file_bytes == output.stat().st_size
    assert report.speedup > 0
    for field in ("quantized_layers", "calibrated", "held_out", "file_bytes", "error", "agreement"):
        assert printed[field] == pytest.approx(getattr(report, field), rel=1e-5)


def test_stacks_folders_and_shared_arrays(rng, output, tmp_path):
    net = Net(rng)
    x, y, shift = net.input([1, 3, 4, 4]), net.input([1, 2, 4, 4]), net.input([1, 1, 1, 1])
    net.output(net.op("Add", net.conv(net.op("Concat", x, y, axis=1), 4), shift))
    xs, ys, shared = net.random([12, 3, 4, 4]), net.random([12, 2, 4, 4]), net.feeds[shift]
    result = quantize(net, tmp_path, {x: xs, y: ys, shift: [shared] * 12})
    (tmp_path / "ys").mkdir()
    for i, array in enumerate(ys):
        np.save(tmp_path / "ys" / f"{i:02}.npy", array[None])
    np.save(tmp_path / "xs.npy", xs)
    np.save(tmp_path / "shift.npy", shared)
    words = ["quantize", result.source, "--device=cpu", "-o", output, f"{y}=ys", "xs.npy"]
    assert f"input '{shift}' has no samples" in command(*words, cwd=tmp_path, status=1).stderr
    printed = command(*words, "shift.npy", cwd=tmp_path).stdout
    assert "1 of 1 layers in 8 bits" in printed and "Speed" in printed
    assert output.read_bytes() == result.path.read_bytes()
    np.save(tmp_path / "xs.npy", xs[:11])
    assert "another has 11" in command(*words, "shift.npy", cwd=tmp_path, status=1).stderr


def test_a_terminal_gets_a_progress_bar(source, photos, output):
    reader, terminal = pty.openpty()
    words = [BUILD / "convolt", "quantize", source, photos, "-o", output]
    subprocess.run(words, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as file:
        while chunk := file.read(4096):
            drawn += chunk
    assert b"calibrating [" in drawn and b"rounding [" in drawn


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["photos/00.png", "photos/01.png"], "at least 10 samples"),
        (["photos", "--type", "int4"], "must be int8 or fp8, not 'int4'"),
        (["photos", "missing.png"], "missing.png: "),
        (["photos", "photos/notes.txt"], "notes.txt: "),
        (["photos", "wrong.npy"], "wrong.npy: sample 15: input 'input0': its shape is 1x3x2x2"),
        (["photos", "--tolerance", "1e-9"], "no layer can be quantised within"),
        (["photos", "-o", "nowhere/out.onnx"], "cannot write nowhere/out.onnx: No such file"),
        (["photos", "-o", "photos"], "not a regular file"),
    ],
)
def test_the_command_names_what_is_wrong(words, message, source, photos, output, tmp_path):
    np.save(tmp_path / "wrong.npy", np.zeros([1, 3, 2, 2], np.float32))
    assert (
        message in command("quantize", source, "-o", output, *words, cwd=tmp_path, status=1).stderr
    )
    assert not output.exists()


def test_a_full_disk_leaves_the_old_file(source, photos, output, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    output.write_text("old")
    done = command("quantize", source, photos, "-o", output, preexec_fn=limit_files, status=1)
    assert "cannot write" in done.stderr
    assert output.read_text() == "old"
    assert set(tmp_path.iterdir()) == {source, photos, output}


@pytest.mark.parametrize("index", [3, 4])
def test_a_sample_that_is_not_finite_is_named(index, rng, tmp_path):
    net = classifier(rng)
    samples = draw_samples(net)
    samples[index]["input0"].flat[5] = np.nan
    with pytest.raises(convolt.InvalidArgument, match=f"sample {index} gives NaN or infinity"):
        quantize(net, tmp_path, samples)


def test_python_names_what_is_wrong(rng, source, photos, output, tmp_path):
    with pytest.raises(convolt.InvalidArgument, match="is not a folder"):
        convolt.quantize(source, tmp_path / "missing", output)
    with pytest.raises(convolt.InvalidArgument, match=r"sample 0: .*float64"):
        convolt.quantize(source, np.zeros([10, 3, 16, 16]), output)
    with pytest.raises(convolt.InvalidArgument, match="nothing for input 'input0'"):
        convolt.quantize(source, [{"image": 0}] * 10, output)
    (photos / "07.png").write_bytes(b"")
    with pytest.raises(convolt.Error, match=r"07\.png"):
        convolt.quantize(source, photos, output)
    net = classifier(rng, (8, 3, 4, 4))
    with pytest.raises(convolt.InvalidArgument, match="batches of 8"):
        quantize(net, tmp_path, net.random([15, 3, 4, 4]))
    assert not output.exists()


def test_models_that_cannot_be_quantised(rng, output, tmp_path):
    net = classifier(rng)
    with pytest.raises(convolt.InvalidArgument, match="already quantised"):
        convolt.quantize(quantize(net, tmp_path).path, draw_samples(net), output)
    net = Net(rng)
    with pytest.raises(convolt.Unsupported, match="nothing to quantise"):
        quantize(net.output(net.op("Relu", net.input([1, 4]))), tmp_path)
