"""A set of files lands whole or not at all."""

import errno
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tonnage.errors import TonnageError
from tonnage.output_files.kinds import PAGE, OutputKind
from tonnage.output_files.transaction import EditedFile, NewFile, write_file, write_files

ANY = OutputKind("text", b"")
PRELUDE = """
import os, pathlib, sys
from tonnage.output_files.kinds import OutputKind
from tonnage.output_files.transaction import *
ANY, paths = OutputKind("text", b""), sys.argv[1:]
edits = [EditedFile(path, b"old", b"new") for path in paths]
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.write_text("old")
    return paths


def contents(folder):
    """Of every file, so that one that is left behind shows too."""
    return [path.read_text() for path in sorted(folder.iterdir())]


def run_python(code, *paths, **options):
    command = [sys.executable, "-c", PRELUDE + code, *paths]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_a_kill_while_writing_leaves_the_old_file_whole(files):
    code = "write_file(paths[0], ANY, lambda new: (new.write_text('n'), os.kill(os.getpid(), 9)))"
    assert run_python(code, *files).returncode == -signal.SIGKILL
    assert files[0].read_text() == "old"


def test_a_full_disk_leaves_every_file_as_it_was(files, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    code = "write_files([*edits[:2], NewFile(paths[2], ANY, 'x' * 100_000)])"
    done = run_python(code, *files, preexec_fn=limit_file_size)
    assert f"{files[2]}: cannot be written: File too large" in done.stderr
    assert contents(tmp_path) == ["old"] * 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(("step", "outcome"), [("write_bytes", "old"), ("replace", "new")])
def test_a_signal_ends_the_process_with_all_written_or_none(files, tmp_path, number, step, outcome):
    code = (
        f"step = pathlib.Path.{step}\n"
        f"pathlib.Path.{step} = lambda *a: (step(*a), os.kill(os.getpid(), {int(number)}))\n"
        "write_files(edits)"
    )
    done = run_python(code, *files, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert done.returncode == -number
    assert contents(tmp_path) == [outcome] * 3


def test_a_rename_that_fails_puts_the_others_back(files, tmp_path, monkeypatch):
    def replace(source, target):
        if target == files[2] and source.read_text() == "new":
            raise OSError(errno.EBUSY, "busy")
        os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "replace", replace)
    edits = [EditedFile(path, b"old", b"new") for path in files]
    with pytest.raises(TonnageError, match="c: cannot be written: busy"):
        write_files([NewFile(tmp_path / "added", ANY, "new"), *edits])
    assert contents(tmp_path) == ["old"] * 3


def test_a_file_that_appears_during_the_work_is_not_replaced(files):
    with pytest.raises(TonnageError, match="did not write this file as a page"):
        write_file(files[0], PAGE, "new")
    assert files[0].read_text() == "old"


def test_a_link_and_the_mode_are_kept(files):
    files[0].chmod(0o600)
    link = files[0].with_name("link")
    link.symlink_to(files[0])
    write_file(link, ANY, "new é")
    assert link.is_symlink()
    assert (files[0].read_bytes(), files[0].stat().st_mode & 0o777) == ("new é".encode(), 0o600)


@as_root
def test_the_owner_is_kept(files):
    os.chown(files[0], 1234, 5678)
    write_file(files[0], ANY, "new")
    assert (files[0].stat().st_uid, files[0].stat().st_gid) == (1234, 5678)


@as_root
def test_the_owner_is_kept_by_someone_who_cannot_give_files_away(files, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    os.chown(files[0], 1234, 5678)
    monkeypatch.setattr(os, "chown", refuse)
    write_file(files[0], ANY, "n")
    assert (files[0].stat().st_uid, contents(tmp_path)) == (1234, ["n", "old", "old"])


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_file(pipe, PAGE, "new")
        assert reader.read() == "new"
    assert pipe.is_fifo()


@pytest.mark.parametrize(("name", "cause"), [("absent/file", "No such file"), (".", "Is a dir")])
def test_a_place_that_cannot_be_written_is_named(tmp_path, name, cause):
    with pytest.raises(TonnageError, match=f"cannot be written: {cause}"):
        write_file(tmp_path / name, ANY, "new")


def test_a_file_behind_standard_output_is_added_to_and_not_replaced(files):
    code = (
        "os.dup2(os.open(paths[0], os.O_WRONLY | os.O_APPEND), 1)\n"
        "print(' before'); write_file('/dev/stdout', ANY, 'table '); print('after')"
    )
    assert run_python(code, *files).stderr == ""
    assert files[0].read_text() == "old before\ntable after\n"


def test_an_old_file_that_cannot_be_put_back_is_kept_and_named(files, tmp_path, monkeypatch):
    def replace(source, target):
        if target != files[0] or source.read_text() == "old":
            raise OSError(errno.EIO, "faulty disk")
        os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(TonnageError, match="a: cannot be put back") as caught:
        write_files([EditedFile(path, b"old", b"new") for path in files])
    assert Path(str(caught.value).rpartition(" is in ")[2]).read_text() == "old"
