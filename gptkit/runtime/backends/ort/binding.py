"""A session that is bound to some slots of a cache, which it writes in place."""

from collections.abc import Mapping, Sequence

import onnxruntime as ort

from gptkit.base.arrays import Array
from gptkit.graphs.spec import Tensor, cache_names
from gptkit.runtime.backends.ort.session import Session
from gptkit.runtime.backends.ort.storage import Storage


class Binding:
    """Of the arrays that it is offered, it takes those that its session has names for."""

    def __init__(
        self,
        session: Session,
        storage: Storage,
        places: range,
        fixed: Mapping[str, Array],
        handed_on: Sequence[str],
    ) -> None:
        """`fixed` inputs are refilled in place. The outputs `handed_on` go to a later stage."""
        self.session, self._storage, self._places = session, storage, places
        self._fixed, self._handed_on = fixed, handed_on
        self._bound: ort.IOBinding | None = None

    def run(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> dict[str, Array]:
        """Fill `outputs`, and return what is handed on."""
        session = self.session
        with session.running():
            # The CPU reads a bound array where it lies. A device is sent a copy at each binding.
            if not self._bound or self._storage.sessions.provider.device != "cpu":
                inputs = {**self._fixed, **inputs}
            bound = self._bound = self._bound or self._bind_cache()
            for name in self._handed_on:  # anew, since their shapes change
                bound.bind_output(name)
            for name in session.inputs.intersection(inputs):
                bound.bind_input(name, *_memory_of(inputs[name]))
            for name in session.outputs.intersection(outputs):
                bound.bind_output(name, *_memory_of(outputs[name]))
            session.run(bound)
            made = zip(
                self._handed_on, bound.get_outputs() if self._handed_on else (), strict=False
            )
            return {name: value.numpy().copy() for name, value in made}

    def _bind_cache(self) -> ort.IOBinding:
        storage, sessions = self._storage, self._storage.sessions
        bound = self.session.ort.io_binding()
        for name in self._handed_on:  # results come in the order of their first binding
            bound.bind_output(name)
        shape = storage.shape(len(self._places), storage.capacity)[1:]
        memory = sessions.provider.device, 0, sessions.dtype, shape
        addresses = storage.addresses(self._places.start)
        for (past, present), address in zip(cache_names(sessions.config), addresses, strict=True):
            if past in self.session.inputs:
                bound.bind_input(past, *memory, address)
                bound.bind_output(present, *memory, address)
        if sessions.twin:  # it may read the model's own embeddings, which the bundle has mapped
            for name in self.session.inputs & {Tensor.EMBEDDING, sessions.config.unembedding}:
                bound.bind_input(name, *_memory_of(sessions.bundle.weights()[name]))
        return bound


def _memory_of(array: Array) -> tuple[object, ...]:
    assert array.flags.c_contiguous
    return "cpu", 0, array.dtype, array.shape, array.ctypes.data
