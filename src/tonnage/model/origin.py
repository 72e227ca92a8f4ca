"""Where a value was read."""

from collections.abc import Callable
from typing import Literal, Protocol, Self

import msgspec

from tonnage.errors import InputError

Steps = tuple[str | int, ...]


class RenderedSource(Protocol):
    """What is known of an object that tonnage has had rendered itself."""

    def locate(self, path: Steps) -> "Origin":
        """Where the value at this path of the object is written."""


class Rendering(msgspec.Struct, frozen=True, gc=False):
    """The tool that generated a document, and the template that it was generated from."""

    tool: Literal["helm", "kustomize", "terraform", "cdk"]
    #: As the tool names it. Helm starts with the chart: `shop/charts/redis/templates/master.yaml`.
    #: For Terraform it is the resource's address, and for CDK the construct's path.
    template: str
    #: None for a tool's saved output.
    source: RenderedSource | None = None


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

    @property
    def address(self) -> str | None:
        """The Terraform resource or CDK construct that the value belongs to."""
        rendering = self.rendered_from
        return rendering.template if rendering and rendering.tool in ("terraform", "cdk") else None

    def at(self, *steps: str | int) -> Self:
        path = self.path + steps
        return type(self)(self.file, self.document, path, self.find_line, self.rendered_from)

    @property
    def cited(self) -> "Origin":
        """The place to show a person: for a rendered value, the line that it comes from."""
        source = self.rendered_from and self.rendered_from.source
        return source.locate(self.path) if source else self

    def error(self, cause: str) -> InputError:
        cited = self.cited
        return InputError(
            f"{self.address}: {cause}" if self.address else cause, cited.file, cited.line
        )

    def __str__(self) -> str:
        cited = self.cited
        return cited.file if (line := cited.line) is None else f"{cited.file}:{line}"


GENERATED = Origin("(generated)")
