"""The exceptions that scripts show without a traceback."""

from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class UserError(ValueError):
    """Something that the user can put right. The message is one line that names the cause and the remedy."""


class UnreadableImage(UserError):
    """A photo that can't be decoded. A batch of photos goes on without it."""


def result_or_error(job: Callable[..., Result], *arguments: Any) -> Result | UserError:
    """The job's result, or its error, for a batch that goes on after a bad file."""
    try:
        return job(*arguments)
    except UserError as error:
        return error
