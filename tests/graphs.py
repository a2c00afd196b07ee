"""Run on the CPU the graph that another provider would get."""

from dataclasses import replace

import gptkit
from gptkit.bundle import Graph
from gptkit.runtime.engine import Engine

GRAPHS = [Graph.FUSED, Graph.PORTABLE, Graph.STATIC_DECODE]


def on_graph(bundle, graph, threads=1):
    model = gptkit.load(bundle, provider="cpu", threads=threads)
    provider = replace(model.engine.provider, graphs={model.bundle.precision: graph})
    model.engine = Engine(model.bundle, provider, model.engine.threads)
    return model
