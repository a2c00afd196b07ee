"""transformers, and optimum's ONNX export, which share one `generate`."""

from typing import Any

import torch
import transformers


class Transformers:
    def __init__(self, path: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(path)
        self._model = self._load(path, threads)

    def _load(self, path: str, threads: int) -> Any:
        return transformers.GPT2LMHeadModel.from_pretrained(path, dtype=torch.float32).eval()

    def first_token(self, prompt: str) -> str:
        return str(self._tokenizer.decode(self.generate([self._tokenizer.encode(prompt)], 1)[0]))

    def generate(self, prompts: list[list[int]], count: int, **sampling: Any) -> Any:
        ids = torch.tensor(prompts)
        with torch.inference_mode():
            out = self._model.generate(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=count,
                eos_token_id=None,
                do_sample=bool(sampling),
                **sampling,
            )
        return out[:, ids.shape[1] :].tolist()

    def logits(self, ids: list[int]) -> Any:
        tokens = torch.tensor([ids])
        with torch.inference_mode():
            out = self._model(input_ids=tokens, attention_mask=torch.ones_like(tokens))
        return out.logits[0].numpy()


class Optimum(Transformers):
    def _load(self, path: str, threads: int) -> Any:
        import onnxruntime
        from optimum.onnxruntime import ORTModelForCausalLM

        torch.set_num_threads(1)  # it only picks tokens, and its pool would fight ONNX Runtime's
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return ORTModelForCausalLM.from_pretrained(path, session_options=options)
