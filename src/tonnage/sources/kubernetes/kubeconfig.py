"""Finds a cluster's address and credentials where kubectl would."""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config, load_kube_config

from tonnage.errors import InputError
from tonnage.sources.files import PathLike, unreadable
from tonnage.temporary_files import temporary_folder


class Credentials:
    """The address and credentials of one kubeconfig context, or of the pod's own cluster."""

    def __init__(self, context: str | None, kubeconfig: PathLike | None) -> None:
        self.configuration = Configuration()
        self.configuration.host = ""  # the library would fall back on localhost
        files = _kubeconfigs(kubeconfig)
        if not files and context is None and kubeconfig is None and _is_in_pod():
            self.source = "(this cluster)"
            with self._failures_raised():
                load_incluster_config(self.configuration)
            return
        if not files:
            raise InputError("no kubeconfig found; set KUBECONFIG or pass --kubeconfig FILE")
        context = _chosen_context(context, files)
        #: Stands where a file's name would.
        self.source = f"(context {context})"
        with self._failures_raised():
            paths = os.pathsep.join(files)
            load_kube_config(
                paths,
                context,
                self.configuration,
                persist_config=False,
                temp_file_path=_key_folder(),
            )
        if not self.configuration.host:
            raise InputError("the kubeconfig names no server for this context", self.source)

    def headers(self) -> dict[str, str]:
        """Runs the credential plugin again if its token has expired."""
        with self._failures_raised():
            settings = self.configuration.auth_settings()
        return {each["key"]: each["value"].strip() for each in settings.values() if each["value"]}

    @contextmanager
    def _failures_raised(self) -> Iterator[None]:
        """The library only logs a failed credential plugin, and would go on without it."""
        logged = _LoggedErrors()
        logging.root.addHandler(logged)
        try:
            yield
        except (ConfigException, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            # The library names an entry by printing it whole, credentials and all.
            detail = str(error).partition("{")[0]
            raise InputError(f"the kubeconfig cannot be used: {detail}", self.source) from None
        finally:
            logging.root.removeHandler(logged)
        if logged.messages:
            cause = f"the kubeconfig's credential plugin failed ({logged.messages[0]})"
            raise InputError(f"{cause}; check that it is installed, and log in again", self.source)


class _LoggedErrors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.module == "kube_config":
            self.messages.append(record.getMessage())


def _is_in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG")


@functools.cache
def _key_folder() -> Path | None:
    """The library writes embedded keys to files, which it shares between clients until exit."""
    try:
        return temporary_folder(Credentials)
    except OSError:
        return None  # a kubeconfig that embeds nothing needs no folder


def _kubeconfigs(named: PathLike | None) -> dict[str, dict[str, Any]]:
    """The content of each file that has any, by path."""
    if named is not None:
        paths = [Path(named).expanduser()]
    else:
        listed = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        paths = [Path(path).expanduser() for path in listed if path]
        paths = [path for path in paths if path.exists()]
    return {str(path): content for path in paths if (content := _read_kubeconfig(path))}


def _read_kubeconfig(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except OSError as error:
        raise unreadable(str(path), error) from error
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise InputError("not valid YAML", str(path), mark and mark.line + 1) from None
    if not isinstance(content, dict) or not isinstance(content.get("contexts") or [], list):
        raise InputError("not a kubeconfig", str(path))
    return content


def _chosen_context(named: str | None, files: dict[str, dict[str, Any]]) -> str:
    """As for kubectl, the first current context wins. The library would take the last."""
    contexts = [each for content in files.values() for each in content.get("contexts") or ()]
    known = sorted({str(each.get("name")) for each in contexts if isinstance(each, dict)})
    current = (content.get("current-context") for content in files.values())
    chosen = next(filter(None, current), None) if named is None else named
    if chosen not in known:
        problem = "no current context" if chosen is None else f"no context {chosen!r}"
        choices = f"pass one of these to --context: {', '.join(known)}" if known else "it has none"
        raise InputError(f"{problem}; {choices}", os.pathsep.join(files))
    return str(chosen)
