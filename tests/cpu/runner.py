"""A device behind run_model.c, for builds of the library that Python cannot load."""

import io
import math
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support import REFERENCE, Device

ROOT = Path(__file__).parents[2]
# In the order of convolt_type.
TYPES = ["float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool"]


def read_tensor(stream):
    kind, rank = np.frombuffer(stream.read(16), np.int64)
    shape, dtype = np.frombuffer(stream.read(8 * rank), np.int64), np.dtype(TYPES[kind])
    return np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def tensor_bytes(array):
    header = [TYPES.index(array.dtype.name), array.ndim, *array.shape]
    return np.array(header, np.int64).tobytes() + array.tobytes()


class RunnerSession:
    def __init__(self, device, net):
        self.device = device
        self.path = device.folder / "model.onnx"
        self.path.write_bytes(net.serialize())
        self.ports = REFERENCE.session(net)
        self.log = ""

    def get_outputs(self):
        return self.ports.get_outputs()

    def run(self, _names, feeds):
        inputs = b"".join(tensor_bytes(feeds[port.name]) for port in self.ports.get_inputs())
        command = [*self.device.command, self.path, self.device.precision]
        environment = os.environ | {"CONVOLT_CPU_ISA": self.device.label}
        done = subprocess.run(command, input=inputs, capture_output=True, env=environment)
        self.log = done.stderr.decode()
        assert done.returncode == 0, self.log
        stream = io.BytesIO(done.stdout)
        return [read_tensor(stream) for _ in self.get_outputs()]


@dataclass(frozen=True)
class RunnerDevice(Device):
    """Its label is the instruction set that it forces."""

    command: tuple = ()
    folder: Path = Path()
    budget = 2_000_000

    def session(self, model, **_options):
        return RunnerSession(self, model)


def link_runner(compiler, folder, library):
    source, program = Path(__file__).with_name("run_model.c"), folder / "run_model"
    command = [compiler, "-I", ROOT / "include", source, "-o", program, *library, "-lm"]
    subprocess.run(command, check=True)
    return program
