import ast
import importlib
import os
import subprocess
import sys
from pathlib import Path

from tonnage.engine import kernel


def test_the_cache_key_follows_an_edit_to_a_callee_in_another_file(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "_ENGINE", tmp_path)
    (tmp_path / "caller.py").write_text("from tonnage.engine.middle import f\n")
    (tmp_path / "middle.py").write_text("from tonnage.engine.callee import g\n")
    keys = []
    for body in ("g = 1", "g = 2", "g = 1"):
        (tmp_path / "callee.py").write_text(body)
        kernel.source_hash.cache_clear()
        keys.append(kernel.source_hash(tmp_path / "caller.py"))
    assert keys[0] == keys[2] != keys[1]


def test_the_cache_key_sees_every_import_within_the_engine():
    engine = Path(kernel.__file__).parent
    for file in engine.rglob("*.py"):
        seen = kernel.imported_files(file)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                assert not any(each.name.startswith("tonnage") for each in node.names), file
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("tonnage.engine"):
                assert Path(importlib.import_module(node.module).__file__) in seen, file
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, file


PROGRAM = """
import numpy as np
from tonnage.engine.ledger import new_ledger, set_states
ledger = new_ledger(np.ones((4, 2)))
set_states(ledger, np.array([1], np.int32), np.array([2], np.uint8))
print(ledger.state.tolist(), sum(set_states.stats.cache_hits.values()))
"""


def run(cache, before=""):
    environment = {**os.environ, "TONNAGE_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", before + PROGRAM]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_a_damaged_cache_costs_one_compilation(tmp_path):
    def zeroed(data):
        return data[:2000] + bytes(512) + data[2512:]

    assert run(tmp_path).stdout == "[0, 2] 0\n"
    for pattern, damage in (("*.nb?", lambda data: data[: len(data) // 2]), ("*.nbc", zeroed)):
        for file in tmp_path.rglob(pattern):
            file.write_bytes(damage(file.read_bytes()))
        assert run(tmp_path).stdout == "[0, 2] 0\n"
    assert run(tmp_path).stdout == "[0, 2] 1\n"


def test_a_full_cache_costs_a_warning(tmp_path):
    done = run(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))")
    assert done.stdout == "[0, 2] 0\n"
    assert f"the compile cache {tmp_path}" in done.stderr
