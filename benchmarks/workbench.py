"""Time the workbench in Chromium, from a new prompt in its field to each finished view.

    python -m benchmarks.workbench [-m MODEL] [--precision P]

The browser shares the machine with the server, and the times include the pause for typing. Each
round has another prompt. `opening_ms` is the first visit, which loads the studies and scores heads.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from urllib.request import urlopen

import click
from playwright.sync_api import sync_playwright

from benchmarks.machine import chromium, describe_machine
from benchmarks.script import run_script
from gptkit.cli.options import model_option, precision_option, threads_option
from gptkit.runtime.cores import thread_count

TEXT = (
    "Early one morning a ferry left our harbour with twelve passengers, two goats and some crates "
    "of apples. Nobody on board had noticed how quickly the fog was coming in from the north, so "
    "when the engine stopped they all looked at each other and began to talk about what to do next."
)
# The milliseconds until each part has stopped waiting, and the frame that shows it is drawn.
TYPE = """async (text) => {
  const start = performance.now();
  const field = Object.assign(document.querySelector("#prompt"), { value: text });
  field.dispatchEvent(new Event("input"));
  const after = (selector, test) => new Promise((done) => {
    const part = document.querySelector(selector);
    const stop = () => done(performance.now() - start);
    const drawn = () => requestAnimationFrame(() => setTimeout(stop));
    new MutationObserver((_, self) => test(part) && (self.disconnect(), drawn()))
      .observe(part, { attributeFilter: ["class"] });
  });
  const finished = (part) => !part.matches(".busy");
  const parts = {
    first_token: after("#plain", (part) => !part.matches(".stale")),
    continuation: after("#plain", finished),
    attention: after("#attention", finished),
    lens: after("#lens", finished),
  };
  if (!document.querySelector("#changed").hidden) parts.changed = after("#changed", finished);
  for (const name in parts) parts[name] = await parts[name];
  return { ...parts, all: Math.max(...Object.values(parts)) };
}"""


def prompts(url, tokens, count):
    """Texts of `tokens` tokens, which begin differently so that no prefix cache helps."""

    def post(path, **body):
        with urlopen(url + path, json.dumps(body).encode()) as answer:
            return json.load(answer)

    words = TEXT.split()
    for start in range(count):
        text = " ".join((words[start % len(words) :] + words * tokens)[:tokens])
        yield post("detokenize", tokens=post("tokenize", prompt=text)["tokens"][:tokens])["prompt"]


def measure(page, url, texts):
    start = time.perf_counter()
    page.goto(url)
    page.locator("main").wait_for()
    page.locator(".waiting").first.wait_for(state="detached")
    figures = {"opening_ms": round(1000 * (time.perf_counter() - start))}
    rounds = [page.evaluate(TYPE, text) for text in texts]
    for name in rounds[0]:
        figures[f"{name}_ms"] = round(statistics.median(each[name] for each in rounds))
    figures["worst_ms"] = round(max(each["all"] for each in rounds))
    return figures | {"notes": page.locator(".note:visible").all_inner_texts()}


@click.command(help=__doc__)
@model_option
@precision_option
@threads_option
@click.option("--tokens", default=20, show_default=True, help="Of each prompt.")
@click.option("--rounds", default=10, show_default=True)
@click.option("--silence", metavar="LAYER.HEAD", help="Also continue without this head.")
def main(model, precision, threads, tokens, rounds, silence):
    threads = thread_count(threads)
    words = ["serve", "-m", model, "--port", "0", "--provider", "native", "--threads", str(threads)]
    words += ["--precision", precision] if precision else []
    command = [sys.executable, "-m", "gptkit", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if found := re.search(r"workbench at (\S+)", line):
                    break
                click.echo(line, nl=False, err=True)
            else:
                sys.exit("The server did not start.")
            texts = list(prompts(found[1], tokens, rounds))
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=chromium()).new_page()
                address = f"#prompt=Hello&silence={silence}" if silence else ""
                figures = measure(page, found[1] + address, texts)
        finally:
            server.terminate()
    print(json.dumps(figures | {"machine": describe_machine(threads)}, indent=2))


if __name__ == "__main__":
    run_script(main)
