"""The base of operators and passes: a class whose instances are nothing but their keyword attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self, dataclass_transform

from passlens.engine.errors import IllTyped

#: The default of an attribute that has none.
REQUIRED = object()


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Attributes:
    """A base class whose annotated class variables become immutable keyword attributes.

    This is a frozen dataclass without the generated code, which for hundreds of classes would double start-up time.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    _required: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        own = [name for name, hint in cls.__annotations__.items() if "ClassVar" not in str(hint)]
        inherited = [name for base in cls.__bases__ for name in getattr(base, "defaults", ())]
        cls.defaults = {name: getattr(cls, name, REQUIRED) for name in (*own, *inherited)}
        cls._required = frozenset(name for name, default in cls.defaults.items() if default is REQUIRED)

    def __init__(self, **attrs: Any) -> None:
        own, defaults = self.__dict__, self.defaults
        for name in sorted(attrs) if len(attrs) > 1 else attrs:
            if name not in defaults:
                raise IllTyped(self.no_such_attribute(name))
            value = tuple(attrs[name]) if type(attrs[name]) is list else attrs[name]
            # None is tested apart because numpy says that float64 equals it.
            if (value is not None) if defaults[name] is None else (value != defaults[name]):
                own[name] = value
        if self._required and (missing := self._required - own.keys()):
            raise IllTyped(f"{type(self).__name__} needs the attribute {min(missing)!r}")

    @classmethod
    def no_such_attribute(cls, name: str) -> str:
        return f"{cls.__name__} has no attribute {name!r}; it has {', '.join(cls.defaults) or 'none'}"

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that differ from their defaults."""
        return self.__dict__

    def replace(self, **attrs: Any) -> Self:
        return type(self)(**{**self.__dict__, **attrs})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("attributes are immutable; use replace()")

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash((type(self), *self.__dict__.values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.__dict__.items())})"
