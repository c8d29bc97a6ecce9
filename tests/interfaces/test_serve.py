"""examples/serve.py, with clients that call it at once over loopback."""

import http.client
import io
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import pytest
from PIL import Image

import convolt

from .common import ROOT, noise
from .samples import CLASSES, image_model

pytest.importorskip("fastapi")
MODEL = image_model("image", 224)


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    (folder / "model.onnx").write_bytes(MODEL)
    (folder / "classes.txt").write_text("".join(f"class {i}\n" for i in range(CLASSES)))
    files = [ROOT / "examples/serve.py", folder / "model.onnx", folder / "classes.txt"]
    words = [sys.executable, *files, "--device", "cpu", "--port", "0"]

    def send(content):
        connection = http.client.HTTPConnection("127.0.0.1", int(address[1]), timeout=60)
        connection.request("POST", "/classify", content)
        with connection.getresponse() as response:
            answer = response.status, json.load(response)
        connection.close()
        return answer

    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            while not (address := re.search(r"127.0.0.1:(\d+)", line := server.stderr.readline())):
                assert line and "no effect" not in line
            Thread(target=sys.stderr.writelines, args=[server.stderr]).start()
            yield send
        finally:
            server.terminate()
            server.wait()


def test_each_client_gets_its_own_answer_or_error(post, rng):
    files = []
    for side in range(20, 52):
        Image.fromarray(noise(rng, side, 40, 3)).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    bad = [b"", b"not a picture", files[0][:200], str(ROOT / "README.md").encode()]
    session = convolt.InferenceSession(MODEL, "cpu", preprocess=convolt.IMAGENET)
    scores = {file: session.run(None, {"image": file})[0][0] for file in files}
    sent = (files + bad) * 5
    with ThreadPoolExecutor(16) as clients:
        for file, (status, answer) in zip(sent, clients.map(post, sent), strict=True):
            if file in bad:
                assert status == 400 and answer["detail"]
                continue
            assert status == 200 and answer["label"] == f"class {scores[file].argmax()}"
            assert answer["score"] == pytest.approx(scores[file].max(), abs=1e-4)


def test_a_file_that_is_too_large_is_refused(post):
    assert post(bytes((20 << 20) + 1))[0] == 413
