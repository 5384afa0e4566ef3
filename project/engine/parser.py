"""Short error messages, and help that starts with the flags that people use."""

import numbers
import re
import textwrap
from collections.abc import Callable
from typing import Any, NoReturn

from jsonargparse import DefaultHelpFormatter
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser

from project import PACKAGE
from project.engine.recipes import recipe_names
from project.errors import UserError

register_type(numbers.Number, serializer=float, deserializer=float)  # in torchvision's signatures

NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Expected a <class 'NoneType'>|Given value type:"
    r"|Given value: (Namespace|NestedArg|\{)|Source:"
)
ASIDES = r"Type typing.Callable.*? class:?|Problem with given class_path|Got value: Namespace.*"
HINTS = {
    r"--(lr|learning.rate)\b": "The learning rate is --optimizer.lr.",
    r"--(max_)?epochs?\b": "The epochs are --trainer.max_epochs.",
    r"--batch.?size\b": "The batch size is --data.batch_size.",
    r"'(masks|run_order)' is not accepted": "For masks, use --config segment.",
    r"'(root|labels|image_size)' is not accepted": "For your own images, add --config photos.",
    r'key "net"': "A timm model is named with --config photos --net.backbone NAME.",
    r"Group 'trainer'": "Lightning's Trainer has no such argument.",
}
COMMON = """common flags:
  --config NAME|FILE        {recipes}
  --ckpt_path RUN           a run folder or a checkpoint
  --data.root FOLDER        where the data is
  --data.labels FILE        a label table for your own photos
  --data.target number      also class, classes and grade, if the labels could be two of them
  --data.batch_size 64      also --data.val_fraction, --data.image_size and --data.balance
  --trainer.max_epochs 10
  --optimizer.lr 0.01
  --model mine.LitModel     any LightningModule; --data takes any LightningDataModule
  --net.backbone resnet50   any timm model, in the photos recipes
  --patience 3              early stopping
  --tta true                test-time augmentation
  --print_config            every setting, as YAML

The flags of each part: --data.help Photos, --net.help FastCNN, --model.help Classify,
--optimizer.help AdamW."""


class Help(DefaultHelpFormatter):
    def _expand_help(self, action: Any) -> str:
        # The known subclasses of nn.Module alone would fill several screens.
        return re.sub(
            r" \(type: [^()]*known subclasses: .*", "", super()._expand_help(action), flags=re.S
        )

    def add_argument(self, action: Any) -> None:
        if not hasattr(action, "compute_fn"):  # a link between arguments is not a flag
            super().add_argument(action)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text


class Parser(LightningArgumentParser):
    def __init__(self, *args: Any, command: Callable | None = None, **kwargs: Any) -> None:
        if command:
            summary = (command.__doc__ or "").splitlines()[0]
            kwargs |= {"prog": f"{PACKAGE.name} {command.__name__}", "usage": "%(prog)s [flags]"}
            names = textwrap.fill(", ".join(recipe_names()), 70).replace("\n", "\n" + " " * 28)
            kwargs["description"] = f"{summary}\n\n{COMMON.format(recipes=names)}"
        kwargs["formatter_class"] = Help
        super().__init__(*args, **kwargs)

    def add_function_arguments(self, *args: Any, **kwargs: Any) -> list[str]:
        kwargs.pop("linked_targets", None)  # jsonargparse passes it, yet takes it only for classes
        return super().add_function_arguments(*args, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:  # an inner parser: jsonargparse may yet try another type
            super().error(message, ex)
        raise_user_error_in(ex)
        lines = [line.strip(" -") for line in message.splitlines()]
        text = " ".join(dict.fromkeys(line for line in lines if not NOISE.match(line)))
        text = re.sub(ASIDES, "", text)
        text = " ".join(text.split())
        text = text if len(text) < 400 else f"{text[:300]} ... {text[-100:]}"
        hints = (hint for pattern, hint in HINTS.items() if re.search(pattern, message))
        raise UserError(f"{text}\n{next(hints, '--help lists the flags.')}")


def raise_user_error_in(error: BaseException | None) -> None:
    """jsonargparse wraps whatever a constructor raises."""
    while error is not None:
        if isinstance(error, UserError):
            raise error
        error = error.__cause__
