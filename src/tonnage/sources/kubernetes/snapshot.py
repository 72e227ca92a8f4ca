"""The file that `tonnage snapshot` writes: a List with a header, and one object on each line."""

from collections.abc import Iterable, Iterator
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


class Header(ApiStruct, frozen=True):
    """What a snapshot says that it lacks."""

    left_out: tuple[Skipped, ...] = ()
    #: Whether its volumes name their CSI drivers, which the first release did not save.
    volume_drivers: bool = False


def check_snapshot(document: Document) -> Header:
    """Refuse a file that cannot be read."""
    version = document.decode(_Version).format
    if version > FORMAT:
        raise document.origin.error(
            f"this snapshot has format {version}, and this tonnage reads formats up to {FORMAT}; "
            "upgrade tonnage"
        )
    if document.items() is None:
        raise document.origin.error("this snapshot has no list of 'items'; take it again")
    return document.decode(Header)


def snapshot_text(objects: Iterable[bytes], header: Header, taken_at: str) -> Iterator[bytes]:
    """The file's content in pieces. Each object is already JSON."""
    fields = {"kind": SNAPSHOT_KIND, "format": FORMAT, "takenAt": taken_at}
    stated = {"leftOut": header.left_out, "volumeDrivers": header.volume_drivers}
    yield msgspec.json.encode(fields | stated).removesuffix(b"}") + b',"items":['
    for index, encoded in enumerate(objects):
        yield (b",\n" if index else b"\n") + encoded
    yield b"\n]}\n"
