"""What whoever starts a server may choose, and the limits that no request may pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError

MAX_BODY_BYTES, BODY_SECONDS = 4 << 20, 60
LINGER_SECONDS = 5  # for which the rest of a refused body is thrown away
STALL_SECONDS = 30  # after which a client that reads nothing of its answer is dropped
MAX_CHOICES = 128  # prompts times `n`
MAX_CHOICE_TOKENS = 1 << 14  # to classify: the prompts, times the tokens of all choices
MAX_TOP_LOGPROBS = 20
MAX_LOGPROBS = 1 << 20  # in one answer, alternatives included
MAX_INPUTS = 2048  # to embed
MAX_PASS_TOKENS = 2048  # of a text that is read in one pass, whose attention grows as their square
MAX_EDITS = 64
MAX_ACTIVATIONS = 1 << 24  # numbers that one request captures, or edits
MAX_WRITTEN_OUT = 1 << 21  # those that it gets as JSON numbers, which take five times the room
SHUTDOWN_SECONDS = 120

COMPLETION_TOKENS = 16  # OpenAI's default


@dataclass(frozen=True)
class ServerSettings:
    name: str = "model"
    api_key: str | None = None
    origins: Sequence[str] = ()  # of the web pages that may call
    hosts: Sequence[str] = ()  # the server's names, besides localhost and addresses
    queue: int = 256  # sequences, running or waiting
    memory: int = 2048  # MiB, for the keys and values of those that run
    share_prefixes: bool = False  # among all requests that name no key

    def __post_init__(self) -> None:
        check_int("--queue", self.queue, 1)
        check_int("--memory", self.memory, 1)
        key = self.api_key
        if key is not None and not (key and all("!" <= letter <= "~" for letter in key)):
            raise GptkitError("The API key must be one or more ASCII characters, with no spaces.")
        for origin in self.origins:
            if origin != "*" and not _is_origin(origin):
                raise GptkitError(
                    f"{origin!r} is not an origin. Write it as a browser does, with no path: "
                    "https://example.com or http://localhost:3000."
                )


def _is_origin(text: str) -> bool:
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    return bool(parts.netloc) and "*" not in text and text == f"{parts.scheme}://{parts.netloc}"
