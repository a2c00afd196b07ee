"""The families of models that are the one block under other names and switches."""

from gptkit.architecture.families.gpt2 import GPT2
from gptkit.architecture.families.llama import LLAMA
from gptkit.architecture.families.neo import NEO
from gptkit.architecture.families.neox import NEOX
from gptkit.architecture.families.qwen import QWEN2, QWEN3

# By transformers' model_type.
FAMILIES = {
    "gpt2": GPT2,
    "gpt_neox": NEOX,
    "llama": LLAMA,
    "gpt_neo": NEO,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
}
