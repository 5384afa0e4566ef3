"""Predict a folder or one image, and write a table or a submission."""

from collections import Counter, deque
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from PIL import Image

from project import PACKAGE
from project.commands._inference import (
    as_image_task,
    paths_of,
    predictions,
    read_by,
)
from project.console import is_first_process, say, say_table, short
from project.data.photos import Photos
from project.engine.experiment import Experiment
from project.engine.protocols import Prediction
from project.engine.recipes import flattened
from project.errors import require
from project.files.disk import (
    SOFTWARE,
    replacing,
    require_outside,
    require_writable,
)
from project.files.folders import is_image
from project.files.inputs import Inputs
from project.files.submission import Submission
from project.reports.grids import caption_of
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
        input: A folder or archive of images, one image, or a table of pixels.
        output: The table to write, or the folder for images. Left out, it goes in the run folder.
        sample: The competition's sample submission, whose form and order are copied.
        probability_of: Fill the sample's one column with this class's probability. For tags, all.
    """
    require(sample or not probability_of, "--probability_of needs --sample.")
    require(not (output and output.suffix.startswith(".xls")), "--output is text. Name it .csv.")
    jobs = [as_image_task(each.job(), own_step=True) for each in trained]
    spec, settings = jobs[0].task.spec, flattened(jobs[0].config)
    inputs = Inputs.at(input, spec.file_size, settings.get("data.encoding"))
    sources, root = inputs.sources, inputs.root
    is_table = not isinstance(sources, list)
    run = (jobs[0].saved and jobs[0].saved.run) or Path()
    run = run.parent if len(jobs) > 1 and run.name.startswith("fold_") else run
    read = [input, *([] if is_table else sources), *filter(None, [sample]), *read_by(jobs)]
    require_writable(filter(None, [output]), read)
    form = Submission(sample, inputs, spec, probability_of, settings) if sample else None
    rows = list(dict.fromkeys(form.images) if form else range(len(sources)))
    paths = sources[rows] if is_table else [sources[row] for row in rows]
    names = [inputs.name_of(row, input) for row in rows]

    results = predictions(jobs, paths)
    if not is_first_process():
        return deque(results, 0).clear()  # it still has to do its share
    first = next(results)
    if isinstance(first, Image.Image) and not (form and spec.target == "mask"):
        require(not form, "This model writes images, which no sample can hold.")
        is_lossy = output and is_image(output) and output.suffix.lower() != ".png"
        require(not (is_lossy and spec.target == "mask"), "A mask is exact only as .png.")
        paths = [root / name for name in names] if is_table else paths
        place = output or run / "predictions"
        targets = image_targets(paths, root, place)
        if output or run == Path():  # a run's own folder holds nothing but earlier predictions
            require_writable(targets, read)
            data = jobs[0].data
            require_outside(place, paths_of(data) if isinstance(data, Photos) else [])
        write_images(chain([first], results), targets)
        return say(f"Wrote {len(targets):,} image(s) to {short(place)}")

    require(not (output and is_image(output)), "This model writes a table. Name --output .csv.")
    require_writable([output or run / "predictions.csv"], read)
    shown, output = [first, *islice(results, 4)], output or run / "predictions.csv"
    if form:
        write_csv(output, form.filled(chain(shown, results)), form.table.delimiter)
    else:
        write_csv(output, prediction_rows(["path"], zip(names, chain(shown, results), strict=True)))
    if isinstance(first, Prediction):
        labels = [(caption_of(x.label), x.probabilities.get(str(x.label), "")) for x in shown]
        say_table([(name, *label) for name, label in zip(names, labels, strict=False)], 2)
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
