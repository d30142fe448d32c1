"""A form as data, and the answer that comes back from it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from passlens.engine.errors import PassError
from passlens.engine.passes.spelling import parse_arguments

#: The text of a field, or the ticked entries of a list in their order.
Value: TypeAlias = str | Sequence[str]


class Field(NamedTuple):
    """One row of a form. A text may have `choices` as suggestions; a list has them as entries to tick and order."""

    name: str
    label: str
    value: Value = ""
    kind: Literal["text", "file", "choice", "list"] = "text"
    choices: Sequence[str] = ()
    #: Shown while a text is empty.
    hint: str = ""
    #: Whether the order of a list matters.
    is_ordered: bool = False

    def holding(self, value: Value) -> Field:
        choices = [*dict.fromkeys([*value, *self.choices])] if self.is_ordered else self.choices
        return self._replace(value=value, choices=choices)


class EditForm(NamedTuple):
    """A front end sends its `Answer` to the command `submit_form`."""

    title: str
    note: str
    fields: Sequence[Field]
    #: What the form is about. It comes back in the answer.
    subject: str
    #: Why the last answer was refused.
    problem: str = ""


class Answer(NamedTuple):
    """The values of a form's fields, by name. Its spelling is the JSON of both parts."""

    subject: str
    values: Mapping[str, Any]

    @classmethod
    def parse(cls, text: str) -> Self:
        subject, values = json.loads(text)
        return cls(str(subject), dict(values))

    def __str__(self) -> str:
        return json.dumps(self)

    def text(self, name: str) -> str:
        return str(self.values[name]).strip()

    def literals(self, name: str) -> list[Any]:
        """A field such as `-1, [2, 3], word`."""
        text = self.text(name)
        try:
            found, named = parse_arguments(f"({text})", text)
            if not named:
                return found
        except PassError:
            pass
        raise PassError(f"cannot read {text[:80]!r}; write a number, a [list], a word or a 'quoted text'")

    def literal(self, name: str) -> Any:
        """A field with one value. Several are a list, and an empty field is None."""
        found = self.literals(name)
        return found if len(found) > 1 else next(iter(found), None)

    def keywords(self, name: str) -> dict[str, Any]:
        """A field such as `alpha=0.5, mode=linear`."""
        text = self.text(name)
        positional, named = parse_arguments(f"({text})", text)
        if positional:
            raise PassError(f"cannot read {text[:80]!r}; write each as key=value")
        return named
