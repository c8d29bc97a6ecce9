"""JPEG files on a GPU: which ones it decodes, and that all behave as on the CPU."""

import contextlib
import ctypes
import gc
import io
import os

import numpy as np
import pytest
from PIL import Image

import convolt
from convolt import _core
from convolt._reading import read_image

from .common import command, identity, json_lines, noise
from .detectors import ULTRALYTICS, planted, random_candidates

OPEN = identity(["n", 3, "h", "w"])
LEVELS = convolt.Preprocess(decoder="gpu", scale=1)
MOST_LEVELS, MEAN_LEVELS = 3, 0.1  # as docs/images.md says
ORIENTATION_TAG = 0x112


def picture(rng, width=70, height=45):
    return Image.fromarray(noise(rng, 5, 7, 3)).resize((width, height), Image.Resampling.BICUBIC)


def jpeg(image, orientation=None, **options):
    file, exif = io.BytesIO(), Image.Exif()
    if orientation:
        exif[ORIENTATION_TAG] = orientation
    image.save(file, "JPEG", exif=exif, **{"quality": 90} | options)
    return file.getvalue()


def is_taken(session, file):
    with contextlib.suppress(convolt.InvalidArgument):
        return isinstance(read_image(file, _core.offer_jpegs(session._session, 1)), tuple)
    return False


@pytest.fixture
def gpu(device, rng):
    if not device.name.startswith("cuda"):
        pytest.skip("only NVIDIA's cards decode")
    session = device.session(OPEN, preprocess=LEVELS)
    if not device.emulated and not is_taken(session, jpeg(picture(rng))):
        pytest.skip("there is no nvJPEG")
    return session


@pytest.fixture(scope="module")
def cpu():
    return convolt.InferenceSession(OPEN, "cpu", preprocess=LEVELS)


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    differences = np.abs(np.asarray(actual) - expected)
    assert differences.max() <= MOST_LEVELS and differences.mean() <= MEAN_LEVELS


TAKEN = {
    "4:4:4": lambda image: jpeg(image, subsampling="4:4:4"),
    "4:2:2": lambda image: jpeg(image, subsampling="4:2:2"),
    "4:2:0": lambda image: jpeg(image, subsampling="4:2:0"),
    "grey": lambda image: jpeg(image.convert("L")),
    "its own tables": lambda image: jpeg(image, optimize=True, quality=100),
    "restarts": lambda image: jpeg(image, restart_marker_blocks=1),
    "a trailer": lambda image: jpeg(image) + jpeg(image.rotate(90)),
}
LEFT = {
    "progressive": lambda image: jpeg(image, progressive=True),
    "CMYK": lambda image: jpeg(image.convert("CMYK")),
    "RGB": lambda image: jpeg(image, keep_rgb=True),
    "spare bytes": lambda image: jpeg(image)[:-2] + b"\1\2\xff\xd9",
}


def test_each_kind_of_file_gets_its_decoder_and_the_cpu_s_pixels(gpu, cpu, rng):
    image = picture(rng)
    files = {kind: save(image) for kind, save in (TAKEN | LEFT).items()}
    assert [kind for kind, file in files.items() if is_taken(gpu, file)] == list(TAKEN)
    together = np.asarray(gpu.preprocess(list(files.values())))
    for row, file in zip(together, files.values(), strict=True):
        assert_near(row, cpu.preprocess(file)[0])
        np.testing.assert_array_equal(row, np.asarray(gpu.preprocess(file))[0])


def test_every_orientation_is_upright(gpu, cpu, rng):
    image = picture(rng)
    for orientation in range(1, 9):
        file = jpeg(image, orientation)
        assert is_taken(gpu, file)
        assert_near(gpu.preprocess(file), cpu.preprocess(file))


def damage(rng, file):
    at, length = rng.integers(2, len(file)), rng.integers(1, 40)
    inserted = [b"", bytes(length), rng.bytes(length), bytes([file[at] ^ 1 << rng.integers(8)])]
    kind = rng.integers(5)
    return (
        file[:at]
        if kind == 4
        else file[:at] + inserted[kind] + file[at + (len(inserted[kind]) or length) :]
    )


