"""Images to inputs, on every device, against Pillow, OpenCV and the plain implementation."""

import io

import numpy as np
import pytest
from PIL import Image, features

import convolt
from convolt import Preprocess
from support import REFERENCE

from .common import identity, noise

ONE_LEVEL = 1.0001  # Pillow rounds twice, so it can be a whole level off; the rest is float32
OPEN = identity(["n", 3, "h", "w"])


def levels(device, image, **options):
    """The result in grey levels, as [H, W, C]."""
    batch = device.session(OPEN).preprocess(image, Preprocess(scale=1, **options))
    return np.asarray(batch)[0].transpose(1, 2, 0)


def random_sizes(rng):
    source = rng.integers(1, rng.choice([8, 60, 300]), 2, endpoint=True).tolist()
    return source, tuple(rng.integers(1, 70, 2).tolist())


@pytest.mark.seeds(20)
def test_antialiased_resize_is_within_one_level_of_pillow(device, rng):
    source, size = random_sizes(rng)
    image = noise(rng, *source, 3)
    expected = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))
    assert np.abs(levels(device, image, size=size) - expected).max() <= ONE_LEVEL


@pytest.mark.seeds(20)
def test_plain_resize_is_within_one_level_of_opencv(device, rng):
    cv2 = pytest.importorskip("cv2")
    source, size = random_sizes(rng)
    image = noise(rng, *source, 3)
    actual = levels(device, image, size=size, antialias=False)
    assert np.abs(actual - cv2.resize(image, size)).max() <= 1


@pytest.mark.parametrize(
    "source, resized, corner", [((90, 151), (107, 64), (26, 4)), ((200, 77), (64, 166), (4, 55))]
)
def test_crop_matches_resize_then_centre_crop(device, rng, source, resized, corner):
    image = noise(rng, *source, 3)
    whole = Image.fromarray(image).resize(resized, Image.Resampling.BILINEAR)
    expected = np.asarray(whole.crop((*corner, corner[0] + 56, corner[1] + 56)))
    options = {"size": (56, 56), "resize": "crop", "crop_fraction": 0.875}
    assert np.abs(levels(device, image, **options) - expected).max() <= 1
    assert Preprocess(**options).place(source[::-1], (56, 56)) == (-corner[0], -corner[1], *resized)


@pytest.mark.parametrize(
    "source, place", [((45, 100), (0, 11, 40, 18)), ((100, 33), (13, 0, 13, 40))]
)
def test_letterbox_centres_the_image_on_the_fill(device, rng, source, place):
    image = noise(rng, *source, 3)
    expected = Image.new("RGB", (40, 40), (114, 114, 114))
    expected.paste(Image.fromarray(image).resize(place[2:], Image.Resampling.BILINEAR), place[:2])
    options = {"size": (40, 40), "resize": "letterbox", "fill": 114}
    assert np.abs(levels(device, image, **options) - np.asarray(expected)).max() <= 1
    assert Preprocess(**options).place(source[::-1], (40, 40)) == place


def test_corner_puts_the_image_at_the_top_left(device, rng):
    image = noise(rng, 47, 100, 3)
    expected = Image.new("RGB", (40, 40), (114, 114, 114))
    expected.paste(Image.fromarray(image).resize((40, 18), Image.Resampling.BILINEAR))
    actual = levels(device, image, size=(40, 40), resize="corner", fill=114)
    assert np.abs(actual - np.asarray(expected)).max() <= ONE_LEVEL


def test_normalisation_follows_the_models_channel_order(device, rng):
    image = noise(rng, 5, 7, 3)
    mean, std = (0.1, 0.5, 0.9), (0.2, 0.3, 0.4)
    options = Preprocess(mean=mean, std=std, model_order="bgr")
    actual = np.asarray(device.session(identity([1, 5, 7, 3])).preprocess(image, options))
    np.testing.assert_allclose(actual[0], (image[..., ::-1] / 255 - mean) / std, atol=2e-6)


def test_every_pixel_format_gives_the_same_colours(device, rng):
    rgba = noise(rng, 6, 9, 4)
    rgb, grey = rgba[..., :3], rgba[..., 0]
    for image, order in [(rgba, "rgb"), (rgb[..., ::-1], "bgr"), (rgba[..., [2, 1, 0, 3]], "bgr")]:
        np.testing.assert_allclose(levels(device, image, pixels=order), rgb, atol=1e-4)
    np.testing.assert_allclose(levels(device, grey), np.dstack([grey] * 3), atol=1e-4)


def test_a_grey_model_gets_luma(device, rng):
    image = noise(rng, 6, 9, 3)
    batch = device.session(identity([1, 1, 6, 9], np.uint8)).preprocess(image)
    expected = np.asarray(Image.fromarray(image).convert("L"), int)
    assert np.abs(np.asarray(batch)[0, 0] - expected).max() <= 1


@pytest.mark.seeds(40)
def test_random_settings_match_the_reference(device, rng):
    source, (width, height) = random_sizes(rng)
    channels = int(rng.choice([1, 3]))
    shape = [channels, height + 3, width + 3]
    dtype, tolerance = [(np.float32, 1e-5), (np.float16, 2e-3), (np.uint8, 1)][rng.integers(3)]
    model = identity(["n", *np.roll(shape, -rng.integers(2)).tolist()], dtype)
    options = Preprocess(
        resize=str(rng.choice(["stretch", "crop", "letterbox", "corner"])),
        antialias=bool(rng.integers(2)),
        crop_fraction=rng.uniform(0.3, 1),
        fill=rng.uniform(0, 255),
        mean=rng.uniform(0, 1, 3),
        std=rng.uniform(0.5, 1, 3),
    )
    frame = noise(rng, source[0] + 2, source[1] + 5, rng.choice([1, 3, 4]))
    images = [frame[1:-1, 2:-3], noise(rng, 9, 4)]  # the first has gaps between its rows
    actual = np.asarray(device.session(model).preprocess(images, options))
    expected = REFERENCE.session(model).preprocess([image.copy() for image in images], options)
    assert (actual.shape, actual.dtype) == (expected.shape, dtype)
    np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=tolerance)


