"""What is passed in place of a prompt, and prompts that are hard on the model."""

import tracemalloc

import numpy as np
import pytest

from gptkit import AddVector, GptkitError, Patch
from gptkit.runtime.scoring.scorer import Scorer

MESSAGE = {"role": "user", "content": "Hi"}


@pytest.mark.parametrize("method", ["generate", "stream", "forward", "score"])
@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (["one", "two"], "strings.*generate_batch, forward_batch"),
        (("one",), "strings.*generate_batch"),
        (np.array(["one", "two"]), "strings.*generate_batch"),
        ([[1, 2], [3]], "lists.*generate_batch"),
        (np.array([[1, 2]]), "lists.*generate_batch"),
        ([MESSAGE], r"model\.chat\("),
        (MESSAGE, r"model\.chat\("),
        ({"input_ids": [1, 2]}, '"input_ids" alone'),
    ],
)
def test_several_prompts_or_messages_are_sent_to_their_method(tiny, method, given, advice):
    with pytest.raises(GptkitError, match=advice):
        getattr(tiny.model, method)(given)


@pytest.mark.parametrize("method", ["generate_batch", "forward_batch", "embed"])
@pytest.mark.parametrize("given", [MESSAGE, [MESSAGE], [[MESSAGE]]])
def test_so_are_messages_in_a_batch(tiny, method, given):
    with pytest.raises(GptkitError, match=r"model\.chat\("):
        getattr(tiny.model, method)(given)


@pytest.mark.parametrize("position", [0, 2])
def test_an_edit_that_overflows_at_any_position_is_an_error(tiny, position):
    huge = np.resize(np.float32([3e38, -3e38, 3e38]), tiny.model.config.n_embd)
    final = Patch(tiny.model.activation_names[-1], huge, positions=[position])
    for edit in (AddVector(1, huge), final):
        with pytest.raises(GptkitError, match="NaN or infinite"):
            tiny.model.forward([1, 2, 3], edits=[edit])


def test_a_window_does_not_copy_the_ids_after_it(tiny):
    """That would make scoring quadratic."""
    windows = Scorer(tiny.model.backend).stream([[5] * 1_000_000])
    next(windows)
    tracemalloc.start()
    next(windows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000_000  # a copy takes 8 bytes an id
