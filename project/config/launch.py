"""Running a command: find its checkpoints and files, parse the rest, and call it."""

import argparse
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path

from jsonargparse import ArgumentParser
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from project.config.experiment import Experiment
from project.config.recipes import read_recipe
from project.console import quiet_libraries
from project.errors import UserError, first_line, require
from project.files import PACKAGE
from project.training import runs


def launch(command: Callable, arguments: list[str]) -> None:
    """The command's first argument says what it needs: `experiment`, `trained` ones, or neither."""
    need = next(iter(inspect.signature(command).parameters))
    if need not in ("experiment", "trained"):
        parser = ArgumentParser(prog=f"{PACKAGE.name} {command.__name__}")
        parser.add_function_arguments(command, as_positional=True)
        command(**parser.parse_args(arguments).as_dict())
        return

    # These two flags bring the layers that all the others lie on, so they are read first.
    early = argparse.ArgumentParser(command.__name__, add_help=False, allow_abbrev=False)
    early.add_argument("-c", "--config", action="append", default=[])
    early.add_argument("--ckpt_path", action="extend", nargs="+", type=Path, default=[])
    known, flags = early.parse_known_args(arguments)
    layers, paths = [read_recipe(name) for name in known.config], known.ckpt_path
    wants_help = any(
        flag == "-h" or flag.split("=")[0].endswith(("-help", ".help")) for flag in flags
    )

    with quiet_libraries():
        if wants_help:
            Experiment([], flags, command=command)
        if need == "trained":
            paths = paths or [runs.newest_run(root_of(layers, flags))]
            saved = [each for path in paths for each in runs.open_run(path)]
            experiments = [Experiment(layers, flags, each, command) for each in saved]
        else:
            require(
                len(paths) <= (command.__name__ == "fit"), "Only fit resumes, and from one run."
            )
            start = runs.open_run(paths[0], to_resume=True)[0] if paths else None
            experiments = [Experiment(layers, flags, start, command, resuming=True)]
        try:
            command(
                experiments if need == "trained" else experiments[0], **experiments[0].arguments()
            )
        except (MisconfigurationException, ValueError) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if frame.f_globals["__name__"].startswith("lightning."):  # it refuses a setting
                raise UserError(first_line(error)) from error
            raise


def root_of(layers: list[dict], flags: list[str]) -> Path:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--trainer.default_root_dir", dest="root")
    in_files = [layer.get("trainer", {}).get("default_root_dir") for layer in reversed(layers)]
    return Path(next(filter(None, [parser.parse_known_args(flags)[0].root, *in_files, "runs"])))
