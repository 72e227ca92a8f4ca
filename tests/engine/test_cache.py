import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.builders import node, pod, write_list
from tonnage.engine.compiler import cache, target
from tonnage.parallel import local_cores


def test_the_key_follows_an_edit_anywhere_in_the_engine(tmp_path):
    (tmp_path / "events").mkdir()
    keys = []
    for body in ("g = 1", "g = 2", "g = 1"):
        (tmp_path / "events" / "callee.py").write_text(body)
        keys.append(cache.engine_key(tmp_path))
    assert keys[0] == keys[2] != keys[1]


V3 = "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,"


@pytest.mark.parametrize(
    ("features", "families"),
    [
        (V3 + "+ssse3,+xsave,+sse4a,-avx512f", 2),
        (V3 + "+ssse3,+xsave,-sse4a,+avx512f", 2),
        (V3 + "+ssse3,+xsave,+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl", 3),
        (V3.replace("+avx2", "-avx2") + "+ssse3,+xsave", 1),
        ("+neon,+sve", 1),
        ("", 1),
    ],
)
def test_processors_share_code_only_if_they_have_all_that_it_uses(features, families):
    assert target.families_of(features) == ["x86-64-v4", "x86-64-v3", "generic"][-families:]


PROGRAM = """
import numpy as np
from tonnage.engine.ledger import new_ledger, set_states
ledger = new_ledger(np.ones((4, 2)))
set_states(ledger, np.array([1], np.int32), np.array([2], np.uint8))
print(ledger.state.tolist(), sum(set_states.stats.cache_hits.values()))
"""


def run(folder, before="", **variables):
    environment = {**os.environ, "TONNAGE_CACHE_DIR": str(folder), **variables}
    command = [sys.executable, "-c", before + PROGRAM]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_a_damaged_cache_costs_one_compilation(tmp_path):
    def zeroed(data):
        return data[:2000] + bytes(512) + data[2512:]

    assert run(tmp_path).stdout == "[0, 2] 0\n"
    for damage in (lambda data: data[: len(data) // 2], zeroed):
        for file in tmp_path.rglob("*.nbc"):
            file.write_bytes(damage(file.read_bytes()))
        assert run(tmp_path).stdout == "[0, 2] 0\n"
    assert run(tmp_path).stdout == "[0, 2] 1\n"


def test_a_full_cache_costs_a_warning(tmp_path):
    done = run(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))")
    assert done.stdout == "[0, 2] 0\n"
    assert f"the compile cache {tmp_path}" in done.stderr


def test_a_cache_serves_another_install_at_another_path(tmp_path):
    run(tmp_path / "here")
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copy)
    shutil.copytree(cache.ENGINE.parent, tmp_path / "src" / "tonnage", copy_function=shutil.copy)
    where = "import tonnage; print(tonnage.__path__[0])"
    done = run(tmp_path / "there", where, PYTHONPATH=str(tmp_path / "src"))
    assert done.stdout == f"{tmp_path / 'src' / 'tonnage'}\n[0, 2] 1\n"


UPGRADE = """
import pathlib, tonnage.engine.ledger as old
file = pathlib.Path(old.__file__)
file.write_text(file.read_text().replace("] = states[", "] = 1 + states["))
"""


def test_code_from_before_an_upgrade_is_not_kept_for_the_new_version(tmp_path):
    shutil.copytree(cache.ENGINE.parent, tmp_path / "src" / "tonnage", copy_function=shutil.copy)
    assert run(tmp_path, UPGRADE, PYTHONPATH=str(tmp_path / "src")).stdout == "[0, 2] 0\n"
    assert run(tmp_path, PYTHONPATH=str(tmp_path / "src")).stdout == "[0, 3] 0\n"


def test_compiling_removes_the_versions_that_nobody_used_for_a_month(tmp_path):
    def folder(name, days, *files):
        (tmp_path / name).mkdir()
        for file in files:
            (tmp_path / name / file).touch()
        os.utime(tmp_path / name, (time.time() - days * 86_400,) * 2)

    folder("a" * 20, 31, "old.nbc", "old.nbi")
    folder("b" * 20, 29, "recent.nbc")
    folder("c" * 20, 31, "notes.txt")
    folder("mine", 31, "mine.nbc")
    run(tmp_path)
    [ours] = tmp_path.glob("*/set_states-*.nbc")
    left = {each.name for each in tmp_path.glob("*/*") if each.parent != ours.parent}
    assert left == {"recent.nbc", "notes.txt", "mine.nbc"}
    assert not (tmp_path / ("a" * 20)).exists()

    os.utime(ours.parent, (0, 0))
    assert run(tmp_path).stdout == "[0, 2] 1\n"
    assert ours.parent.stat().st_mtime > time.time() - 86_400


@pytest.mark.skipif(len(target.host_families()) < 2, reason="this processor is of one family")
def test_code_moves_to_a_newer_processor_and_never_to_an_older(tmp_path):
    assert run(tmp_path / "a", NUMBA_ENABLE_AVX="0").stdout == "[0, 2] 0\n"
    assert run(tmp_path / "a").stdout == "[0, 2] 1\n"
    assert run(tmp_path / "b").stdout == "[0, 2] 0\n"
    assert run(tmp_path / "b", NUMBA_ENABLE_AVX="0").stdout == "[0, 2] 0\n"


def test_of_two_first_runs_at_once_only_one_compiles(tmp_path):
    with ThreadPoolExecutor(2) as threads:
        printed = sorted(each.stdout for each in threads.map(run, [tmp_path] * 2))
    assert printed == ["[0, 2] 0\n", "[0, 2] 1\n"]


READING = """
import glob, sys, time
import tonnage
from tonnage.engine.select import schedule
from tonnage.scheduling.head_start import compiling_ahead
with compiling_ahead():
    while not glob.glob("*/schedule-*.nbc"):
        time.sleep(0.1)
    tonnage.place(sys.argv[1])
print(len(schedule.stats.cache_hits), len(schedule.stats.cache_misses))
"""


@pytest.mark.skipif(local_cores() == 1, reason="there is no other core to compile on")
def test_another_process_compiles_the_scheduler_that_place_needs(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit")
    dump = write_list(tmp_path, node("a"), pod("a"))
    done = subprocess.run(
        [sys.executable, "-P", "-c", READING, dump],
        cwd=tmp_path,
        env={**os.environ, "TONNAGE_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout == "1 0\n", done.stderr


CALLER = """
from tonnage.engine.kernel import kernel
from tonnage.engine.ledger import set_states

@kernel
def set_twice(ledger, nodes, states):
    set_states(ledger, nodes, states)
    set_states(ledger, nodes[:1], states[1:])
"""
CALL = """
import numpy as np
from caller import set_twice
from tonnage.engine.ledger import new_ledger
ledger = new_ledger(np.ones((4, 2)))
set_twice(ledger, np.array([0, 1], np.int32), np.array([2, 1], np.uint8))
print(ledger.state.tolist(), sum(set_twice.stats.cache_hits.values()))
"""


def test_a_cached_kernel_finds_the_one_that_it_calls_even_if_that_is_compiled_again(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    call = f"import sys; sys.path.append({str(tmp_path)!r})" + CALL
    assert run(tmp_path, call).stdout == "[1, 1] 0\n[0, 2] 0\n"
    assert run(tmp_path, call).stdout == "[1, 1] 1\n[0, 2] 1\n"
    [callee] = tmp_path.glob("*/set_states-*.nbc")
    callee.unlink()
    assert run(tmp_path, call).stdout == "[1, 1] 1\n[0, 2] 0\n"
