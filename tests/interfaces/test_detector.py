"""Each family's boxes, through Python and the command."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from PIL import Image

import convolt

from .common import command, json_lines, noise, y4m
from .detectors import (
    CLASSES,
    NAMES,
    ULTRALYTICS,
    corners_of,
    overlap,
    planted,
    random_candidates,
    rows_of,
    survivors,
)

CELLS = np.array([(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(64 // s, 64 // s)])
SQUARE = np.zeros((64, 64, 3), np.uint8)
LETTERBOX, CORNER, STRETCH = (0, 16, 64, 32), (0, 0, 64, 32), (0, 0, 64, 64)


def detector(device, model, **options):
    return convolt.Detector(model, device.name, device.precision, **options)


def forms(boxes, scores):
    """For each: the family, the outputs, the usual overlap, and where a 2:1 image lies."""
    halves = np.full((len(boxes), 1), 0.5, np.float32)
    best, classes = scores.max(1, keepdims=True), scores.argmax(1, keepdims=True)
    offsets = [boxes[:, :2] / CELLS[:, 2:] - CELLS[:, :2], np.log(boxes[:, 2:] / CELLS[:, 2:])]
    with_nothing = np.log(np.hstack([scores, 1 - scores.sum(1, keepdims=True)]))

    def one(*columns):
        return np.hstack(columns, dtype=np.float32)

    lists = {"labels": classes[:, 0], "boxes": corners_of(boxes), "scores": best[:, 0]}
    logits = np.log(scores / (1 - scores))
    return {
        "objectness": ("yolov5", {"y": one(boxes, halves, 2 * scores)}, 0.45, LETTERBOX),
        "columns": ("yolo11", {"y": one(boxes, scores).T}, 0.7, LETTERBOX),
        "end to end": ("yolov8", {"y": one(corners_of(boxes), best, classes)}, 1, LETTERBOX),
        "grid": ("yolox", {"y": one(*offsets, halves, 2 * scores)}, 0.45, CORNER),
        "softmax": ("detr", {"logits": with_nothing, "pred_boxes": boxes / 64}, 1, STRETCH),
        "sigmoid": ("rtdetr", {"a": boxes / 64, "b": logits}, 1, STRETCH),
        "queries": ("rtdetr", {"y": one(boxes / 64, scores)}, 1, STRETCH),
        "lists": ("detr", lists, 1, STRETCH),
    }


@pytest.mark.parametrize("form", forms(*random_candidates(np.random.default_rng(0), len(CELLS))))
def test_each_form_gives_boxes_in_the_image_s_pixels(device, rng, form):
    candidates = random_candidates(rng, len(CELLS))
    family, outputs, max_overlap, (x, y, width, height) = forms(*candidates)[form]
    model = planted(outputs, sizes_input=form == "lists")
    expected = survivors(*candidates, max_overlap)
    size = [200, 100] * 2
    expected[:, :4] = ((expected[:, :4] - [x, y] * 2) / ([width, height] * 2) * size).clip(0, size)
    found = detector(device, model, family=family)(noise(rng, 100, 200, 3))
    np.testing.assert_allclose(rows_of(found), expected, rtol=0, atol=1e-3)
    assert {each.label for each in found} == {None}


@pytest.mark.parametrize("count, most", [(1, 300), (255, 300), (700, 7), (3500, 60), (900, 900)])
def test_suppression_is_greedy_and_exact(device, rng, count, most):
    boxes, scores = random_candidates(rng, count)
    scores = (scores.round(2) + 0.1 * (count == 1)).astype(np.float32)  # so that many are equal
    model = planted({"y": np.hstack([boxes, scores]).T}, metadata=ULTRALYTICS)
    found = detector(device, model, min_score=0.085, max_overlap=0.3, max_detections=most)(SQUARE)
    expected = survivors(boxes, scores, 0.3, 0.085, most)
    expected[:, :4] = expected[:, :4].clip(0, 64)
    np.testing.assert_allclose(rows_of(found), expected, rtol=0, atol=1e-4)
    assert [each.label for each in found] == [NAMES[each.class_index] for each in found]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("form", ["objectness", "columns", "end to end"])
def test_the_weights_of_masks_are_not_taken_for_classes(rng, form, named):
    family, outputs, *_ = forms(*random_candidates(rng, len(CELLS)))[form]
    margins = [(0, 3), (0, 0)] if form == "columns" else [(0, 0), (0, 3)]
    masked = np.pad(outputs["y"], margins, constant_values=7)
    metadata = {"names": ULTRALYTICS["names"]} if named else {}
    segmenter = planted({"y": masked, "p": np.ones((3, 4, 4), np.float32)}, metadata=metadata)
    expected = convolt.Detector(planted(outputs), "cpu", family=family, labels=NAMES)(SQUARE)
    assert convolt.Detector(segmenter, "cpu", family=family, labels=NAMES)(SQUARE) == expected != []


def test_limits_of_zero_are_not_the_defaults(rng, tmp_path):
    boxes, scores = random_candidates(rng, 30)
    model = tmp_path / "model.onnx"
    model.write_bytes(planted({"y": np.hstack([boxes, scores / 4]).T}, metadata=ULTRALYTICS))
    np.save(tmp_path / "image.npy", SQUARE)
    expected = survivors(boxes, scores / 4, 0, 0)[:, 4]
    found = convolt.Detector(model, "cpu", min_score=0, max_overlap=0)(SQUARE)
    np.testing.assert_allclose([each.score for each in found], expected, 1e-6)
    flags = ["--min-score=0", "--max-overlap=0", "--device=cpu", "--json"]
    (line,) = json_lines(command("detect", model, tmp_path / "image.npy", *flags).stdout)
    assert len(line["detections"]) == len(expected)


def test_an_end_to_end_output_of_no_declared_shape_is_known_by_its_parts(rng):
    """MNN's files declare none."""
    boxes, scores = random_candidates(rng, 30)
    parts = [corners_of(boxes), scores.max(1, keepdims=True), np.ones([30, 1], np.float32)]
    model = onnx.load_from_string(planted(dict(zip("abc", parts, strict=True))))
    model.graph.node.append(onnx.helper.make_node("Concat", list("abc"), ["y"], axis=-1))
    del model.graph.output[:]
    model.graph.output.append(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    found, expected = (
        convolt.Detector(file, "cpu", family="yolo26")(SQUARE)
        for file in (model.SerializeToString(), planted({"y": np.hstack(parts)}))
    )
    assert found == expected != []


def test_labels_by_number_open_files_and_iterators(rng, tmp_path):
    by_number = {str(index): NAMES[index] for index in reversed(range(CLASSES))}
    finder = convolt.Detector(scaled_by_red(rng), "cpu", labels=by_number)
    assert finder.labels == NAMES
    lines = (f"{name}\n" for name in NAMES)
    assert convolt.Detector(scaled_by_red(rng), "cpu", labels=lines).labels == NAMES
    Image.new("RGB", (64, 64), "red").save(path := tmp_path / "red.png")
    with path.open("rb") as file:
        assert [finder(file)] == finder.batch(tmp_path.glob("*.png")) == [finder(path)] != [[]]


def test_a_bad_image_is_told_from_a_missing_file(rng, tmp_path):
    finder = convolt.Detector(scaled_by_red(rng), "cpu")
    with pytest.raises(convolt.InvalidArgument, match="JPEG"):
        finder(b"\xff\xd8\xff" + bytes(64))
    with pytest.raises(convolt.FileError, match="No such file"):
        finder(tmp_path / "absent.jpg")


def scaled_by_red(rng, **options):
    boxes, scores = random_candidates(rng, 30)
    return planted({"Y": np.hstack([boxes, 2 * scores]).T}, metadata=ULTRALYTICS, **options)


@pytest.mark.parametrize("rows", ["n", 1, 4])
def test_each_image_of_a_batch_gets_its_own_boxes(device, rng, rows):
    finder = detector(device, scaled_by_red(rng, rows=rows))
    images = [np.full((40 + red, 100, 3), red, np.uint8) for red in (0, 255, 200, 0, 150, 230, 99)]
    alone = [finder(image) for image in images]
    assert alone[0] == [] and len(alone[1]) > len(alone[-1]) > 0
    assert finder.batch(images) == alone and finder.batch([]) == []
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(finder, images)) == alone


