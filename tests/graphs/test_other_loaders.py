"""int8 and int4 bundles in plain ONNX Runtime, with its default settings and none of gptkit."""

import json

import numpy as np
import onnxruntime
import pytest

from tests.tiny import FAMILIES, relative_error, run

IDS = np.random.default_rng(0).integers(0, 256, 24).tolist()
PADDING = 9
# What transformers.js calls it, the graph that it then fetches, and the error that passes.
EXPECTED = {"int8": ("q8", "model_quantized.onnx", 0.08), "int4": ("q4", "model_q4.onnx", 0.4)}


def decode(graph, rows, masks):
    """Logits [batch, tokens, vocab] and states [layers + 1, batch, tokens, width]."""
    session = onnxruntime.InferenceSession(graph)
    names = [output.name for output in session.get_outputs()]
    hidden = [name for name in names if name.startswith("hidden_states.")]
    past = {each.name: each.shape for each in session.get_inputs() if "past" in each.name}
    cache = {name: np.zeros((2, s[1], 0, s[3]), np.float32) for name, s in past.items()}
    positions, logits, states = np.maximum(masks.cumsum(1) - 1, 0), [], []
    for start, end in ((0, 21), (21, 22), (22, 24)):
        inputs = {
            "input_ids": rows[:, start:end],
            "position_ids": positions[:, start:end],
            "attention_mask": masks[:, :end],
        }
        out = dict(zip(names, session.run(names, inputs | cache), strict=True))
        cache = {name: out[name.replace("past_key_values", "present")] for name in cache}
        logits.append(out["logits"])
        states.append([out[name] for name in hidden])
    return np.concatenate(logits, 1), np.concatenate(states, 2)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "qwen2"])  # as Llama's
@pytest.mark.parametrize("precision", EXPECTED)
def test_a_padded_batch_follows_transformers_through_the_cache(make_tiny, precision, family):
    made = make_tiny(precision, family=family, tie_word_embeddings=family != "gpt_neox")
    dtype, graph, error = EXPECTED[precision]
    settings = json.loads((made.bundle / "config.json").read_text())["transformers.js_config"]
    assert settings == {"dtype": dtype, "use_external_data_format": True}
    assert [path.name for path in made.bundle.glob("onnx/*_data")] == [f"{graph}_data"]

    rows = np.array([IDS, [256] * PADDING + IDS[PADDING:]])
    logits, states = decode(made.bundle / "onnx" / graph, rows, (rows != 256).astype(np.int64))
    for row, start in enumerate((0, PADDING)):
        expected_logits, expected_states = run(made.reference, IDS[start:])
        assert relative_error(logits[row, start:], expected_logits) < error
        assert relative_error(states[:, row, start:], expected_states) < error
        assert relative_error(states[0, row, start:], expected_states[0]) < 0.02
    # gptkit looks the embedding up in NumPy, and the graph in its own operators.
    assert relative_error(made.model.forward(IDS).hidden_states[0], states[0, 0]) < 1e-6

    tables = [
        name for name, t in made.model.bundle.index().items() if 257 in t.shape and t.shape[1:]
    ]
    assert tables == ["wte.weight", "head.weight"][family != "gpt_neox" :]
