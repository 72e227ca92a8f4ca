"""What the results of all commands share."""

import dataclasses
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    import polars

SCHEMA = 1

#: Field metadata for what only the views need, such as chart data. It stays out of the JSON.
VIEW_ONLY = MappingProxyType({"view_only": True})


@dataclass(frozen=True)
class Doubt:
    """One thing that could make the headline false."""

    about: str
    reason: str


@dataclass(frozen=True)
class Skipped:
    """Input that a result leaves out, and why."""

    file: str
    reason: str


@dataclass(frozen=True)
class Result:
    """A command's answer. Its fields are the keys of the JSON document."""

    def to_dict(self) -> dict[str, Any]:
        """The document that `-o json` prints."""
        return {"schema": SCHEMA, **msgspec.to_builtins(self._public_fields())}

    def to_json(self) -> str:
        return msgspec.json.encode({"schema": SCHEMA, **self._public_fields()}).decode()

    def to_frame(self, table: str) -> "polars.DataFrame":
        """One of the result's lists, such as `recommendations`, as a Polars frame."""
        import polars

        tables = {k: v for k, v in self._public_fields().items() if isinstance(v, list | tuple)}
        if table not in tables:
            raise KeyError(f"no table {table!r}; this result has {', '.join(tables)}")
        return polars.DataFrame(msgspec.to_builtins(tables[table]), infer_schema_length=None)

    def _public_fields(self) -> dict[str, Any]:
        return {
            field.name: _public(getattr(self, field.name))
            for field in dataclasses.fields(self)
            if not field.metadata.get("view_only")
        }


def _public(value: Any) -> Any:
    """A result inside another keeps its view-only fields out of the JSON too."""
    return value._public_fields() if isinstance(value, Result) else value
