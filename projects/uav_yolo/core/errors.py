"""The error that the command line shows without a traceback."""


class UserError(Exception):
    """An error that the user can fix. The message names the file or option, and the fix."""
