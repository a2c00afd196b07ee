"""`tokenizer_config.json`: the special tokens by role, and the chat templates."""

import re
from pathlib import Path
from typing import Any

from gptkit.base.errors import GptkitError
from gptkit.bundle.layout import TOKENIZER_CONFIG
from gptkit.bundle.manifest import damaged
from gptkit.files.jsonfile import parse_object

ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
TEMPLATE, DEFAULT_TEMPLATE = "chat_template", "default"
END = "<|endoftext|>"


def read_settings(folder: Path) -> dict[str, Any]:
    """A bundle's settings. Users may edit them, to add a template say, so no checksum applies."""
    try:
        return parse_object((folder / TOKENIZER_CONFIG).read_bytes())
    except (OSError, ValueError):
        raise damaged(folder, f"{TOKENIZER_CONFIG} cannot be read") from None


def special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """The text of each token that has a role. It is saved as a string, or with its flags."""
    saved = {role: settings.get(role) for role in ROLES}
    texts = {role: s.get("content") if isinstance(s, dict) else s for role, s in saved.items()}
    return {role: text for role, text in texts.items() if text and isinstance(text, str)}


def marks_turns(bos_token: str, template: str | None) -> bool:
    """Whether `bos_token` opens each turn of a chat: it is ChatML's, or is in a template's loop."""
    loops = "".join(re.split(r"{%[-+]?\s*for\b", template or "")[1:])
    return bos_token == "<|im_start|>" or bos_token in loops or "bos_token" in loops


def named_templates(settings: dict[str, Any], where: object) -> dict[str, str]:
    """The chat templates by name. One alone is saved as a string."""
    saved = settings.get(TEMPLATE) or {}
    if isinstance(saved, str):
        return {DEFAULT_TEMPLATE: saved}
    if isinstance(saved, list) and all(isinstance(entry, dict) for entry in saved):
        saved = {str(entry.get("name")): entry.get("template") for entry in saved}
    if isinstance(saved, dict) and all(isinstance(text, str) for text in saved.values()):
        return saved
    raise GptkitError(
        f"The {TEMPLATE} in {where} must be text, or a list in which each has a name and a "
        "template. Correct it, or remove it."
    )
