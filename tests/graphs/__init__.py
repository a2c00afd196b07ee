"""Run on the CPU the form of graph that another provider would get."""

from dataclasses import replace

import gptkit
from gptkit.graphs.spec import Form
from gptkit.runtime.backends.ort.backend import OrtBackend

FORMS = [Form.FUSED, Form.PORTABLE, Form.STATIC]


def in_form(bundle, form, threads=1):
    model = gptkit.load(bundle, provider="cpu", threads=threads)
    provider = replace(model.backend.provider, forms={model.bundle.precision: form})
    model.backend = OrtBackend(model.bundle, provider, model.backend.threads)
    return model
