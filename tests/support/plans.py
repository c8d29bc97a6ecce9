"""Models written as text, and what a model's plan is made of."""

import onnx.parser

from .devices import CPU


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)


def steps_of(model, feeds=None, device=CPU):
    """Every operator and elementwise function that would run, in order, less the copies."""
    layers = device.session(model).profile(model.feeds if feeds is None else feeds, timed=False)
    return [step for layer in layers for step in layer.operators.split("+") if step != "copy"]
