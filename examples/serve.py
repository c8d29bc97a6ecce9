"""Serves an ImageNet classifier over HTTP. Requests that arrive together share a batch.

pip install fastapi uvicorn
python serve.py resnet50.onnx classes.txt
curl --data-binary @cat.jpg http://127.0.0.1:8000/classify
"""

import argparse
import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request

import convolt

MAX_BATCH = 32
LARGEST_FILE = 20 << 20


def create_app(model: Path, labels: list[str], device: str) -> FastAPI:
    session = convolt.InferenceSession(
        model, device, preprocess=convolt.IMAGENET, max_batch=MAX_BATCH
    )
    name = session.get_inputs()[0].name
    threads = ThreadPoolExecutor(3 * MAX_BATCH)  # two batches run while a third gathers
    app = FastAPI()

    def classify_file(content: bytearray) -> dict[str, str | float]:
        scores = session.run(None, {name: content})[0][0]
        return {"label": labels[scores.argmax()], "score": float(scores.max())}

    @app.post("/classify")
    async def classify(request: Request) -> dict[str, str | float]:
        content = bytearray()
        async for piece in request.stream():
            content += piece
            if len(content) > LARGEST_FILE:
                raise HTTPException(413, f"a file may have at most {LARGEST_FILE} bytes")
        try:
            return await asyncio.wrap_future(threads.submit(classify_file, content))
        except convolt.Error as error:
            status = 500 if isinstance(error, convolt.DeviceError) else 400
            raise HTTPException(status, str(error)) from error

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("labels", type=Path, help="a text file with a line for each class")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--port", type=int, default=8000)
    given = parser.parse_args()
    names = given.labels.read_text(encoding="utf-8-sig").splitlines()
    uvicorn.run(create_app(given.model, names, given.device), port=given.port, access_log=False)
