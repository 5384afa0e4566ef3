from pathlib import Path
from typing import Any, Literal

from project.data.images import Images
from project.data.photos import Photos, absolute
from project.errors import require
from project.files import pairs
from project.files.cells import Labels
from project.files.masks import cached_masks


class MaskedPhotos(Photos):
    """Images with a mask each: as files of the same name, or as run lengths in --data.labels.

    Args:
        masks: The folder of masks, unless it lies under root and is called masks/ or the like.
        run_order: Whether run lengths go down each column, as is usual, or along each row.
        unlisted: What to do with images that have no row of run lengths.
        image_size: The size that the net works at. Left out, the images' own, up to 512 x 512.
    """

    def __init__(
        self,
        root: Path | None = None,
        masks: Path | None = None,
        run_order: Literal["column", "row"] = "column",
        unlisted: Literal["skip", "empty"] = "skip",
        image_size: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, image_size=image_size, **kwargs)
        self.masks, self.run_order, self.reading.unlisted = absolute(masks), run_order, unlisted
        others = self.label_pattern or self.val_root or self.target_transform
        require(not others, "Masks take no label_pattern, val_root or target_transform.")
        has_transform = self.transform or self.train_transform
        require(not has_transform, "A transform would leave the mask behind. Use --data.augment.")
        require(self.reading.target in (None, "mask"), "This recipe's --data.target is mask.")

    def find(self, root: Path) -> Labels:
        trained = self.spec.form if self.spec else {}
        how = self.reading, self.run_order, trained
        return pairs.find_masks(root, self.masks, self.labels, *how)

    def with_targets(self, photos: Any, labels: Labels, cache: Path) -> Images:
        known = self.spec.labels if self.spec else pairs.values_of_runs(labels)
        maps = cached_masks(labels.values, self.image_size, cache, known, labels.count("train"))
        self.run_classes = labels.form.get("run_classes", [])
        form = labels.form | {"indices": maps.indices}
        return Images(photos, maps.counts, maps.labels, target="mask", form=form, maps=maps)

    def class_names(self, labels: list[str]) -> list[str]:
        if self.run_classes:
            return ["background", *super().class_names(self.run_classes)]
        return super().class_names(labels)
