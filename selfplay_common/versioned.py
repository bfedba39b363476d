"""JSON files that say which version of their format they have."""

from typing import Self

from pydantic import BaseModel, Field

from selfplay_common.formats import refuse_newer


class Versioned(BaseModel):
    format_version: int = Field(ge=1)

    @classmethod
    def read_up_to(cls, latest: int, text: bytes) -> Self:
        """Raises InputError for a newer version, and ValidationError if the file is damaged."""
        refuse_newer(Versioned.model_validate_json(text).format_version, latest)
        return cls.model_validate_json(text)
