"""The flags that say where usage comes from."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tonnage.cli.flags.common import OR_STDIN, key_values
from tonnage.errors import InputError
from tonnage.model.units import parse_duration_seconds
from tonnage.output_files.kinds import USAGE_TABLE
from tonnage.sources.cloudwatch.settings import CloudWatch
from tonnage.sources.files import unreadable
from tonnage.sources.prometheus.settings import Prometheus

if TYPE_CHECKING:
    from tonnage.api.usage import Usage


@Parameter(name="*", group="Usage")
@dataclass(frozen=True, kw_only=True, repr=False)
class UsageFlags:
    """The flags that say where usage comes from.

    Parameters
    ----------
    usage
        A usage table: CSV, Parquet, or a folder of them.
    prometheus
        Read usage from the Prometheus, Thanos, Mimir or VictoriaMetrics at this URL.
    cloudwatch
        Read the usage of this ECS cluster's services from CloudWatch.
    save_usage
        Keep what the server sent as a usage table: Parquet, or CSV if the name ends in .csv.
    until
        Where the server's history ends, such as 2025-03-01T12:00Z. By default now.
    prometheus_namespace
        Read only this namespace. Repeatable.
    prometheus_label
        NAME=VALUE that every series must have, such as cluster=prod. Repeatable.
    prometheus_token
        A bearer token. Other users can see a flag, so prefer $TONNAGE_PROMETHEUS_TOKEN or a file.
    prometheus_token_file
        A file that holds the bearer token.
    prometheus_user
        The user for basic authentication.
    prometheus_password
        The user's password. Prefer $TONNAGE_PROMETHEUS_PASSWORD or a file.
    prometheus_password_file
        A file that holds the password.
    prometheus_header
        'Name: value' to send with each request, or @FILE with one on each line. Repeatable.
    prometheus_ca
        A PEM file of the certificates to trust.
    prometheus_concurrency
        The most queries in flight at once.
    prometheus_timeout
        How long to wait for one query before splitting it.
    """

    usage: Annotated[str | None, OR_STDIN] = None
    prometheus: str | None = None
    cloudwatch: str | None = None
    save_usage: Annotated[Path | None, USAGE_TABLE] = None
    until: str | None = None
    prometheus_namespace: list[str] | None = None
    prometheus_label: list[str] | None = None
    prometheus_token: str | None = None
    prometheus_token_file: Path | None = None
    prometheus_user: str | None = None
    prometheus_password: str | None = None
    prometheus_password_file: Path | None = None
    prometheus_header: list[str] | None = None
    prometheus_ca: Path | None = None
    prometheus_concurrency: int = 4
    prometheus_timeout: str = "2m"

    def source(self) -> "Usage | None":
        self._check()
        if self.cloudwatch is not None:
            return CloudWatch(self.cloudwatch, until=self.until, save_to=self.save_usage)
        return self.usage if self.prometheus is None else self._prometheus(self.prometheus)

    def _check(self) -> None:
        given = [each.name for each in fields(self) if getattr(self, each.name) != each.default]
        sources = [name for name in given if name in ("usage", "prometheus", "cloudwatch")]
        if len(sources) > 1:
            raise InputError(f"cannot be given together with --{sources[0]}", f"--{sources[1]}")
        for name in given:
            flag = f"--{name.replace('_', '-')}"
            if name.startswith("prometheus") and self.prometheus is None:
                raise InputError("needs --prometheus URL", flag)
            if name in ("save_usage", "until") and sources in ([], ["usage"]):
                raise InputError("needs --prometheus or --cloudwatch", flag)

    def _prometheus(self, url: str) -> Prometheus:
        namespaces = ",".join(self.prometheus_namespace or ()).split(",")
        return Prometheus(
            url,
            token=self.prometheus_token,
            token_file=self.prometheus_token_file,
            user=self.prometheus_user,
            password=self.prometheus_password,
            password_file=self.prometheus_password_file,
            headers=_headers(self.prometheus_header or []),
            ca_file=self.prometheus_ca,
            labels=key_values(self.prometheus_label, "--prometheus-label"),
            namespaces=[name for name in namespaces if name],
            until=self.until,
            concurrency=self.prometheus_concurrency,
            timeout_seconds=parse_duration_seconds(self.prometheus_timeout, "--prometheus-timeout"),
            save_to=self.save_usage,
        )


def _headers(arguments: list[str]) -> dict[str, str]:
    headers = {}
    for argument in arguments:
        for line in _lines(argument[1:]) if argument.startswith("@") else [argument]:
            name, colon, value = line.partition(":")
            if not colon:
                # The text may be a secret, so it is not repeated.
                raise InputError("expected 'Name: value' or @FILE", "--prometheus-header")
            headers[name.strip()] = value.strip()
    return headers


def _lines(file: str) -> list[str]:
    try:
        return list(filter(str.strip, Path(file).read_text("utf-8-sig", "replace").splitlines()))
    except OSError as error:
        raise unreadable(file, error) from error


NO_USAGE_FLAGS = UsageFlags()
