"""Driving a session with no display, and reading what it shows."""

import threading

from passlens.engine.formats.text import parse
from passlens.engine.view.scene import Text
from passlens.engine.view.steps.picks import AFTER, Pick

# The second convolution is read twice, so its batch normalisation cannot be folded into it.
SHARED_CONV = """
fn main(%x: f32[1, 2, 4, 4]) {
  %w = f32[[[[1]], [[2]]], [[[3]], [[4]]]]
  %c1 = Conv(%x, %w) <name="first/conv">
  %n1 = BatchNormalization(%c1, f32[1, 2], f32[0, 1], f32[1, 0], f32[2, 3]) <name="first/norm">
  %r = Relu(%n1) <name="relu">
  %c2 = Conv(%r, %w) <name="second/conv">
  %n2 = BatchNormalization(%c2, f32[2, 1], f32[1, 1], f32[0, 1], f32[1, 3]) <name="second/norm">
  Mul(%n2, %c2) <name="gate">
}
"""


class Gate:
    """Holds work on another thread at a known place."""

    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()
        self.open = self._opened.set

    def holding(self, function):
        def held(*arguments, **options):
            self._reached.set()
            self._opened.wait(30)
            return function(*arguments, **options)

        return held

    def reach(self, session):
        for _ in range(3000):
            if self._reached.wait(0.01):
                return
            session.poll()
        raise TimeoutError


def layers(count, named=True):
    """Residual layers of ten nodes, each with an Identity for the default pipeline to remove."""
    operators = ["Relu", "Identity", "Tanh", "Exp", "Sigmoid", "Sin", "Cos", "Erf", "Softplus"]
    lines = []
    for layer in range(count):
        values = [f"%x{layer}", *(f"%v{layer}_{number}" for number in range(len(operators))), f"%x{layer + 1}"]
        for number, operator in enumerate([*operators, "Add"]):
            operands = values[number] + f", {values[0]}" * (operator == "Add")
            name = f' <name="/net/layers.{layer}/{operator}">' * named
            lines.append(f"{values[number + 1]} = {operator}({operands}){name}")
    return parse("fn main(%x0: f32[n, 4]) {\n" + "\n".join(lines) + f"\n%x{count} }}")


def pick_of(session, name, side=AFTER):
    nodes = session.moment.side(side).module.nodes
    return Pick(side, next(id for id, node in nodes.items() if node.name == name))


def selected_names(session):
    return [session.moment.side(side).module.nodes[id].name for side, id in session.selection.picks]


def finished_scene(surface):
    while (scene := surface.scene()).pending:
        pass
    return scene


def texts(scene, layer=None):
    layers = scene.layers if layer is None else [scene.layers[layer]]
    return [shape.text for each in layers for shape in each.shapes if isinstance(shape, Text)]


def on_screen(scene, command, argument=None):
    """The middle, in pixels, of the last region in view that runs this command."""
    for layer in reversed(scene.layers):
        for region in reversed(layer.regions):
            x, y = (at * layer.zoom + offset for at, offset in zip(region.box.centre, layer.offset, strict=True))
            if region.command == command and argument in (None, region.argument) and layer.clip.holds(x, y):
                return x, y
    return None


def page_text(page):
    spans = [page.title, page.subtitle]
    for title, lines in page.sections:
        spans += [title, *(span for label, rest in lines for span in (label, *rest))] if lines else []
    return " ".join(" ".join(span if isinstance(span, str) else span[0] for span in spans).split())
