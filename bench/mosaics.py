"""A folder of JPEG files like ImageNet's: about 500x400 pixels and 110 KB each."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

DISTINCT, TILE, QUALITY = 500, 128, 95


def _mosaic(photos: list[Image.Image], seed: int) -> bytes:
    random = np.random.default_rng(seed)
    shorter = int(random.integers(330, 500))
    picture = Image.new("RGB", (500, shorter) if seed % 4 else (shorter, 500))
    for top in range(0, picture.height, TILE):
        for left in range(0, picture.width, TILE):
            photo = photos[random.integers(len(photos))]
            side = min(photo.size) * random.uniform(0.5, 1)
            x, y = (random.uniform(0, length - side) for length in photo.size)
            picture.paste(photo.resize((TILE, TILE), box=(x, y, x + side, y + side)), (left, top))
    file = io.BytesIO()
    subsampling = "4:4:4" if seed % 2 else "4:2:0"
    picture.save(file, "JPEG", quality=QUALITY, subsampling=subsampling, optimize=seed % 3 == 0)
    return file.getvalue()


def write_mosaics(photo_folder: Path, folder: Path, count: int) -> list[Path]:
    """Past the first few hundred, the files are hard links to those."""
    photos = [Image.open(path).convert("RGB") for path in sorted(photo_folder.iterdir())]
    paths = [folder / f"{number:06}.jpg" for number in range(count)]
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: paths[n].write_bytes(_mosaic(photos, n)), range(count)[:DISTINCT]))
    for number in range(DISTINCT, count):
        os.link(paths[number % DISTINCT], paths[number])
    return paths
