"""Reads files into a cluster, handing each document to the reader of its format."""

import re
from collections.abc import Iterable
from typing import Protocol

from tonnage.errors import InputError
from tonnage.garbage import collector_paused
from tonnage.model.cluster import Cluster
from tonnage.model.result import Skipped
from tonnage.model.terraform import SOURCE_SUFFIXES
from tonnage.sources.compose.reader import ComposeReader
from tonnage.sources.documents.decoding import NotTextError
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.splitting import parse_documents
from tonnage.sources.ecs.reader import EcsReader
from tonnage.sources.files import DOCUMENT_SUFFIXES, Content, InputFile, PathLike, read_chunks
from tonnage.sources.kubernetes.copies import replica_likeness
from tonnage.sources.kubernetes.reader import KubernetesReader
from tonnage.sources.repository.argo import unexpanded
from tonnage.sources.repository.citing import rendered_documents
from tonnage.sources.repository.discovery import find_inputs
from tonnage.sources.repository.environment import Environment
from tonnage.sources.repository.objects import Manifest, UnavailableError
from tonnage.sources.repository.survey import APPLICATION_SET, UNRENDERED_KINDS
from tonnage.sources.sniffing import TERRAFORM_SOURCE, NothingToReadError, lookalike

_EMPTY_FILE = "the file is empty"
_UNKNOWN_FORMAT = "not a Kubernetes object (it has no 'kind'), an ECS document or a Compose file"
_WHAT_TO_PASS = "pass manifests, task definitions, Compose files or terraform show -json"
_START_BYTES = 2**16
#: What a file of one of the formats has in it, however broken it is.
_MARKS = re.compile(
    rb"""\b(apiVersion|containerDefinitions|taskDefinition|serviceName|taskArn
           |terraform_version|containerInstances|ScalableTargets|ScalingPolicies
           |AWSTemplateFormatVersion)["']?\s*:
    | \bkind["']?\s*:\s*["']?[A-Z{] | AWS::
    | (^|\xef\xbb\xbf)services\s*: | "services"\s*:\s*\{
    | \A\s*\[\s*\{[^]]{0,2000}?"image"\s*:""",
    re.VERBOSE | re.MULTILINE,
)


class FormatReader(Protocol):
    """Reads one format: Kubernetes, ECS with CloudFormation, or Compose."""

    def read(self, document: Document) -> bool:
        """Take the document if it is in this format, and say whether it was."""

    def finish(self) -> None:
        """Join what was read across documents, and add it to the cluster."""


def read_cluster(paths: Iterable[PathLike], *, tolerant: bool = False) -> Cluster:
    """Read manifests and dumps. If `tolerant`, bad documents go to `errors` and do not raise."""
    reader = ClusterReader(tolerant=tolerant)
    reader.read_paths(paths)
    return reader.finish()


