"""Predict a folder or one image, and write a table or a submission."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any

from PIL import Image

from project import PACKAGE
from project.commands._inference import as_image_task, predictions, read_by
from project.console import is_first_process, say, say_table, short
from project.engine.experiment import Experiment
from project.engine.recipes import flattened
from project.errors import require
from project.files.disk import SOFTWARE, replacing, require_writable
from project.files.folders import is_image
from project.files.inputs import as_sources
from project.files.submission import Submission
from project.reports.tables import prediction_rows, write_csv


def predict(
    trained: list[Experiment],
    input: Path,
    output: Path | None = None,
    sample: Path | None = None,
    probability_of: str | None = None,
) -> None:
    """Predict a folder or one image. Several checkpoints, or a crossval's folds, are averaged.

    Args:
        input: A folder of images, at any depth, or one image.
        output: The table to write, or the folder for images. Left out, it goes in the run folder.
        sample: The competition's sample submission, whose form and order are copied.
        probability_of: Fill the sample's one column with this class's probability.
    """
    require(sample or not probability_of, "--probability_of needs --sample.")
    require(not (output and output.suffix.startswith(".xls")), "--output is text. Name it .csv.")
    jobs = [as_image_task(each.job(), own_step=True) for each in trained]
    paths: Any = as_sources(input)
    root = input if input.is_dir() else input.parent
    run = (jobs[0].saved and jobs[0].saved.run) or Path()
    run = run.parent if len(jobs) > 1 and run.name.startswith("fold_") else run
    read = [*paths, *filter(None, [sample]), *read_by(jobs)]
    require_writable(filter(None, [output]), read)
    spec, encoding = jobs[0].task.spec, flattened(jobs[0].config).get("data.encoding")
    form = Submission(sample, paths, root, spec, probability_of, encoding) if sample else None
    paths = form.images if form else paths

    results = predictions(jobs, paths)
    first = next(results)
    if not is_first_process():
        return
    if isinstance(first, Image.Image):
        targets = image_targets(paths, root, output or run / "predictions")
        if output:  # the run's own folder holds nothing but earlier predictions
            require_writable(targets, read)
        write_images(chain([first], results), targets)
        return say(f"Wrote {len(targets):,} image(s) to {short(output or run / 'predictions')}")

    require(not (output and is_image(output)), "This model writes a table. Name --output .csv.")
    require_writable([output or run / "predictions.csv"], read)
    shown, output = [first, *islice(results, 4)], output or run / "predictions.csv"
    if form:
        write_csv(output, form.filled(chain(shown, results)), form.table.delimiter)
    else:
        rows = zip(map(short, paths), chain(shown, results), strict=True)
        write_csv(output, prediction_rows(["path"], rows))
    pairs = zip(map(short, paths), shown, strict=False)
    say_table([(path, str(x.label), x.probabilities.get(str(x.label), "")) for path, x in pairs], 2)
    say(f"Wrote {len(paths):,} prediction(s) to {short(output)}")


def image_targets(paths: list[Path], root: Path, output: Path) -> list[Path]:
    """PNG files named like their inputs. One image may also go to a file of another format."""
    if len(paths) == 1 and is_image(output):
        can_write = Image.registered_extensions().get(output.suffix.lower()) in Image.SAVE
        require(can_write and "hei" not in output.suffix.lower(), "Name --output .png or .jpg.")
        return [output]
    stems = Counter(path.with_suffix("") for path in paths)  # a.jpg and a.png must not collide
    names = [p.with_suffix("") if stems[p.with_suffix("")] == 1 else p for p in paths]
    return [output / f"{name.relative_to(root)}.png" for name in names]


def write_images(images: Iterable[Image.Image], targets: list[Path]) -> None:
    ours = Image.Exif()
    ours[SOFTWARE] = PACKAGE.name
    for image, target in zip(images, targets, strict=True):
        with replacing(target) as file:
            kind = Image.registered_extensions()[target.suffix.lower()]
            image.save(file, kind, compress_level=1, exif=ours)
