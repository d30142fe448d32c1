"""The path of each node of a model, and of each node that rewrites make of them."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

from passlens.engine.analysis.hierarchy.blocks import is_heavy, structural_paths
from passlens.engine.analysis.hierarchy.scopes import DEEPEST, Flow, Path, named_path, shared_start
from passlens.engine.ir import MAIN, Const, Fn, If, Item, Let, Module, Rewrite, Scope, Var
from passlens.engine.ir.module import is_counted

#: Structure divides a scope of so many nodes of its own, if so many of them are heavy or it is the whole model.
_LARGE_SCOPE, _MANY_HEAVY = 30, 4
#: More scopes than this side by side, with so few nodes in each, only name single operators.
_MANY_SCOPES, _FEW_NODES = 24, 4


def flow_of(module: Module) -> dict[int, list[int]]:
    """What each node reads, apart from constants. A let's variable reads its value."""
    nodes = module.nodes
    flow: dict[int, list[int]] = {}
    order = module.post_order()
    bound = {node.inputs[1]: node.inputs[:1] for id in order if isinstance((node := nodes[id]).op, Let)}
    for id in order:
        op, inputs = nodes[id][:2]
        if not isinstance(op, Const):
            read = inputs[2:] if isinstance(op, Let) else inputs[-1:] if isinstance(op, Fn) else bound.get(id, inputs)
            flow[id] = [source for source in read if source in flow]
    return flow


def completed(module: Module, flow: Flow, known: dict[int, Path]) -> dict[int, Path]:
    """With a path for every node. One that has none joins the innermost group that holds all its readers."""
    paths, wanted = dict(known), dict[int, Path]()
    if len(paths) < len(flow):
        nodes = module.nodes
        for id in reversed([*flow]):
            if id not in paths:
                paths[id] = wanted.get(id, ())
            for source in flow[id]:
                if source not in known:
                    wanted[source] = shared_start(wanted.get(source, paths[id]), paths[id])
        for id, sources in flow.items():
            if sources and isinstance(nodes[id].op, Item):  # the results of a node stay with it
                paths[id] = paths[sources[0]]
    return paths


def find_paths(module: Module, classes: dict[Path, str]) -> dict[int, Path]:
    """From names and metadata, and from structure where those say nothing."""
    nodes, flow = module.nodes, cache(partial(flow_of, module))  # most models with names never need it
    counted = [id for id in module.post_order() if is_counted(nodes[id])]
    named = {id: path for id in counted if (path := named_path(module, nodes[id], classes)) is not None}
    paths = _without_operator_scopes(named)
    has_bodies = len({nodes[id].scope for id in counted}) > 1 or len(module.functions) > 1
    if 2 * len(paths) <= len(counted):
        paths = dict.fromkeys(flow(), ()) | paths
    elif has_bodies or len(paths) < len(counted):
        paths = completed(module, flow(), paths)
    if has_bodies:
        _enter_bodies(module, flow(), paths)
    scopes: dict[Path, list[int]] = {}
    for id in flow() if len(paths) > len(counted) else counted:
        scopes.setdefault(paths[id], []).append(id)
    for scope, ids in scopes.items():
        is_all = 2 * len(ids) > len(paths)
        if len(ids) >= _LARGE_SCOPE and (is_all or sum(is_heavy(nodes[id]) for id in ids) >= _MANY_HEAVY):
            inner = structural_paths(nodes, flow(), [id for id in ids if not isinstance(nodes[id].op, (Fn, Let))])
            paths.update({id: scope + path for id, path in inner.items()})
    return {id: paths[id] for id in counted}


def _without_operator_scopes(paths: dict[int, Path]) -> dict[int, Path]:
    """Keras gives each operator a scope of its own, which groups nothing."""
    sizes, children = Counter[Path](), dict[Path, set[str]]()
    distinct = Counter(paths.values())
    for path, count in distinct.items():
        for depth, label in enumerate(path):
            sizes[path[:depth]] += count
            children.setdefault(path[:depth], set()).add(label)
    flat = {path for path, labels in children.items() if _MANY_SCOPES < len(labels) > sizes[path] / _FEW_NODES}
    cut = {path: next((path[:depth] for depth in range(len(path)) if path[:depth] in flat), path) for path in distinct}
    return {id: cut[path] for id, path in paths.items()} if flat else paths


def _enter_bodies(module: Module, flow: Flow, paths: dict[int, Path]) -> None:
    """Make each branch and each function a group, inside that of its owner."""
    names = {id: name for name, id in module.functions.items()}
    bodies: dict[Scope | None, Path] = {}
    for id in reversed([*flow]):
        op, _, _, scope = module.nodes[id][:4]
        if outer := bodies.get(scope):
            paths[id] = (outer + paths[id][len(shared_start(outer, paths[id])) :])[:DEEPEST]
        if isinstance(op, If):
            bodies[op.then_scope], bodies[op.else_scope] = (*paths[id], "then"), (*paths[id], "else")
        elif isinstance(op, Fn) and names.get(id) != MAIN:
            bodies[op.scope] = (f"@{names[id]}",) if id in names else (*paths[id], "body")


class Paths:
    """The paths of a model's nodes at each step of a trace, which may still be growing. Any thread may ask.

    They are found once, on the model as it was loaded. A later node has the path of the one that it comes from.
    """

    def __init__(self, start: Module, trace: Sequence[Rewrite] = ()) -> None:
        self._start, self._trace = start, trace
        #: The class of each group whose exporter names it, such as `ViTLayer`.
        self.classes: dict[Path, str] = {}
        self._first: dict[int, Path] | None = None
        #: For each id whose path has changed, the steps at which it did, with the new path.
        self._moves: dict[int, list[tuple[int, Path | None]]] = {}
        self._step = 0
        self._lock = threading.Lock()

    def at(self, step: int) -> dict[int, Path]:
        """By id. It lacks nodes of unknown origin, and may hold ids that are gone by then."""
        with self._lock:
            if self._first is None:
                self._first = find_paths(self._start, self.classes)
            for rewrite in self._trace[self._step : step]:
                self._step += 1
                self._follow(rewrite, self._first)
            paths = dict(self._first)
            for id, moves in self._moves.items():
                for when, path in moves:
                    if when <= step and path is None:
                        paths.pop(id, None)
                    elif when <= step and path is not None:
                        paths[id] = path
        return paths

    def _follow(self, rewrite: Rewrite, first: dict[int, Path]) -> None:
        def latest(id: int) -> Path | None:
            return self._moves[id][-1][1] if id in self._moves else first.get(id)

        replaced = {new: old for old, new in rewrite.stands_for.items()}
        # A rewrite of a whole function has no place of its own. What it makes goes with its readers.
        root = rewrite.before.get(rewrite.root)
        home = None if root and isinstance(root.op, (Fn, Let, Var)) else latest(rewrite.root)
        # A product that absorbs its neighbours, such as a residual Add, stays where its weights were.
        heavy = [id for id, node in rewrite.before.items() if node and is_heavy(node) and rewrite.after[id] is None]
        moved = {}
        for id, node in rewrite.after.items():
            if node and is_counted(node):
                was = rewrite.before[id]
                absorbed = heavy[0] if len(heavy) == 1 and is_heavy(node) and not (was and is_heavy(was)) else 0
                origins = map(latest, filter(None, (rewrite.derived_from.get(id), absorbed, id, replaced.get(id))))
                if (path := next((each for each in origins if each is not None), home)) != latest(id):
                    moved[id] = path
        for id, path in moved.items():
            self._moves.setdefault(id, []).append((self._step, path))