def test_frames_on_the_device_and_pickling(device, rng):
    model = scaled_by_red(rng)
    finder = detector(device, model, pixels="nv12")
    frame = np.vstack([np.full((48, 64), 235, np.uint8), np.full((24, 64), 128, np.uint8)])
    expected = detector(device, model)(np.full((48, 64, 3), 255, np.uint8))
    assert expected and finder(device.session(model).to_device(frame)) == expected
    assert pickle.loads(pickle.dumps(finder))(frame) == expected


def test_exports_that_decode_or_choose_for_themselves_are_recognised():
    decoded = onnx.load_from_string(planted({"y": np.log(np.float32([[30, 20, 8, 4, 1, 0.5]]))}))
    decoded.graph.node.append(onnx.helper.make_node("Exp", ["y"], ["decoded"]))
    decoded.graph.output[0].name = "decoded"
    metadata = ULTRALYTICS | {"head": "RTDETRDecoder"}
    chosen = planted({"y": np.float32([[30, 20, 8, 4, 32, 0]]) / 64}, metadata=metadata)
    for model, family in [(decoded.SerializeToString(), "yolox"), (chosen, None)]:
        found = convolt.Detector(model, "cpu", family=family)(SQUARE)
        np.testing.assert_allclose(rows_of(found), [[26, 18, 34, 22, 0.5, 0]], atol=1e-4)


