"""Feeds from the user's files: which files make one feed, and which array goes to which input."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from passlens.engine.debug.verifying.feeds.archives import ENDINGS, read_message, read_tensors
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import checked_feed
from passlens.engine.formats.files import natural_order
from passlens.engine.ir import Array, Container, Module, Ref, TensorType, TupleType, Type, dtypes

#: How ONNX's test data names the inputs and the expected outputs.
_TEST_INPUT = re.compile(r"input_(\d+)")
_TEST_OUTPUT = re.compile(r"output_\d+")


class _Part(NamedTuple):
    """One file of a feed."""

    path: Path
    #: The input that the file holds. None for an archive, which names its arrays itself.
    input: Ref | None = None


class StoredFeeds(Sequence[Mapping[str, Any]]):
    """The feeds in some files and folders. Each is read when it is asked for, and is not kept."""

    def __init__(self, module: Module, paths: Sequence[Path]) -> None:
        self._module = module
        self._inputs = {ref.node.value_name: ref for ref in module.inputs}
        self._required = [ref for ref in module.inputs if not ref.has_default]
        if len(paths) == 1 and len(self._required) > 1 and _is_test_input(paths[0]) and paths[0].exists():
            paths = [paths[0].parent]  # a file dialog picks one file of the set
        self._feeds = list(self._grouped(paths, is_listed=True))

    def __len__(self) -> int:
        return len(self._feeds)

    @overload
    def __getitem__(self, index: int) -> Mapping[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[Mapping[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> Mapping[str, Any] | list[Mapping[str, Any]]:
        if isinstance(index, slice):
            return [self._read(parts) for parts in self._feeds[index]]
        return self._read(self._feeds[index])

    def _grouped(self, paths: Sequence[Path], is_listed: bool) -> Iterator[list[_Part]]:
        """`is_listed` says that the user gave the paths one by one, so that their order has a meaning."""
        loose = []
        for path in paths:
            if path.is_dir():
                if not (members := _members(path)):
                    raise ExecutionError(f"the folder {path} holds no .npz, .npy or .pb file of inputs")
                yield from self._grouped(members, is_listed=False)
            elif path.suffix.lower() in (".npy", ".pb") and path.exists():
                loose.append(path)
            else:
                if not path.exists():
                    raise ExecutionError(f"cannot read {path}: there is no such file or folder")
                yield [_Part(path)]
        feeds: dict[str, list[dict[Ref, _Part]]] = {}
        for path, (ref, label) in zip(loose, self._assigned(loose, is_listed), strict=True):
            alike = feeds.setdefault(label, [])
            if (feed := next((each for each in alike if ref not in each), None)) is None:
                alike.append(feed := {})
            feed[ref] = _Part(path, ref)
        yield from (list(feed.values()) for alike in feeds.values() for feed in alike)

    def _assigned(self, paths: list[Path], is_listed: bool) -> list[tuple[Ref, str]]:
        """For each file of one array, its input, and a label that it shares with the other files of its feed."""
        required = self._required
        numbers = [int(match[1]) if (match := _TEST_INPUT.fullmatch(path.stem)) else -1 for path in paths]
        is_numbered = sorted(numbers) == list(range(len(required)))
        found: list[tuple[Ref, str] | None] = []
        for path, number in zip(paths, numbers, strict=True):
            if path.suffix.lower() == ".pb" and (ref := self._inputs.get(read_message(path, None)[0])):
                found.append((ref, ""))
            elif 0 <= number < len(required) and (_is_test_input(path) or is_numbered):
                is_named = all(each.stem in self._inputs for each in paths)
                found.append((self._inputs[path.stem] if is_named else required[number], ""))
            else:
                found.append(self._named_by(path.stem) or ((required[0], path.stem) if len(required) == 1 else None))
        if all(found):
            return list(filter(None, found))
        if is_listed and not any(found) and len(paths) == len(required):
            return [(ref, "") for ref in required]
        examples = ", ".join(f"{_as_file_name(ref.node.value_name)}.npy" for ref in required[:6])
        advice = f"name the files after the inputs ({examples}), or use one .npz" if required else "it needs none"
        raise ExecutionError(f"cannot tell which input of the model {paths[found.index(None)]} holds; {advice}")

    def _named_by(self, stem: str) -> tuple[Ref, str] | None:
        """The input in a name such as `mask`, `mask_07` or `07.mask`, and the rest of the name."""
        if stem in self._inputs:
            return self._inputs[stem], ""
        for name in sorted(self._inputs, key=len, reverse=True):
            spelled = re.escape(_as_file_name(name))
            if match := re.fullmatch(rf"{spelled}(?:_(.*))?|(.*)_{spelled}", _as_file_name(stem)):
                return self._inputs[name], match[1] or match[2] or ""
        return None

    def _read(self, parts: list[_Part]) -> dict[str, Any]:
        feed: dict[str, Any] = {}
        for path, ref in parts:
            if ref is None:
                feed |= self._by_input(read_tensors(path), path)
            elif path.suffix.lower() == ".pb":
                feed[ref.node.value_name] = read_message(path, ref.type)[1]
            else:
                (feed[ref.node.value_name],) = read_tensors(path).values()
        try:
            for name in feed.keys() & self._inputs.keys():
                feed[name] = _converted(feed[name], self._inputs[name].type, name)
            checked_feed(self._module, feed)
        except ExecutionError as error:
            raise ExecutionError(f"{', '.join(str(part.path) for part in parts)}: {error}") from error
        return feed

    def _by_input(self, arrays: dict[str, Any], path: Path) -> dict[str, Any]:
        unnamed = [f"arr_{index}" for index in range(len(arrays))]
        if arrays and arrays.keys() == set(unnamed) and not arrays.keys() & self._inputs.keys():
            refs = self._required if len(arrays) == len(self._required) else self._module.inputs
            if len(arrays) != len(refs):
                raise ExecutionError(
                    f"the arrays in {path} have no names, and there are {len(arrays)} "
                    f"for {len(self._required)} inputs; save them with numpy.savez(file, NAME=array)"
                )
            return {ref.node.value_name: arrays[key] for ref, key in zip(refs, unnamed, strict=True)}
        for name, ref in self._inputs.items():
            if name not in arrays and (items := _gathered(arrays, name, ref.type)) is not None:
                arrays[name] = items
        return arrays


def _members(folder: Path, depth: int = 3) -> list[Path]:
    """The files of inputs in a folder, and its folders that hold some, with `2` before `10`."""

    def holds_inputs(path: Path) -> bool:
        if path.name.startswith(".") or (path.suffix.lower() == ".pb" and _TEST_OUTPUT.fullmatch(path.stem)):
            return False
        return bool(depth and _members(path, depth - 1)) if path.is_dir() else path.suffix.lower() in ENDINGS

    try:
        return sorted(filter(holds_inputs, folder.iterdir()), key=natural_order)
    except OSError as error:
        raise ExecutionError(f"cannot read the folder {folder}: {error.strerror}") from error


def holds_feeds(dropped: str | Path) -> bool:
    """Whether something that was dropped is inputs and no model. A model, too, may end in .pb or be a folder."""
    if (path := Path(dropped)).is_dir():
        return not any(path.glob("*.onnx")) and any(map(holds_feeds, _members(path)))
    return path.suffix.lower() in (".npz", ".npy") or _is_test_input(path)


def _is_test_input(path: Path) -> bool:
    return path.suffix.lower() == ".pb" and bool(_TEST_INPUT.fullmatch(path.stem))


def _as_file_name(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _gathered(arrays: dict[str, Array], name: str, type_: Type) -> Any:
    """Takes NAME.0, NAME.1 and so on out of `arrays`, as the items of a sequence or a tuple."""
    if name in arrays:
        return arrays.pop(name)
    match type_:
        case TupleType(fields):
            items = [_gathered(arrays, f"{name}.{index}", field) for index, field in enumerate(fields)]
            return None if all(item is None for item in items) else tuple(items)
        case Container("optional", element):
            return _gathered(arrays, name, element)
        case Container("sequence", element):
            items = []
            while (item := _gathered(arrays, f"{name}.{len(items)}", element)) is not None:
                items.append(item)
            return items or None
    return None


def _converted(value: Any, wanted: Type, name: str) -> Any:
    """numpy saves float64 and int64 unless it is told otherwise. Floats may be rounded, and nothing else is lost."""
    match wanted, value:
        case Container("optional", element), _:
            return _converted(value, element, name)
        case Container(_, element), list():
            return [_converted(item, element, name) for item in value]
        case TupleType(fields), tuple():
            return tuple(_converted(item, field, name) for item, field in zip(value, fields, strict=True))
        case TensorType(dtype), np.ndarray() if value.dtype.kind in "biuf" and dtype not in (
            value.dtype,
            dtypes.STRING,
        ):
            if max(value.shape, default=0) > np.iinfo(np.intp).max // 16:  # an empty array may claim any length
                raise ExecutionError(f"the input {name!r} has the impossible shape {list(value.shape)}")
            with np.errstate(all="ignore"):
                array = value.astype(dtype)
                lost = np.isfinite(value) & ~np.isfinite(array) if dtypes.is_float(dtype) else array != value
            if lost.any():
                raise ExecutionError(
                    f"the input {name!r} must be {wanted}, which cannot hold its {value[lost].flat[0]}"
                )
            return array
    return value
