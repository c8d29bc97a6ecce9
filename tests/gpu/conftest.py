from pathlib import Path

import pytest

import convolt


@pytest.fixture
def double(monkeypatch):
    """Selects the test double of both vendors, even where there is a card, and gives its folder."""
    folder = Path(convolt.__file__).parents[2] / "double"
    monkeypatch.setenv("CONVOLT_CUDA_DRIVER", str(folder / "libcuda.so"))
    monkeypatch.setenv("CONVOLT_CUDA_COMPILER", str(folder / "libnvrtc.so"))
    monkeypatch.setenv("CONVOLT_MUSA_DRIVER", str(folder / "libmusa.so"))
    monkeypatch.setenv("MUSA_PATH", str(folder / "musa"))
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(folder / "cache"))
    monkeypatch.delenv("CONVOLT_GPU_TIER", raising=False)
    return folder
