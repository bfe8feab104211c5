"""Where each maker's program is, and where it looks for its login."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from retinue.errors import DefinitionError, install_command


@dataclass(frozen=True)
class Vendor:
    engine: str
    package: str
    program: str
    """Its place in the package."""
    provider: str
    home_variable: str
    login_file: str
    login_arguments: tuple[str, ...]
    key_variables: tuple[str, ...]
    """The first is for an API key."""
    url_variable: str
    url: str

    def executable(self) -> str:
        """Found without importing the package, and never on the PATH."""
        spec = find_spec(self.package)
        if spec and spec.origin and (path := Path(spec.origin).parent / self.program).is_file():
            return str(path)
        raise DefinitionError(
            f"the {self.engine} engine needs an extra: {install_command(self.engine)}"
        )

    def usual_home(self, environ: Mapping[str, str]) -> str:
        return environ.get(self.home_variable) or os.path.expanduser(f"~/.{self.engine}")

    def is_signed_in(self, home: str) -> bool:
        with suppress(OSError, ValueError):
            if "model_provider" in tomllib.loads(Path(home, "config.toml").read_text()):
                return True
        return Path(home, self.login_file).exists()

    def key_header(self, variable: str, key: str) -> dict[str, str]:
        plain = variable == "ANTHROPIC_API_KEY"
        return {"x-api-key": key} if plain else {"authorization": f"Bearer {key}"}


VENDORS = {
    "claude": Vendor(
        engine="claude",
        package="claude_agent_sdk",
        program="_bundled/claude",
        provider="anthropic",
        home_variable="CLAUDE_CONFIG_DIR",
        login_file=".credentials.json",
        login_arguments=("auth", "login"),
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        url_variable="ANTHROPIC_BASE_URL",
        url="https://api.anthropic.com",
    ),
    "codex": Vendor(
        engine="codex",
        package="codex_cli_bin",
        program="bin/codex",
        provider="openai",
        home_variable="CODEX_HOME",
        login_file="auth.json",
        login_arguments=("login",),
        key_variables=("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        url="https://api.openai.com/v1",
    ),
}
