"""Judging a picture by its geometry, and by the module that it claims to show."""

import json
from itertools import combinations

from passlens.engine.ir.module import is_counted
from passlens.engine.view.drawing.painting.scenes import full_scene
from passlens.engine.view.scene import to_json


def points_along(route):
    for start in range(0, len(route.points) - 1, 3):
        for t in (0.1, 0.3, 0.5, 0.7, 0.9):
            weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3
            controls = list(zip(weights, route.points[start : start + 4], strict=True))
            yield sum(w * x for w, (x, _) in controls), sum(w * y for w, (_, y) in controls)


def assert_well_drawn(picture):
    sheet, shown = picture.layout, set()
    for block in map(sheet.block, range(len(sheet.blocks))):
        boxes = [box.grown(-1) for box in (*block.boxes.values(), *(box for _, box in block.stubs))]
        assert [pair for pair in combinations(boxes, 2) if pair[0].meets(pair[1])] == []
        assert all(y <= box.y for _, y in block.entries.values() for box in boxes)
        for route in block.routes:
            assert [box for point in points_along(route) for box in boxes if box.holds(*point)] == []
            assert all(block.bounds.grown(1).holds(*point) for point in route.points)
            shown.update(route.edges if route.arrives else ())
        for frame, box in block.frames:
            inside = {slot for slot, inner in block.boxes.items() if box.meets(inner)}
            assert all(any(frame in side.frames(slot) for side in picture.sides) for slot in inside)
    for side in picture.sides:
        edges = {(source, slot) for slot in side.slots for source in side.sources(slot)}
        assert picture.is_excerpt or edges == {(slot, reader) for slot in side.slots for reader in side.readers(slot)}
        assert picture.borrowed[side.number] or edges <= shown
        counted = [id for id, node in side.snapshot.module.nodes.items() if is_counted(node)]
        assert (
            picture.is_excerpt
            or (picture.level and picture.level.parent)
            or all(side.slot_of(id) is not None for id in counted)
        )
    json.dumps(to_json(full_scene(picture)), allow_nan=False)
