"""NV12 and I420 frames, and the command's YUV4MPEG input."""

import subprocess

import numpy as np
import pytest

from convolt import Preprocess
from support import REFERENCE

from .common import BUILD, ROOT, command, execute, identity, json_lines, noise, y4m

OPEN = identity(["n", 3, "h", "w"])


def random_planes(rng, width, height):
    return noise(rng, height, width), *noise(rng, 2, (height + 1) // 2, (width + 1) // 2)


def packed(planes, pixels):
    y, u, v = planes
    chroma = np.stack([u, v], axis=-1 if pixels == "nv12" else 0)
    return np.vstack([y, chroma.reshape(-1, y.shape[1])])


def as_rgb(planes, yuv="bt601"):
    """Solves the standards' definitions of Y, U and V."""
    red, blue = (0.2126, 0.0722) if "709" in yuv else (0.299, 0.114)
    luma = np.array([red, 1 - red - blue, blue])
    encoding = np.array(
        [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
    )
    height, width = planes[0].shape
    chroma = [plane.repeat(2, 0).repeat(2, 1)[:height, :width] for plane in planes[1:]]
    black, gains = (0, 1) if "full" in yuv else (16, 255 / np.array([219, 224, 224]))
    values = (np.dstack([planes[0], *chroma]) - [black, 128, 128]) * gains
    return (values @ np.linalg.inv(encoding).T).clip(0, 255)


def levels(device, frame, **options):
    batch = device.session(OPEN).preprocess(frame, Preprocess(scale=1, **options))
    return np.asarray(batch)[0].transpose(1, 2, 0)


@pytest.mark.parametrize("yuv", ["bt601", "bt709", "bt601-full", "bt709-full"])
@pytest.mark.parametrize("pixels", ["nv12", "i420"])
def test_colours_follow_the_standards(device, rng, pixels, yuv):
    planes = random_planes(rng, 150, 6)
    actual = levels(device, packed(planes, pixels), pixels=pixels, yuv=yuv)
    np.testing.assert_allclose(actual, as_rgb(planes, yuv), rtol=0, atol=0.51)


@pytest.mark.parametrize("pixels", ["nv12", "i420"])
def test_the_default_colours_are_opencv_s(rng, pixels):
    cv2 = pytest.importorskip("cv2")
    y, u, v = random_planes(rng, 40, 30)
    frame = packed((y.clip(16, 235), u, v), pixels)
    expected = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2RGB_{pixels.upper()}"))
    assert np.abs(levels(REFERENCE, frame, pixels=pixels) - expected).max() <= 1


@pytest.mark.seeds(12)
def test_a_frame_is_resized_as_its_rgb_would_be(device, rng):
    pixels = str(rng.choice(["nv12", "i420"]))
    frame = packed(random_planes(rng, *2 * rng.integers(1, 80, 2)), pixels)
    rgb = levels(REFERENCE, frame, pixels=pixels).round().astype(np.uint8)
    options = {
        "size": tuple(rng.integers(1, 50, 2).tolist()),
        "resize": str(rng.choice(["stretch", "crop", "letterbox"])),
        "crop_fraction": rng.uniform(0.3, 1),
        "antialias": bool(rng.integers(2)),
    }
    with_gaps = np.pad(frame, [(0, 0), (0, 6)])[:, :-6]
    for given in (with_gaps, device.session(OPEN).to_device(frame)):
        actual = levels(device, given, pixels=pixels, **options)
        np.testing.assert_allclose(actual, levels(REFERENCE, rgb, **options), rtol=0, atol=2e-3)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(OPEN)
    return tmp_path / "model.onnx"


def play(model, content, *flags, status=0):
    done = command("run", model, "-", "--json", *flags, input=content, encoding=None, status=status)
    return json_lines(done.stdout.decode()), done.stderr.decode()


@pytest.mark.parametrize(
    "fields, flags, yuv",
    [
        ("", [], "bt601"),
        ("F30:1 Ip A1:1 C420mpeg2 XYSCSS=420MPEG2", ["--yuv=bt709", "--batch=2"], "bt709"),
        ("C420jpeg XCOLORRANGE=FULL", [], "bt601-full"),
    ],
)
def test_the_command_reads_video_from_a_pipe(device, rng, model, fields, flags, yuv):
    frames = [random_planes(rng, 7, 5) for _ in range(3)]
    lines, _ = play(model, y4m(frames, fields), "--scale=1", "--device", device.name, *flags)
    assert [(line["input"], line["frame"]) for line in lines] == [("-", 0), ("-", 1), ("-", 2)]
    for line, planes in zip(lines, frames, strict=True):
        actual = np.reshape(line["outputs"][0]["values"], (3, 5, 7)).transpose(1, 2, 0)
        np.testing.assert_allclose(actual, as_rgb(planes, yuv), rtol=0, atol=0.51)


def test_a_live_frame_is_answered_before_the_next_comes(rng, model):
    words = ["timeout", "60", BUILD / "convolt", "run", model, "-", "--json"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(y4m([random_planes(rng, 4, 4)]))
        process.stdin.flush()
        assert json_lines(process.stdout.readline().decode())[0]["frame"] == 0
    assert process.returncode == 0


def test_each_frame_of_a_file_is_saved(rng, model, tmp_path):
    (tmp_path / "clip").write_bytes(
        y4m([[np.full((2, 3), level, np.uint8)] for level in (7, 9)], "Cmono")
    )
    command("run", model, tmp_path / "clip", "--scale=1", "-o", tmp_path / "out")
    assert [np.load(tmp_path / f"out/00000{i}/y.npy").max() for i in (0, 1)] == [7, 9]
    many = command("run", model, tmp_path / "clip", tmp_path / "clip", status=1)
    assert "must be the only file" in many.stderr


def test_bad_video_is_refused_with_the_cause(rng, model):
    frames = [random_planes(rng, 4, 4)] * 2
    lines, message = play(model, y4m(frames)[:-1], status=1)
    assert len(lines) == 1 and "frame 1: the video is damaged or cut short" in message
    for content, cause in [
        (y4m(frames, "C420p10"), "-pix_fmt yuv420p"),
        (y4m(frames, "W70000"), "from 1 to 65535"),
        (b"YUV4MPEG2 " + b"x" * 5000, "not an image"),
        (b"\0\0\0\x20ftypisom" + bytes(64), "yuv4mpegpipe"),
        (b"\0\0\x01\xba" + bytes(64), "compressed video (MPEG)"),
    ]:
        assert cause in play(model, content, status=1)[1]


PLANES_APART = """
#include <convolt.h>
#include <string.h>

int main(int count, char **arguments) {
    /* A frame of 4x4, packed and with its planes apart. */
    uint8_t packed[24], y[4][7], u[2][5], v[2][5], expected[48], rgb[48];
    for (int i = 0; i < 24; i++)
        packed[i] = (uint8_t)(i * 53 + 20);
    for (int i = 0; i < 16; i++)
        y[i / 4][i % 4] = packed[i];
    for (int i = 0; i < 4; i++)
        u[i / 2][i % 2] = packed[16 + i], v[i / 2][i % 2] = packed[20 + i];
    convolt_image whole = {packed, 4, 4, .format = CONVOLT_I420};
    convolt_image apart = {*y, 4, 4, 7, CONVOLT_I420, .chroma = {*u, *v}, .chroma_row_bytes = 5};

    convolt_session *session;
    convolt_tensor batch = {0}, copy = {.data = rgb};
    return count != 3 || convolt_image_to_rgb(&whole, expected) ||
           convolt_session_open(arguments[1], &(convolt_options){arguments[2]}, &session) ||
           convolt_session_preprocess(session, 0, NULL, &apart, 1, &batch, NULL) ||
           convolt_tensor_copy(session, &copy, &batch, NULL) || memcmp(rgb, expected, sizeof rgb);
}
"""


def test_planes_may_lie_apart_in_c(device, tmp_path):
    (tmp_path / "model.onnx").write_bytes(identity([1, 4, 4, 3], np.uint8))
    linking = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lconvolt"]
    execute("cc", "-xc", "-", *linking, "-o", tmp_path / "planes", input=PLANES_APART)
    execute(tmp_path / "planes", tmp_path / "model.onnx", device.name)
