"""Reads NVIDIA's compiled kernels, with nvdisasm."""

import re
import subprocess
from importlib import metadata

_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?(\w+)(.*)|^(\.L_x_\d+):", re.M)


def _disassembler():
    files = metadata.files("nvidia-cuda-nvdisasm")
    return next(file.locate() for file in files if file.name == "nvdisasm")


def _read(path):
    """The operations in order, and the first and last of each loop."""
    command = [_disassembler(), "--print-code", path]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    operations, labels, loops = [], {}, []
    for operation, operands, label in _INSTRUCTION.findall(text):
        if label:
            labels[label] = len(operations)
            continue
        target = re.search(r"\.L_x_\d+", operands) if operation == "BRA" else None
        if target and target[0] in labels:
            loops.append((labels[target[0]], len(operations)))
        operations.append(operation)
    return operations, loops


def spills_in_main_loops(path):
    """Accesses to local memory in a loop of products that has no other such loop within it.

    Where a kernel's products are all unrolled, the stretch from its first to its last stands in.
    """
    operations, loops = _read(path)
    products = [at for at, operation in enumerate(operations) if operation.endswith("MMA")]
    if not products:
        return 0
    # A wait that is placed after the kernel's end jumps back, and is no loop.
    end = next(at for at in reversed(range(len(operations))) if operations[at] == "EXIT")
    main = [(a, b) for a, b in loops if b < end and any(a <= at <= b for at in products)]
    main = [
        (a, b) for a, b in main if not any(a <= c and d <= b and (c, d) != (a, b) for c, d in main)
    ]
    stretches = main or [(products[0], products[-1])]
    return sum(operations[a : b + 1].count(name) for a, b in stretches for name in ("LDL", "STL"))
