import gzip
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.recorded_progress import Task, recorded_progress
from tonnage.errors import InputError
from tonnage.sources.documents import splitting
from tonnage.sources.documents.splitting import TemplateError, parse_documents
from tonnage.sources.files import find_documents, input_file

FIRST, SECOND = {"kind": "Pod", "name": "基盤"}, {"kind": "Node"}
YAML = "kind: Pod\nname: 基盤\n---\nkind: Node\n"
JSON = "\n".join(json.dumps(each, indent="\t", ensure_ascii=False) for each in (FIRST, SECOND))


def parsed(text):
    return list(parse_documents(text if isinstance(text, bytes) else text.encode(), "f"))


SAVED = {
    "clean": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "old Mac line ends": lambda text: text.replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16"), mtime=0),
}


@pytest.mark.parametrize(("text", "lines"), [(YAML, [1, 4]), (JSON, [1, 5])], ids=["YAML", "JSON"])
@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_as_the_clean_one_however_it_is_saved(tmp_path, how, text, lines):
    (tmp_path / "file").write_bytes(SAVED[how](text))
    documents = parsed(input_file(tmp_path / "file").read_utf8())
    assert [document.data for document in documents] == [FIRST, SECOND]
    assert [document.origin.line for document in documents] == lines


@pytest.mark.parametrize(
    "text",
    [
        YAML.replace("---\n", "---\n\ufeff"),
        "# note\n%YAML 1.1\n---\n" + YAML.replace("---", "...\n%YAML 1.1\n---"),
        "---\n---\n" + YAML + "--- # nothing\n",
        JSON.replace("}\n{", "}\n---\n{").replace("\t", " "),
    ],
)
def test_streams_of_documents(text):
    assert [document.data for document in parsed(text)] == [FIRST, SECOND]


def test_a_broken_document_does_not_hide_the_next():
    error, document = parsed("a: [1\n---\nkind: Node\n")
    assert isinstance(error, InputError)
    assert document.data == SECOND


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('{\n"a": [1,\n2', 3, "cut off"),
        ('{\n"a": 1,\n"b" 2}', 3, "not valid JSON"),
        ('{"a":\nNaN}', 2, "not valid JSON"),
        ('{"a":' + "[" * 100_000, None, "nested too deeply"),
        (b"a: 1\nb: caf\xe9\n", 2, "not UTF-8"),
        ("%odd\nkind: Pod\n", 1, "not valid YAML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_reported_with_its_line(text, line, cause):
    [error] = parsed(text)
    assert cause in error.cause
    assert error.line == line


def test_a_document_that_helm_rendered_names_its_template():
    rendered, written = parsed(
        "---\r\n# Source: shop/charts/db/templates/pod.yaml\r\nkind: Pod\r\nspec: {}\r\n"
        "---\n# Source: https://example.com/node.yaml\nkind: Node\n"
    )
    rendering = rendered.child("spec").origin.rendered_from
    assert (rendering.tool, rendering.template) == ("helm", "shop/charts/db/templates/pod.yaml")
    assert written.origin.rendered_from is None


def test_a_template_is_called_one():
    [error] = parsed("kind: Pod\n{{- if .Values.on }}\nname: a\n")
    assert isinstance(error, TemplateError)
    assert error.line == 2


def test_aliases_have_one_limit_for_the_whole_file():
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(6))
    first, second = parsed(f"---\na0: &a0 x\n{levels}" * 2)
    assert len(first.data) == 7
    assert "aliases expand" in second.cause


def test_yaml_has_a_size_limit(monkeypatch):
    monkeypatch.setattr(splitting, "MAX_YAML_BYTES", 10)
    assert "save it as JSON" in parsed(YAML)[0].cause


class Sized(msgspec.Struct):
    name: str = ""
    replicas: int = 1


@pytest.mark.parametrize(
    "text",
    [
        "items:\n- name: null\n- name: b\n  replicas: two\n",
        '{"items": [\n{"name": null},\n{"name": "\\ud83d\\ude00",\n\t"replicas": "two"}]}',
    ],
)
def test_a_field_of_the_wrong_type_is_named_with_its_line(text):
    first, second = parsed(text)[0].items()
    assert first.decode(Sized) == Sized()
    with pytest.raises(InputError, match="f:4: replicas: expected a whole number, got text"):
        second.decode(Sized)


JSON_DATA = st.recursive(
    st.none() | st.integers(-99, 99) | st.text('a{"\n', max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150)
@given(items=st.lists(JSON_DATA, min_size=1), indent=st.sampled_from([None, 2, "\t"]))
def test_items_of_a_json_list_are_found_whatever_comes_before_them(items, indent):
    text = json.dumps({"metadata": items[0], "items": items}, indent=indent)
    assert [item.data for item in parsed(text)[0].items()] == items


def test_a_folder_gives_each_document_file_once_and_lists_the_rest(tmp_path):
    for name in ("a.yaml", "sub/b.JSON.gz", "notes.txt", ".git/c.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self.yaml").symlink_to(tmp_path / "self.yaml")
    skipped = []
    found = list(find_documents([tmp_path, tmp_path / "a.yaml"], skipped))
    assert [file.path.name for file in found] == ["a.yaml", "b.JSON.gz"]
    left_out = [each.file.rpartition("/")[2] for each in skipped]
    assert left_out == [".git", "loop", "notes.txt", "self.yaml"]


def test_bytes_that_are_not_utf8_in_an_item_are_an_input_error():
    [item] = parsed(b'{"items": [\n{"name": "caf\xe9"}]}')[0].items()
    with pytest.raises(InputError, match="f:2: not valid JSON"):
        item.decode(Sized)


@pytest.mark.parametrize("text", ["items:\n- a: [1]\n- b: 2\n", "a: 1\n---\nb: [2]\n"])
def test_long_yaml_shows_progress_by_line(text, monkeypatch):
    quiet = [each.data for each in parse_documents(text.encode(), "a.yaml")]
    monkeypatch.setattr("tonnage.sources.documents.splitting.MIN_YAML_BYTES_WITH_PROGRESS", 0)
    with recorded_progress() as tasks:
        assert [each.data for each in parse_documents(text.encode(), "a.yaml")] == quiet
    assert tasks == [Task("Parsing a.yaml", total=4, done=4)]
