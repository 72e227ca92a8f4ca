"""Input that would take gigabytes or hours is refused by a process that is allowed neither."""

import gzip
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

CAPPED_READER = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from tonnage.errors import InputError
from tonnage.sources.manifests import read_cluster
from tonnage.sources.tables.table import TableColumn, TableFile
for path in sys.argv[1:]:
    try:
        columns = [TableColumn("a", "number")]
        TableFile(path).read(columns) if ".csv" in path else read_cluster([path])
        print("accepted")
    except InputError as error:
        print(error.cause)
"""


def gzip_of_10_gib(start, repeated):
    mebibyte = gzip.compress(repeated * (2**20 // len(repeated)))
    return gzip.compress(start) + mebibyte * 10 * 1024


def aliases(template):
    levels = (f"a{n + 1}: &a{n + 1} {template.format(f'*a{n},' * 9)}\n" for n in range(12))
    return "".join(["kind: Pod\na0: &a0 {b: c}\n", *levels]).encode()


HOSTILE = {
    "aliases.yaml": (lambda: aliases("[{}]"), "aliases expand"),
    "merges.yaml": (lambda: aliases("{{b: [{}]}}"), "aliases expand"),
    "long-aliases.yaml": (lambda: b"a: &a %b\nb: [%b]" % (b"x" * 10**6, b"*a," * 10**5), "aliases"),
    "deep.yaml": (lambda: b"a: " + b"[" * 10**6, "nest"),
    "deep.json": (lambda: b'{"a":' * 10**6, "nested too deeply"),
    "braces.yaml": (lambda: b"a: " + b"{{" * 10**5, "nest"),
    "blanks.json.gz": (lambda: gzip_of_10_gib(b"{", b" "), "when decompressed"),
    "rows.csv.gz": (lambda: gzip_of_10_gib(b"a,b\n", b"0" * 500 + b",1\n"), "when decompressed"),
    "one-line.csv": (lambda: b"a,b\n" + b"1" * 2**25, "MiB long"),
    "ended-line.csv": (lambda: b"a,b\n" + b"1" * 17 * 2**20 + b",2\n", "MiB long"),
    "wide.csv": (lambda: b"a," * 200_000 + b"\n", "100,000 columns"),
    "open-quote.csv": (lambda: b'a,b\n1,2\n"' + b"1,2\n" * 10**5, "is a quote left open"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    for name, (content, _) in HOSTILE.items():
        (folder / name).write_bytes(content())
    command = [sys.executable, "-c", CAPPED_READER, *(folder / name for name in HOSTILE)]
    with pytest.MonkeyPatch.context() as patch:
        # Each thread's stack counts toward the cap.
        patch.setenv("POLARS_MAX_THREADS", "1")
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return dict(zip(HOSTILE, done.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("name", HOSTILE)
def test_it_is_refused_within_half_a_gibibyte(refusals, name):
    assert HOSTILE[name][1] in refusals[name]
