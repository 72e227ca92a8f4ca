"""Where a value was read."""

from collections.abc import Callable
from typing import Literal, Self

import msgspec

from tonnage.errors import InputError

Steps = tuple[str | int, ...]


class Rendering(msgspec.Struct, frozen=True, gc=False):
    """The tool that generated a document, and the template that it was generated from."""

    tool: Literal["helm"]
    #: As the tool names it. Helm starts with the chart: `shop/charts/redis/templates/master.yaml`.
    template: str


class Origin(msgspec.Struct, frozen=True, gc=False):
    """A place in a file: the document's index in it, and the keys from that document's root.

    Lines are looked up on demand, because a dump has millions of values and few are ever cited.
    """

    file: str
    document: int = 0
    path: Steps = ()
    find_line: Callable[[Steps], int] | None = None
    #: Set where the file is a tool's output, so that an edit to it would not last.
    rendered_from: Rendering | None = None

    @property
    def line(self) -> int | None:
        """The value's line, or that of its nearest ancestor where the value is absent."""
        return None if self.find_line is None else self.find_line(self.path)

    def at(self, *steps: str | int) -> Self:
        path = self.path + steps
        return type(self)(self.file, self.document, path, self.find_line, self.rendered_from)

    def error(self, cause: str) -> InputError:
        return InputError(cause, self.file, self.line)

    def __str__(self) -> str:
        line = self.line
        return self.file if line is None else f"{self.file}:{line}"


GENERATED = Origin("(generated)")
