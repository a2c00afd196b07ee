"""The real `openai`, lm-eval, LangChain and LiteLLM, against `gptkit serve`."""

import json
import re
import shlex

import numpy as np
import pytest
import torch
import transformers
from scipy.special import log_softmax

import gptkit
from benchmarks.environments import CLIENTS, FRAMEWORKS, ROOT
from gptkit.base.defaults import DEFAULT_MODEL
from tests import tiny
from tests.interop.clients import SENTENCE, SENTENCE_IDS, output_lines
from tests.server.support import command, make_llama, serving

pytestmark = pytest.mark.interop

CHAT_MODEL, KEY = "HuggingFaceTB/SmolLM2-135M-Instruct", "none"
PROMPT = "The T in GPT stands for"


@pytest.fixture(scope="module")
def server(gpt2_bundle):
    with command(gpt2_bundle, "--api-key", KEY) as (_, client):
        yield client


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_llama(tmp_path_factory.mktemp("llama"))


def recipe(heading, server):
    page = (ROOT / "docs" / "serve.md").read_text("utf-8")
    code = re.search(rf"### {heading}\n.*?```\w+\n(.*?)```", page, re.DOTALL)[1]
    assert "http://localhost:8000" in code
    return code.replace("http://localhost:8000", server.url)


def with_openai(server, code):
    """What `code` leaves in `found`. It has the `client` that the docs make."""
    opening = recipe("openai", server).partition("options =")[0]
    script = f"import json, openai\n{opening}\n{code}\nprint(json.dumps(found))"
    return json.loads(output_lines(CLIENTS.python(), "-c", script)[-1])


def test_the_openai_recipe_streams_the_sentence(server):
    [text] = output_lines(CLIENTS.python(), "-c", recipe("openai", server))
    assert PROMPT + text == SENTENCE


def test_openai_reads_completions_embeddings_models_and_errors(server, gpt2_reference):
    code = f"""
ask = dict(model=client.models.list().data[0].id, prompt={PROMPT!r})
done = client.completions.create(**ask, max_tokens=6, temperature=0, echo=True, logprobs=3, n=2)
found = dict(
    texts=[choice.text for choice in done.choices],
    scores=done.choices[1].logprobs.token_logprobs,
    usage=[done.usage.prompt_tokens, done.usage.completion_tokens],
    vector=client.embeddings.create(model="x", input=[{PROMPT!r}]).data[0].embedding,
    errors=[],
)
for key, wrong in [("wrong", {{}}), ({KEY!r}, dict(max_tokens=2000)), ({KEY!r}, dict(suffix="."))]:
    try:
        client.with_options(api_key=key).completions.create(**ask, **wrong)
    except openai.APIStatusError as error:
        found["errors"].append([type(error).__name__, error.code])
"""
    found = with_openai(server, code)
    logits, _ = tiny.run(gpt2_reference, SENTENCE_IDS)
    expected = log_softmax(logits, -1)[np.arange(12), SENTENCE_IDS[1:]]
    assert (found["texts"], found["usage"]) == ([SENTENCE] * 2, [7, 12])
    np.testing.assert_allclose(found["scores"][1:], expected, atol=1e-3)
    mean = tiny.run(gpt2_reference, [50256, *SENTENCE_IDS[:7]])[1][-1, 1:].mean(0)
    assert tiny.relative_error(found["vector"], mean / np.linalg.norm(mean)) < 1e-4
    assert found["errors"] == [
        ["AuthenticationError", "invalid_api_key"],
        ["BadRequestError", "context_length_exceeded"],
        ["BadRequestError", "unsupported_parameter"],
    ]


def test_openai_chats_as_transformers_does_and_parses_json(tmp_path):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    code = f"""
import pydantic, typing
class Answer(pydantic.BaseModel):
    city: typing.Literal["Paris", "Rome"]
    sure: bool

chat, ask = client.chat.completions, dict(model="x", messages={messages!r}, temperature=0)
whole = chat.create(**ask, max_completion_tokens=12, logprobs=True, top_logprobs=2)
with chat.stream(**ask, max_tokens=12, stream_options=dict(include_usage=True)) as stream:
    streamed = stream.get_final_completion()
again = ask["messages"] + [whole.choices[0].message, dict(role="user", content="And of Italy?")]
found = dict(
    texts=[each.choices[0].message.content for each in (whole, streamed)],
    tokens=[entry.token for entry in whole.choices[0].logprobs.content],
    read=streamed.usage.prompt_tokens,
    cached=chat.create(**ask | dict(messages=again), max_tokens=1).usage.prompt_tokens_details.cached_tokens,
    parsed=chat.parse(**ask, response_format=Answer).choices[0].message.parsed.city,
)
"""  # noqa: E501
    with command(gptkit.export_model(CHAT_MODEL, tmp_path / "chat", draft=False)) as (_, server):
        found = with_openai(server, code)
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    ids, read = model.generate(**prompt, max_new_tokens=12)[0], prompt["input_ids"].shape[1]
    reply = tokenizer.decode(ids[read:], skip_special_tokens=True)
    assert found["texts"] == [reply, reply] and "".join(found["tokens"]) == reply
    assert (found["read"], found["parsed"]) == (read, "Paris")
    assert found["cached"] >= 32


