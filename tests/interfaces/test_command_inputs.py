"""The command and Python read a file alike however it was saved, and refuse a damaged one."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import convolt

from .common import DEMO, command, identity, json_lines, noise


@pytest.fixture
def feed(tmp_path):
    """Gives a file's content to a model that returns its input."""

    def run(content, *flags, shape=("n", 3, "h", "w"), dtype=np.float32, status=0):
        (tmp_path / "model.onnx").write_bytes(identity(shape, dtype))
        (tmp_path / "input.jpg").write_bytes(content)  # the extension is not to be believed
        words = ["model.onnx", "input.jpg", "-o", "out", "--device=cpu", *flags]
        done = command("run", *words, cwd=tmp_path, status=None)
        if "built without" in done.stderr:
            pytest.skip(done.stderr)
        assert done.returncode == status, done.stderr
        return done.stderr if status else np.load(tmp_path / "out" / "y.npy")

    return run


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def npy(array, version=None):
    content = io.BytesIO()
    np.lib.format.write_array(content, array, version)
    return content.getvalue()


def png(width, height, depth, colour_type, rows, interlaced=False):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    bodies = [b"IHDR" + header, b"gAMA" + struct.pack(">I", 100000), b"IDAT" + data, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies))


def read_in_python(content, **options):
    session = convolt.InferenceSession(identity(["n", 3, "h", "w"]), "cpu")
    return session.preprocess(content, convolt.Preprocess(scale=1, **options))


def assert_pixels(feed, content, expected, tolerance=1e-3):
    actual = feed(content, "--scale=1")
    np.testing.assert_array_equal(actual, read_in_python(content))
    np.testing.assert_allclose(actual[0].transpose(1, 2, 0), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "kind, mode, options",
    [
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("PNG", "P", {"transparency": 3}),
        *[("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")],
        ("JPEG", "RGB", {"progressive": True}),
        *[
            ("WEBP", mode, {"lossless": lossless})
            for mode in ("RGB", "RGBA")
            for lossless in (0, 1)
        ],
        ("WEBP", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (34, 21))]}),
        *[("TIFF", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")],
        *[("TIFF", "RGB", {"compression": name}) for name in ("tiff_lzw", "jpeg", "packbits")],
        ("TIFF", "RGB", {"big_tiff": True}),
        *[("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")],
    ],
)
def test_images_decode_as_pillow_decodes_them(feed, rng, kind, mode, options):
    image = Image.fromarray(noise(rng, 21, 34, 4), "CMYK" if mode == "CMYK" else "RGBA")
    content = saved((image.convert("RGB") if mode == "P" else image).convert(mode), kind, **options)
    assert_pixels(
        feed,
        content,
        Image.open(io.BytesIO(content)).convert("RGBA").convert("RGB"),
        1.001
        if "JPEG" in (kind, options.get("compression", "").upper()) or mode == "CMYK"
        else 1e-3,
    )


def test_sixteen_bit_and_interlaced_png(feed, rng):
    pixels = noise(rng, 9, 11, 3)
    assert_pixels(feed, png(11, 9, 16, 2, (pixels * np.uint16(257)).astype(">u2")), pixels)
    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    rows = [row for y, down, x, across in passes for row in pixels[y::down, x::across]]
    assert_pixels(feed, png(11, 9, 8, 2, rows, interlaced=True), pixels)


@pytest.mark.parametrize(
    "kind, byte_order", [("JPEG", ">"), ("PNG", "<"), ("WEBP", ">"), ("TIFF", "<")]
)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(feed, rng, kind, byte_order, orientation):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({0x10F: "maker", 0x112: orientation})
    content = saved(Image.fromarray(noise(rng, 70, 90, 3)), kind, exif=exif)
    assert_pixels(feed, content, ImageOps.exif_transpose(Image.open(io.BytesIO(content))), 1.001)


