"""A module as Graphviz source, with the boxes, rows and frames of the app."""

from __future__ import annotations

from html import escape
from typing import Any

from passlens.engine.ir import Module
from passlens.engine.view import wording
from passlens.engine.view.drawing.box_graph import whole
from passlens.engine.view.drawing.cards import Card, card_for
from passlens.engine.view.drawing.layout.fresh import nest
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.wiring import Frame
from passlens.engine.view.theme import LIGHT

_WIDEST = 420


def to_dot(module: Module) -> str:
    """Every node is shown: no chip and no function is closed."""
    import graphviz

    snapshot = Snapshot(module)
    snapshot.measured()
    closed = snapshot.wiring
    boxes = whole(snapshot, {id for id in module.nodes if not (closed.has_body(id) and closed.is_open(id))})
    wiring = boxes.wiring
    font = {"fontname": "Helvetica", "fontsize": "11"}
    graph = graphviz.Digraph("model", graph_attr=font, node_attr={"shape": "plain", **font}, edge_attr=font)
    parts: dict[tuple[Frame, ...], Any] = {(): graph}
    names = {key: f"n{number}" for number, key in enumerate(boxes.order)}
    cards = {key: card_for(boxes, key) for key in boxes.order}
    for key, card in cards.items():
        frames = tuple(wiring.frames(card.id)) if card.id else ()
        for depth, frame in enumerate(frames, 1):
            if frames[:depth] not in parts:
                style = {"label": f"<{_text(frame.label)}>", "labeljust": "l", "style": "rounded"}
                parts[frames[:depth]] = graphviz.Digraph(f"cluster{len(parts)}", graph_attr=style)
        parts[frames].node(names[key], _table(card, snapshot))
    nest(parts)
    for reader in boxes.order:
        for source in boxes.sources(reader):
            graph.edge(names[source], names[reader], f"< {_text(cards[source].caption)}>")
    return str(graph.source)


def _table(card: Card, snapshot: Snapshot) -> str:
    heading = f"<b>{_text(card.title)}</b> {_text(card.badge)} {snapshot.index.get(card.id, '')}"
    rows = [row.text for row in card.rows]
    if card.family and (live := snapshot.measured().live(card.id)):
        rows.append(f"out {wording.brief_bytes(snapshot.measured().output(card.id))}, live {wording.brief_bytes(live)}")
    cells = "".join(f'<tr><td align="left">{_text(row)}</td></tr>' for row in rows)
    header = f'<tr><td bgcolor="{LIGHT(card.family or "band")}">{heading}</td></tr>'
    border, colour = (3, LIGHT("bad")) if card.is_faulty else (1, LIGHT("edge"))
    return f'<<table border="{border}" cellborder="0" cellspacing="0" color="{colour}">{header}{cells}</table>>'


def _text(text: str) -> str:
    # Graphviz expands \N and its kin even inside markup, and refuses an empty element.
    return escape(wording.elide(text, _WIDEST)).replace("\\", "\\\\") or " "
