"""The jobs, done with gptkit."""

from functools import cached_property

import numpy as np

import gptkit


class GptkitJobs:
    def __init__(self, bundle, int8, threads):
        self.model = gptkit.load(bundle, provider="cpu", threads=threads)
        self._int8, self._threads = int8, threads

    def states(self, ids):
        return self.model.forward(ids, logits="none").residual_stream

    # There is one way to ask for the states, and it computes nothing else.
    states_only = states

    def states_and_logits(self, ids):
        return self.model.forward(ids).residual_stream

    def capture(self, ids, names, logits="none"):
        found = self.model.forward(ids, capture=names, logits=logits).activations
        return [found[name] for name in names]

    capture_only = capture

    def capture_and_logits(self, ids, names):
        return self.capture(ids, names, "all")

    def patch(self, clean, corrupted, answer, foil):
        from gptkit import analysis

        # TransformerLens does not patch after the last block.
        return analysis.patch(clean, corrupted, self.model, answer=answer, foil=foil).patched[:-1]

    def heads(self, clean, corrupted, tokens):
        from gptkit import analysis

        return analysis.patch(clean, corrupted, self.model, target="heads", **tokens).patched

    def lens(self, text):
        from gptkit import analysis

        return analysis.lens(text, self.model).readout.top_probabilities

    def hooked(self, prompt, count, name, direction, model=None):
        """What the hook took from each token but the first, whose state is an outlier."""
        direction, taken = np.array(direction, np.float32), []

        def project_out(x, positions):
            taken.append(x @ direction)
            return x - taken[-1][:, None] * direction

        edits = [gptkit.Hook(name, project_out)]
        (model or self.model).generate(prompt, max_new_tokens=count, ignore_eos=True, edits=edits)
        return np.concatenate(taken)[1:]

    def hooked_int8(self, *arguments):
        return self.hooked(*arguments, self._int8_model)

    @cached_property
    def _int8_model(self):
        return gptkit.load(self._int8, threads=self._threads)
