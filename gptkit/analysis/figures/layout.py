"""Where a circuit's parts and edges go, on its page and in its figure.

This is a layered layout (Sugiyama's). Parts lie in rows, in the order of computation. An edge gets
a slot of its own in each row that it passes, and moves sideways only between rows. So no line can
run through a part. Lengths are pixels on a phone, and y rises; a wider drawing stretches x.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from gptkit.analysis.measure.edges import EMBEDDINGS, LOGITS, Edge
from gptkit.base.arrays import Array

WIDTH, BOX_HEIGHT = 360, 22
MOST_ON_A_PAGE = 50_000  # edges, the strongest first. GPT-2 has 32,491.
_MOST_PARTS, _MOST_IN_A_ROW, _MOST_EDGES = 24, 4, 60
_THINNEST, _THICKEST = 1, 7
_BOX_MARGIN, _LINE_MARGIN = 3, 1.5  # on either side
_MOST_PADDING = 12  # which a slot gets besides, if its row has room
_STUB = 4  # how far a line runs straight beyond a row, which keeps its stroke clear of the boxes
_LEAST_GAP, _GAP_PER_SHIFT = 10, 0.35  # between rows: more where lines move far sideways
_TRIES, _SWEEPS = 12, 16
_BEND = np.linspace(0, 1, 13)  # where a bend between two rows is sampled


class Box(NamedTuple):
    part: str
    x: float  # of its centre
    y: float
    width: float


class Line(NamedTuple):
    edge: Edge
    thickness: float
    points: Array  # [points, 2], from the sender's top to the receiver's bottom


class Layout(NamedTuple):
    boxes: list[Box]  # in reading order
    lines: list[Line]  # the strongest first
    height: float
    caption: str  # how much of the circuit this is


@dataclass(eq=False)
class _Slot:
    """The room that a part, or an edge that passes, takes in a row."""

    row: int
    width: float
    x: float = 0


def lay_out(circuit: Sequence[Edge]) -> Layout:
    """As much as can be read of a `circuit`, whose edges come the strongest first."""
    edges = _legible(circuit[:MOST_ON_A_PAGE])
    parts = sorted(dict.fromkeys(part for edge in edges for part in edge[:2]), key=depth)
    depths = sorted(set(map(depth, parts)))
    slots = {part: _Slot(depths.index(depth(part)), _room_for_box(part)) for part in parts}
    paths = []
    for edge in edges:
        sender, receiver = slots[edge.sender], slots[edge.receiver]
        passed = range(sender.row + 1, receiver.row)
        room = _room_for_line(edge, circuit[0])
        paths.append([sender, *(_Slot(row, room) for row in passed), receiver])
    _arrange(paths)
    ys = _heights(paths, len(depths))

    starts, ends = _ports(paths), _ports([path[::-1] for path in paths])
    lines = []
    for edge, path, start, end in zip(edges, paths, starts, ends, strict=True):
        xs = [start, *(slot.x for slot in path[1:-1]), end]
        points = _curve(xs, [ys[slot.row] for slot in path])
        lines.append(Line(edge, thickness(edge, circuit[0]), points))
    boxes = [Box(part, slot.x, ys[slot.row], _box_width(part)) for part, slot in slots.items()]
    boxes.sort(key=lambda box: (-box.y, box.x))
    some = f"{len(edges)} of its {len(circuit):,} edges, among the strongest parts"
    caption = some if len(edges) < len(circuit) else "All of its edges"
    return Layout(boxes, lines, ys[-1] + ys[0], caption)


def label(part: str) -> str:
    """What its box says."""
    return part.removeprefix("head ")


def depth(part: str) -> float:
    """Its place in the order of computation."""
    if part in (EMBEDDINGS, LOGITS):
        return -1 if part == EMBEDDINGS else math.inf
    kind, number = part.split()
    layer = int(number.partition(".")[0])
    return layer + 0.5 if kind == "MLP" else layer


def thickness(edge: Edge, strongest: Edge) -> float:
    share = abs(edge.score / strongest.score) if strongest.score else 0
    return _THINNEST + (_THICKEST - _THINNEST) * share


def _box_width(part: str) -> float:
    return 14 + 7.5 * len(label(part))


def _room_for_box(part: str) -> float:
    return _box_width(part) + 2 * _BOX_MARGIN


def _room_for_line(edge: Edge, strongest: Edge) -> float:
    return thickness(edge, strongest) + 2 * _LINE_MARGIN


def _legible(circuit: Sequence[Edge]) -> list[Edge]:
    """The edges among the strongest parts that fit. Each part's strongest way in and out goes
    first, so that it is not left loose."""
    parts = _strongest_parts(circuit)
    among = [edge for edge in circuit if edge.sender in parts and edge.receiver in parts]
    ways_out = {edge.sender: edge for edge in reversed(among)}
    ways_in = {edge.receiver: edge for edge in reversed(among)}
    needed = {*ways_out.values(), *ways_in.values()}

    free: dict[float, float] = defaultdict(lambda: WIDTH)  # by depth
    for part in parts:
        free[depth(part)] -= _room_for_box(part)
    chosen: set[Edge] = set()
    for edge in sorted(among, key=lambda edge: edge not in needed):
        passed = [row for row in free if depth(edge.sender) < row < depth(edge.receiver)]
        room = _room_for_line(edge, circuit[0])
        if len(chosen) < _MOST_EDGES and all(free[row] >= room for row in passed):
            chosen.add(edge)
            for row in passed:
                free[row] -= room
    return [edge for edge in among if edge in chosen]


def _strongest_parts(circuit: Sequence[Edge]) -> set[str]:
    """Those through which most flows, with the model's two ends and the strongest edge's."""
    flow: dict[str, float] = defaultdict(float)
    for edge in circuit:
        flow[edge.sender] += abs(edge.score)
        flow[edge.receiver] += abs(edge.score)
    parts = {circuit[0].sender, circuit[0].receiver, EMBEDDINGS, LOGITS}
    for part in sorted(flow, key=lambda part: -flow[part]):
        in_row = Counter(map(depth, parts))[depth(part)]
        if len(parts) < _MOST_PARTS and in_row < _MOST_IN_A_ROW:
            parts.add(part)
    return parts


def _arrange(paths: list[list[_Slot]]) -> None:
    """Set each slot's `x`. Of a few random starts, keep the one whose lines stray least."""
    slots = list(dict.fromkeys(slot for path in paths for slot in path))
    number = {slot: n for n, slot in enumerate(slots)}
    links = np.array([(number[a], number[b]) for path in paths for a, b in pairwise(path)])
    own, other = np.concatenate([links, links[:, ::-1]]).T  # each link, from both of its ends
    row_of = np.array([slot.row for slot in slots])
    rows = [np.flatnonzero(row_of == row) for row in np.unique(row_of)]
    widths = np.array([slot.width for slot in slots])
    spare = WIDTH - np.bincount(row_of, widths)
    widths += np.minimum(spare / np.bincount(row_of), _MOST_PADDING)[row_of]

    tries = np.random.default_rng(0).uniform(0, WIDTH, (_TRIES, len(slots)))
    for x in tries:
        for sweep in range(_SWEEPS):
            # At first all neighbours pull alike, which untangles. Later the nearest pull hardest,
            # which straightens.
            reach = WIDTH * 0.65**sweep
            for row in rows if sweep % 2 else rows[::-1]:
                pull = 1 / (reach + np.abs(x[own] - x[other]))
                weights = np.bincount(own, pull)[row]
                wanted = np.bincount(own, pull * x[other])[row] / weights
                x[row] = _side_by_side(wanted, widths[row], weights)
    best = min(tries, key=lambda x: np.abs(x[own] - x[other]).sum())
    best += (WIDTH - (best - widths / 2).min() - (best + widths / 2).max()) / 2
    for slot, place in zip(slots, best, strict=True):
        slot.x = float(place)


