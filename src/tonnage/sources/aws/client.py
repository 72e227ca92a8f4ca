"""AWS clients, set up as the AWS CLI is: AWS_REGION, AWS_PROFILE, AWS_ENDPOINT_URL and ~/.aws."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tonnage.errors import InputError, MissingExtraError

_CONNECT_TIMEOUT_SECONDS = 10
_MAX_ATTEMPTS = 4


def aws_client(service: str, region: str | None = None, endpoint_url: str | None = None) -> Any:
    try:
        import boto3
        from botocore.config import Config
    except ImportError as error:
        raise MissingExtraError("Reading from AWS", "aws") from error
    retries = {"mode": "standard", "total_max_attempts": _MAX_ATTEMPTS}
    config = Config(connect_timeout=_CONNECT_TIMEOUT_SECONDS, retries=retries)
    with aws_errors(f"AWS {service}"):
        # boto3 itself reads only AWS_DEFAULT_REGION.
        session = boto3.Session(region_name=region or os.environ.get("AWS_REGION") or None)
        try:
            return session.client(service, endpoint_url=endpoint_url, config=config)
        except ValueError as error:
            raise InputError(str(error), f"AWS {service}") from error


@contextmanager
def aws_errors(source: str) -> Iterator[None]:
    """Turn a failed call into an `InputError` about `source` that says what to do."""
    from botocore import exceptions

    try:
        yield
    except exceptions.NoRegionError as error:
        raise InputError("no AWS region is set; set AWS_REGION", source) from error
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError) as error:
        cause = "no AWS credentials were found; set AWS_PROFILE, or log in with the AWS CLI"
        raise InputError(cause, source) from error
    except exceptions.ClientError as error:
        raise InputError(_refusal(error), source) from error
    except exceptions.BotoCoreError as error:
        raise InputError(str(error), source) from error


def is_access_denied(error: Any) -> bool:
    code = str(error.response.get("Error", {}).get("Code"))
    return "AccessDenied" in code or code == "UnauthorizedOperation"


def _refusal(error: Any) -> str:
    details = error.response.get("Error", {})
    cause = f"{error.operation_name} failed ({details.get('Code')}): {details.get('Message')}"
    if is_access_denied(error):
        return f"{cause}; allow this read-only action in the IAM policy"
    return cause
