"""Problems that the user can fix. The command line prints them without a traceback."""

from collections.abc import Sequence


class UserError(Exception):
    """The message names the cause and the remedy."""

    exit_code = 1


class Stopped(UserError):
    """A signal ended training."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class BadFiles(UserError):
    def __init__(self, message: str, causes: dict) -> None:
        super().__init__(message)
        self.causes = causes  # by each file's path


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_none(problems: Sequence[str], heading: str) -> None:
    """List every problem at once, so that the user needs one round of repairs."""
    require(not problems, listing(problems, heading))


def listing(problems: Sequence[str], heading: str) -> str:
    more = [f"and {len(problems) - 200:,} more"] * (len(problems) > 200)
    return "\n  ".join([heading, *problems[:200], *more])


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
