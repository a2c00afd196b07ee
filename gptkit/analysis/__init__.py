"""Studies of a model's weights and states. Each returns a `Result`, which draws and saves itself."""

from gptkit.analysis.measure.jacobian import JacobianLens
from gptkit.analysis.result import Result

__all__ = [
    "JacobianLens",
    "Result",
]