QUESTIONS = [
    ("The T in GPT stands for", ['"', "nothing at all"]),
    ("The President of the United", ["States", "Kingdom"]),
    ("Café, naïve, 東京 and", ["🙂 more", "the rest"]),
    ("Thank you for reading.\n\nAll rights", ["reserved.", "reversed."]),
    ("One, two, three. " * 200 + "One, two,", ["three.", "four."]),  # beyond the context
]


def lm_eval(words, questions, tmp_path):
    """What the command `words` finds in a task of each kind, by the task's name."""
    tmp_path.mkdir()
    data = tmp_path / "questions.jsonl"
    data.write_text("".join(json.dumps({"q": q, "a": a}) + "\n" for q, a in questions))
    (short := tmp_path / "prompt.jsonl").write_text(json.dumps({"q": PROMPT}) + "\n")
    tasks = {
        "choose": (data, "multiple_choice", "acc", {"doc_to_choice": "a", "doc_to_target": 0}),
        "roll": (short, "loglikelihood_rolling", "bits_per_byte", {"doc_to_target": "q"}),
        "write": (short, "generate_until", "exact_match", {"doc_to_target": "q"}),
    }
    tasks["write"][3]["generation_kwargs"] = {"until": [" Power"], "max_gen_toks": 10}
    for name, (file, kind, metric, more) in tasks.items():
        task = {"task": name, "output_type": kind, "metric_list": [{"metric": metric}], **more}
        task |= {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(file)}}}
        task |= {"test_split": "test", "doc_to_text": "" if name == "roll" else "q"}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(task))
    words = [",".join(tasks) if word == "lambada_openai" else word for word in words]
    options = ["--include_path", tmp_path, "--log_samples", "--output_path", tmp_path / "out"]
    output_lines(CLIENTS.python(), "-m", *words, *options)

    def responses(task):
        [file] = (tmp_path / "out").rglob(f"samples_{task}_*.jsonl")
        return [json.loads(line)["filtered_resps"] for line in file.read_text("utf-8").splitlines()]

    return {task: responses(task) for task in tasks}


@pytest.fixture
def lm_eval_recipe(tmp_path, monkeypatch):
    """The manual's command, for a server and the folder of its tokenizer."""

    def words(server, folder):
        for name, value in {
            "HF_HOME": tmp_path,
            "HF_HUB_OFFLINE": 1,
            "OPENAI_API_KEY": KEY,
        }.items():
            monkeypatch.setenv(name, str(value))
        line = recipe("lm-eval", server).replace("\\\n", "")
        return [word.replace("model=gpt2", f"model={folder}") for word in shlex.split(line)]

    return words


def test_lm_eval_scores_a_llama_as_its_hf_model_does(llama, lm_eval_recipe, tmp_path):
    questions = [("Ines buys", ["ten pens", "pens"]), ("ten", ["pens", "Ines"])]
    with serving(llama.model) as server:
        ours = lm_eval(lm_eval_recipe(server, llama.checkpoint), questions, tmp_path / "ours")
    words = ["lm_eval", "--model", "hf", "--tasks", "lambada_openai", "--device", "cpu"]
    words += ["--model_args", f"pretrained={llama.checkpoint},dtype=float32"]
    theirs = lm_eval(words, questions, tmp_path / "theirs")

    def scores(found):
        chosen = [score for answers in found["choose"] for score, _ in answers]
        return np.array([*chosen, found["roll"][0][0]], float)

    np.testing.assert_allclose(scores(ours), scores(theirs), atol=1e-3)


@pytest.mark.parametrize("remote", [False, True])
def test_lm_eval_gets_the_log_likelihoods_of_transformers(
    server, gpt2_reference, tokenizer, lm_eval_recipe, tmp_path, remote
):
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    words = lm_eval_recipe(server, tmp_path / "tokenizer")
    if remote:  # lm-eval then calls /tokenize
        words[-1] = words[-1].replace("huggingface", f"remote,auth_token={KEY}")
    responses = lm_eval(words, QUESTIONS, tmp_path / "tasks")

    def expected(context, ending):
        ids = (context + ending)[-1023:]  # lm-eval keeps room for one new token
        scores = log_softmax(tiny.run(gpt2_reference, ids)[0][-len(ending) - 1 : -1], -1)
        return scores[np.arange(len(ending)), ending].sum(), list(scores.argmax(-1)) == ending

    greedy = set()
    for (question, answers), found in zip(QUESTIONS, responses["choose"], strict=True):
        for answer, (score, is_greedy) in zip(answers, found, strict=True):
            total, likeliest = expected(tokenizer.encode(question), tokenizer.encode(f" {answer}"))
            print(f"{float(score):.6f} {total:.6f}")
            assert (float(score), is_greedy) == (pytest.approx(total, abs=1e-3), str(likeliest))
            greedy.add(likeliest)
    assert greedy == {True, False}
    [[rolled]] = responses["roll"]
    whole, _ = expected([tokenizer.eos_token_id], tokenizer.encode(PROMPT))
    assert float(rolled) == pytest.approx(whole, abs=1e-3)
    assert responses["write"] == [[' "Truly Great']]


