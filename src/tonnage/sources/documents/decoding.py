"""Turns bytes into text: `decode_text` for a whole file, `decode_chunks` for a stream."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from charset_normalizer import from_bytes

from tonnage.errors import InputError

#: Of the encodings that fit, the lowest rank wins, so valid UTF-8 is never taken for another. A few
#: letters in a file of ASCII cannot tell code pages apart, so the commonest comes before the rest.
_RANKS = {
    "utf_8": 0,
    "cp1252": 1,
    **dict.fromkeys(["cp932", "gb18030", "cp949", "cp1250", "cp1251"], 2),
    **dict.fromkeys(["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"], 3),
}
#: The library scores UTF-8 with a stray zero byte near 0, and UTF-16 that is read as UTF-8 near 4.
_MAX_MESS = 2.0
_BOM = "\ufeff"


class NotTextError(InputError):
    """Bytes that no encoding fits."""


@dataclass(frozen=True)
class Text:
    """Decoded text, with what it takes to write it back as it was saved."""

    #: Without the byte-order mark.
    text: str
    #: The name of a Python codec that adds no mark of its own, such as `utf_16_le`.
    encoding: str
    has_bom: bool

    def encode(self, text: str) -> bytes:
        """`text` in this encoding, with a byte-order mark if the original had one."""
        return (_BOM * self.has_bom + text).encode(self.encoding)


def decode_text(content: bytes, name: str, encodings: Sequence[str] = tuple(_RANKS)) -> Text:
    """The text of a whole file. `name` is for the error."""
    matches = from_bytes(
        content,
        threshold=math.inf,
        cp_isolation=list(encodings),
        # A `charset=` in a manifest describes a ConfigMap's file or a header, not the manifest.
        preemptive_behaviour=False,
    )
    fitting = [
        each
        for each in matches
        if "\0" not in str(each) or (each.encoding == "utf_8" and each.chaos < _MAX_MESS)
    ]
    if not fitting:
        raise NotTextError("not text, or text that is damaged or cut off; save it as UTF-8", name)
    best = min(fitting, key=lambda each: min(map(_RANKS.__getitem__, each.could_be_from_charset)))
    encoding = min(best.could_be_from_charset, key=_RANKS.__getitem__)
    has_bom = best.bom or str(best).startswith(_BOM)
    return Text(str(best).removeprefix(_BOM), encoding, has_bom)


def decode_chunks(chunks: Iterable[bytes], name: str) -> Iterator[Text]:
    """The text of a file too large to hold twice, a block at a time."""
    encodings = list(_RANKS)
    for block in _whole_characters(chunks):
        decoded = decode_text(block, name, encodings)
        # UTF-8 may be the ASCII start of a file in a code page. UTF-16 and UTF-32 are settled.
        encodings = [each for each in encodings if _same_width(each, decoded.encoding)]
        yield decoded


def as_utf8(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """The same text in UTF-8, without a byte-order mark."""
    return (block.text.encode() for block in decode_chunks(chunks, name))


def _same_width(encoding: str, other: str) -> bool:
    return "a".encode(encoding) == "a".encode(other)


def _whole_characters(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut at a multiple of four bytes after two ASCII bytes, where a character always ends."""
    block = b""
    for chunk in chunks:
        end = len(block) - len(block) % 4
        while end and not block[end - 2 : end].isascii():
            end -= 4
        # A last chunk of a few bytes is too little to judge, so it joins the block before it.
        if end and len(chunk) > 1024:
            yield block[:end]
            block = block[end:]
        block += chunk
    if block:
        yield block
