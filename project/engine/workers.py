"""A terminal sends Ctrl-C to a DataLoader's workers too, but the step in hand still needs them."""

import copy
import multiprocessing
import signal
from collections.abc import Callable
from functools import partial
from multiprocessing import resource_tracker
from typing import Any

from torch.utils.data import DataLoader


def shielded(loader: DataLoader) -> DataLoader:
    if loader.num_workers and hasattr(signal, "pthread_sigmask"):
        context: Any = copy.copy(loader.multiprocessing_context or multiprocessing.get_context())
        context.Process = partial(deaf_process, type(context).Process)
        loader.multiprocessing_context = context
    elif loader.num_workers:  # Windows, where a worker is safe only once it has started
        loader.worker_init_fn = partial(ignore_ctrl_c, loader.worker_init_fn)
    return loader


def deaf_process(make: Callable, **options: Any) -> Any:
    """It inherits a blocked signal, and so is safe even while it imports torch."""

    def start() -> None:
        del process.start
        resource_tracker.ensure_running()  # which would unblock it
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    process = make(**options)
    process.start = start
    return process


def ignore_ctrl_c(then: Callable | None, worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if then:
        then(worker)
