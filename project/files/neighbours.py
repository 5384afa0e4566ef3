"""Nearest neighbours by cosine, in memory that grows only with the number of rows."""

import math

import torch
from torch import Tensor

EXACT_BELOW, CELLS_EACH = 8000, 3


def nearest(views: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The cosines [N, count] of the closest others, and their positions.

    `views` [N, views, width] have length 1. Any view of a row may match the first of another.
    A large set is dealt into overlapping cells, and a row meets only those that share one.
    """
    rows = views[:, 0].float()
    likeness, found = torch.full((len(rows), count), -2.0), torch.full((len(rows), count), -1)
    for members in cells(rows):
        others = rows[members].T
        for places in torch.arange(len(members)).split(2**22 // len(members) // views.shape[1] + 1):
            ids = members[places]
            cosines = (views[ids].float() @ others).amax(1)
            cosines[torch.arange(len(places)), places] = -2
            new, where = cosines.topk(min(count, len(members)))
            new[(members[where][:, :, None] == found[ids][:, None]).any(2)] = -2  # met already
            likeness[ids], best = torch.cat([likeness[ids], new], 1).topk(count)
            found[ids] = torch.cat([found[ids], members[where]], 1).gather(1, best)
    return likeness, found.where(likeness > -2, -1)


def cells(rows: Tensor) -> list[Tensor]:
    if len(rows) < EXACT_BELOW:
        return [torch.arange(len(rows))]
    centres = rows[torch.linspace(0, len(rows) - 1, math.isqrt(len(rows))).long()].T
    homes = torch.cat([(part @ centres).topk(CELLS_EACH).indices for part in rows.split(4096)])
    members = homes.flatten().argsort(stable=True) // CELLS_EACH
    return [cell for cell in members.split(homes.flatten().bincount().tolist()) if len(cell)]
