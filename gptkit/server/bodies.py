"""What each route takes. Any other option is refused. The library checks most of the ranges.

Clients send many options that ask for nothing that is missing here. Those are taken, and ignored.
"""

import json
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gptkit.server.errors import ApiError
from gptkit.server.settings import MAX_CHOICES, MAX_EDITS, MAX_TOP_LOGPROBS

Item = TypeVar("Item")
Listed = Annotated[list[Item], Field(fail_fast=True)]  # one error, not one for each item
Count = Annotated[int, Field(ge=0)]
TopCount = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]
Encoding = Literal["float", "base64"]

_NO_TOOLS = (
    "This server does not call tools. Leave out `tools` and their messages, or send "
    '`tool_choice: "none"`. In Open WebUI, turn off the model\'s Builtin Tools. '
    "For a reply in JSON, use `response_format`."
)


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    ignored: ClassVar[set[str]] = set()  # whatever their value
    ignored_values: ClassVar[dict[str, list[object]]] = {}  # any other value is refused

    @model_validator(mode="before")
    @classmethod
    def _known_options(cls, given: object) -> object:
        """A null is the same as leaving the option out."""
        if not isinstance(given, dict):
            raise ValueError("Expected a JSON object")
        options = {
            name: value
            for name, value in given.items()
            if name not in cls.ignored and value not in (None, *cls.ignored_values.get(name, ()))
        }
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in options:
            if name not in known:
                raise ApiError(cls._refusal(name, known), param=name, code="unsupported_parameter")
        return options

    @classmethod
    def _refusal(cls, name: str, known: list[str]) -> str:
        if name in ("tool_calls", "tool_call_id", "function_call"):
            return _NO_TOOLS
        if name in cls.ignored_values:
            values = " or ".join(map(json.dumps, cls.ignored_values[name]))
            return f"The option {name!r} is not supported here, except as {values}."
        return f"The option {name[:100]!r} is not supported here. These are: {', '.join(known)}."


class Body(Strict):
    # There is one model, whatever the client calls it, and no account or store.
    ignored: ClassVar = {"model", "user", "safety_identifier", "metadata", "store", "service_tier"}


class Steer(Strict):
    """Add the difference of two prompts' states to the residual stream."""

    toward: str
    away: str
    layer: int | None = None
    strength: float = Field(1.0, ge=-1000, le=1000)


class Edit(Strict):
    """The arguments of `gptkit.Patch`."""

    name: str
    value: Any
    positions: int | Listed[int] | None = None
    heads: int | Listed[int] | None = None
    add: bool = False
    neurons: int | Listed[int] | None = None


class Edited(Body):
    steer: Steer | None = None
    edits: Listed[Edit] = Field([], max_length=MAX_EDITS)


class Cached(Edited):
    """Requests that name the same two keys may share what the model has read."""

    prompt_cache_key: str = ""  # OpenAI's name
    cache_salt: str = ""  # vLLM's


class JsonSchema(Strict):
    schema_: dict[str, Any] = Field(alias="schema")
    name: str | None = None
    description: str | None = None
    strict: bool = True  # the schema always holds


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _whole(self) -> "ResponseFormat":
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError("The type json_schema, and no other, takes `json_schema`")
        return self


class StreamOptions(Strict):
    ignored: ClassVar = {"include_obfuscation"}

    include_usage: bool = False


class Generation(Cached):
    ignored: ClassVar = {*Body.ignored, "prompt_cache_retention"}

    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_tokens: Count | None = None
    min_tokens: Count | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    logit_bias: dict[str, Any] | None = None
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    stop: str | Listed[str] | None = None
    ignore_eos: bool = False
    regex: str | None = None
    choices: Listed[str] | None = None
    best_of: int = 1

    @model_validator(mode="after")
    def _as_the_library_takes_it(self) -> "Generation":
        if self.best_of not in (1, self.n):
            raise ApiError("best_of must be 1 or `n`: no sample is discarded.", param="best_of")
        if self.top_k == -1:  # vLLM's way to keep every token
            self.top_k = None
        if self.top_p == 0:  # which leaves only the likeliest
            self.top_p, self.top_k = None, 1
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        self.stop = [stop for stop in stops if stop]
        return self


