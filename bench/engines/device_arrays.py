"""Convolt from Python, on PyTorch's tensors on the GPU."""

import functools

import torch

import convolt

from ..cases import Case
from . import time_queued


class Engine:
    def __init__(self, case: Case, device: str, precision: str, _: int) -> None:
        self._case = case
        session = convolt.InferenceSession(case.path, device=device, precision=precision)
        feeds = {session.get_inputs()[0].name: torch.from_numpy(case.inputs()[0]).cuda()}
        self._run = functools.partial(session.run, None, feeds)
        self._run()

    def error(self) -> float:
        return self._case.error([torch.from_dlpack(array).cpu().numpy() for array in self._run()])

    def time(self) -> float:
        return time_queued(self._run, torch.cuda.synchronize)
