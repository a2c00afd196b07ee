"""The PCA: the notebook's numbers on GPT-2, and every option against transformers."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from gptkit import GptkitError
from gptkit.analysis import pca, pca_by_layer
from gptkit.analysis.stats.components import separation
from tests.tiny import VOCAB, run

GROUPS = {"seal": "animal", "Ohio": "state", "a": "animal", "Oregon": "state"}


def label_boxes(axes):
    return {text.get_text(): text.get_window_extent() for text in axes.texts}


def test_the_notebooks_loadings(gpt2):
    numbers = pca(model=gpt2).to_dict()
    assert numbers["words"] == ["seal", "California", "whale", "Oregon", "manatee", "Washington"]
    expected = [
        [0.9936, 0.9916, 0.9939, 0.9943, 0.9887, 0.9880],
        [0.1159, -0.1305, 0.1086, -0.0914, 0.1495, -0.1526],
    ]
    np.testing.assert_allclose(np.transpose(numbers["loadings"])[:2], expected, atol=5e-4)
    assert numbers["eigenvalues"][:2] == pytest.approx([5.9007, 0.0963], abs=5e-4)
    assert numbers["explained_variance_ratio"][:2] == pytest.approx([0.982, 0.016], abs=5e-4)


def test_the_groups_still_part_with_a_start_token_and_a_space(gpt2):
    result = pca(model=gpt2, leading_space=True, start_token=True)
    expected = [0.119, -0.179, 0.093, -0.024, 0.110, -0.122]
    np.testing.assert_allclose(result.loadings.coordinates[:, 1], expected, atol=1e-3)
    assert result.table().rows[1][0] == "␣California"


def test_the_six_labels_are_all_there_and_clear_of_each_other_and_of_the_rays(gpt2):
    rays, scores = pca(model=gpt2).figure().axes
    assert "98.2%" in rays.get_xlabel() and "1.6%" in rays.get_ylabel()
    for axes in (rays, scores):
        boxes = label_boxes(axes)
        assert len(boxes) == 6
        assert not any(a.overlaps(b) for a, b in combinations(boxes.values(), 2))
    tips = rays.transData.transform([0.988, 0])[0]
    assert all(box.x0 > tips for box in label_boxes(rays).values())


@pytest.mark.parametrize("layer", [0, 2, -1, "static"])
@pytest.mark.parametrize(
    ("pooling", "space", "start"),
    [("mean", False, False), ("mean", True, True), ("first", False, True), ("last", True, False)],
)
def test_vectors_match_transformers(tiny, layer, pooling, space, start):
    options = {"pooling": pooling, "leading_space": space, "start_token": start}
    result = pca(GROUPS, tiny.model, layer=layer, **options)
    for word, vector in zip(GROUPS, result.vectors, strict=True):
        ids = tiny.model.encode(" " * space + word)
        if layer == "static":
            states = tiny.reference.transformer.wte.weight[ids].detach().numpy()
        else:
            states = run(tiny.reference, [VOCAB - 1] * start + ids)[1][layer, int(start) :]
        expected = {"mean": states.mean(0), "first": states[0], "last": states[-1]}[pooling]
        np.testing.assert_allclose(vector, expected, atol=1e-4)


def test_the_view_by_layer_is_the_pca_at_each_layer(tiny):
    result = pca_by_layer(GROUPS, tiny.model)
    assert result.layers == ["static", 0, 1, 2, 3]
    for index, layer in enumerate(result.layers):
        one = pca(GROUPS, tiny.model, layer=layer)
        np.testing.assert_allclose(result.scores[index], one.scores.coordinates[:, :2], atol=1e-5)
        assert result.by_group[index] == pytest.approx(separation(one.vectors, [0, 1, 0, 1]))
        assert result.by_token_count[index] == pytest.approx(separation(one.vectors, [0, 0, 1, 0]))
    assert len(result.figure().axes) == 6


def test_the_trap_and_position_0_are_told_only_when_they_apply(tiny):
    def notes(words, **options):
        return " ".join(pca(words, tiny.model, **options).notes)

    assert "Token-count trap" in notes(["a", "seal", "Oregon"])
    assert "trap" not in notes(["seal", "Ohio", "lion"])
    assert "Position 0" in notes(["seal", "Ohio"])
    for options in ({"start_token": True}, {"layer": "static"}, {"pooling": "last"}):
        assert notes(["seal", "Ohio"], **options) == ""
    confounded = {"a": "x", "b": "x", "cc": "y", "ddd": "y"}
    assert "trap" in " ".join(pca_by_layer(confounded, tiny.model).notes)
    assert "trap" not in " ".join(pca_by_layer(GROUPS, tiny.model).notes)


def test_2000_words_keep_their_order_and_their_labels_apart(tiny):
    words = {f"{number * 7919 % 2003}": f"group {number % 11}" for number in range(2000)}
    result = pca(words, tiny.model)
    np.testing.assert_allclose(
        result.vectors[::199], tiny.model.embed(list(words)[::199], start_token=False), atol=1e-4
    )
    assert np.shape(result.to_dict()["loadings"]) == (2000, 10)
    for axes in result.figure().axes:
        boxes = label_boxes(axes).values()
        assert len(boxes) == 16
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (["seal"], {}, "at least 2 words"),
        ([], {}, "at least 2 words"),
        (list(map(str, range(50_001))), {}, "at most 50,000"),
        (["seal", "Ohio", "seal"], {}, "Repeated words.*'seal'"),
        (["seal", ""], {"leading_space": True}, "Word 2 is empty"),
        (["seal", 7], {}, "Word 2 is not text"),
        (["seal", "x" * 201], {}, "201 characters"),
        (["seal", "x" * 170], {}, "'xxxx.* 170 tokens"),
        ("seal", {}, "not one string"),
        (Path("words.txt"), {}, "a file as file="),
        (["words.txt"], {}, "use --words FILE"),
        (["a", "b"], {"file": "words.txt"}, "not both"),
        (["a", "b"], {"layer": 4}, "from -4 to 3"),
        (["a", "b"], {"layer": float("nan")}, "from -4 to 3"),
        (["a", "b"], {"pooling": "max"}, "mean, first, last"),
        (["ab", "ac"], {"pooling": "first"}, "same vector"),
    ],
)
def test_bad_input_is_named(tiny, words, options, message):
    with pytest.raises(GptkitError, match=message):
        pca(words, tiny.model, **options)


def test_the_view_by_layer_needs_groups(tiny):
    with pytest.raises(GptkitError, match="word,group"):
        pca_by_layer(["a", "b", "c"], tiny.model)


def test_a_model_with_no_start_token_says_so(make_tiny):
    model = make_tiny(bos_token_id=None).model
    with pytest.raises(GptkitError, match="no start token"):
        pca(model=model, start_token=True)
    assert "--start-token" not in " ".join(pca(model=model).notes)


def test_too_few_words_get_no_correlation_with_token_count(tiny):
    assert "r = " not in pca(["ox", "whale"], tiny.model).notes[0]
    assert "r = " in pca(model=tiny.model).notes[0]


@pytest.mark.parametrize("holder", [np.array, iter, tuple])
def test_words_may_come_in_any_iterable(tiny, holder):
    assert pca(holder(list(GROUPS)), tiny.model).to_dict() == pca([*GROUPS], tiny.model).to_dict()


@pytest.mark.parametrize(("words", "drawn"), [("ab cd ef gh", False), ("a cd e gh", True)])
def test_the_page_speaks_of_a_dashed_line_only_when_it_draws_one(tiny, words, drawn):
    result = pca_by_layer(dict(zip(words.split(), "xxyy", strict=True)), tiny.model)
    styles = [line.get_linestyle() for line in result.figure().axes[0].lines]
    assert ("--" in styles) == drawn
    assert ("dashed" in " ".join([result.guide, *result.notes])) == drawn
