"""The definitions, code and keys that a turn runs with."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from retinue.core.prompts import ModelSpec
from retinue.definitions.code import Code, import_object
from retinue.definitions.models import OBJECT_PREFIX
from retinue.errors import RetinueError
from retinue.journal.secrets import reveal
from retinue.models import stand_ins
from retinue.models.pool import ModelPool, model_definition
from retinue.models.protocol import Model
from retinue.models.providers import PROVIDERS
from retinue.models.recorded import RecordedModel, recorded_spec
from retinue.tree.requests import TurnDefinitions

if TYPE_CHECKING:
    from retinue.workspace.vaults import Keyring

T = TypeVar("T")


@dataclass(eq=False)
class Plan(TurnDefinitions):
    """It also caches the models and tools that are built from them, for one caller's turns."""

    code: Code
    environ: Mapping[str, str] = field(repr=False)
    """Where keys and addresses come from: the caller's variables, or else this process's."""
    pool: ModelPool
    recorded_models: tuple[ModelSpec, ...] | None = None
    shared: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    _built: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def is_replay(self) -> bool:
        return self.recorded_models is not None

    def disconnect(self, models: tuple[ModelSpec, ...]) -> None:
        """For a replay, which sends nothing, and so needs no key and no variable."""
        self.recorded_models = models
        unset = dict.fromkeys(self.definitions.variables, "http://unset.invalid")
        self.environ = {**unset, **self.environ}

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        value: T = self._built[key] if key in self._built else self._built.setdefault(key, build())
        return value

    def lasting(self, key: Hashable, build: Callable[[], T]) -> T:
        """Like `once`, for what has no state and reads no file, so that other runs may share it."""
        value: T = self.shared[key] if key in self.shared else self.shared.setdefault(key, build())
        return value

    def object(self, path: str, folder: str | None = None) -> Any:
        """The function or type at `path`. Raises `MissingCode` if this process lacks it."""
        if path in self.code:
            return self.code[path]
        return self.once(("object", path, folder), lambda: import_object(path, folder))

    def redact(self, text: str) -> str:
        """Remove every key and secret that the turn could reach, also those it has not used."""
        self.lasting("secrets", self._guard_secrets)
        return self.pool.redact(text)

    def _guard_secrets(self) -> None:
        keys = (name for provider in PROVIDERS.values() for name in provider.key_variables)
        self.pool.guard(*(self.environ.get(name, "") for name in keys))
        stored = [text for vault in self.definitions.vaults for text in vault.secret_values()]
        for text in (*stored, *(model.api_key or "" for model in self.definitions.models)):
            with suppress(RetinueError):  # one that cannot be read cannot leak
                value = reveal(text, self.environ, "")
                self.pool.guard(value, value.rpartition(" ")[2])

    def keyring(self, vaults: tuple[str, ...] | None) -> "Keyring":
        """The secrets of these vaults, which are usually a scope's."""
        from retinue.workspace.vaults import Keyring

        return self.once(
            ("keyring", vaults),
            lambda: Keyring.open(vaults or (), self.definitions, self.environ, self.pool),
        )

    def model(self, name: str | None, vaults: tuple[str, ...] | None = None) -> Model:
        if name and name.startswith(OBJECT_PREFIX):
            found = stand_ins.objects.get(name) or self.object(name.removeprefix(OBJECT_PREFIX))
            return cast(Model, found)

        def build() -> Model:
            if self.is_replay:
                return RecordedModel(self.model_spec(name, vaults))
            definition = model_definition(name, self.definitions, self.environ)
            vaulted = self.keyring(vaults).headers_for if vaults else None
            return self.pool.model(definition, self.environ, vaulted)

        return self.lasting(("model", name, vaults), build)

    def model_spec(self, name: str | None, vaults: tuple[str, ...] | None = None) -> ModelSpec:
        """What is stored of a model with the requests to it."""

        is_object = name and name.startswith(OBJECT_PREFIX)

        def build() -> ModelSpec:
            if self.recorded_models is not None and not is_object:
                return recorded_spec(name, self.definitions, self.environ, self.recorded_models)
            model, fields = self.model(name, vaults), {}
            if not is_object:
                fields = model_definition(name, self.definitions, self.environ).request_fields()
            return ModelSpec(model.name, fields, model.context_tokens)

        return (self.once if is_object else self.lasting)(("model spec", name, vaults), build)
