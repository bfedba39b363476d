"""JSON files that say which version of their format they have."""

from typing import Self

from pydantic import BaseModel, Field

from selfplay_common.errors import InputError


class Versioned(BaseModel):
    format_version: int = Field(ge=1)

    @classmethod
    def read_up_to(cls, latest: int, text: bytes) -> Self:
        """Raises InputError for a newer version, and ValidationError if the file is damaged."""
        if (found := Versioned.model_validate_json(text).format_version) > latest:
            raise InputError(
                f"format_version {found} is newer than {latest}, the latest that this release "
                "reads: upgrade selfplay-cluster"
            )
        return cls.model_validate_json(text)