def with_framework(heading, server, code, monkeypatch):
    """What `code` leaves in `found`, after the manual's recipe. Only `server` is called."""
    python = FRAMEWORKS.python()
    # LiteLLM would download its prices, and tiktoken the vocabulary that LiteLLM's wheel holds.
    [vocabularies] = python.parent.parent.glob("lib/**/litellm/litellm_core_utils/tokenizers")
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(vocabularies))
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    script = f"{ONLY_LOOPBACK}\n{recipe(heading, server)}\n{code}\nprint(json.dumps(found))"
    return json.loads(output_lines(python, "-c", script)[-1])


ONLY_LOOPBACK = """
import json, os, sys
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]
def only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"A client tried to reach {arguments[0]}")
sys.addaudithook(only_loopback)
"""
HI = [{"role": "user", "content": "Hi"}]


def unit_vector(llama, text):
    ids = llama.tokenizer.encode(text)
    mean = tiny.run(llama.reference, ids)[1][-1, 1:].mean(0)
    return mean / np.linalg.norm(mean)


def test_langchain_on_its_defaults(llama, monkeypatch):
    code = """
import openai, pydantic, typing
from langchain_core.messages import HumanMessage
from langchain_openai import OpenAI
class Answer(pydantic.BaseModel):
    thing: typing.Literal["pens"]
def refusal(call):
    try:
        call()
    except openai.APIStatusError as error:
        return error.message

greedy = dict(temperature=0, max_tokens=8)
first = chat.invoke("Hi", **greedy)
found = dict(
    texts=[first.content, "".join(x.content for x in chat.stream("Hi", **greedy))],
    read=chat.invoke([HumanMessage("Hi", name="Ines"), first, "ten"]).usage_metadata["input_tokens"],
    ending=chat.invoke("Hi").response_metadata["finish_reason"],
    completed=OpenAI(**server).invoke("Ines", **greedy),
    parsed=chat.with_structured_output(Answer).invoke("Hi").thing,
    vector=embeddings.embed_documents(["ten", "Ines buys"])[1],
    ids=refusal(lambda: OpenAIEmbeddings(**server).embed_query("ten")),
    tools=refusal(lambda: chat.bind_tools([Answer]).invoke("Hi")),
    responses=refusal(lambda: ChatOpenAI(**server, use_responses_api=True).invoke("Hi")),
)
"""  # noqa: E501
    model = llama.model
    with serving(model) as server:
        found = with_framework("LangChain", server, code, monkeypatch)
    assert found["texts"] == [model.chat(HI, max_new_tokens=8).text] * 2
    assert found["read"] > len(model.prompt_ids(model.chat_prompt(HI)))
    assert found["completed"] == model.generate("Ines", max_new_tokens=8).text
    assert found["parsed"] == "pens" and found["ending"] in ("stop", "length")
    np.testing.assert_allclose(found["vector"], unit_vector(llama, "Ines buys"), atol=1e-5)
    assert "check_embedding_ctx_length=False" in found["ids"]
    assert "does not call tools" in found["tools"]
    assert "use_responses_api=False" in found["responses"]


def test_litellm_on_its_defaults(llama, monkeypatch):
    code = f"""
ask = dict(server, messages={HI!r}, temperature=0, max_tokens=8)
whole, parts = litellm.completion(**ask), litellm.completion(**ask, stream=True)
again = ask["messages"] + [whole.choices[0].message.model_dump(), dict(role="user", content="ten")]
found = dict(
    texts=[whole.choices[0].message.content, "".join(x.choices[0].delta.content or "" for x in parts)],
    ending=litellm.completion(**ask | dict(messages=again, max_tokens=4096), extra_body=dict(ignore_eos=True)).choices[0].finish_reason,
    vector=litellm.embedding(input=["Ines buys"], **server).data[0]["embedding"],
)
try:
    litellm.completion(**ask | dict(messages=[dict(role="user", content="ten " * 2000)]))
except Exception as error:
    found["error"] = type(error).__name__
"""  # noqa: E501
    with serving(llama.model) as server:
        found = with_framework("LiteLLM", server, code, monkeypatch)
    assert found["texts"] == [llama.model.chat(HI, max_new_tokens=8).text] * 2
    assert (found["ending"], found["error"]) == ("length", "ContextWindowExceededError")
    np.testing.assert_allclose(found["vector"], unit_vector(llama, "Ines buys"), atol=1e-5)
