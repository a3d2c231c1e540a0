"""Taking secrets to Slurm's jobs in their environment, since their files lie in the results."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

from ablate.config.secrets import values_in
from ablate.errors import InputError
from ablate.runs.files import digest
from ablate.runs.inputs import SUBMITTED
from ablate.runs.spec import RunSpec
from ablate.training.runners import parse_settings

_VALUES, _SETUP = "ABLATE_JOB_SECRETS", "ABLATE_JOB_SETUP"
_MARK = re.compile(r"\0(\d+)\0")  # JSON has no bare NUL.


class Courier:
    """Holds the secrets of one job array. Its files have only their numbers."""

    def __init__(self, values: Sequence[str] = ()) -> None:
        self._values = list(values)
        self._setup = ""

    @classmethod
    def arrived(cls) -> Self:
        """Return the courier inside a job. No run inherits the secrets of the others."""
        os.environ.pop(_SETUP, None)
        return cls(json.loads(os.environ.pop(_VALUES, "[]")))

    def line_of(self, spec: RunSpec) -> str:
        """Return a spec as one line of JSON that may be stored."""
        if not (secrets := _secrets_of(spec)):
            return spec.to_json()
        fields = json.loads(spec.to_json())
        text = json.dumps({name: fields.pop(name) for name in ("secrets", "probes", "follows")})
        forms = sorted((json.dumps(secret)[1:-1] for secret in secrets), key=len, reverse=True)
        self._values += [form for form in forms if form not in self._values]
        pattern = "|".join(map(re.escape, forms))
        marked = re.sub(pattern, lambda found: f"\0{self._values.index(found[0])}\0", text)
        return json.dumps(fields | {"marked": marked})

    def spec_of(self, line: str) -> RunSpec:
        fields = json.loads(line)
        try:
            text = _MARK.sub(lambda mark: self._values[int(mark[1])], fields.pop("marked", "{}"))
        except IndexError:
            raise InputError(
                f"The job did not inherit {_VALUES}, which holds the study's secrets. Let Slurm "
                "export the environment."
            ) from None
        return RunSpec.from_json(json.dumps(fields | json.loads(text)), parse_settings)

    def shell_lines(self, setup: Sequence[str]) -> list[str]:
        """Return the lines for a job script that run `setup`, and hold none of its secrets."""
        if not values_in(list(setup)):
            return list(setup)
        self._setup = "\n".join(setup)
        return [f'eval "${_SETUP}"']

    @contextmanager
    def on_duty(self) -> Iterator[None]:
        """Put the secrets in the environment during the block, for `sbatch` to pass on.

        With them goes a summary of that environment, by which a job tells its own variables.
        """
        os.environ[SUBMITTED] = " ".join(map(digest, os.environ.items()))
        os.environ.update({_VALUES: json.dumps(self._values), _SETUP: self._setup})
        try:
            yield
        finally:
            del os.environ[_VALUES], os.environ[_SETUP], os.environ[SUBMITTED]


def require_a_way_for_secrets(
    flags: Mapping[str, object], specs: Sequence[RunSpec], setup: Sequence[str]
) -> None:
    """Raise if sbatch's options hold a secret, or would keep the secrets from the jobs."""
    for name in (name for name, value in flags.items() if values_in({name: value})):
        raise InputError(
            f"launcher.sbatch.{name} holds a secret, which the job script would keep. Export it "
            "in your shell instead: the jobs inherit it."
        )
    is_exported = "ALL" in str(flags.get("export", "ALL")).upper().split(",")
    if not is_exported and (values_in(list(setup)) or any(map(_secrets_of, specs))):
        raise InputError(
            "The study's secrets reach its jobs by their environment, which launcher.sbatch.export "
            "withholds. Remove it."
        )


def _secrets_of(spec: RunSpec) -> set[str]:
    options = [probe.options for probe in spec.probes.values()]
    earlier = _secrets_of(spec.follows) if spec.follows else ()
    return {*spec.config.carried()[1], *values_in(options, spec.config.secret_names), *earlier}
