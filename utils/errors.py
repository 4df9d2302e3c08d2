"""The exceptions that scripts show without a traceback."""


class UserError(ValueError):
    """Something that the user can put right. The message is one line that names the cause and the remedy."""


class UnreadableImage(UserError):
    """A photo that can't be decoded. A batch of photos goes on without it."""
