"""The one exception that scripts show without a traceback."""


class UserError(ValueError):
    """Something that the user can put right. The message is one line that names the cause and the remedy."""
