from gptkit.runtime.engine import Engine
from gptkit.runtime.sampling import Sampler


class Drafter:
    def __init__(self, engine: Engine, sampler: Sampler, limit: int) -> None:
        pass

    def propose(self, ids: list[int]) -> list[int]:
        return []
