from typing import Any

def decode(content: bytes, /) -> tuple[Any, tuple[int, int, int]] | None:
    """A buffer of upright pixels, and its shape. None if the format has no decoder here."""

def jpeg_orientation(content: bytes, /) -> int:
    """From 1 to 8, or 0 unless the headers are those of a sound JPEG file."""
