"""Signs requests for Amazon Managed Service for Prometheus."""

import re
from collections.abc import Generator

import httpx

from tonnage.errors import MissingExtraError
from tonnage.sources.aws.client import aws_errors

#: Public, FIPS, dual-stack and PrivateLink endpoints.
_WORKSPACE_HOST = re.compile(
    r"(?:.+\.)?aps-workspaces(?:-fips)?\.([a-z0-9-]+)\.(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws)"
)


def region_of(host: str) -> str | None:
    """None unless the host is Amazon's."""
    match = _WORKSPACE_HOST.fullmatch(host)
    return match[1] if match else None


class SigV4(httpx.Auth):
    """Signature Version 4, with the credentials that the AWS CLI would use."""

    def __init__(self, region: str, server: str) -> None:
        try:
            from botocore.exceptions import NoCredentialsError
            from botocore.session import get_session
        except ImportError as error:
            raise MissingExtraError("Signing requests for Amazon's Prometheus", "aws") from error
        self._region, self._server = region, server
        with aws_errors(server):
            self._credentials = get_session().get_credentials()
            if self._credentials is None:
                raise NoCredentialsError

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        signed = AWSRequest(request.method, str(request.url))
        with aws_errors(self._server):
            # Frozen anew each time, since a role's credentials may expire during a long read.
            credentials = self._credentials.get_frozen_credentials()
            SigV4Auth(credentials, "aps", self._region).add_auth(signed)
        request.headers.update(dict(signed.headers))
        yield request
