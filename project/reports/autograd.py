"""The graph that autograd records behind a tensor, as Graphviz source."""

import json
from typing import Any

from torch import Tensor


def to_dot(result: Tensor, names: dict[str, Tensor], title: str = "loss") -> str:
    """Blue boxes are the tensors in `names`, and grey ones the steps that backward() will take."""
    name_of = {id(tensor): name for name, tensor in names.items()}
    numbers: dict[Any, int] = {result.grad_fn: 0}
    lines = [f"result [label={json.dumps(title)} fillcolor=palegreen]", "n0 -> result"]
    waiting: list[Any] = [result.grad_fn]
    while waiting:
        node = waiting.pop()
        label, colour = type(node).__name__, "gray92"
        if (leaf := getattr(node, "variable", None)) is not None:
            label, colour = f"{name_of.get(id(leaf), '')}\n{tuple(leaf.shape)}", "lightblue"
        lines.append(
            f"n{numbers[node]} [label={json.dumps(label, ensure_ascii=False)} fillcolor={colour}]"
        )
        for source, _ in node.next_functions:
            if source is None:
                continue
            if source not in numbers:
                numbers[source] = len(numbers)
                waiting.append(source)
            pull = 1 if hasattr(source, "variable") else 4  # keeps the main line straight
            lines.append(f"n{numbers[source]} -> n{numbers[node]} [weight={pull}]")
    style = 'ranksep=0.22 node [shape=box style="filled,rounded" fontname=Helvetica height=0.25]'
    return "\n  ".join(["digraph {", style, *lines]) + "\n}\n"
