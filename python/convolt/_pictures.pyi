from typing import Any

def read(source: bytes | str, offer: object, /) -> tuple[Any, ...]:
    """Reads an image file, given its content or its path. `offer` is None, or `offer_jpegs`'s.

    The result starts with a buffer. That holds upright pixels, if their shape follows; the file,
    if nothing does, since its format has no decoder here; or else a JPEG file that the GPU took.
    """
