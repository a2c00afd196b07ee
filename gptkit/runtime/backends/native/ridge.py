"""The ridge, which guesses a token for a fiftieth of the cost of a pass."""

import ctypes
from collections.abc import Mapping
from itertools import chain, islice

from gptkit.base.arrays import Array
from gptkit.runtime.backends.native import library as c
from gptkit.runtime.backends.native.machine import Machine
from gptkit.runtime.backends.native.packed_model import PackedModel
from gptkit.runtime.backends.native.trace import GIVEN_STATE, NEXT_STATE, RIDGE_LOGITS
from gptkit.runtime.backends.protocol import Draw, Guess


class RidgeRunner:
    """For one thread at a time."""

    def __init__(self, model: PackedModel) -> None:
        assert model.ridge
        self._machine = machine = Machine(model.target, model.ridge)
        machine.load([(0,) * c.ROW_FIELDS], 1)
        names = GIVEN_STATE, NEXT_STATE, RIDGE_LOGITS
        self._given, self._next, logits = (
            machine.arena[0, model.ridge.taps[name].columns] for name in names
        )
        self._tokens = model.ridge_tokens
        self._race = c.Race(logits.ctypes.data, self._tokens.ctypes.data, len(self._tokens))
        self._address, self._guess = ctypes.addressof(self._race), c.library().gptkit_guess

    def guess(self, state: Array, token: int, repeats: Mapping[int, int], draw: Draw) -> Guess:
        machine, race = self._machine, self._race
        self._given[:] = state
        machine.rows[0, 0] = token
        machine.run(0, len(machine.program.instructions))
        race.repeat_count = count = min(len(repeats), c.MOST_REPEATS)
        race.repeats[: 2 * count] = [*islice(chain.from_iterable(repeats.items()), 2 * count)]
        race.temperature, race.noise = draw
        found = self._guess(self._address)
        return Guess(race.guesses[:found], race.chances[:found], self._next.copy())