class ClusterReader:
    """A reader that gathers documents from any mix of files and APIs into one cluster.

    A named file from which nothing can be read is an error, even if `tolerant`. With
    `skip_unknown` it is passed over, as a file in a folder is.
    """

    #: Terraform source is judged at the end, since its plan may follow.
    _awaiting_a_plan: tuple[str, ...] = SOURCE_SUFFIXES

    def __init__(self, *, tolerant: bool = False, skip_unknown: bool = False) -> None:
        self.cluster = Cluster()
        self._tolerant = tolerant
        self._skip_unknown = skip_unknown
        #: The Flux and Argo CD objects that were rendered, by file and document.
        self._deployers: set[tuple[str, int]] = set()
        #: Why charts and bases were not rendered.
        self.unavailable: list[InputError] = []
        #: Set this to a list to keep the documents that are read.
        self.documents: list[Document] | None = None
        self._named_files: set[str] = set()
        self._formats: list[FormatReader] = [
            KubernetesReader(self.cluster, self._fail),
            EcsReader(self.cluster, self._fail),
            ComposeReader(self.cluster, self._fail, self._named_files),
        ]

    def read_paths(self, paths: Iterable[PathLike]) -> None:
        for each in find_inputs(paths, self.cluster.skipped):
            if isinstance(each, Environment):
                self._read_environment(each)
                continue
            if each.named and not self._skip_unknown:
                self._named_files.add(each.name)
            self._read_file(InputFile(each.path, each.name in self._named_files))

    def _read_environment(self, environment: Environment) -> None:
        rendered = environment.rendered
        for error in rendered.errors:
            if not isinstance(error, UnavailableError):
                self._fail(error)
            elif environment.named and rendered.has_failed and not self._skip_unknown:
                raise error
            else:
                self._leave_out(error)
        self.cluster.skipped += rendered.workspace.notes
        self._deployers |= {(each.home.file, each.home.document) for each in rendered.deployers}
        for document in rendered_documents(environment):
            self.read_document(document)

    def _leave_out(self, error: UnavailableError) -> None:
        self.unavailable.append(error)
        place = "" if error.line is None else f"line {error.line}: "
        self.cluster.skipped.append(Skipped(error.file or "", place + error.cause))

    def read_document(self, document: Document) -> bool:
        """Say whether the document was in a known format."""
        try:
            return self._dispatch(document)
        except InputError as error:
            self._fail(error)
            return True

    def _dispatch(self, document: Document) -> bool:
        origin = document.origin
        if (origin.file, origin.document) in self._deployers and not origin.rendered_from:
            return True
        if document.kind == APPLICATION_SET[1]:
            self._leave_out(unexpanded(Manifest(document.data, origin.cited)))
        try:
            with collector_paused():
                is_known = any(reader.read(document) for reader in self._formats)
        except RecursionError:
            raise document.origin.error("the document is nested too deeply") from None
        if is_known and self.documents is not None:
            self.documents.append(document)
        return is_known

    def finish(self) -> Cluster:
        with collector_paused():
            for reader in self._formats:
                reader.finish()
        self._take_terraform_source()
        # Only an audit has a use for the sizes in the values of a release that is not rendered.
        useless = () if self._tolerant else UNRENDERED_KINDS
        has_any = self.cluster.nodes or any(w.kind not in useless for w in self.cluster.workloads)
        if self.unavailable and not (has_any or self.cluster.errors or self._skip_unknown):
            raise self.unavailable[0]
        return self.cluster

    def _read_file(self, file: InputFile) -> None:
        try:
            content = file.read_or_map()
        except NotTextError as error:
            # A pipe cannot be read again.
            is_file = file.path is not None and file.path.is_file()
            start = next(read_chunks(file.path, file.name, _START_BYTES), b"") if is_file else b""
            if seems := lookalike(file.name, start):
                self._nothing_read(file.name, [seems])
            else:
                self._broken(error, is_input=_is_input(file, start.replace(b"\0", b"")))
            return
        recognised, unread, errors = False, [], []
        for document in parse_documents(content, file.name, likeness=replica_likeness):
            try:
                if isinstance(document, InputError):
                    errors.append(document)
                elif self._dispatch(document):
                    recognised = True
                else:
                    unread.append(f"line {document.origin.line}: {_UNKNOWN_FORMAT}")
            except NothingToReadError as error:
                unread.append(error.cause)
            except InputError as error:
                errors.append(error)
                recognised = True
        if not recognised and (seems := lookalike(file.name, content[:_START_BYTES])):
            self._nothing_read(file.name, [seems])
        elif recognised or errors:
            is_input = bool(errors) and _is_input(file, content)
            if is_input and not (recognised or _MARKS.search(content) or _is_named_as_one(file)):
                cause = f"{errors[0].cause}. This does not look like a manifest; {_WHAT_TO_PASS}"
                errors = [InputError(cause, errors[0].file, errors[0].line)]
            for problem in errors:
                self._broken(problem, is_input=is_input)
            self.cluster.skipped += [Skipped(file.name, reason) for reason in unread]
        else:
            self._nothing_read(file.name, unread or [_EMPTY_FILE])

    def _nothing_read(self, file: str, reasons: list[str]) -> None:
        if file in self._named_files and not file.endswith(self._awaiting_a_plan):
            is_unknown = reasons[0].endswith(_UNKNOWN_FORMAT)
            cause = f"{_UNKNOWN_FORMAT}; {_WHAT_TO_PASS}" if is_unknown else reasons[0]
            raise InputError(cause, file)
        self.cluster.skipped += [Skipped(file, reason) for reason in reasons]

    def _take_terraform_source(self) -> None:
        cluster = self.cluster
        files = [each.file for each in cluster.skipped if each.file.endswith(SOURCE_SUFFIXES)]
        if files and any(each.origin.address for each in cluster.workloads):
            cluster.terraform_files = files
            cluster.skipped[:] = [each for each in cluster.skipped if each.file not in files]
        elif named := [each for each in files if each in self._named_files]:
            raise InputError(TERRAFORM_SOURCE, named[0])

    def _broken(self, error: InputError, *, is_input: bool) -> None:
        if is_input:
            self._fail(error)
            return
        place = "" if error.line is None else f"line {error.line}: "
        reason = f"{place}cannot be read, and does not look like a manifest; name it to see why"
        self.cluster.skipped.append(Skipped(error.file or "", reason))

    def _fail(self, error: InputError) -> None:
        if isinstance(error, NothingToReadError):
            self._nothing_read(error.file or "", [error.cause])
        elif self._tolerant:
            self.cluster.errors.append(error)
        else:
            raise error


def refuse_nothing(cluster: Cluster) -> None:
    """A gate must not pass because it was shown no workload."""
    if cluster.workloads or cluster.errors:
        return
    left_out = [Skipped(e.file, lookalike(e.file) or e.reason) for e in cluster.skipped]
    # Advice on what to do follows a semicolon.
    telling = min(left_out, key=lambda each: ";" not in each.reason, default=None)
    detail = f"{telling.file}: {telling.reason}" if telling else _WHAT_TO_PASS
    raise InputError(f"the input has no workload; {detail}")


def _is_named_as_one(file: InputFile) -> bool:
    return file.path is None or file.name.lower().removesuffix(".gz").endswith(DOCUMENT_SUFFIXES)


def _is_input(file: InputFile, content: Content) -> bool:
    """A folder holds other programs' files too, and their faults must not stop the command."""
    return file.named or _MARKS.search(content) is not None
