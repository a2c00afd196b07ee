"""Studies of a model's weights and states. Each returns a `Result` that draws and saves itself."""

from gptkit.analysis.measure.jacobian import JacobianLens
from gptkit.analysis.measure.sae_file import load_sae
from gptkit.analysis.result import Result
from gptkit.analysis.studies.attention import attention
from gptkit.analysis.studies.attribute import attribute
from gptkit.analysis.studies.circuit import circuit
from gptkit.analysis.studies.compare import compare
from gptkit.analysis.studies.features import features
from gptkit.analysis.studies.frequency import frequency
from gptkit.analysis.studies.lens import lens
from gptkit.analysis.studies.neighbors import neighbors
from gptkit.analysis.studies.neuron import neuron
from gptkit.analysis.studies.patch import patch
from gptkit.analysis.studies.pca import pca, pca_by_layer
from gptkit.analysis.studies.report import report
from gptkit.analysis.studies.saliency import saliency
from gptkit.analysis.studies.surprise import surprise
from gptkit.analysis.studies.tokens import tokens
from gptkit.analysis.studies.trace import trace

__all__ = [
    "JacobianLens",
    "Result",
    "attention",
    "attribute",
    "circuit",
    "compare",
    "features",
    "frequency",
    "lens",
    "load_sae",
    "neighbors",
    "neuron",
    "patch",
    "pca",
    "pca_by_layer",
    "report",
    "saliency",
    "surprise",
    "tokens",
    "trace",
]
