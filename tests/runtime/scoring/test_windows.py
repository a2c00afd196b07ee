"""Windows over a text that arrives in pieces."""

import random
from itertools import pairwise

from gptkit.runtime.scoring.windows import windows


def test_each_token_is_new_in_one_window_however_the_text_is_cut():
    draw = random.Random(0)
    for _ in range(300):
        text, context = list(range(draw.randrange(40))), draw.randint(2, 9)
        stride = draw.randrange(1, context)
        cuts = sorted([0, *draw.choices(range(len(text) + 1), k=4), len(text)])
        found = list(windows((text[a:b] for a, b in pairwise(cuts)), context, stride))
        assert [token for window in found for token in window.ids[window.overlap :]] == text
        for n, window in enumerate(found):
            assert (window.start, window.ids) == (n * stride, text[n * stride :][:context])
