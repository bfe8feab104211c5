"""What all definitions share: strict keys, names, secrets and readable errors."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from retinue.errors import DefinitionError, Problem, suggestion

NAME_PATTERN = "[a-z][a-z0-9_-]{0,63}"
VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def _valid_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            f'"{name[:80]}" is not a valid name. Start with a lowercase letter, then use up to 63 '
            'lowercase letters, digits, "_" or "-".'
        )
    return name


Name = Annotated[
    str, AfterValidator(_valid_name), Field(json_schema_extra={"pattern": f"^{NAME_PATTERN}$"})
]


class Fields(BaseModel):
    """A group of declared values. An unknown key is an error, and an empty one is unset."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    spellings: ClassVar[dict[str, str]] = {}
    """Other accepted names of fields."""
    refused: ClassVar[dict[str, str]] = {}
    """Keys that people expect from elsewhere, each with the reason that it is not accepted."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields: dict[str, Any] = {}
        for key, value in data.items():
            name = cls.spellings.get(key, key)
            if key in cls.refused:
                raise _key_error(key, cls.refused[key])
            if name not in cls.model_fields:
                hint = suggestion(str(key), [*cls.model_fields, *cls.spellings])
                raise _key_error(key, f'unknown key "{key}".{hint}')
            if name in fields:
                raise _key_error(key, f'"{name}" is given under two spellings. Keep one.')
            if value is not None:
                fields[name] = value
        return fields

    @classmethod
    def parse(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise DefinitionError(_problem(detail) for detail in error.errors()) from None

    def to_data(self) -> dict[str, Any]:
        """Plain JSON values that `parse` turns back into this."""
        return self.model_dump(mode="json", exclude_defaults=True)


class Definition(Fields):
    """Something that is declared under a name, and can be saved."""

    secret_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that hold a secret, or a mapping of them. They are stored encrypted."""

    name: Name
    description: str = ""

    def secret_values(self) -> list[str]:
        values = (getattr(self, name) for name in self.secret_fields)
        listed = (each.values() if isinstance(each, dict) else [each] for each in values if each)
        return [text for texts in listed for text in texts]

    def with_secrets(self, change: Callable[[str], str]) -> Self:
        changed: dict[str, Any] = {}
        for field in self.secret_fields:
            value = getattr(self, field)
            if isinstance(value, dict):
                changed[field] = {key: change(item) for key, item in value.items()}
            elif value:
                changed[field] = change(value)
        return self.model_copy(update=changed) if changed else self


def _key_error(key: object, message: str) -> PydanticCustomError:
    return PydanticCustomError("key", "{message}", {"key": str(key), "message": message})


def _problem(detail: ErrorDetails) -> Problem:
    """Reword a validation error. The input is left out, since it may be a secret."""
    path = detail["loc"]
    field = next((step for step in reversed(path) if isinstance(step, str)), "the document")
    match detail["type"]:
        case "key":
            return Problem((*path, detail["ctx"]["key"]), detail["ctx"]["message"])
        case "value_error":
            return Problem(path, str(detail["ctx"]["error"]))
        case "missing":
            return Problem(path, f'"{field}" is required. Add it.')
        case "model_type" | "dict_type":
            return Problem(path, f'{field}: expected "key: value" pairs here.')
        case "list_type":
            return Problem(
                path, f'{field}: expected a list, as in [a, b] or lines that start "- ".'
            )
        case "int_parsing" | "int_from_float" | "int_type":
            return Problem(path, f"{field}: expected a whole number.")
        case "float_parsing" | "float_type":
            return Problem(path, f"{field}: expected a number, as in 1.5.")
        case "too_short":
            return Problem(path, f"{field}: expected at least {detail['ctx']['min_length']}.")
        case "string_type":
            return Problem(path, f"{field}: expected text. Put the value in quotes.")
    return Problem(path, f"{field}: {detail['msg'].replace('Input should', 'should')}.")