def test_the_gpu_takes_no_file_that_the_cpu_refuses(gpu, cpu, rng):
    image = Image.fromarray(noise(rng, 48, 64, 3))
    sound = [save(image) for save in TAKEN.values()]
    refused = 0
    for number in range(1500):
        file = damage(rng, sound[number % len(sound)])
        try:
            cpu.preprocess(file, convolt.Preprocess(size=(1, 1)))
        except convolt.InvalidArgument as error:
            refused += 1
            with pytest.raises(convolt.InvalidArgument) as raised:
                gpu.preprocess(file)
            assert str(raised.value) == str(error)
    assert refused > 300


@pytest.mark.parametrize("kind", TAKEN)
def test_a_long_scan_is_checked_in_every_part(gpu, rng, kind):
    pixels = np.array(picture(rng, 320, 240))
    pixels[::2] ^= noise(rng, 120, 320, 3) >> 2
    pixels[60:150] = 200  # where a walk from a wrong guess may never fall into step
    file = TAKEN[kind](Image.fromarray(pixels))
    assert is_taken(gpu, file)
    start, end = file.index(b"\xff\xda") + 20, file.index(b"\xff\xd9") - 10
    for at in np.linspace(start, end, 40, dtype=int):
        no_code = b"\xff\0" * 5
        assert not is_taken(gpu, file[:at] + no_code + file[at + len(no_code) :])


def test_a_file_that_nvjpeg_refuses_goes_to_the_cpu(gpu, cpu, rng):
    wide, small = (
        jpeg(picture(rng, 20000, 16)),
        convolt.Preprocess(decoder="gpu", scale=1, size=(40, 4)),
    )
    assert_near(gpu.preprocess(wide, small), cpu.preprocess(wide, small))


def test_without_nvjpeg_the_cpu_decodes(gpu, device, cpu, rng, monkeypatch):
    monkeypatch.setenv("CONVOLT_CUDA_JPEG", "absent.so")
    session, file = device.session(OPEN, preprocess=LEVELS), jpeg(picture(rng))
    assert not is_taken(session, file)
    np.testing.assert_allclose(session.preprocess(file), cpu.preprocess(file), atol=1e-3)


def test_a_list_is_decoded_in_batches_and_leaves_nothing(gpu, device, cpu, rng):
    if not device.emulated:
        pytest.skip("only the stand-in counts")
    nvjpeg = ctypes.CDLL(os.environ["CONVOLT_CUDA_JPEG"])
    gc.collect()  # earlier sessions
    batches, objects = nvjpeg.double_jpeg_batches(), nvjpeg.double_outstanding()
    session, small = device.session(OPEN), convolt.Preprocess(decoder="gpu", scale=1, size=(3, 2))
    files = [jpeg(picture(rng, 20 + number % 9, 30)) for number in range(260)]
    assert_near(session.preprocess(files, small), cpu.preprocess(files, small))
    assert nvjpeg.double_jpeg_batches() == batches + 2
    del session
    assert nvjpeg.double_outstanding() == objects


@pytest.mark.parametrize("architecture", [90, 75])
def test_the_choice_of_decoder_is_followed(gpu, device, rng, monkeypatch, architecture):
    if not device.emulated:
        pytest.skip("only the stand-in counts")
    monkeypatch.setenv("CONVOLT_DOUBLE_ARCH", str(architecture))
    monkeypatch.setenv("CONVOLT_DOUBLE_IDLE", "1")
    count = ctypes.CDLL(os.environ["CONVOLT_CUDA_JPEG"]).double_jpegs_decoded
    session, file = convolt.InferenceSession(OPEN, "cuda"), jpeg(picture(rng, 8, 8))
    hardware = architecture == 90
    cases = [
        ("auto", 31, False),
        ("auto", 32, hardware),
        ("cpu", 32, False),
        ("hardware", 1, hardware),
        ("gpu", 1, True),
    ]
    for decoder, files, on_gpu in cases:
        before = count()
        session.preprocess([file] * files, convolt.Preprocess(decoder=decoder))
        assert count() - before == files * on_gpu


