"""A circuit's graph: a line meets no part but its own two ends."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from gptkit import analysis
from gptkit.analysis.figures.layout import BOX_HEIGHT, WIDTH, depth, lay_out
from gptkit.analysis.measure.edges import Edge
from tests.edges import CLEAN, CORRUPTED, TOKENS


def random_circuit(seed, layers, heads, size, power):
    """With a `power` of 0, all lines are of the greatest thickness."""
    random = np.random.default_rng(seed)
    parts = ["embeddings", "logits", *(f"MLP {layer}" for layer in range(layers))]
    parts += [f"head {layer}.{head}" for layer, head in np.ndindex(layers, heads)]
    found = {}
    while len(found) < size:
        sender, receiver = sorted(random.choice(parts, 2).tolist(), key=depth)
        if depth(sender) < depth(receiver):
            kind = "qkv"[random.integers(3)] if receiver.startswith("head") else ""
            score = random.choice([-1, 1]) / (len(found) + 1) ** power
            found.setdefault((sender, receiver, kind), score)
    return [Edge(*ends, score, None) for ends, score in found.items()]


def crossed(points, boxes, margin):
    """The names of the boxes that a line comes within `margin` of."""
    path = Path(points)
    return {name for name, box in boxes.items() if path.intersects_bbox(box.padded(margin), False)}


@pytest.mark.parametrize(
    ("layers", "heads", "size", "power"),
    [(1, 1, 1, 1), (3, 4, 200, 0), (2, 25, 900, 1), (12, 12, 500, 1), (48, 25, 5000, 0)],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_boxes_keep_apart_and_lines_meet_only_their_ends(seed, layers, heads, size, power):
    circuit = random_circuit(seed, layers, heads, size, power)
    layout = lay_out(circuit)
    boxes = {
        part: Bbox.from_bounds(x - width / 2, y - BOX_HEIGHT / 2, width, BOX_HEIGHT)
        for part, x, y, width in layout.boxes
    }
    page = Bbox.from_bounds(0, 0, WIDTH, layout.height)
    assert layout.lines[0].edge == circuit[0] and len(layout.lines) >= min(
        size, 20 if layers < 12 else 5
    )
    assert not any(one.overlaps(other) for one, other in combinations(boxes.values(), 2))
    assert all(page.count_contains(box.corners()) == 4 for box in boxes.values())
    for edge, thickness, points in layout.lines:
        assert crossed(points, boxes, thickness / 2) == {edge.sender, edge.receiver}
        assert page.count_contains(points) == len(points)


def test_in_the_figure_too_and_each_name_fits_its_box(tiny):
    figure = analysis.circuit(CLEAN, CORRUPTED, tiny.model, **TOKENS, edges=100, steps=1).figure()
    figure.draw_without_rendering()
    axes = figure.axes[0]
    boxes = dict(zip(axes.texts, (box.get_window_extent() for box in axes.patches), strict=True))
    assert len(axes.lines) >= 20
    for text, box in boxes.items():
        assert box.count_contains(text.get_window_extent().corners()) == 4
    for line in axes.lines:
        points = axes.transData.transform(line.get_xydata())
        assert len(crossed(points, boxes, line.get_linewidth() / 2 * figure.dpi / 72)) == 2
