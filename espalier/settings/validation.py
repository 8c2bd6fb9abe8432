"""Typed views of config groups. The YAML files hold the values; these hold the ranges."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from espalier.errors import UserError

Fraction = Annotated[float, Field(ge=0, le=1)]
InputSize = Annotated[int, Field(ge=64, le=4096, multiple_of=32)]


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, os.PathLike | int) and not isinstance(value, bool) else value


Text = Annotated[str, BeforeValidator(_as_text)]  # a path or a whole number counts as text
AddedClasses = Text | tuple[Text, ...]  # one name, a file, or several names


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


@contextmanager
def naming_keys(group: str) -> Iterator[None]:
    """Turn a value out of range into a message that names its key."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(filter(None, [group, *(part for part in problem["loc"] if str(part).isidentifier())]))  # type: ignore[list-item]
        raise UserError(f"{key}={problem['input']}: {problem['msg']}.") from error
