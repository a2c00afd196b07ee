"""What the page asks of the server, against transformers."""

import base64
import subprocess
import sys

import numpy as np
import torch

from tests import tiny as reference
from tests.server.support import serving

VIEW = "/workbench/view"
IDS = [40, 68, 163, 234, 75]  # with two thirds of a character


def test_details_give_the_ids_and_bytes_of_tokens_and_rivals(client, tiny):
    options = {"max_tokens": 4, "temperature": 0, "echo": True, "token_details": True}
    details = client.complete(IDS, logprobs=3, **options)["choices"][0]["logprobs"]["details"]
    ids = [token["id"] for token in details]
    assert ids[:5] == IDS and len(ids) == 9
    assert b"".join(bytes(token["bytes"]) for token in details[:5]) == b"Ie\xe7\x8cl"
    assert (details[0]["logprob"], details[0]["top"]) == (None, [])
    expected = torch.tensor(reference.run(tiny.reference, ids)[0]).log_softmax(-1)
    for token, row in zip(details[1:], expected, strict=False):
        assert [rival["id"] for rival in token["top"]] == row.topk(3).indices.tolist()
        for each in (token, *token["top"]):
            assert abs(each["logprob"] - row[each["id"]]) < 1e-3

    events = client.complete(IDS, logprobs=3, stream=True, **options)
    assert [x["id"] for each in events for x in each["choices"][0]["logprobs"]["details"]] == ids
    refusal = client.send("/v1/completions", {"prompt": IDS, **options}).error(400)
    assert "needs `logprobs`" in refusal["message"]


def test_both_views_show_the_model_with_its_head_silenced(client, tiny):
    def silence(_, inputs):
        return inputs[0].index_fill(-1, torch.arange(8, 16), 0)

    def entropies_and_maps():
        with torch.no_grad():
            out = tiny.reference(torch.tensor([IDS]), output_attentions=True)
        entropy = torch.distributions.Categorical(logits=out.logits[0]).entropy()
        return entropy.numpy(), torch.cat(out.attentions).numpy()[:, :, *np.tril_indices(5)]

    with tiny.reference.transformer.h[0].attn.c_proj.register_forward_pre_hook(silence):
        silenced = entropies_and_maps()
    plain = entropies_and_maps()
    assert all(abs(one - other).max() > 0.05 for one, other in zip(plain, silenced, strict=True))

    edit = {"name": "blocks.0.attn.hook_z", "value": 0, "heads": [1]}
    for edits, (entropy, maps) in (([], plain), ([edit], silenced)):
        lens = client.ok(VIEW, view="lens", prompt=IDS, edits=edits)
        shown = np.array(dict(lens["details"])["entropy"][-1], float)
        np.testing.assert_allclose(shown, entropy, atol=0.006)
        packed = client.ok(VIEW, view="attention", prompt=IDS, edits=edits)["maps"]
        weights = np.frombuffer(base64.b64decode(packed), "<u2") / 65535
        np.testing.assert_allclose(weights, maps.ravel(), atol=1e-4)


def test_views_share_a_pass_only_under_one_salt(client, model, monkeypatch):
    passes, forward = [], model.forward
    client.ok(VIEW, view="attention", prompt="Hi")  # the first also scores the heads
    monkeypatch.setattr(model, "forward", lambda *x, **y: passes.append(1) or forward(*x, **y))
    counts = []
    for salt in ("mine", "mine", "yours", None, None):
        client.ok(VIEW, view="attention", prompt="A secret", cache_salt=salt)
        counts.append(len(passes))
    assert counts == [1, 1, 2, 3, 4]


def test_the_views_have_limits(client):
    def refusal(**body):
        return client.send(VIEW, {"view": "lens", "prompt": "Hi"} | body).error(400)["message"]

    assert len(client.ok(VIEW, view="attention", prompt="x" * 128)["tokens"]) == 128
    assert "up to 128 tokens, and the text has 129" in refusal(prompt="x" * 129)
    assert "length is 160 tokens" in refusal(prompt="x " * 500_000)
    assert "token id" in refusal(prompt=[999])
    assert "view" in refusal(view="pca")
    assert "not supported" in refusal(lens="lens.npz")
    assert client.held() == (0, 0, 0)


def test_only_the_page_needs_no_key_and_no_other_origin_gets_in(model):
    body, key = {"view": "lens", "prompt": "Hi"}, {"Authorization": "Bearer s3cret"}
    with serving(model, api_key="s3cret") as client:
        page = client.send("/")
        assert page.status == 200 and b"s3cret" not in page.body
        assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
        client.send(VIEW, body).error(401)
        client.send(VIEW, body, key | {"Origin": "https://example.com"}).error(403)
        client.send("/", None, {"Host": "example.com"}).error(403)
        assert client.send(VIEW, body, key | {"Origin": client.url}).status == 200


def test_a_server_imports_no_study_until_a_view_is_asked_for():
    program = "import sys, gptkit.server.listen; sys.exit('gptkit.analysis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