def test_ray_s_predictor_batches_a_model_exported_at_batch_1(gpu, device, cpu, rng):
    predictors = pytest.importorskip("convolt.ray")
    options = convolt.Preprocess(scale=1, size=(6, 4))
    predictor = predictors.Predictor(identity([1, 3, 4, 6]), device=device.name, preprocess=options)
    files = [jpeg(picture(rng)) for _ in range(3)]
    nvjpeg = device.emulated and ctypes.CDLL(os.environ["CONVOLT_CUDA_JPEG"])
    batches = nvjpeg and nvjpeg.double_jpeg_batches()
    assert_near(predictor({"x": np.array(files, object)})["y"], cpu.preprocess(files, options))
    assert not nvjpeg or nvjpeg.double_jpeg_batches() == batches + 1


@pytest.fixture
def folder(tmp_path, rng):
    """Files of every kind, with a bad one in the middle."""
    kinds = [*TAKEN.values(), *LEFT.values(), lambda image: jpeg(image, 6)]
    (folder := tmp_path / "in").mkdir()
    for number in range(30):
        (folder / f"{number:02}.jpg").write_bytes(kinds[number % len(kinds)](picture(rng)))
    (folder / "13.jpg").write_bytes(jpeg(picture(rng))[:-100])
    return folder


@pytest.mark.parametrize("rows", ["n", 1, 3])
def test_the_command_gives_what_python_does(gpu, device, folder, tmp_path, rows):
    (model := tmp_path / "model.onnx").write_bytes(identity([rows, 3, 4, 6]))
    flags = ["--device", device.name, "--scale=1", "--batch=4", "--decoder=gpu", "--json"]
    lines = json_lines(command("run", model, folder, *flags, status=1).stdout)
    assert [line["input"] for line in lines] == sorted(map(str, folder.iterdir()))
    assert "Premature end" in lines.pop(13)["error"]
    for line in lines:
        expected = gpu.preprocess(
            line["input"], convolt.Preprocess(decoder="gpu", scale=1, size=(6, 4))
        )
        np.testing.assert_allclose(line["outputs"][0]["values"], np.ravel(expected), 1e-6)


def test_the_cpu_decodes_the_start_of_a_long_list(gpu, device, tmp_path, rng):
    if not device.emulated:
        pytest.skip("a card's pixels may not tell the decoders apart")
    (model := tmp_path / "model.onnx").write_bytes(identity(["n", 3, 6, 8]))
    files = [tmp_path / f"{number}.jpg" for number in range(6)]
    for file in files:
        file.write_bytes(jpeg(picture(rng)))
        os.truncate(file, 15 << 20)

    def lines(files, decoder):
        flags = ["--device", device.name, "--threads=1", "--json", "--decoder", decoder]
        return command("run", model, *files, *flags).stdout.splitlines()

    on_cpu, on_gpu = lines(files, "cpu"), lines(files, "gpu")
    assert not set(on_cpu) & set(on_gpu)
    assert lines(files, "auto") == on_cpu[:2] + on_gpu[2:]
    assert lines(files[:4], "auto") == on_cpu[:4]


def test_detections_are_the_same_when_they_are_drawn(gpu, device, folder, tmp_path, rng):
    boxes, scores = random_candidates(rng, 30)
    model = tmp_path / "model.onnx"
    model.write_bytes(
        planted({"Y": np.hstack([boxes, 2 * scores]).T}, rows=1, metadata=ULTRALYTICS)
    )
    files = [folder / name for name in ("03.jpg", "07.jpg", "11.jpg")]
    words = [
        "detect",
        model,
        *files,
        "--device",
        device.name,
        "--batch=2",
        "--decoder=gpu",
        "--json",
    ]
    plain = json_lines(command(*words).stdout)
    drawn = json_lines(command(*words, "--draw", tmp_path / "out").stdout)
    assert [line["detections"] for line in plain] == [line["detections"] for line in drawn]
    assert any(line["detections"] for line in plain)
    assert [Image.open(line["file"]).size for line in drawn] == [(70, 45), (70, 45), (45, 70)]
