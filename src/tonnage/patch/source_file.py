"""A file that may be edited: its encoding and its documents."""

import codecs
import json
import re
from collections.abc import Sequence

from tonnage.patch.document import EditableDocument
from tonnage.patch.edits import CHANGED, CannotEditError, NoSourceError
from tonnage.patch.splices import Splice, spliced
from tonnage.sources.documents.splitting import split_yaml
from tonnage.sources.files import GZIP_MAGIC

_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NOT_BLANK = re.compile(r"\S")


class SourceFile:
    def __init__(self, content: bytes) -> None:
        if content.startswith(GZIP_MAGIC):
            raise NoSourceError("the file is compressed")
        mark = next((mark for mark in _ENCODINGS if content.startswith(mark)), None)
        self.encoding = "utf-8" if mark is None else _ENCODINGS[mark]
        try:
            #: With its byte-order mark, if it has one.
            self.text = content.decode(self.encoding)
        except UnicodeError as error:
            raise CannotEditError(CHANGED) from error
        start = 0 if mark is None else 1
        self._documents = _json_documents(self.text, start) or _yaml_documents(self.text, start)

    def document(self, index: int) -> EditableDocument:
        if index >= len(self._documents):
            raise CannotEditError(CHANGED)
        return self._documents[index]

    def edited(self, splices: Sequence[Splice]) -> bytes:
        return spliced(self.text, splices).encode(self.encoding)


def _json_documents(text: str, position: int) -> list[EditableDocument]:
    """Empty unless the text is JSON objects or lists, one after another."""
    documents = []
    decoder = json.JSONDecoder()
    while first := _NOT_BLANK.search(text, position):
        if first[0] not in "{[":
            return []
        try:
            _, position = decoder.raw_decode(text, first.start())
        except ValueError:
            return []
        piece = text[first.start() : position]
        documents.append(EditableDocument(piece, first.start(), is_json=True))
    return documents


def _yaml_documents(text: str, position: int) -> list[EditableDocument]:
    documents = []
    for _, _, piece in split_yaml(text[position:]):
        documents.append(EditableDocument(piece, position, is_json=False))
        position += len(piece)
    return documents
