"""Gradients and the Jacobian lens by torch autograd, on a transformers model of any family."""

from contextlib import ExitStack

import numpy as np
import torch

from tests.hooks import _Hooks, states_of


def by_autograd(reference, ids, read):
    """The gradient of `read(last logits)` at each activation, by a zero that is added to it."""
    zeros = {}

    def tap(name, x):
        zeros[name] = torch.zeros_like(x, requires_grad=True)
        x += zeros[name]

    with ExitStack() as undo, torch.autograd.graph.allow_mutation_on_saved_tensors():
        _Hooks(reference, tap, undo).install()
        logits = reference(torch.tensor([list(ids)]), use_cache=False).logits[0, -1]
        found = torch.autograd.grad(read(logits), list(zeros.values()))
    return {name: gradient.numpy() for name, gradient in zip(zeros, found, strict=True)}


def blocks_of(reference):
    body = reference.base_model
    return body.h if hasattr(body, "h") else body.layers


def mean_jacobians(reference, windows, first=16):
    """Each window's own J, as its definition reads: [windows, layers - 1, width, width]."""
    outputs = []
    with ExitStack() as hooks:
        for block in blocks_of(reference):
            hook = block.register_forward_hook(lambda _, __, x: outputs.append(states_of(x)))
            hooks.enter_context(hook)
        reference(torch.tensor(windows))
    rows = [
        torch.autograd.grad(total, outputs[:-1], retain_graph=True)
        for total in outputs[-1][:, first:-1].sum((0, 1))
    ]
    means = np.array([[layer[:, first:-1].mean(1).numpy() for layer in row] for row in rows])
    return means.transpose(2, 1, 0, 3)
