"""timm's models, with published weights or those of a local file: all of them, or an error."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from project.errors import UserError, first_line, require
from project.files.decode import Size, sides


def timm_model(name: str, pretrained: bool, **for_transformers: Any) -> Any:
    import timm  # slow to import, and most recipes do without it

    known = ":" in name or timm.is_model(name)
    require(known, f"timm has no model called {name}. timm.list_models() gives the names.")
    try:
        body = created(
            partial(timm.create_model, name, pretrained, num_classes=0), for_transformers
        )
    except Exception as error:
        raise UserError(
            f"Cannot get {name}: {first_line(error)[:160]}\nWithout a network, fetch "
            f"https://huggingface.co/timm/{name}'s model.safetensors, and pass --net.weights FILE."
        ) from error
    if torch.cpu._is_avx512_bf16_supported() and not (
        torch.cpu._is_amx_tile_supported() or torch.cuda.is_available()
    ):
        for module in body.modules():  # on these CPUs, plain attention is over twice as fast
            if hasattr(module, "fused_attn"):
                module.fused_attn = False
    return body


def created(create: Callable, options: dict[str, Any]) -> Any:
    """With as many of the options, from the first, as this model takes."""
    for count in range(len(options), 0, -1):
        with contextlib.suppress(TypeError):
            return create(**dict(list(options.items())[:count]))
    return create()


def timm_body(name: str, image_size: Size, pretrained: bool, weights: Path | None) -> tuple:
    """With the size that it is built for, in whole patches, and the size of those."""
    size = sides(image_size)
    body = timm_model(name, pretrained and not weights, img_size=size, dynamic_img_size=True)
    patch = getattr(getattr(body, "patch_embed", None), "patch_size", 1)
    patch = patch if isinstance(patch, int) else patch[0]
    if (whole := (size[0] + -size[0] % patch, size[1] + -size[1] % patch)) != size:
        body = timm_model(name, pretrained and not weights, img_size=whole, dynamic_img_size=True)
    if weights:
        load_body(body, weights, name)
    return body, whole, patch


def stages_of(body: Any, count: int, size: tuple[int, int]) -> tuple[list[int], list[int]]:
    """Up to that many, evenly spaced and ending with the last, and their channels."""
    if not (count and hasattr(body, "forward_intermediates")):
        return [], []
    maps = all_maps(body, size)
    stages = evenly(len(maps), count)
    return stages, [maps[stage].shape[1] for stage in stages]


def evenly(total: int, count: int) -> list[int]:
    return sorted({total * part // count - 1 for part in range(1, count + 1)} - {-1})


@torch.no_grad()
def all_maps(body: Any, size: tuple[int, int]) -> list[torch.Tensor]:
    maps = body.eval().forward_intermediates(torch.zeros(1, 3, *size), intermediates_only=True)
    body.train()
    return maps


def timm_encoder(name: str, coarsest: int, pretrained: bool, weights: Path | None) -> tuple:
    """A model for any size, without its later stages; then the stages' channels and strides."""
    body = timm_model(name, pretrained and not weights, dynamic_img_size=True)
    advice = "Choose a convolutional net or a plain vision transformer."
    require(hasattr(body, "forward_intermediates"), f"timm gives no maps of {name}. {advice}")
    side = body.pretrained_cfg["input_size"][-1] if hasattr(body, "patch_embed") else 128
    shapes = all_maps(body, (side, side))
    channels, strides = [m.shape[1] for m in shapes], [round(side / m.shape[2]) for m in shapes]
    stages = [
        n
        for n, stride in enumerate(strides)
        if stride <= coarsest and stride not in strides[n + 1 :]
    ]
    if len(set(strides)) == 1:  # a transformer's blocks are all of one size
        stages = evenly(len(strides), 4)
    require(stages, f"Every stage of {name} is coarser than --net.coarsest {coarsest}.")
    whole = set(body.state_dict())
    body.prune_intermediate_layers(stages, prune_norm=True)
    if weights:
        load_body(body, weights, name, unwanted=whole - set(body.state_dict()))
    return body, stages, [channels[n] for n in stages], [strides[n] for n in stages]


def early_weights(body: Any, share: float) -> list[torch.Tensor]:
    """Those of the first layers, as timm groups them."""
    from timm.models import group_parameters

    require(0 <= share < 1, "--net.fixed must be at least 0 and below 1.")
    groups = list(group_parameters(body, body.group_matcher(), True).values()) if share else []
    return [weight for group in groups[: round(share * len(groups))] for weight in group]


def body_share(body: Any) -> float:
    """Of the new layers' rate. BatchNorm takes large steps, and a transformer would be wrecked."""
    return 0.2 if has_batch_norm(body) else 0.01


def has_batch_norm(body: Any) -> bool:
    return any(isinstance(module, torch.nn.BatchNorm2d) for module in body.modules())


def load_body(body: Any, path: Path, name: str, unwanted: Any = ()) -> None:
    from timm.models import load_state_dict

    path = path / "checkpoints" / "best.ckpt" if path.is_dir() else path
    require(path.is_file(), f"--net.weights: there is no file {path}.")
    complaint = f"{path} does not hold weights for {name}"
    try:
        weights = load_state_dict(str(path))
        ours = {k.removeprefix("net.body."): v for k, v in weights.items() if "net.body." in k}
        weights = ours or weights
        # timm's filter renames other libraries' keys, and fits positions to the image size.
        adapt = vars(sys.modules[type(body).__module__]).get("checkpoint_filter_fn")
        missing, extra = body.load_state_dict(adapt(weights, body) if adapt else weights, False)
    except Exception as error:
        raise UserError(f"{complaint}: {' '.join(str(error).split())[:200]}") from error
    head = body.pretrained_cfg.get("classifier") or ()
    unmatched = missing + [key for key in extra if not (key.startswith(head) or key in unwanted)]
    require(not unmatched, f"{complaint}: {len(unmatched)} keys do not match, as {unmatched[:3]}.")


def features_at(body: Any, images: Tensor, stages: list[int]) -> Tensor:
    """The body's own features, then each channel's mean and spread at those stages."""
    last, maps = body.forward_intermediates(images, indices=stages, norm=True)
    parts = [body.forward_head(last, pre_logits=True).float()]
    for each in (each.float().flatten(2).transpose(1, 2) for each in maps):  # [N, places, channels]
        mean = each.mean(1)
        parts += [mean, ((each - mean[:, None]).square().mean(1) + 1e-8).sqrt()]
    return torch.cat(parts, dim=1)


def weights_digest(settings: object, *parts: torch.nn.Module) -> str:
    digest = hashlib.sha256(repr([settings, parts]).encode())
    for part in parts:
        for tensor in part.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()[:16]
