"""The hardware that a result was measured on."""

import os
import platform
import re
import shutil
import time
from pathlib import Path


def describe_machine(threads: int) -> str:
    facts = Path("/proc/cpuinfo")
    text = facts.read_text() if facts.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    features = [
        flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx_vnni") if flag in text.split()
    ]
    processor = name[1] if name else platform.processor()
    count = "1 thread" if threads == 1 else f"{threads} threads"
    kind = ", ".join([platform.machine(), *features])
    return f"{count} of {processor} ({kind}), {platform.system()}"


def busy_cores(seconds: float = 0.2) -> float:
    """How many cores are at work while this process sleeps. It is known only on Linux."""
    counters = Path("/proc/stat")
    if not counters.exists():
        return 0.0

    def busy() -> float:
        user, nice, system = map(int, counters.read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK")

    before = busy()
    time.sleep(seconds)
    return (busy() - before) / seconds


def disturbance(checks: list[float]) -> list[str]:
    """A paragraph of warning if any of these results of `busy_cores` found a core at work."""
    busy = sum(cores > 0.5 for cores in checks)
    warning = (
        f"**Other programs were running at {busy} of {len(checks)} checks. Unless they had cores "
        "of their own, these speeds are too low: sharing a core slows some engines thirty times.**"
    )
    return [warning] if busy else []


def chromium() -> str | None:
    """The headless shell opens a page in under half the time."""
    usual = "chromium-headless-shell", "chromium", "chromium-browser"
    names = os.environ.get("GPTKIT_TEST_CHROMIUM", ""), *usual
    return next(filter(None, map(shutil.which, names)), None)
