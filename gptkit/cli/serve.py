"""`gptkit serve`"""

import signal
from pathlib import Path

import click

from gptkit.base.defaults import PREFIX_CACHE_MIB
from gptkit.base.extras import missing_extra
from gptkit.base.progress import log
from gptkit.cli import options as shared
from gptkit.server.settings import ServerSettings


@click.command("serve")
@shared.model_option
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 is every address.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 is any."
)
@click.option(
    "--api-key",
    metavar="KEY",
    envvar="GPTKIT_API_KEY",
    show_envvar=True,
    help="What clients must send as their bearer token.",
)
@click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    metavar="ORIGIN",
    help="Let web pages from ORIGIN call; * is any. May be repeated.",
)
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="Also answer to NAME, as behind a proxy. May be repeated.",
)
@click.option("--name", help="What clients are told the model is called.")
@click.option(
    "--queue",
    type=int,
    default=ServerSettings.queue,
    show_default=True,
    help="The sequences that may run or wait. Past that, a client with many open gets a 429.",
)
@click.option(
    "--memory",
    type=int,
    default=ServerSettings.memory,
    show_default=True,
    metavar="MIB",
    help="For the keys and values of the sequences that run.",
)
@click.option(
    "--prefix-cache",
    type=click.IntRange(0),
    default=PREFIX_CACHE_MIB,
    show_default=True,
    metavar="MIB",
    help="For those of earlier prompts. 0 keeps none.",
)
@click.option(
    "--share-prefixes",
    is_flag=True,
    help="Let all clients reuse each other's prompts, and so learn how they began.",
)
@shared.precision_option
@shared.provider_option
@shared.threads_option
def command(
    model: str,
    host: str,
    port: int,
    api_key: str | None,
    origins: tuple[str, ...],
    hosts: tuple[str, ...],
    name: str | None,
    queue: int,
    memory: int,
    prefix_cache: int,
    share_prefixes: bool,
    precision: str | None,
    provider: str,
    threads: int | None,
) -> None:
    """Serve a model over HTTP, as OpenAI's API does, and a workbench for the browser.

    \b
    Examples:
      gptkit serve --precision int8
      curl localhost:8000/v1/completions -d '{"prompt": "The T in GPT stands for"}'
      gptkit serve -m my-checkpoint --host 0.0.0.0 --api-key KEY
    """
    from gptkit.loading import load

    try:
        from gptkit.server import heap, listen
    except ModuleNotFoundError:
        raise missing_extra("serve", "Serving") from None

    # A client is not told where on this machine the model lies.
    name = name or (Path(model).resolve().name if Path(model).exists() else model)
    settings = ServerSettings(
        name,
        api_key,
        origins=[origin.lower().removesuffix("/") for origin in origins],
        hosts=[each.lower() for each in (host, *hosts)],
        queue=queue,
        memory=memory,
        share_prefixes=share_prefixes,
    )
    listen.bind(host, port).close()  # refuse a port that is taken before any download
    heap.share_between_threads()
    loaded = load(
        model, precision=precision, provider=provider, threads=threads, prefix_cache=prefix_cache
    )
    loaded.generate([0], max_new_tokens=3, ignore_eos=True)  # opens the graphs, before any client
    with listen.bind(host, port) as listener:
        if not api_key and not listen.is_loopback(listener):
            log.warning("Anyone who can reach this machine can use the model. Set --api-key.")
        server = listen.make_server(loaded, settings, listener)
        # uvicorn sends itself the signal again when it has finished, which is no failure.
        signal.signal(signal.SIGTERM, server.handle_exit)
        url = listen.url_of(listener)
        log.info("Serving %s, with the workbench at %s/ and the API at %s/v1", name, url, url)
        server.run([listener])
