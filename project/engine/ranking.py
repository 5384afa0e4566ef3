"""Which metric picks the best checkpoint, and in which direction."""

import math
import re
from collections.abc import Collection
from typing import Any

from project.engine.job import Options
from project.engine.means import Row
from project.engine.protocols import ImageTask, Ranked
from project.errors import require

LOWER = r"loss|err|(?<![a-z])(r?mse|mae|nll|kl|fid|ppl|perplexity)(?![a-z])"
HIGHER = r"acc|f1|auc|auroc|precision|recall|iou|dice|psnr|ssim|kappa|(?<![a-z])(m?ap|r2)(?![a-z])"
# As opposed to a part, such as val_kl_loss.
WHOLE_LOSS = r"(?i)([\W_]|val(id(ation)?)?|total|avg|mean|loss|dataloader_idx_0)+"


class Ranking:
    def __init__(self, task: Any, options: Options) -> None:
        self.declared = task if isinstance(task, Ranked) else None
        self.metrics = task.tally.metrics if isinstance(task, ImageTask) else {}
        self.monitor, self.mode = options.monitor, options.monitor_mode
        self.takes_last = self.monitor == "last"
        self.monitor = None if self.takes_last else self.monitor
        self.loss: str | None = None  # of two equal scores, the lower of this wins
        self.lower = self._is_lower() if self.monitor else True

    def choose(self, validated: Collection[str]) -> None:
        """Among the names that validation logs: the module's choice, else a loss, else none."""
        losses = [name for name in validated if "loss" in name.lower()]
        whole = [name for name in losses if re.fullmatch(WHOLE_LOSS, name)]
        self.loss = next(iter(whole or losses), None) if whole or len(losses) == 1 else None
        if self.monitor is None and not self.takes_last:
            if self.declared and self.declared.monitor in validated:
                self.monitor = self.declared.monitor
            else:
                self.monitor = "train/loss" if self.declared and not validated else self.loss
            self.lower = self._is_lower() if self.monitor else True

    def _is_lower(self) -> bool:
        name = str(self.monitor).lower()
        if self.mode:
            return self.mode == "min"
        metric = self.metrics.get(str(self.monitor).partition("/")[2])
        if metric is not None and metric.higher_is_better is not None:
            return not metric.higher_is_better
        if self.declared and metric is None:
            name = name.split("/")[1] if "/" in name else name  # a class may be called "terrier"
            if name in map(str.lower, self.declared.lower_is_better):
                return True
        is_known = (self.declared and metric is None) or re.search(f"{LOWER}|{HIGHER}", name)
        require(
            is_known, f"Is a low {self.monitor} best, or a high? Add --monitor_mode min or max."
        )
        return bool(re.search(LOWER, name))

    def require_among(self, names: Collection[str]) -> None:
        choices = ", ".join(name for name in names if name not in ("epoch", "elapsed"))
        is_there = self.monitor is None or self.monitor in names
        require(is_there, f"This run has no {self.monitor}. Monitor one of: {choices}.")

    def merit(self, row: Row) -> tuple[float, float]:
        """Accuracy on a few hundred images often ties. With no monitor, the latest is best."""
        if self.monitor is None:
            return row.get("epoch", -math.inf), 0
        if math.isnan(score := row.get(self.monitor, math.nan)):
            return -math.inf, -math.inf
        return -score if self.lower else score, -row.get(self.loss or "", math.inf)
