"""The jobs, done with TransformerLens: in fp32, with no gradients, keeping only what is needed."""

import numpy as np
import torch
from transformer_lens import TransformerBridge, patching
from transformer_lens.tools.analysis.logit_lens import logit_lens


class TransformerLensJobs:
    def __init__(self, checkpoint, threads):
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self.model = TransformerBridge.boot_transformers(checkpoint, device="cpu").eval()
        self.layers = self.model.cfg.n_layers
        self.inputs = [f"blocks.{layer}.hook_resid_pre" for layer in range(self.layers)]
        self.stream = [*self.inputs, f"blocks.{self.layers - 1}.hook_resid_post"]

    def states(self, ids, **options):
        return np.array(self.capture(ids, self.stream, **options))

    def states_only(self, ids):
        return self.states(ids, stop_at_layer=self.layers)

    # `run_with_cache` computes the logits unless it is stopped.
    states_and_logits = states

    def capture(self, ids, names, **options):
        _, cache = self.model.run_with_cache(torch.tensor([ids]), names_filter=names, **options)
        return [cache[name][0].numpy() for name in names]

    capture_and_logits = capture

    def capture_only(self, ids, names):
        return self.capture(ids, names, stop_at_layer=self.layers)

    def patch(self, clean, corrupted, answer, foil):
        answer, foil = map(self.model.to_single_token, (answer, foil))
        _, cache = self.model.run_with_cache(self._tokens(clean), names_filter=self.inputs)

        def difference(logits):
            return logits[0, -1, answer] - logits[0, -1, foil]

        tokens = self._tokens(corrupted)
        return patching.get_act_patch_resid_pre(self.model, tokens, cache, difference).numpy()

    def heads(self, clean, corrupted, tokens):
        answers, foils = (
            list(map(self.model.to_single_token, tokens[name])) for name in ("answer", "foil")
        )
        names = [f"blocks.{layer}.attn.hook_z" for layer in range(self.layers)]
        _, cache = self.model.run_with_cache(self._tokens(clean), names_filter=names)
        rows = range(len(clean))

        def difference(logits):
            return (logits[rows, -1, answers] - logits[rows, -1, foils]).mean()

        sweep = patching.get_act_patch_attn_head_out_all_pos
        return sweep(self.model, self._tokens(corrupted), cache, difference).numpy()

    def lens(self, text):
        lens = logit_lens(
            self.model, self._tokens(text), positions=None, return_type="probs", top_k=5
        )
        return lens.values[:, 0].numpy()

    def hooked(self, prompt, count, name, direction):
        direction, taken = torch.tensor(direction), []

        def project_out(x, hook):
            taken.append(x[0] @ direction)
            return x - taken[-1][:, None] * direction

        options = {"do_sample": False, "stop_at_eos": False, "use_past_kv_cache": True}
        with self.model.hooks(fwd_hooks=[(name, project_out)]):
            self.model.generate(self._tokens(prompt), count, verbose=False, **options)
        return torch.cat(taken)[1:].numpy()

    hooked_int8 = hooked  # it stays in fp32

    def _tokens(self, text):
        return self.model.to_tokens(text, prepend_bos=False)
