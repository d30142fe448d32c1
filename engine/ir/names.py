"""Making names unique."""

from __future__ import annotations

from collections.abc import Iterable


class Namespace:
    """Hands out unique names. The empty name counts as taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {"", *taken}
        self._serials: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """`wanted`, or if that is taken, `wanted_1`, `wanted_2` and so on."""
        if wanted in self.taken:
            return self.numbered(wanted, first=1)
        self.taken.add(wanted)
        return wanted

    def numbered(self, stem: str, first: int = 0) -> str:
        """The next free one of `stem_0`, `stem_1` and so on."""
        serial = self._serials.get(stem, first)
        while (name := f"{stem}_{serial}") in self.taken:
            serial += 1
        self._serials[stem] = serial + 1
        self.taken.add(name)
        return name


def numbered_outputs(count: int) -> list[str]:
    """The names of the results of a `main` that gives them none."""
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
