import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tonnage.errors import InputError
from tonnage.sources.documents.decoding import as_utf8, decode_text

WIDE = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
TEXTS = [
    "kind: Pod\n",
    "job,cpu\nweb,1\n",
    "# ─── café ☕ ───\nkind: Pod\n",
    "# 本番環境の設定\nkind: Pod\nname: 基盤\n",
    "job,cpu\n" + "сервис" + ",1\n",
    '{"a": "🚀🚀", "type": "text/html; charset=iso-8859-1"}',
]
PRINTABLE = st.characters(categories=["L", "M", "N", "P", "S", "Zs"]) | st.sampled_from("a:, \n\t")


@settings(max_examples=300)
@given(st.text(PRINTABLE))
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decode_text(text.encode(), "f").text == text


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf_8", *WIDE])
def test_text_is_read_and_written_back_as_it_was_saved(text, mark, encoding):
    content = (mark + text).encode(encoding)
    decoded = decode_text(content, "f")
    assert (decoded.text, decoded.encoding) == (text, encoding)
    assert decoded.encode(decoded.text) == content


@pytest.mark.parametrize("text", ["é", "café", "job,cost\nMüller,5 €\n", "# señal\nkind: Pod\n"])
def test_windows_1252(text):
    assert decode_text(text.encode("cp1252"), "f").text == text


@pytest.mark.parametrize("encoding", ["utf_8", "utf_16", *WIDE])
@pytest.mark.parametrize("size", [1025, 1026, 1027, 2048])
def test_a_chunk_may_end_inside_a_character(encoding, size):
    text = "name: 基盤🚀é\n" * 700
    content = text.encode(encoding)
    chunks = [content[at : at + size] for at in range(0, len(content), size)]
    assert b"".join(as_utf8(chunks, "f")).decode() == text


def test_windows_1252_may_first_show_in_a_late_chunk():
    chunks = [b"web,1\n" * 500, "café,1\n".encode("cp1252") * 500]
    assert b"".join(as_utf8(chunks, "f")).decode() == "web,1\n" * 500 + "café,1\n" * 500


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize(
    ("encoding", "comment"),
    [("cp932", "本番環境の設定、テスト。"), ("gbk", "生产环境配置"), ("cp1250", "šťastný")],
)
def test_a_comment_in_another_code_page_leaves_the_rest_as_it_is(encoding, comment, end):
    content = f"# {comment}\nkind: Pod\n{end}".encode(encoding)
    decoded = decode_text(content, "f")
    assert decoded.text.endswith(f"\nkind: Pod\n{end}")
    assert decoded.encode(decoded.text) == content


def test_utf16_is_read_though_little_of_it_is_ascii():
    text = "# " + "本番環境設定" * 20 + "\n"
    assert decode_text(text.encode("utf-16"), "f").text == text


def test_text_that_is_cut_off_is_refused():
    with pytest.raises(InputError, match="f: not text, or text that is damaged"):
        decode_text("kind: Pod\n".encode("utf-16")[:-1], "f")
