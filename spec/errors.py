"""The errors that users are meant to see."""


class KvloomError(Exception):
    """A problem that the user can put right. The message names the cause and the remedy."""


class InputError(KvloomError, ValueError):
    """A file, flag or parameter that cannot be used."""


class ToolError(KvloomError, RuntimeError):
    """An outside program or optional package that is missing or failed."""
