"""A table in, a table out: score, classify, embed, extract or generate, here or on Ray.

`data` is a file's name or pattern, a list of texts or of dicts, a dict of columns, or pandas, Arrow
or Hugging Face data. It comes back with the new columns, in its own kind or as a list of dicts.

Each function also takes these keywords:

    output      write there instead, resuming any earlier run, and return a summary
    ray         True, or a cluster's address
    encoding    of a text file, if it is not UTF-8
    sheet       of a workbook
"""

from gptkit.datasets.api import classify, embed, extract, generate, score

__all__ = ["classify", "embed", "extract", "generate", "score"]
