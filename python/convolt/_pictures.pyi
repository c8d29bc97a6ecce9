from typing import Any

def decode(content: bytes, /) -> tuple[Any, tuple[int, int, int]] | None:
    """A buffer of upright pixels, and its shape. None if the format has no decoder here."""
