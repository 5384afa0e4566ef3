"""Running a command: find its checkpoints and files, parse the rest, and call it."""

import argparse
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path

from jsonargparse import ArgumentParser
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from project import PACKAGE
from project.engine import runs
from project.engine.experiment import Experiment
from project.engine.recipes import flattened, read_recipe
from project.engine.trainer import quiet_libraries
from project.errors import UserError, first_line, require


def launch(command: Callable, arguments: list[str]) -> None:
    """The command's first argument is an Experiment, a list of trained ones, or neither."""
    need = next(iter(inspect.signature(command).parameters.values())).annotation
    if need not in (Experiment, list[Experiment]):
        parser = ArgumentParser(prog=f"{PACKAGE.name} {command.__name__}")
        listed = inspect.getfullargspec(command).varargs
        if listed:
            parser.add_argument(listed, nargs="*", type=need, help="Any number of them.")
        parser.add_function_arguments(command, as_positional=True, skip={listed or ""})
        for action in parser._actions:
            if action.default is False:  # so that --all means --all true
                action.nargs, action.const = "?", True
        values = parser.parse_args(arguments).as_dict()
        command(*values.pop(listed or "", None) or [], **values)
        return

    # These two flags bring the layers that all the others lie on, so they are read first.
    early = argparse.ArgumentParser(command.__name__, add_help=False, allow_abbrev=False)
    early.add_argument("-c", "--config", action="append", default=[])
    early.add_argument("--ckpt_path", action="extend", nargs="+", type=Path, default=[])
    known, flags = early.parse_known_args(arguments)
    layers, paths = [read_recipe(name) for name in known.config], known.ckpt_path
    with quiet_libraries():
        if any(flag == "-h" or flag.split("=")[0].endswith(("-help", ".help")) for flag in flags):
            Experiment([], flags, command=command)
        if need is Experiment:
            may_resume = command.__name__ == "fit"
            require(len(paths) <= may_resume, "Only fit resumes, and from one run.")
            start = runs.open_run(paths[0], to_resume=True)[0] if paths else None
            first = Experiment(layers, flags, start, command, resuming=True)
        else:
            paths = paths or [runs.newest_run(root_of(layers, flags))]
            saved = [each for path in paths for each in runs.open_run(path)]
            first, *others = (Experiment(layers, flags, each, command) for each in saved)
        own_arguments = {key: first.config[key] for key in first.command_keys}
        try:
            command(first if need is Experiment else [first, *others], **own_arguments)
        except (MisconfigurationException, ValueError) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if frame.f_globals["__name__"].startswith("lightning."):  # it refuses a setting
                raise UserError(first_line(error)) from error
            raise


def root_of(layers: list[dict], flags: list[str]) -> Path:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--trainer.default_root_dir", dest="root")
    in_files = [flattened(layer).get("trainer.default_root_dir") for layer in reversed(layers)]
    return Path(next(filter(None, [parser.parse_known_args(flags)[0].root, *in_files, "runs"])))
