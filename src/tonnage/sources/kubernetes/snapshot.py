"""The file that `tonnage snapshot` writes: a List with a header, and one object on each line."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import msgspec

from tonnage.model.result import Skipped
from tonnage.model.selectors import ApiStruct
from tonnage.sources.documents.document import Document

SNAPSHOT_KIND = "TonnageSnapshot"
#: Raise it when an older tonnage would misread a new file. Every older format must stay readable.
FORMAT = 1


class _Version(ApiStruct, frozen=True):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _Content(ApiStruct, frozen=True):
    left_out: tuple[Skipped, ...] = ()


def check_snapshot(document: Document) -> tuple[Skipped, ...]:
    """Refuse a file that cannot be read. Returns what was left out when it was taken."""
    version = document.decode(_Version).format
    if version > FORMAT:
        raise document.origin.error(
            f"this snapshot has format {version}, and this tonnage reads formats up to {FORMAT}; "
            "upgrade tonnage"
        )
    if document.items() is None:
        raise document.origin.error("this snapshot has no list of 'items'; take it again")
    return document.decode(_Content).left_out


def snapshot_text(
    objects: Iterable[bytes], left_out: Sequence[Skipped], taken_at: str
) -> Iterator[bytes]:
    """The file's content in pieces. Each object is already JSON."""
    header = {"kind": SNAPSHOT_KIND, "format": FORMAT, "takenAt": taken_at, "leftOut": left_out}
    yield msgspec.json.encode(header).removesuffix(b"}") + b',"items":['
    for index, encoded in enumerate(objects):
        yield (b",\n" if index else b"\n") + encoded
    yield b"\n]}\n"
