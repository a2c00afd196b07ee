import pytest

from tests.odd import INTEGERS


@pytest.fixture(autouse=True)
def _kernels(native_kernels):
    pass


@pytest.fixture(params=INTEGERS)
def odd(request, odd_model):
    return odd_model(request.param)


@pytest.fixture(params=[*INTEGERS, "gpt2-twin-fp32"])
def backend(request, odd_model):
    own = odd_model(request.param).model.backend
    return own.draft_model or own
