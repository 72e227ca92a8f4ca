import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.shared import shared
from tonnage.errors import InputError
from tonnage.sources.documents.splitting import split_yaml
from tonnage.sources.documents.yaml_tree import MAX_DEPTH, parse_yaml, plain_scalar

# PyYAML writes y, n and 1e3 without quotes as text, and kubectl reads them otherwise.
TEXT = st.text(max_size=8).filter(lambda text: plain_scalar(text) == text or not text)
KEYS = TEXT.filter(lambda text: "\xa0" not in text)
SCALARS = st.none() | st.booleans() | st.integers(-(10**18), 10**18) | st.floats(-1e9, 1e9) | TEXT
DATA = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12
)


@settings(max_examples=100)
@given(data=DATA, flow=st.booleans(), unicode=st.booleans())
def test_it_reads_what_pyyaml_reads(data, flow, unicode):
    # The same object twice is written as an anchor and an alias.
    text = yaml.safe_dump([data, data], default_flow_style=flow, allow_unicode=unicode)
    assert parse_yaml(text, "f").data == yaml.safe_load(text)


class KubectlLoader(yaml.CSafeLoader):
    """PyYAML with keys and dates left as text."""

    def construct_mapping(self, node, deep=False):
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, True) for key, value in node.value}


KubectlLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def test_it_agrees_with_pyyaml_on_real_manifests():
    compared = 0
    for path in sorted(shared("manifests/k8s").rglob("*.yaml")):
        for _, line, text in split_yaml(path.read_text(encoding="utf-8")):
            if "{{" not in text:
                assert parse_yaml(text, path.name, line).data == yaml.load(text, KubectlLoader)
                compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("010", 8),
        ("1_000", 1000),
        ("1e3", 1000.0),
        ("y", True),
        ("1e400", "1e400"),
        (".inf", ".inf"),
        ("12:30", "12:30"),
        ("2025-03-14", "2025-03-14"),
        ("!!str 1", "1"),
        ("!Ref Size", {"Ref": "Size"}),
        ("!GetAtt a.b", {"Fn::GetAtt": "a.b"}),
        ("{'<<': 1}", {"<<": 1}),
        ("{a: 1, <<: [{a: 2, b: 2}, {b: 3, c: 3}]}", {"a": 1, "b": 2, "c": 3}),
    ],
)
def test_values_are_typed_as_kubectl_types_them(text, value):
    assert parse_yaml(text, "f").data == value


def test_each_value_knows_its_line():
    text = "# note\nbase: &base\n  cpu: 1\nlist:\n- a\n- <<: *base\n  text: |\n    x\n  last: 1\n"
    tree = parse_yaml(text, "f", first_line=11)
    paths = [(), ("list", 0), ("list", 1, "cpu"), ("list", 1, "last"), ("list", 1, "absent")]
    assert list(map(tree.find_line, paths)) == [12, 15, 13, 19, 16]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a:\n\tb: 1\n", 2, "indented with a tab"),
        ("a:\n\xa0\xa0b: 1\n", 2, "no-break space"),
        ("a: 字字字字字字\nb: \x01\nc: 1\nd: 1\ne: 1\n", 2, "not valid YAML"),
        ("a: 1\nb: *c\n", 2, "has no anchor"),
        ("a: &a [*a]\n", 1, "has no anchor"),
        ("a: 1\n? [b]\n: 2\n", 2, "a key must be text"),
        ("a: 1\n<<: 2\n", 2, "can only merge mappings"),
        ("[" * (MAX_DEPTH + 1), 1, "levels deep"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", 2, "levels deep"),
    ],
)
def test_a_fault_is_reported_with_its_line(text, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse_yaml(text, "f")
    assert caught.value.line == line


def test_the_deepest_nesting_allowed_is_read():
    text = "&a [" * MAX_DEPTH + "]" * MAX_DEPTH
    assert str(parse_yaml(text, "f").data) == text.replace("&a ", "")
