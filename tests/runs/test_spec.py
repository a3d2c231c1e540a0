"""A `RunSpec` is the same value after it has been through JSON."""

import json
import math

import pytest

from ablate import InputError
from ablate.runs.spec import RunSpec
from ablate.training.runners import parse_settings
from tests.support.bench import Bench
from tests.support.lab import STUDY

# What JSON alone would change or refuse.
AWKWARD = {"weights": {0: 1.0, 1: 2}, "<pairs>": [[1, 2]], "limit": math.inf, "name": "é\u2028"}


def again(spec):
    return RunSpec.from_json(spec.to_json(), parse_settings)


def test_a_run_of_our_loop(lab):
    base = STUDY["base"] | {"model.extra": AWKWARD, "edits": {"stem": {"freeze": "layer1.*"}}}
    lab.write(base=base, probes={"size": {"_target_": "toy.weight_norm", "by": AWKWARD}})
    spec = lab.jobs("timeout=3m", "stale=keep")[0]
    assert again(spec) == spec
    assert repr(again(spec).config.model["extra"]) == repr(AWKWARD)
    assert again(spec).probes["size"].options == {"by": AWKWARD}
    assert len(spec.to_json().splitlines()) == 1


def test_a_run_of_a_script(tmp_path):
    (bench := Bench(tmp_path)).write({"resume_args": {"key": b"\xff"}})
    spec = bench.frozen("env.MODE=fast")[0]
    assert again(spec) == spec
    assert again(spec).code_copy.is_file()


def test_a_newer_format_is_refused(lab):
    newer = json.loads(lab.jobs()[0].to_json()) | {"format_version": 2, "more": 1}
    with pytest.raises(InputError, match="from a newer ablate"):
        RunSpec.from_json(json.dumps(newer), parse_settings)
