"""Which options a user's class takes."""

import pytest

from ablate import InputError
from ablate.training.targets import prepare


class Terse:
    def __init__(this, width: int):
        this.width = width


def test_the_instance_is_no_option_whatever_its_name():
    target = f"{__name__}.Terse"
    assert prepare(target, {"width": 3}, "model.") == (Terse, {"width": 3})
    with pytest.raises(InputError, match=r"needs model\.width"):
        prepare(target, {}, "model.")