def _side_by_side(wanted: Array, widths: Array, weights: Array) -> Array:
    """The centres nearest to those `wanted` at which slots neither overlap nor leave the row."""
    order = np.argsort(wanted, kind="stable")
    packed = np.cumsum(widths[order]) - widths[order] / 2
    # Slots overlap unless each is shifted from its packed place at least as far as the one before.
    shifts = isotonic_regression(wanted[order] - packed, weights=weights[order]).x
    centres: Array = np.empty_like(wanted)
    centres[order] = packed + shifts.clip(0, max(0, WIDTH - widths.sum()))
    return centres


def _heights(paths: list[list[_Slot]], rows: int) -> list[float]:
    """The y of each row's middle. Lines that lie nearly flat would be hard to tell apart."""
    shifts = [0.0] * (rows - 1)
    for path in paths:
        for lower, upper in pairwise(path):
            shifts[lower.row] = max(shifts[lower.row], abs(upper.x - lower.x))
    band = BOX_HEIGHT + 2 * _STUB
    steps = (band + _LEAST_GAP + _GAP_PER_SHIFT * shift for shift in shifts)
    return list(accumulate(map(round, steps), initial=band / 2))


def _ports(paths: list[list[_Slot]]) -> list[float]:
    """Where each path leaves its first box: spread along it, in the order of where they go."""
    leaving = defaultdict(list)
    for n in sorted(range(len(paths)), key=lambda n: paths[n][1].x):
        leaving[paths[n][0]].append(n)
    ports = [0.0] * len(paths)
    for box, numbers in leaving.items():
        span = box.width - 2 * _BOX_MARGIN - _THICKEST
        for place, n in enumerate(numbers):
            ports[n] = box.x + span * ((place + 0.5) / len(numbers) - 0.5)
    return ports


def _curve(xs: Sequence[float], ys: Sequence[float]) -> Array:
    """[points, 2]: upright through each row, at `xs` and `ys`, and bending between the rows."""
    half = BOX_HEIGHT / 2
    points = [(xs[0], ys[0] + half)]
    for (x, y), (next_x, next_y) in pairwise(zip(xs, ys, strict=True)):
        bottom, top = y + half + _STUB, next_y - half - _STUB
        across = x + (next_x - x) * (1 - np.cos(np.pi * _BEND)) / 2
        points += zip(across, bottom + (top - bottom) * _BEND, strict=True)
    points.append((xs[-1], ys[-1] - half))
    return np.array(points)
