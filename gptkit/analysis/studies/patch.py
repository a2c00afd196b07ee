"""Activation patching: which states carry the difference between two prompts to the answer?"""

from dataclasses import replace

from gptkit.analysis.answers import Answers
from gptkit.analysis.asked import Asked, Texts, listed
from gptkit.analysis.measure import sweeps
from gptkit.analysis.origin import ModelLike, as_model
from gptkit.analysis.pairs import UTF8, Data, PairColumns
from gptkit.analysis.studies.sweep import Sweep
from gptkit.analysis.task import Work, encode_task
from gptkit.base.checks import check_choice
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError

MAX_TOKENS = 128


def patch(
    clean: Texts = None,
    corrupted: Texts = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    answer: Answers = None,
    foil: Answers = None,
    pairs: Data = None,
    clean_column: str | None = None,
    corrupted_column: str | None = None,
    answer_column: str | None = None,
    foil_column: str | None = None,
    encoding: str = UTF8,
    target: str | None = None,
    ablate: str | None = None,
    to: Texts = None,
) -> Sweep:
    """Put each part of `clean` into `corrupted` in turn, and read `answer`'s logit less `foil`'s.

    By default these are the likeliest next tokens after `clean` and after `corrupted`. Each of the
    four may be a list, or a column of the table `pairs`: a file or data in memory, as for
    `gptkit.datasets`. `*_column` name other columns than `clean`, `corrupted`, `answer` and `foil`.

    An answer or a foil may be a set of tokens: `{" is", " was"}`, a list within the list, or a
    range such as "33..99". What is read is then the answers' probability less the foils'.

    `target` is "residual" (the default), "attention", "mlp", "heads", "queries", "keys" or
    "values". `ablate` ("zero" or "mean") removes each part from `clean` instead. With `to`, such
    as "9.6.q" or "logits", only those inputs see a head's change.
    """
    receivers = [] if to is None else listed("to", to)
    default = "heads" if receivers else "residual"
    kind = check_choice("target", default if target is None else target, sweeps.TARGETS)
    if receivers and kind != "heads":
        raise GptkitError(f"Paths lead from heads, so --to does not go with --target {kind}.")
    columns = PairColumns(clean_column, corrupted_column, answer_column, foil_column)
    asked = Asked.of(clean, corrupted, answer, foil, pairs, encoding, columns)
    if ablate is None:
        asked.check_corrupted("Patching")
    else:
        check_choice("ablate", ablate, sweeps.ABLATIONS)
        asked = replace(asked, corrupted=[]) if asked.corrupted == asked.clean else asked
        if ablate == "mean" and not asked.corrupted and len(asked.clean) == 1:
            raise GptkitError("A mean over one prompt is that prompt. Give several, or a pair.")
    loaded = as_model(model)
    inputs = sweeps.read_receivers(loaded.config, receivers)

    def work(length: int, first: int) -> Work:
        return sweeps.work(loaded.config, kind, length, 0 if ablate else first)

    task = encode_task(loaded, asked, "patching", MAX_TOKENS, work)
    swept = sweeps.sweep(task, kind, ablate, inputs)
    source = asked.provenance("patch", model, loaded, target=target, ablate=ablate, to=receivers)
    return Sweep.of(task, swept, kind, ablate, receivers, **source)
