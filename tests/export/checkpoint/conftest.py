import pytest

from tests import tiny


@pytest.fixture
def reference():
    return tiny.make_model()


@pytest.fixture
def folder(reference, tmp_path):
    """`reference` as `save_pretrained` leaves it, for a test to alter."""
    return tiny.save(reference, tmp_path / "mon modèle")
