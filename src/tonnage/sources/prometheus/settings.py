"""How to reach a Prometheus server. It is light to import, and shows no credentials."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from tonnage.sources.files import PathLike

if TYPE_CHECKING:
    from tonnage.sources.kubernetes.live import LiveCluster

TOKEN_VARIABLE = "TONNAGE_PROMETHEUS_TOKEN"
PASSWORD_VARIABLE = "TONNAGE_PROMETHEUS_PASSWORD"


@dataclass(frozen=True, repr=False)
class Prometheus:
    """Usage from Prometheus, Thanos, Mimir or VictoriaMetrics. Pass it as `usage`."""

    #: What comes before `/api/v1`, or `NAMESPACE/SERVICE[:PORT][/PATH]` in `cluster`.
    url: str
    _: KW_ONLY
    #: The cluster whose API server passes the requests on, where `url` names a Service.
    cluster: "LiveCluster | None" = None
    #: A bearer token. By default it is read from `token_file`, or $TONNAGE_PROMETHEUS_TOKEN.
    token: str | None = None
    token_file: PathLike | None = None
    #: For basic authentication.
    user: str | None = None
    #: By default it is read from `password_file`, or $TONNAGE_PROMETHEUS_PASSWORD.
    password: str | None = None
    password_file: PathLike | None = None
    #: Sent with every request, such as Mimir's `X-Scope-OrgID`.
    headers: Mapping[str, str] = field(default_factory=dict)
    #: Sign requests for Amazon's service in this region. Its own hosts need no setting.
    aws_region: str | None = None
    #: The certificates to trust, in PEM.
    ca_file: PathLike | None = None
    #: Labels that every series must have, such as `{"cluster": "prod"}`.
    labels: Mapping[str, str] = field(default_factory=dict)
    #: By default those of the workloads in the input, or else all.
    namespaces: Sequence[str] = ()
    #: The end of the history, by default now. A time without a zone is in UTC.
    until: datetime | str | None = None
    #: The most queries in flight at once.
    concurrency: int = 4
    timeout_seconds: float = 120
    #: Also keep the usage as a table: CSV if the name ends in `.csv`, and otherwise Parquet.
    save_to: PathLike | None = None

    @property
    def name(self) -> str:
        """The URL without a user, a password or a query, even if it is malformed."""
        scheme = re.match(r"\w+://", self.url)
        prefix = scheme[0] if scheme else ""
        address = self.url.removeprefix(prefix).rpartition("@")[2]
        return prefix + re.split(r"[?#]", address)[0].rstrip("/")

    def __repr__(self) -> str:
        return f"Prometheus({self.name!r})"
