"""The command's results, folders, help and reports."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

from support import Net

from .common import (
    BUILD,
    DEMO,
    SHAPES,
    command,
    difference,
    execute,
    identity,
    json_lines,
    small_model,
)

CLASSIFY = ["run", DEMO / "shapes.onnx", "--labels", DEMO / "labels.txt", "--top=1", "--json"]
AWKWARD = 'a"b\\c\n\x1b[31m\u202e/../é'


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on(device):
    return ["--device", device.name, "--precision", device.precision]


def write_model(content):
    with open("model.onnx", "wb") as file:
        file.write(content)
    return "model.onnx"


def labels_of(text):
    return {
        line["input"]: line.get("error") or line["outputs"][0]["top"][0]["label"]
        for line in json_lines(text)
    }


def test_the_demo_names_every_shape(device):
    answers = labels_of(command(*CLASSIFY, DEMO / "images", *on(device)).stdout)
    assert answers == {str(DEMO / "images" / f"{shape}.png"): shape for shape in SHAPES}


def test_a_folder_is_finished_despite_bad_files(tmp_path):
    photos = shutil.copytree(DEMO / "images", tmp_path / "photos")
    (photos / "deeper").mkdir()
    (photos / "star.png").rename(photos / "deeper" / "no extension")
    (photos / "damaged.png").write_bytes((photos / "circle.png").read_bytes()[:100])
    (photos / "gone.jpg").symlink_to("nowhere")
    (photos / "loop").symlink_to(".")
    (photos / "notes.txt").write_text("not an image")
    (photos / "._circle.png").write_text("a desktop's litter")
    done = command(*CLASSIFY, "photos/", "--batch=3", "-o", "out", status=1)
    assert list(labels_of(done.stdout).items()) == [
        ("photos/circle.png", "circle"),
        ("photos/cross.png", "cross"),
        ("photos/damaged.png", "cannot decode the PNG file: it is cut short"),
        ("photos/deeper/no extension", "star"),
        ("photos/gone.jpg", "No such file or directory"),
        ("photos/square.png", "square"),
        ("photos/triangle.png", "triangle"),
    ]
    assert "photos/damaged.png" in done.stderr and "2 of 7 files failed" in done.stderr
    assert np.load("out/deeper/no extension/probabilities.npy").argmax() == SHAPES.index("star")


@pytest.mark.parametrize("rows", ["n", 1, 4])
def test_each_file_gets_its_own_row(rows):
    os.mkdir("in")
    for i in range(11):
        np.save(f"in/{i:02}.npy", np.full((1, 2), i, np.float32))
    lines = json_lines(command("run", write_model(identity([rows, 2])), "in", "--json").stdout)
    assert [line["outputs"][0]["values"] for line in lines] == [[i, i] for i in range(11)]


@pytest.mark.parametrize("flags", [[], ["--batch=3"]])
def test_outputs_without_a_batch_axis_are_not_split(flags):
    node = helper.make_node("Transpose", ["x"], ["y"])
    model = write_model(small_model([node], {"x": ["n", 2]}, {"y": [2, "n"]}))
    files = [f"{i}.npy" for i in range(3 if flags else 2)]
    for i, name in enumerate(files):
        np.save(name, np.float32([[i, 10]]))
    lines = json_lines(command("run", model, *files, "--json", *flags).stdout)
    assert [line["outputs"][0]["values"] for line in lines] == [[i, 10] for i in range(len(files))]


def constant(name, value):
    return helper.make_node("Constant", [], [name], value_ints=value)


# Each keeps the count of rows, and the name of their axis, but not whose they are.
MIXERS = {
    "found": [
        helper.make_node("NonZero", ["x"], ["where"]),
        helper.make_node("Cast", ["where"], ["columns"], to=1),
        helper.make_node("Transpose", ["columns"], ["y"]),
    ],
    "shared": [helper.make_node("Softmax", ["x"], ["y"], axis=0)],
    "reversed": [
        constant("back", [-1]),
        constant("end", [-9]),
        constant("axes", [0]),
        helper.make_node("Slice", ["x", "back", "end", "axes", "back"], ["y"]),
    ],
}


@pytest.mark.parametrize("rows, flags", [("n", []), ("n", ["--batch=2"]), (2, [])])
@pytest.mark.parametrize("mixer", MIXERS)
def test_no_file_gets_the_results_of_another(mixer, rows, flags):
    model = write_model(small_model(MIXERS[mixer], {"x": [rows, 2]}, {"y": [rows, 2]}))
    np.save("none.npy", np.float32([[0, 0]]))
    np.save("two.npy", np.float32([[3, 4]]))
    together = command("run", model, "none.npy", "two.npy", "--json", *flags).stdout
    alone = [command("run", model, name, "--json").stdout for name in ("none.npy", "two.npy")]
    assert together == "".join(alone)
    if mixer == "found":
        assert json_lines(together)[0]["outputs"][0]["values"] == []


def test_memory_does_not_grow_with_the_number_of_large_photos():
    node = helper.make_node("GlobalAveragePool", ["x"], ["y"])
    model = write_model(small_model([node], {"x": ["n", 3, "h", "w"]}, {"y": ["n", 3, 1, 1]}))
    Image.new("L", (4000, 3000)).save("a.jpg")
    words = [BUILD / "convolt", "run", model, *["a.jpg"] * 10, "--device=cpu", "--threads=10"]
    # A process's peak starts from its parent's, so a small one stands between.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    *results, kilobytes = execute(sys.executable, "-c", script, *words).stdout.splitlines()
    assert results.count("a.jpg") == 10 and int(kilobytes) < 1_200_000


def test_a_size_that_the_model_s_strides_do_not_divide_is_named():
    nodes = [
        helper.make_node("MaxPool", ["x"], ["half"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Constant", [], ["twice"], value_floats=[1.0, 1.0, 2.0, 2.0]),
        helper.make_node("Resize", ["half", "", "twice"], ["whole"]),
        helper.make_node("Concat", ["x", "whole"], ["y"], axis=1),
    ]
    model = write_model(small_model(nodes, {"x": ["n", 3, "h", "w"]}, {"y": None}))
    Image.new("RGB", (45, 30)).save("a.png")
    for name in ("run", "bench", "check"):
        message = command(name, model, "a.png", status=1).stderr
        assert "45x30" in message and "--size" in message
    command("run", model, "a.png", "--size=32x32")


def test_inputs_go_by_name_or_in_order():
    model = write_model(difference([1]))
    np.save("five.npy", np.float32([5]))
    np.save("k=2.npy", np.float32([2]))
    for words, expected in [
        (["five.npy", "k=2.npy"], [3]),
        (["k=2.npy", "a=five.npy"], [3]),
        (["b=five.npy", "a=k=2.npy"], [-3]),
        (["five.npy", "b=k=2.npy", "b=five.npy"], [3, 0]),
    ]:
        lines = json_lines(command("run", model, *words, "--json").stdout)
        assert [line["outputs"][0]["values"][0] for line in lines] == expected
    assert "no file was given for input 'b'" in command("run", model, "five.npy", status=1).stderr
    assert "no input 'c'; it has 'a', 'b'" in command("run", model, "c=five.npy", status=1).stderr


def test_json_holds_exact_values_and_no_nan():
    values = np.float32([0.1, 1e-40, 3e38, np.nan, -np.inf])
    np.save("x.npy", values)
    (line,) = json_lines(command("run", write_model(identity([5])), "x.npy", "--json").stdout)
    assert np.float32(line["outputs"][0]["values"][:3]).tolist() == values[:3].tolist()
    assert line["outputs"][0]["values"][3:] == [None, None]


@pytest.mark.parametrize(
    "element, values",
    [
        (TensorProto.BFLOAT16, [-1.5, 2.0**100]),
        (TensorProto.INT16, [-300, 7]),
        (TensorProto.UINT16, [65535, 7]),
        (TensorProto.UINT32, [2**32 - 1, 7]),
        (TensorProto.UINT64, [2**64 - 1, 7]),
        (TensorProto.INT4, [-8, 7]),
    ],
)
def test_outputs_of_every_type_are_printed_and_saved(element, values):
    value = helper.make_tensor("y", element, [2], values)
    output = helper.make_tensor_value_info("y", element, [2])
    graph = helper.make_graph(
        [helper.make_node("Constant", [], ["y"], value=value)], "", [], [output]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    (line,) = json_lines(command("run", write_model(model.SerializeToString()), "--json").stdout)
    command("run", "model.onnx", "-o", "out")
    assert line["outputs"][0]["values"] == np.load("out/y.npy").tolist() == values


def test_names_stay_text(tmp_path):
    names = [AWKWARD, "../up", "/root", "a/b", "a_b", "a%2Fb", ".", "x" * 300, "x" * 301]
    nodes = [helper.make_node("Relu", [AWKWARD + "in"], [name], name=AWKWARD) for name in names]
    model = write_model(small_model(nodes, {AWKWARD + "in": ["\x1b"]}, dict.fromkeys(names)))
    with open(b"\x1b\xff.npy", "wb") as file:
        np.save(file, np.float32([1]))
    run = ["run", model, b"\x1b\xff.npy", "-o", "deep/out"]

    (line,) = json_lines(command(*run, "--json").stdout)
    assert line["input"] == "\x1b\ufffd.npy"
    assert [output["name"] for output in line["outputs"]] == names
    written = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("deep/**/*.npy"))
    assert written == sorted(output["file"] for output in line["outputs"])
    assert {os.path.dirname(path) for path in written} == {"deep/out"}

    bench = ["bench", model, "--seconds=0", "--profile", "--trace=trace.json"]
    for words in (run, bench, ["info", model], ["check", model], ["run", model]):
        done = command(*words, status=int(words == ["run", model]))
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()
        assert (
            json_lines(command(*words, "--json", status=done.returncode).stdout) or done.returncode
        )
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert AWKWARD in [event["name"] for event in events]


def test_outputs_are_written_whole_or_not_at_all(tmp_path):
    nodes = [
        helper.make_node("Relu", ["x"], ["small"]),
        helper.make_node("Concat", ["x"] * 9, ["large"], axis=0),
    ]
    model = write_model(small_model(nodes, {"x": [1000]}, {"small": [1000], "large": [9000]}))
    np.save("x.npy", np.ones(1000, np.float32))
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "large.npy").write_text("earlier")

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000))

    done = command(
        "run", model, "x.npy", "-o", "out", "--device=cpu", preexec_fn=fill_disk, status=1
    )
    assert "cannot write out/large.npy" in done.stderr
    assert {p.name: p.read_text() for p in (tmp_path / "out").iterdir()} == {"large.npy": "earlier"}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_leaves_no_drafts(tmp_path, ending):
    np.save("x.npy", np.ones(1, np.float32))
    (tmp_path / "out").mkdir()
    os.mkfifo("out/more.npy")  # the command waits here, with the first output's draft written
    words = [BUILD / "convolt", "run", write_model(difference([1])), "x.npy", "x.npy", "-o", "out"]
    with subprocess.Popen(
        words, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)
    ) as process:
        while len(os.listdir("out")) < 2 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(ending)
    assert process.returncode == -ending and os.listdir("out") == ["more.npy"]


def test_results_never_overwrite_each_other():
    shutil.copy(DEMO / "images" / "star.png", ".")
    done = command(*CLASSIFY, "star.png", DEMO / "images" / "star.png", "-o", "out", status=1)
    assert "would both be saved in out/star.png" in done.stderr


def test_no_image_in_a_folder_is_passed_over():
    os.mkdir("in")
    kinds = {"a.ppm": "PPM", "b.jp2": "JPEG2000", "c.tga": "TGA", "d": "GIF", "e.dat": "BMP"}
    for name, kind in kinds.items():
        Image.new("RGB", (8, 8)).save(f"in/{name}", kind)
    with open("in/notes", "w") as file:
        file.write("BMW and other makes of car")
    answers = labels_of(command(*CLASSIFY, "in", status=1).stdout)
    assert list(answers) == [f"in/{name}" for name in kinds]
    assert answers["in/b.jp2"].startswith("JPEG 2000 files are not read")


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html></html>", "an HTML page"),
        (b"\xef\xbb\xbf<html lang=en>", "an HTML page"),
        (b"\x14\0\0\0ORTM" + bytes(64), ".ort format"),
        (b"\x1c\0\0\0TFL3" + bytes(64), "TensorFlow Lite"),
        (b"PK\3\4" + bytes(64), "PyTorch checkpoint"),
    ],
)
def test_what_is_given_in_a_model_s_place_is_named(content, cause):
    assert cause in command("info", write_model(content), status=1).stderr


def test_progress_shows_on_a_terminal_only():
    assert command(*CLASSIFY, DEMO / "images").stderr == ""
    screen, terminal = pty.openpty()
    command(
        *CLASSIFY, DEMO / "images", capture_output=False, stdout=subprocess.PIPE, stderr=terminal
    )
    os.close(terminal)
    with open(screen, "rb", buffering=0) as file:
        assert b"0/5" in file.read(4096)


def conv_model():
    net = Net()
    x = net.input([1, 8, 6, 6], ["n", 8, "side", "side"])
    return write_model(net.output(net.conv(x, 4, 3, bias=False)).serialize())


def test_info_gives_shapes_arithmetic_and_memory():
    model = conv_model()
    assert "[n, 8, side, side]" in command("info", model).stdout
    (info,) = json_lines(command("info", model, "--shape=2x8x5x5", "--json").stdout)
    assert info["inputs"][0]["shape"] == ["n", 8, "side", "side"]
    assert info["weight_bytes"] == 4 * 8 * 9 * 4 and "working_bytes" in info
    assert 2 * 8 * 9 * 200 <= info["arithmetic"] <= 2 * 8 * 9 * 200 + 600  # copies count a little
    assert "its shape is 1x3x5x5" in command("info", model, "--shape=1x3x5x5", status=1).stderr


def test_bench_and_check(device):
    model = conv_model()
    words = [model, "--shape", "input0=1x8x6x6", "--json", *on(device)]
    (report,) = json_lines(command("bench", *words, "--seconds=0", "--profile", "--trace=t").stdout)
    assert 0 < report["best_ms"] <= report["median_ms"] and report["host_to_host_ms"] > 0
    with open("t") as file:
        assert [event["args"] for event in json.load(file)["traceEvents"]] == report["layers"]
    (verdict,) = json_lines(command("check", *words).stdout)
    assert verdict["passed"] and verdict["outputs"][0]["error"] <= verdict["tolerance"]


def test_info_lists_the_plan(device):
    words = ["info", conv_model(), "--shape=1x8x6x6", "--plan", *on(device)]
    (info,) = json_lines(command(*words, "--json").stdout)
    (conv,) = [layer for layer in info["layers"] if "conv" in layer["operators"]]
    assert conv["sum_type"] == "float32" and conv["tuned"] is False
    assert (conv["operand_type"] == "float32") == (device.precision == "fp32")
    (row,) = [row for row in command(*words).stdout.splitlines() if " conv " in row]
    assert all(conv[key] in row for key in ("operators", "kernel", "operand_type", "result_type"))
    assert "--shape" in command("info", "model.onnx", "--plan", status=1).stderr


def test_tuning_is_kept_or_its_loss_is_reported(tmp_path, monkeypatch):
    words = [conv_model(), "--shape=1x8x6x6", "--device=cpu"]
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path / "model.onnx" / "no folder"))
    assert "cannot be written" in command("tune", *words, "--seconds=0", status=1).stderr
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path / "cache"))
    (report,) = json_lines(command("tune", *words, "--seconds=0", "--json").stdout)
    assert report["tuned_layers"] > 0 and report["after_ms"] > 0 and not report["was_tuned"]
    assert "already tuned" in command("tune", *words, "--seconds=0").stdout
    (info,) = json_lines(command("info", *words, "--json").stdout)
    assert sum(layer["tuned"] for layer in info["layers"]) == report["tuned_layers"]


def test_the_reference_has_nothing_to_tune():
    words = [conv_model(), "--shape=1x8x6x6", "--device=reference", "--seconds=0"]
    assert "nothing to tune" in command("tune", *words).stdout


def test_check_names_the_layer_that_departs():
    words = ["check", conv_model(), "--shape=1x8x6x6", "--device=cpu", "--tolerance=1e-12"]
    assert "first layer to depart is 'conv0'" in command(*words, status=1).stderr


def test_devices():
    usable = {d["name"] for d in json_lines(command("devices", "--json").stdout) if d["usable"]}
    assert {"cpu", "reference"} <= usable


def test_a_card_that_cannot_be_used_is_reported_once(monkeypatch):
    monkeypatch.setenv("CONVOLT_CUDA_DRIVER", str(BUILD / "double" / "libcuda.so"))
    monkeypatch.setenv("CONVOLT_CUDA_COMPILER", "/absent")
    monkeypatch.setenv("CONVOLT_MUSA_DRIVER", "/absent")
    words = ["check", conv_model(), "--shape=1x8x6x6"]
    (notice,) = command(*words).stderr.splitlines()
    assert "cuda" in notice and command(*words, "--device=cpu").stderr == ""


@pytest.mark.parametrize("name", ["run", "detect", "bench", "tune", "check", "info", "devices"])
def test_help_has_examples(name):
    for words in (["--help"], [name, "--help"]):
        assert f"  convolt {name} " in command(*words).stdout.partition("Examples:")[2]


@pytest.mark.parametrize(
    "words, status, cause",
    [
        ("fly", 2, "unknown command 'fly'"),
        ("run", 2, "no model"),
        ("run m --speed", 2, "unknown option --speed"),
        ("run m --top", 2, "--top needs a value"),
        ("run m --top 0", 2, "'0' is not a valid value for --top"),
        ("run m a.jpg --mean 0.5 0.4 0.3", 2, "'0.4'; put commas between"),
        ("run m --std 1,0,1", 2, "--std"),
        ("run m --precision fp8", 2, "fp32|fp16|bf16"),
        ("info m --top 1", 2, "info does not take --top"),
        ("info absent.onnx", 1, "absent.onnx"),
        ("info model.onnx --device cuda:99", 1, "cuda"),
        ("bench model.onnx", 1, "--shape input0="),
        ("bench model.onnx --shape 1,8", 1, "'1,8' is not a shape"),
        ("run model.onnx .", 1, "the folder has no"),
    ],
)
def test_mistakes_name_the_cause(words, status, cause):
    conv_model()
    assert cause in command(*words.split(), status=status).stderr