def orientation_elsewhere():
    """Options that save an orientation of 6 in each of its less usual places."""
    exif, upright = Image.Exif(), Image.Exif()
    exif[0x112], upright[0x10F] = 6, "maker"
    attribute = '<rdf:Description tiff:Orientation="6"/>'
    element = "<tiff:Orientation>6</tiff:Orientation>"
    profile, xmp = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    digits = exif.tobytes().hex()
    profile.add_text(
        "Raw profile type exif", f"\nexif\n 32\n{digits[:8]}\n{digits[8:]}\n", zip=True
    )
    xmp.add_itxt("XML:com.adobe.xmp", element)
    return [
        ("JPEG", {"xmp": attribute.encode()}),
        ("JPEG", {"xmp": element.encode(), "exif": upright}),
        ("JPEG", {"xmp": attribute.replace("6", "3").encode(), "exif": exif}),
        ("WEBP", {"xmp": attribute.encode()}),
        ("PNG", {"pnginfo": profile}),
        ("PNG", {"pnginfo": xmp}),
    ]


@pytest.mark.parametrize("kind, options", orientation_elsewhere())
def test_orientation_is_found_in_xmp_and_text_chunks(feed, rng, kind, options):
    content = saved(Image.fromarray(noise(rng, 16, 24, 3)), kind, **options)
    assert_pixels(feed, content, np.rot90(Image.open(io.BytesIO(content)), -1), 1.001)


def test_cmyk_needs_no_adobe_marker(feed):
    content = saved(Image.new("RGB", (8, 8), (200, 120, 40)).convert("CMYK"), "JPEG", quality=100)
    assert b"Adobe" in content
    assert_pixels(feed, content.replace(b"Adobe", b"Other"), np.full((8, 8, 3), (200, 120, 40)), 1)


