"""The command line. Each file in commands/ is one command."""

import argparse
import ast
import errno
import importlib
import io
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from project import PACKAGE
from project.errors import UserError

DISK_ERRORS = (errno.ENOSPC, errno.EROFS, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC))


def summaries() -> dict[str, str]:
    """Read from the source, so that --help does not wait for torch."""
    found = {
        path.stem: ast.get_docstring(ast.parse(path.read_bytes())) or ""
        for path in sorted((PACKAGE / "commands").glob("[a-z]*.py"))
    }
    return {"fit": found["fit"]} | found


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(PACKAGE.name, description="Train and use image models.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in summaries().items():
        commands.add_parser(name, help=summary.splitlines()[0], add_help=False)
    parser.epilog = "COMMAND --help lists a command's flags."
    name = parser.parse_args(arguments[:1] or ["--help"]).command

    sys.path.append(str(Path.cwd()))  # recipes may name the user's own modules
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log file on Windows may lack Japanese
        sys.stdout.reconfigure(errors="backslashreplace")
    threading.excepthook = quiet_about_the_disk
    try:
        from project.engine.launch import launch  # only now, as it imports torch

        module = importlib.import_module(f"{PACKAGE.name}.commands.{name}")
        launch(vars(module)[name], list(arguments[1:]))
    except UserError as error:
        fail(str(error) if error.exit_code != 1 else f"error: {error}", error.exit_code)
    except KeyboardInterrupt:
        fail("Interrupted.", 130)
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        if error.errno not in DISK_ERRORS:
            raise
        fail(f"error: Cannot write: {error}. Free some space, then resume or run this again.", 1)


def fail(message: str, exit_code: int) -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":  # once for each machine
        print(message, file=sys.stderr, flush=True)
    sys.exit(exit_code)


def quiet_about_the_disk(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer thread passes its error on to the main one, which reports it."""
    if getattr(failure.exc_value, "errno", None) not in DISK_ERRORS:
        threading.__excepthook__(failure)
