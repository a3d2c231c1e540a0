import pytest
import torch

from ablate.models.compiler.notices import say_once


@pytest.fixture(autouse=True)
def fresh_start():
    torch.default_generator.manual_seed(0)
    say_once.cache_clear()