def test_an_open_size_is_the_export_s_less_spare_border(rng):
    whole = np.float32([[0, 0, 96, 64, 0.9, 0]])
    metadata = ULTRALYTICS | {"imgsz": "[96, 96]", "stride": "32", "end2end": "True"}
    model = planted({"y": whole}, side=["h", "w"], metadata=metadata)
    image = noise(rng, 200, 300, 3)
    assert convolt.Detector(model, "cpu")(image)[0].box == (0, 0, 300, 200)
    assert convolt.Detector(model, "cpu", size=(192, 128))(image)[0].box == (0, 0, 150, 100)


@pytest.mark.parametrize(
    "names, labels",
    [
        ('{"0": "a", "1": "\\u00e9\\\\"}', ["a", "é\\"]),
        (repr(["\U000e0001", "\xa0\n"]), ["\U000e0001", "\xa0\n"]),
        ("{1: 'a', 0: 'b'}", []),
        ("{0: 'a', 1: 'b", []),
        ("['a', 'b\\", []),
    ],
)
def test_names_are_read_or_left_out(names, labels):
    model = planted({"y": np.ones((6, 84), np.float32)}, metadata={"names": names})
    assert convolt.Detector(model, "cpu", family="yolov8").labels == labels


@pytest.mark.parametrize(
    "shape, metadata, options, cause",
    [
        ((9, 84), {}, {}, "give its family"),
        ((9, 84), {"names": ULTRALYTICS["names"], "stride": "32"}, {}, "give its family"),
        ((9, 84), {}, {"family": "ssd"}, "unknown family 'ssd'"),
        ((9, 84), {}, {"family": "yolov5"}, "1x9x84 does not fit the family"),
        ((252, 10), {}, {"family": "yolov8"}, "1x252x10 does not fit the family"),
        ((252, 10), {}, {"family": "yolox"}, "252 boxes are not one for each cell"),
        ((10,), {}, {"family": "detr"}, "1x10 does not fit the family"),
        ((10, 84), ULTRALYTICS, {}, "names 5 classes, but as yolov8 its output has 6"),
        ((10, 84), ULTRALYTICS | {"task": "obb"}, {}, "task is 'obb'"),
        ((9, 84), ULTRALYTICS, {"labels": ["a"]}, "1 labels for 5 classes"),
        ((9, 84), ULTRALYTICS, {"labels": "a.txt"}, "the names themselves"),
        ((9, 84), ULTRALYTICS, {"labels": dict(enumerate(NAMES, 1))}, "no name for class 0"),
        ((9, 84), ULTRALYTICS, {"max_detections": 0}, "above zero"),
        ((9, 84), ULTRALYTICS, {"size": 64}, r"must be \(width, height\)"),
        ((9, 84), ULTRALYTICS, {"max_overlap": 2}, "from 0 to 1"),
        ((9, 84), ULTRALYTICS, {"size": (32, 32)}, "width is fixed at 64"),
    ],
)
def test_mistakes_name_the_cause(shape, metadata, options, cause):
    model = planted({"y": np.ones(shape, np.float32)}, metadata=metadata)
    with pytest.raises(convolt.Error, match=cause):
        convolt.Detector(model, "cpu", **options)(SQUARE)


@pytest.mark.parametrize(
    "form, family, cause",
    [
        ("grid", "yolov5", "not in pixels"),
        ("queries", "yolov5", "not in pixels"),
        ("objectness", "rtdetr", "not fractions"),
        ("columns", "rtdetr", "a score of"),
        ("softmax", "rtdetr", "no object"),
    ],
)
def test_a_wrong_family_whose_shapes_fit_is_refused(rng, form, family, cause):
    outputs = forms(*random_candidates(rng, len(CELLS)))[form][1]
    if form == "grid":  # a trained model's boxes are near their cells
        outputs["y"][:, :2] = rng.uniform(-1, 2, (len(CELLS), 2))
    if form == "softmax":
        outputs["logits"] += 10
    with pytest.raises(convolt.InvalidArgument, match=f"family {family}: .*{cause}"):
        convolt.Detector(planted(outputs), "cpu", family=family, min_score=0.001)(SQUARE)


