"""The flags that say where usage comes from."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tonnage.cli.flags.cluster import ClusterFlags
from tonnage.cli.flags.common import OR_STDIN, key_values
from tonnage.errors import InputError, TonnageError
from tonnage.model.units import parse_duration_seconds
from tonnage.output_files.kinds import USAGE_TABLE
from tonnage.sources.cloudwatch.settings import CloudWatch
from tonnage.sources.files import unreadable
from tonnage.sources.prometheus.settings import Prometheus

if TYPE_CHECKING:
    from tonnage.api.usage import Usage
    from tonnage.sources.kubernetes.live import LiveCluster


@Parameter(name="*", group="Usage")
@dataclass(frozen=True, kw_only=True, repr=False)
class UsageFlags:
    """The flags that say where usage comes from.

    Parameters
    ----------
    usage
        A usage table: CSV, Parquet, or a folder of them.
    prometheus
        Read usage from the Prometheus, Thanos, Mimir or VictoriaMetrics at this URL. With --live,
        NAMESPACE/SERVICE is read through the API server.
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
    prometheus_aws_region
        Sign requests for Amazon's managed Prometheus in this region. By default the URL's region.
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
    prometheus_aws_region: str | None = None
    prometheus_ca: Path | None = None
    prometheus_concurrency: int = 4
    prometheus_timeout: str = "2m"

    def source(self, cluster: ClusterFlags) -> "Usage | None":
        self._check()
        if self.cloudwatch is not None:
            return CloudWatch(self.cloudwatch, until=self.until, save_to=self.save_usage)
        if self.prometheus is None:
            return self.usage
        return self._prometheus(self.prometheus, cluster.kubernetes())

    def required_source(self, cluster: ClusterFlags) -> "Usage":
        if (source := self.source(cluster)) is None:
            choices = servers_to_choose(cluster) or "give --usage FILE or --prometheus URL"
            raise TonnageError(f"sizing needs usage: {choices}")
        return source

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

    def _prometheus(self, url: str, cluster: "LiveCluster | None") -> Prometheus:
        namespaces = ",".join(self.prometheus_namespace or ()).split(",")
        return Prometheus(
            url,
            cluster=cluster,
            token=self.prometheus_token,
            token_file=self.prometheus_token_file,
            user=self.prometheus_user,
            password=self.prometheus_password,
            password_file=self.prometheus_password_file,
            headers=_headers(self.prometheus_header or []),
            aws_region=self.prometheus_aws_region,
            ca_file=self.prometheus_ca,
            labels=key_values(self.prometheus_label, "--prometheus-label"),
            namespaces=[name for name in namespaces if name],
            until=self.until,
            concurrency=self.prometheus_concurrency,
            timeout_seconds=parse_duration_seconds(self.prometheus_timeout, "--prometheus-timeout"),
            save_to=self.save_usage,
        )


def servers_to_choose(flags: ClusterFlags) -> str:
    """The flags that would read the live cluster's own metrics servers. Empty if none is found."""
    if (cluster := flags.kubernetes()) is None:
        return ""
    from tonnage.sources.kubernetes.live import require_client

    require_client()
    from tonnage.sources.kubernetes.api_client import ApiRefusal
    from tonnage.sources.prometheus.services import find_servers

    try:
        choices = [f"--prometheus {server}" for server in find_servers(cluster)]
    except ApiRefusal:
        return ""
    return f"to read the cluster's own, add {' or '.join(choices)}" if choices else ""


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
