"""What a model's plan is made of."""

from .devices import CPU


def steps_of(model, feeds=None, device=CPU):
    """Every operator and elementwise function that would run, in order, less the copies."""
    layers = device.session(model).profile(model.feeds if feeds is None else feeds, timed=False)
    return [step for layer in layers for step in layer.operators.split("+") if step != "copy"]
