"""Runs helm and kustomize, with no cluster, no plugins and nothing on standard input but data."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tonnage.errors import InputError, TonnageError
from tonnage.model.origin import Origin

TIMEOUT_SECONDS = 300

_INSTALL = {
    "helm": "install it (https://helm.sh/docs/intro/install/)",
    "kustomize": "install it or kubectl (https://kubectl.docs.kubernetes.io/installation/)",
}
#: Both programs quote whole objects and patches in their errors, and those can hold secrets.
_QUOTED_DATA = re.compile(r"""(map\[|\{["'{]|\[patch: |patch from \[|\\n|`).*""")
_MAX_ERROR_CHARACTERS = 400


def helm(arguments: Sequence[str], about: Origin, stdin: bytes = b"") -> bytes:
    return _run("helm", [_find("helm", about), *arguments], about, stdin, HELM_NO_PLUGINS="1")


def kustomize_build(folder: Path, about: Origin, *, fetch: bool) -> bytes:
    kubectl = None if shutil.which("kustomize") else shutil.which("kubectl")
    start = [kubectl, "kustomize"] if kubectl else [_find("kustomize", about), "build"]
    # Flux lifts the restriction too. The folder is a copy of files that were checked one by one.
    command = [*start, "--load-restrictor=LoadRestrictionsNone", str(folder)]
    protocols = "https:http:ssh:file" if fetch else "none"
    return _run("kustomize", command, about, b"", GIT_ALLOW_PROTOCOL=protocols)


def _find(name: str, about: Origin) -> str:
    if path := shutil.which(name):
        return path
    raise TonnageError(
        f"{about.file}: rendering this takes {name}, which is not on PATH; {_INSTALL[name]}, "
        "or pass the rendered manifests"
    )


def _run(name: str, command: list[str], about: Origin, stdin: bytes, **settings: str) -> bytes:
    settings |= {"KUBECONFIG": os.devnull, "HELM_PLUGINS": os.devnull, "GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            env=os.environ | settings,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise about.error(f"{name} did not finish in {TIMEOUT_SECONDS} seconds") from None
    except OSError as error:
        raise TonnageError(f"{command[0]} cannot be run: {error.strerror}") from error
    if done.returncode:
        raise InputError(f"{name} fails: {_cause(done.stderr)}", about.file, about.line)
    return done.stdout


def _cause(stderr: bytes) -> str:
    """The innermost cause comes last."""
    text = stderr.decode(errors="replace")
    error = re.split(r"(?im)^error: ", text, maxsplit=1)[-1].partition("\n\n")[0]
    cause = _QUOTED_DATA.sub("...", " ".join(error.split()))
    return cause if len(cause) <= _MAX_ERROR_CHARACTERS else f"...{cause[-_MAX_ERROR_CHARACTERS:]}"
