import tempfile
from pathlib import Path
from unittest import mock

import atheris

from fuzz.harness import fuzz

with atheris.instrument_imports(include=["tonnage"]):
    from tonnage.errors import InputError
    from tonnage.sources.tables.csv_file import CsvFile
    from tonnage.sources.tables.table import TableColumn, TableFile

COLUMNS = [
    TableColumn("a", "text"),
    TableColumn("t", "timestamp"),
    TableColumn("d", "seconds"),
    TableColumn("c", "cores"),
    TableColumn("m", "bytes"),
]
SEEDS = [
    'a,t,c\n"x",2025-03-14T15:09:00Z,0.5\ny,1741964940,500m\n',
    'Title\n\na;d;m (MiB)\n"x\ny";1-01:00:00;1.024,5\n# note\nz;1h30m;2 GiB\nTotal;;\n',
    "a\tt\r\nx\t13/02/25 3:09 PM +01:00\r\ny\tMar 14, 2025\r\n",
    'a|b|c|\n"x""y"||1|\n|""|2|\n',
]
PATH = Path(tempfile.mkdtemp(prefix="tonnage-fuzz-"), "table.csv")


def outcome() -> str:
    try:
        table = TableFile(PATH)
        return repr((table.read(COLUMNS).rows(), table.skipped))
    except InputError as error:
        return str(error)


def read(data: bytes) -> None:
    PATH.write_bytes(data)
    quick = outcome()
    with mock.patch.object(CsvFile, "_read_regular", return_value=None):
        slow = outcome()
    assert quick == slow, (quick, slow)


fuzz(read, SEEDS)
