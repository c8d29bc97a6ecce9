"""The tests that every device passes, as functions of a device and a generator."""

import functools
import importlib
import inspect
import itertools

import pytest

_MODULES = ["test_convolution", "test_movement", "test_fusion", "test_random_graphs"]


def _label(value):
    return getattr(value, "__name__", str(value))


def _variants(test):
    """The test with each choice of its own parameters."""
    marks = [mark for mark in getattr(test, "pytestmark", []) if mark.name == "parametrize"]
    names = [mark.args[0] for mark in marks]
    if set(inspect.signature(test).parameters) != {"device", "rng", *names}:
        return
    for values in itertools.product(*(mark.args[1] for mark in marks)):
        case = functools.partial(test, **dict(zip(names, values, strict=True)))
        yield pytest.param(case, id="-".join([test.__name__[5:], *map(_label, values)]))


each_operator_case = pytest.mark.parametrize(
    "case",
    [
        variant
        for module in _MODULES
        for name, test in vars(importlib.import_module(f"devices.{module}")).items()
        if name.startswith("test_")
        for variant in _variants(test)
    ],
)