def tiled_tiff(grey):
    """Of 16-bit samples, in tiles of 16x16. It has two or more."""
    rows, columns = (-(-side // 16) for side in grey.shape)
    whole = np.zeros((rows * 16, columns * 16), "<u2")
    whole[: len(grey), : grey.shape[1]] = grey
    tiles, count = whole.reshape(rows, 16, columns, 16).swapaxes(1, 2).tobytes(), rows * columns
    lists = np.array([8 + 8 * count + 512 * np.arange(count), [512] * count], "<u4").tobytes()
    tags = [(256, 1, grey.shape[1]), (257, 1, len(grey)), (258, 1, 16), (262, 1, 1), (322, 1, 16)]
    tags += [(323, 1, 16), (324, count, 8), (325, count, 8 + 4 * count)]
    directory = b"".join(struct.pack("<HHII", tag, 4, *rest) for tag, *rest in tags)
    start = struct.pack("<4sI", b"II*\0", 8 + len(lists + tiles))
    return start + lists + tiles + struct.pack("<H", len(tags)) + directory + bytes(4)


def test_sixteen_bit_tiff_in_strips_and_tiles(feed, rng):
    grey = noise(rng, 21, 37)
    deep = grey * np.uint16(257)
    for content in (saved(Image.fromarray(deep), "TIFF"), tiled_tiff(deep)):
        assert_pixels(feed, content, np.dstack([grey] * 3))


def test_two_hundred_megapixels_are_read(feed):
    content = saved(Image.new("L", (16320, 12240), 90), "JPEG")
    actual = feed(content, "--scale=1", "--size=2x2", "--no-antialias")
    np.testing.assert_array_equal(actual, read_in_python(content, size=(2, 2), antialias=False))
    assert actual.round().max() == 90


def test_image_flags_match_python(feed, rng):
    pixels = noise(rng, 30, 50, 3)
    flags = "--resize letterbox --size 20x16 --fill 114 --no-antialias --bgr --pixels bgr"
    actual = feed(npy(pixels), *flags.split(), "--scale=1/128", "--mean=1,0.5,0", "--std=2")
    options = convolt.Preprocess(
        resize="letterbox",
        size=(20, 16),
        fill=114,
        antialias=False,
        model_order="bgr",
        pixels="bgr",
        scale=1 / 128,
        mean=(1, 0.5, 0),
        std=2,
    )
    session = convolt.InferenceSession(identity(["n", 3, "h", "w"]), "cpu")
    np.testing.assert_array_equal(actual, session.preprocess(pixels, options))
    imagenet = feed(npy(pixels), "--imagenet")
    np.testing.assert_array_equal(imagenet, session.preprocess(pixels, convolt.IMAGENET))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["<f4", ">f4", ">f2", ">f8", ">i8", "<i4", "i1", "u1", "?", ">i2", "<u2", "<u4", ">u8"]
)
def test_npy_in_any_order(feed, rng, dtype, order):
    array = rng.integers(0, 3, (2, 3, 5)).astype(dtype, order=order)
    native = np.dtype(dtype).newbyteorder("=")
    actual = feed(npy(array), shape=array.shape, dtype=native)
    np.testing.assert_array_equal(actual, array.astype(native), strict=True)


@pytest.mark.parametrize("shape, version", [((), (1, 0)), ((3,), (2, 0)), ((0, 2), (3, 0))])
def test_npy_of_any_rank_and_version(feed, shape, version):
    array = np.full(shape, 7, np.float32)
    np.testing.assert_array_equal(feed(npy(array, version), shape=shape), array, strict=True)


PHOTO = Image.fromarray(noise(np.random.default_rng(0), 64, 64, 3))
ARRAY = npy(np.zeros((1, 3, 4, 4), np.float32))
BAD_IMAGES = {
    "Premature end": saved(PHOTO, "JPEG")[:-500],
    "PNG file: it is cut short": saved(PHOTO, "PNG")[:-500],
    "WebP file: it is damaged or cut short": saved(PHOTO, "WEBP")[:-500],
    "cannot decode the TIFF file": saved(PHOTO, "TIFF")[:-500],
    "BMP file: it is damaged or cut short": saved(PHOTO, "BMP")[:-5],
    "the image is 60000x60000": png(60000, 60000, 8, 2, []),
    "float32, whose range is not known": saved(PHOTO.convert("F"), "TIFF"),
    "int32, whose range is not known": saved(PHOTO.convert("I"), "TIFF"),
    "only a preview": saved(PHOTO, "TIFF", tiffinfo={254: 1}),
}
BAD_FILES = BAD_IMAGES | {
    "the file is empty": b"",
    "not a JPEG, PNG, WebP, TIFF or BMP file": b"some words",
    "GIF files are not read": saved(PHOTO, "GIF"),
    "uint8 pixels, as [H, W] or [H, W, C], not uint16 4x4x3": npy(np.zeros((4, 4, 3), np.uint16)),
    "compressed video (MP4": b"\0\0\0\x20ftypisom" + bytes(64),
    "cannot hold 1x3x4x4 float32": ARRAY[:-1],
    "cannot hold 4611686018427387904x4": ARRAY.replace(
        b"(1, 3, 4, 4), }" + b" " * 12, b"(4611686018427387904, 4), }"
    ),
    "header is damaged": ARRAY[:20],
    "type, <c8, is not": npy(np.zeros(2, np.complex64)),
    "float64, but the model takes float32": npy(np.zeros((1, 3, 4, 4))),
    "its shape is 3x4x4": npy(np.zeros((3, 4, 4), np.float32)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_files_are_refused_with_the_cause(feed, tmp_path, cause):
    message = feed(BAD_FILES[cause], status=1)
    assert cause in message and "input.jpg" in message
    assert not (tmp_path / "out").exists()
    if cause in BAD_IMAGES:
        with pytest.raises(convolt.Error, match=cause):
            read_in_python(BAD_IMAGES[cause])


def classify(labels, tmp_path, status=0):
    (tmp_path / "labels.txt").write_bytes(labels)
    words = [DEMO / "shapes.onnx", DEMO / "images" / "circle.png", "--device=cpu", "--json"]
    return command("run", *words, "--labels", tmp_path / "labels.txt", status=status)


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize(
    "between, end", [("\n", ""), ("\r\n", "\r\n\r\n"), ("\r", "\r"), (" \n", "\n")]
)
def test_labels_however_they_were_saved(tmp_path, start, between, end):
    names = ["círculo", "a cross", "b", "c", "d"]
    (result,) = json_lines(classify((start + between.join(names) + end).encode(), tmp_path).stdout)
    top = result["outputs"][0]["top"]
    assert top[0]["label"] == "círculo"
    assert [entry["label"] for entry in top] == [names[entry["index"]] for entry in top]


@pytest.mark.parametrize(
    "labels, cause",
    [
        (b"a\nb\nc\nd\ne\nf\n", "has 6 labels, but output 'probabilities' has 5 classes"),
        ("a\nb\nc\nd\ne".encode("utf-16"), "not UTF-8"),
        ("a\né\nc\nd\ne".encode("latin-1"), "line 2 is not UTF-8"),
        (b"\n", "no labels"),
    ],
)
def test_bad_labels_are_refused(tmp_path, labels, cause):
    assert cause in classify(labels, tmp_path, status=1).stderr
