"""Where gptkit keeps what it can make again, and the small facts that it remembers there."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import platformdirs

from gptkit.base.errors import GptkitError
from gptkit.files.atomic import write_files

# The folders of the cache. Anything else in it may be the user's, and is never listed or removed.
BUNDLES = "bundles"
LENSES = "lenses"
GRAPHS = "graphs"
PACKED = "packed"
COREML = "coreml"
MEMOS = "memos"
LOCKS = "locks"


def home() -> Path:
    """The cache folder: `GPTKIT_HOME`, else the user's own."""
    chosen = os.environ.get("GPTKIT_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("gptkit", False)


def key_of(*facts: object) -> str:
    """A short name that changes when any of the JSON-like `facts` does."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def recall(key: str) -> Any:
    """What `remember` stored under `key`, or None."""
    try:
        return json.loads(_memo(key).read_bytes())
    except (OSError, ValueError):
        return None


def remember(key: str, value: object) -> None:
    """Store a small JSON value if the cache can be written. Losing it only costs time."""
    with contextlib.suppress(GptkitError):
        write_files(_memo(key).parent, {_memo(key).name: json.dumps(value).encode()})


def keep_newest(path: Path, count: int) -> None:
    """Of the files beside `path` that a key and its suffix name, remove all but `count`."""
    with contextlib.suppress(OSError):  # another process may be doing the same
        kept = path.parent.glob(f"{'[0-9a-f]' * 16}{path.suffix}")
        for oldest in sorted(kept, key=os.path.getmtime)[:-count]:
            oldest.unlink()


def _memo(key: str) -> Path:
    return home() / MEMOS / f"{key}.json"