@pytest.mark.parametrize("name, family", [("yolox_nano", "yolox"), ("deimv2_atto", "detr")])
def test_trained_models_find_the_cat_and_the_person(device, test_data, name, family):
    if device.emulated or device.name == "reference":
        pytest.skip("the model is too large for this device")
    finder = detector(device, test_data / "models" / f"{name}.onnx", family=family)
    cat, person = finder.batch(
        [test_data / "photos" / f"{n}.png" for n in ("chelsea", "astronaut")]
    )
    assert cat[0].class_index == 15 and overlap(cat[0].box, (0, 0, 451, 300)) > 0.85
    assert person[0].class_index == 0 and overlap(person[0].box, (10, 15, 365, 512)) > 0.85


@pytest.fixture
def folder(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(scaled_by_red(rng))
    (tmp_path / "in" / "deep").mkdir(parents=True)
    for name, red in {"a.jpg": 255, "b.png": 0, "deep/c.png": 200}.items():
        Image.new("RGB", (300, 200), (red, 90, 0)).save(tmp_path / "in" / name)
    return tmp_path


def test_the_command_agrees_with_python(device, folder):
    (folder / "in" / "bad.jpg").write_text("words")
    flags = [
        "--device",
        device.name,
        "--precision",
        device.precision,
        "--min-score=0.4",
        "--scale=1/250",
    ]
    lines = json_lines(command("detect", "model.onnx", "in", "--json", *flags, status=1).stdout)
    assert [line["input"] for line in lines if "error" in line] == ["in/bad.jpg"]
    finder = detector(device, "model.onnx", min_score=0.4, scale=1 / 250)
    for line in (line for line in lines if "error" not in line):
        assert line["detections"] == [
            {
                "class": found.class_index,
                "label": found.label,
                "score": round(found.score, 6),
                "box": [round(side, 2) for side in found.box],
            }
            for found in finder(line["input"])
        ]
    assert len(lines) == 4 and lines[0]["detections"]


def test_labels_stay_text_and_must_fit(folder):
    printed = command("detect", "model.onnx", "in").stdout
    assert "\\x1b" in printed and "猫" in printed and printed.replace("\n", "").isprintable()
    (folder / "names.txt").write_text("mine\n" * CLASSES)
    assert "mine" in command("detect", "model.onnx", "in", "--labels=names.txt").stdout
    (folder / "names.txt").write_text("mine\n")
    failed = command("detect", "model.onnx", "in", "--labels=names.txt", status=1)
    assert "has 1 labels, but the model has 5 classes" in failed.stderr


def test_boxes_and_names_are_drawn(folder):
    np.save("in/d.npy", np.zeros((8, 8), np.uint8))
    words = ["detect", "model.onnx", "in", "--max-detections=1", "--json"]
    lines = {line["file"]: line for line in json_lines(command(*words, "--draw=out").stdout)}
    assert list(lines) == ["out/a.jpg", "out/b.png", "out/d.npy.png", "out/deep/c.png"]
    assert Image.open("out/a.jpg").format == "JPEG"
    np.testing.assert_array_equal(Image.open("out/b.png"), Image.open("in/b.png"))
    drawn = np.asarray(Image.open("out/deep/c.png"))
    changed = (drawn != (200, 90, 0)).any(2)
    left, top, right, bottom = map(int, lines["out/deep/c.png"]["detections"][0]["box"])
    assert changed[top:bottom, left].all() and changed[bottom - 1, left:right].all()
    assert not changed[bottom - 4, left + 4] and (drawn == 0).all(2).sum() > 40  # the text is black

    before = (folder / "in" / "a.jpg").read_bytes()
    assert (
        "would replace in/a.jpg" in command(*words[:2], "in/a.jpg", "--draw=./in", status=1).stderr
    )
    assert (folder / "in" / "a.jpg").read_bytes() == before


def test_video_through_the_command(folder):
    grey = np.full((25, 33), 128, np.uint8)
    video = y4m([(np.full((50, 66), level, np.uint8), grey, grey) for level in (16, 235)])
    done = command("detect", "model.onnx", "-", "--json", "--draw=out", input=video, encoding=None)
    dark, light = json_lines(done.stdout.decode())
    assert (dark["frame"], dark["detections"], light["frame"]) == (0, [], 1) and light["detections"]
    assert sorted(os.listdir("out")) == ["000000.jpg", "000001.jpg"]
    assert np.asarray(Image.open("out/000000.jpg")).max() == 0
    (folder / "clip.mp4").write_bytes(b"\0\0\0\x20ftypisom" + bytes(64))
    assert "yuv4mpegpipe" in command("detect", "model.onnx", "clip.mp4", status=1).stderr
