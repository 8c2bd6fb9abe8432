"""The model spec: what a method draws from its data, such as class names, the tree and anchors."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from espalier.errors import UserError


class Spec(BaseModel):
    """With the spec and the config, a method can build its networks without the data.

    A field's name is its key in the checkpoint. To add or rename a field, write a migration.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def state_dict(self) -> dict[str, Any]:
        return self.model_dump()

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        try:
            return cls(**state)
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"]))
            raise UserError(
                f"The checkpoint is of another method, or it is damaged: {field} of its model spec does not fit "
                f"({problem['msg']})."
            ) from error