class TextCompletion(Generation):
    ignored_values: ClassVar = {"suffix": [""]}

    prompt: Any
    echo: bool = False
    logprobs: TopCount | None = None
    token_details: bool = False  # with `logprobs`, the id and bytes of each token that they name

    @model_validator(mode="after")
    def _consistent(self) -> "TextCompletion":
        if self.token_details and self.logprobs is None:
            raise ValueError("token_details needs `logprobs`")
        return self


class TextPart(Strict):
    ignored: ClassVar = {"cache_control"}

    type: Literal["text"]
    text: str


class Message(Strict):
    # Clients send a reply back with all that they have added to it.
    ignored: ClassVar = {"parsed", "refusal", "annotations", "provider_specific_fields"}
    ignored_values: ClassVar = {"tool_calls": [[]]}

    role: Literal["system", "developer", "user", "assistant"]
    content: str | Listed[TextPart]
    name: str | None = None

    def plain(self) -> dict[str, str]:
        """As chat templates know it."""
        parts = self.content
        text = parts if isinstance(parts, str) else "".join(part.text for part in parts)
        message = {"role": self.role.replace("developer", "system"), "content": text}
        return message if self.name is None else message | {"name": self.name}


class TemplateOptions(Strict):
    enable_thinking: bool | None = None


class Chat(Generation):
    ignored: ClassVar = {*Generation.ignored, "parallel_tool_calls", "prediction"}
    ignored_values: ClassVar = {
        "modalities": [["text"]],
        "functions": [[]],
        "function_call": ["none", "auto"],
    }

    messages: Listed[Message] = Field(min_length=1)
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None  # which vLLM's clients send with it
    chat_template_kwargs: TemplateOptions = TemplateOptions()  # vLLM's name
    reasoning_effort: Literal["none"] | None = None  # OpenAI's way to turn thinking off
    tools: Listed[Any] = Field([])
    tool_choice: Any = "auto"
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0

    @property
    def enable_thinking(self) -> bool | None:
        return False if self.reasoning_effort else self.chat_template_kwargs.enable_thinking

    @model_validator(mode="after")
    def _consistent(self) -> "Chat":
        if self.tool_choice != "none" and (self.tools or self.tool_choice != "auto"):
            raise ApiError(_NO_TOOLS, param="tools", code="unsupported_parameter")
        if self.add_generation_prompt == self.continue_final_message:
            raise ValueError("Either add_generation_prompt or continue_final_message must be true")
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs `logprobs: true`")
        if self.max_completion_tokens is not None:
            if self.max_tokens not in (None, self.max_completion_tokens):
                raise ValueError("Give max_tokens or max_completion_tokens, not both")
            self.max_tokens = self.max_completion_tokens
        return self


class Classify(Cached):
    prompt: Any
    choices: Listed[str]


class Embeddings(Body):
    input: Any
    own_token_ids: bool = False  # any ids in `input` are this model's
    encoding_format: Encoding = "float"
    dimensions: int | None = None
    layer: int = -1
    pooling: str = "mean"
    start_token: bool = True
    normalize: bool = True


class Activations(Edited):
    prompt: Any
    capture: str | Annotated[Listed[str], Field(min_length=1, max_length=1024)]
    encoding_format: Encoding = "float"


class Tokenize(Body):
    prompt: str
    add_special_tokens: bool = False


class Detokenize(Body):
    tokens: Listed[int]


Kind = TypeVar("Kind", bound=Body)


def parse(kind: type[Kind], raw: bytes) -> Kind:
    try:
        contents = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise ApiError(f"The body is not JSON: {error}.", code="invalid_json") from None
    try:
        return kind.model_validate(contents)
    except ValidationError as error:
        # Of the ways to read a value, the one that got furthest says most.
        worst = max(error.errors(include_input=False), key=lambda each: len(each["loc"]))
        path = [str(step) for step in worst["loc"] if not _names_a_type(step)]
        param, message = ".".join(path), worst["msg"].removeprefix("Value error, ")
        raise ApiError(f"{param or 'The body'}: {message}.", param=param or None) from None


def _names_a_type(step: str | int) -> bool:
    return isinstance(step, str) and (step in ("str", "int") or "[" in step)