def test_a_session_takes_images_and_answers_where_they_came_from(device, rng):
    session = device.session(identity(["n", 3, 4, 6]), preprocess=Preprocess())
    images = noise(rng, 2, 4, 6, 3)
    (result,) = session.run(None, {"x": images})
    assert isinstance(result, np.ndarray)
    np.testing.assert_allclose(result, images.transpose(0, 3, 1, 2) / 255, atol=1e-6)
    np.testing.assert_array_equal(session.run(None, {"x": iter(images)})[0], result)
    (resident,) = session.run(None, {"x": session.to_device(images)})
    assert isinstance(resident, convolt.DeviceArray) == device.is_gpu
    np.testing.assert_array_equal(np.asarray(resident), result)


def test_pillow_images_paths_and_bytes_are_decoded_upright(rng, tmp_path):
    session = REFERENCE.session(OPEN)
    grey = noise(rng, 5, 8)
    turned, exif, deep = io.BytesIO(), Image.Exif(), tmp_path / "deep.png"
    exif[0x112] = 6
    Image.fromarray(np.rot90(grey)).save(turned, "PNG", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(deep)
    palette = Image.fromarray(255 - grey).convert("P")
    palette.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    batch = session.preprocess(
        [turned.getvalue(), bytearray(deep.read_bytes()), deep, str(deep), palette]
    )
    np.testing.assert_allclose(batch, np.broadcast_to(grey / 255, (5, 3, 5, 8)), atol=1e-6)


def test_a_pillow_image_is_taken_as_it_stands(rng):
    content, exif = io.BytesIO(), Image.Exif()
    exif[0x112] = 6
    Image.fromarray(noise(rng, 50, 120, 3)).save(content, "JPEG", exif=exif)
    photo = Image.open(content)
    for image in (photo, photo.crop((0, 0, 100, 40)), photo.transpose(Image.Transpose.ROTATE_270)):
        np.testing.assert_allclose(levels(REFERENCE, image), np.asarray(image), atol=1e-4)


@pytest.mark.parametrize("white", [255, 1023, 65535])
def test_deep_images_are_scaled_by_their_range(rng, white):
    grey = noise(rng, 5, 8)
    samples = np.rint(grey * (white / 255)).astype(">u2" if white > 255 else "u1")
    content = f"P5\n8 5\n{white}\n".encode() + samples.tobytes()
    for image in (content, Image.open(io.BytesIO(content))):
        np.testing.assert_allclose(levels(REFERENCE, image)[..., 0], grey, atol=1e-4)


def test_formats_that_only_pillow_reads_are_upright_or_refused(rng):
    if not features.check("avif"):
        pytest.skip("this Pillow has no AVIF")
    content, exif = io.BytesIO(), Image.Exif()
    exif[0x112] = 6
    Image.fromarray(noise(rng, 16, 24, 3)).save(content, "AVIF", exif=exif)
    assert levels(REFERENCE, content.getvalue()).shape == (24, 16, 3)
    with pytest.raises(convolt.Error, match="cannot read the image"):
        levels(REFERENCE, content.getvalue()[:-100])


@pytest.mark.parametrize(
    "shape, images, options, cause",
    [
        ([1, 3, 4, 4], np.zeros((4, 4, 3), np.float32), {}, "uint8 pixels, not float32"),
        ([1, 3, 4, 4], np.zeros((4, 4, 3), np.uint16), {}, "uint8 pixels, not uint16"),
        ([1, 3, 4, 4], Image.new("F", (4, 4), 0.5), {}, "mode 'F' is not known"),
        ([1, 3, 4, 4], Image.new("I", (4, 4), 999), {}, "mode 'I' is not known"),
        ([1, 3, 4, 4], np.zeros((4, 4), np.uint8), {"pixels": "nv12"}, r"\[H \* 3 / 2, W\]"),
        ([1, 3, 4, 4], np.zeros((3, 8, 8), np.uint8), {}, r"not \(3, 8, 8\)"),
        ([1, 3, 4, 4], np.zeros((0, 8, 3), np.uint8), {}, "8x0 pixels"),
        ([1, 3, 4, 4], np.zeros((1, 70000), np.uint8), {}, "from 1 to 65535"),
        ([1, 3, 4, 4], [], {}, "no images"),
        ([1, 3, 4, 4], b"not an image", {}, "cannot read the image"),
        ([1, 3, 4, 4], np.zeros((4, 4), np.uint8), {"size": (5, 4)}, "width is fixed at 4"),
        ([1, 8, 4, 4], np.zeros((4, 4), np.uint8), {}, "cannot take an image"),
        (["n", 3, "h", "w"], [np.zeros((n, 4), np.uint8) for n in (2, 3)], {}, "sizes differ"),
    ],
)
def test_bad_images_are_refused_with_the_cause(shape, images, options, cause):
    with pytest.raises(convolt.Error, match=cause):
        REFERENCE.session(identity(shape)).preprocess(images, Preprocess(**options))


@pytest.mark.parametrize(
    "options",
    [
        {"std": 0},
        {"mean": (1, 2)},
        {"fill": 300},
        {"crop_fraction": 2},
        {"resize": "fit"},
        {"mean": np.nan},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(convolt.Error):
        Preprocess(**options)
