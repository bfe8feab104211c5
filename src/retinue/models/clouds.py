"""The credentials of Google Cloud and AWS, through their own libraries, which load on first use."""

import re
import threading
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from retinue.errors import DefinitionError, install_command
from retinue.models.protocol import ModelError
from retinue.models.providers import CLOUD_VARIABLES

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GoogleAccount:
    """A credentials file, or else the machine's application default credentials."""

    secrets: tuple[str, ...] = ()

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._credentials: Any = None
        self._lock = threading.Lock()

    def path(self, who: str) -> str:
        if not (project := self._variables.get("GOOGLE_CLOUD_PROJECT")):
            raise DefinitionError(f"{who} needs a project. Set GOOGLE_CLOUD_PROJECT.")
        return f"/projects/{project}/locations/{region_of('google', self._variables, who)}"

    def sign(self, url: str, payload: bytes) -> dict[str, str]:
        """The headers to add. It may block, to renew a token."""
        import google.auth
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        auth: Any = google.auth
        headers: dict[str, str] = {}
        file = self._variables.get("GOOGLE_APPLICATION_CREDENTIALS")
        try:
            with self._lock:
                if not self._credentials and file:
                    self._credentials = auth.load_credentials_from_file(file, _SCOPES)[0]
                elif not self._credentials:
                    self._credentials = auth.default(_SCOPES)[0]
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
                self._credentials.apply(headers)
        except GoogleAuthError as error:
            transient = isinstance(error, TransportError) or error.retryable
            raise ModelError(f"Google's credentials failed: {error}", transient=transient) from None
        return headers


class AwsAccount:
    """The caller's keys, or else a profile or the machine's role."""

    def __init__(self, variables: Mapping[str, str], region: str) -> None:
        self._variables, self._region = variables, region
        self._credentials: Any = None
        self._lock = threading.Lock()
        names = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        self.secrets = tuple(variables[name] for name in names if name in variables)

    def sign(self, url: str, payload: bytes) -> dict[str, str]:
        """The headers to add. It may block, to renew a role's keys."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        request = AWSRequest("POST", url, data=payload)
        try:
            with self._lock:
                self._credentials = self._credentials or self._find()
            keys = self._credentials.get_frozen_credentials()
            SigV4Auth(keys, "bedrock", self._region).add_auth(request)
        except (BotoCoreError, ClientError) as error:
            raise ModelError(f"AWS's credentials failed: {error}") from None
        return dict(request.headers)

    def _find(self) -> Any:
        from botocore.credentials import EnvProvider

        if given := EnvProvider(self._variables).load():
            return given
        session = _aws_session(self._variables.get("AWS_PROFILE"))
        session.get_component("credential_provider").remove("env")  # they are not the caller's
        if found := session.get_credentials():
            return found
        raise ModelError(
            "no AWS credentials were found. Set AWS_PROFILE, AWS_BEARER_TOKEN_BEDROCK, or "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def account_of(
    cloud: str, host: str, environ: Mapping[str, str], who: str
) -> AwsAccount | GoogleAccount:
    if cloud == "google" and not (find_spec("google") and find_spec("google.auth")):
        raise DefinitionError(f"{who} needs an extra: {install_command('vertex')}")
    variables = tuple((name, environ[name]) for name in CLOUD_VARIABLES[cloud] if environ.get(name))
    if cloud == "google":
        return _account(variables, None)
    in_address = re.fullmatch(r"bedrock-runtime\.([\w-]+)\.amazonaws\.com", host)
    return _account(variables, in_address[1] if in_address else region_of(cloud, environ, who))


@lru_cache(64)
def _account(
    variables: tuple[tuple[str, str], ...], aws_region: str | None
) -> AwsAccount | GoogleAccount:
    """Shared, so that a token is fetched once and not for each run."""
    return AwsAccount(dict(variables), aws_region) if aws_region else GoogleAccount(dict(variables))


def region_of(cloud: str, environ: Mapping[str, str], who: str) -> str:
    if cloud == "google":
        return environ.get("GOOGLE_CLOUD_LOCATION") or "global"
    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")
    if not (region := region or _profiles_region(environ.get("AWS_PROFILE"))):
        raise DefinitionError(f"{who} needs a region. Set AWS_REGION.")
    return region


def _profiles_region(profile: str | None) -> str | None:
    from botocore.exceptions import BotoCoreError

    try:
        region: str | None = _aws_session(profile).get_scoped_config().get("region")
    except BotoCoreError as error:
        raise DefinitionError(f"cannot read the AWS profile: {error}") from None
    return region


def _aws_session(profile: str | None) -> Any:
    from botocore.session import Session

    return Session(profile=profile or None)
