"""An accelerator that computes on the CPU, refuses to mix devices, and counts waits for it.

As a script, it runs each of its arguments as a command on that device.
"""

import shlex
import sys

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from project.cli import main

_setup_privateuseone_for_python_backend("pretend")
torch.pretend.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE, aten = torch.device("pretend:0"), torch.ops.aten
to_host = []


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=DEVICE, **layout
        )
        tensor.inner = inner
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.inner.data_ptr()

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        # As with CUDA, single numbers and indices may come from the host.
        checked = args[:1] if op in (aten.index.Tensor, aten.index_put_.default) else (args, kwargs)
        strays = [t for t in tree_leaves(checked) if torch.is_tensor(t) and t.is_cpu and t.ndim]
        if strays and op is not aten.copy_.default:
            raise RuntimeError(f"{op} got tensors on two devices")
        stays = (kwargs.pop("device", None) or DEVICE).type != "cpu"
        inner_args, inner_kwargs = tree_map_only(cls, lambda t: t.inner, (args, kwargs))
        outputs = op(*inner_args, **inner_kwargs)
        if not stays or (strays[:1] and strays[0] is args[0]) or op in WAITS:
            to_host.append(op)
        if not stays or (op is aten.copy_.default and args[0].is_cpu):
            return outputs
        outputs = tree_map_only(torch.Tensor, cls, outputs)
        if "out" in kwargs:  # it may have been resized
            return outputs
        return (
            outputs
            if op._schema.returns == []
            else return_and_correct_aliasing(op, args, kwargs, outputs)
        )


WAITS = (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)
library = torch.library.Library("aten", "IMPL")
for name in ("empty.memory_format", "empty_strided", "arange", "arange.start", "linspace"):

    def made(*args, name=name, device=None, **kwargs):
        packet, _, overload = name.partition(".")
        return OnDevice(getattr(getattr(aten, packet), overload or "default")(*args, **kwargs))

    library.impl(name, made, "PrivateUse1")
library.impl("_copy_from", lambda source, to, *_: (to.inner.copy_(source), to)[1], "PrivateUse1")


class Pretend(CPUAccelerator):
    def setup_device(self, device):
        pass


if __name__ == "__main__":
    flags = "--trainer.accelerator '{class_path: __main__.Pretend}'"
    flags += " --trainer.strategy '{class_path: SingleDeviceStrategy}'"
    flags += f" --trainer.strategy.device {DEVICE} --trainer.precision 32"
    for line in sys.argv[1:]:
        to_host.clear()
        main(shlex.split(f"{line} {flags} --trainer.inference_mode false"))
        print(f"waits {len(to_host)}")
