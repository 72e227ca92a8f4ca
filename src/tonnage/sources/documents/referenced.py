"""Files that a document names, such as those that a Compose file includes."""

import os
from pathlib import Path

from tonnage.errors import InputError
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.splitting import parse_documents
from tonnage.sources.files import InputFile


def referenced_path(name: Cursor, folder: Path) -> Path:
    """The file that `name` points to from `folder`. It must exist."""
    path = Path(os.path.normpath(folder / (name.text() or "")))
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise name.error(f"there is no file {path}")
    return path


def documents_of(path: Path) -> list[Document]:
    documents = []
    for each in parse_documents(InputFile(path).read_utf8(), str(path)):
        if isinstance(each, InputError):
            raise each
        documents.append(each)
    return documents
