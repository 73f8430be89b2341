"""Mistakes that the user can mend. The command prints these without a traceback."""

from keras_gmpcaps.utils.terminal import visible


class UserError(ValueError):
    """Wrong input. The message names the cause and, where there is one, the cure."""


class BadFiles(UserError):
    """Files that cannot be read. Each argument is one line of the message."""

    def __str__(self) -> str:
        return "\n".join(map(visible, self.args))
