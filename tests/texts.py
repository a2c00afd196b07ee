"""Long texts that come with Python, and that no model was calibrated on."""

import heapq
import inspect
import json.decoder
import pydoc_data.topics


def prose():
    return heapq.__about__ + pydoc_data.topics.topics["execmodel"]


def code():
    return inspect.getsource(json.decoder)
