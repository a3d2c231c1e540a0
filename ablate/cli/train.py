"""`ablate train`, on Hydra's own command line, so that `-m` and its launchers work."""

import argparse
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, cast

import hydra
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ablate.config.compose import Composition, Layer, checked, resolved
from ablate.config.groups import CONFIG_PACKAGE, Groups
from ablate.config.options import Options, refuse_outside_sweep
from ablate.config.overrides import CONFIG_DIR, check_depth, check_multirun, take_flag, with_quotes
from ablate.config.run import RunConfig
from ablate.config.schema import validated
from ablate.config.secrets import in_environment, redact, values_in
from ablate.console import filtered_output, warn
from ablate.errors import InputError, RunsFailed, install_command, suggest
from ablate.runs.manifest import ADHOC, latest_members, read_manifests
from ablate.runs.mlflow.mirror import Mirror
from ablate.runs.scrub import scrub
from ablate.runs.spec import RunSpec
from ablate.study import single
from ablate.study.request import read_request
from ablate.study.sweep import require_code
from ablate.training.earlier import stored_id
from ablate.training.runners import lone_spec, parse_settings, refuse_script_settings, runner_class

_OPTIONS = ("results_dir", "stale", "timeout")
_BOOKS = ("multirun.yaml", ".submitit/**/*")  # what Hydra writes in a multirun's folder


def train_run(*overrides: str) -> Path:
    """Train one run outside any study, or carry it on, as `ablate train` does.

    Args:
        *overrides: The command's arguments, such as `model=dnc` and `seed=3`.

    Returns:
        The run's folder.

    Example:
        >>> import ablate
        >>> short = "train.steps=2", "train.eval_every=2"
        >>> folder = ablate.train_run("model=rnn", "task=copy", *short)
        RNN on copy, seed 0: ...
        >>> (folder / "metrics.jsonl").exists()
        True
    """
    refuse_outside_sweep(overrides)
    request = read_request(overrides, _OPTIONS)
    refuse_script_settings(request.run_overrides)
    config = Composition([Layer(request.run_overrides, Path.cwd())], request.context).config()
    return single.train(_spec(config, request.options), is_from_python=True)


def main(*arguments: str) -> None:
    # Hydra prints each run's overrides, and a multirun stores them.
    secrets = set(in_environment()).union(*map(_secrets_in, arguments))
    try:
        with filtered_output(partial(redact, values=secrets)):
            _run_hydra(arguments)
    finally:
        scrub((p for folder in Multirun.folders for at in _BOOKS for p in folder.glob(at)), secrets)


def _secrets_in(argument: str) -> set[str]:
    key, _, value = argument.partition("=")
    return values_in(value.strip("'\""), name=key)


def _run_hydra(arguments: tuple[str, ...]) -> None:
    sys.argv = ["ablate train", *_for_hydra(arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Errors come back to us, to be worded.
    logging.getLogger("alembic").setLevel(logging.WARNING)  # Hydra would print its every import.
    if sys.version_info >= (3, 14):  # Its argparse refuses Hydra's help text.
        argparse.ArgumentParser._check_help = lambda *_: None
    single_runs: list[tuple[DictConfig, str]] = []

    def take(config: DictConfig) -> None:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            _train_in_multirun(config)
        else:  # It trains after Hydra has returned, which would add its own words to any error.
            single_runs.append((config, HydraConfig.get().runtime.choices["hydra/launcher"]))

    with _hydra_errors():
        hydra.main(CONFIG_PACKAGE, "config", version_base="1.3")(take)()
    for config, launcher in single_runs:
        if launcher != "basic":
            raise InputError("Hydra uses its launchers only in a multirun. Add -m.")
        single.train(_spec_from(config))


def _for_hydra(arguments: tuple[str, ...]) -> list[str]:
    """Check the arguments and the user's config files, and return what Hydra should be given."""
    folder, others = take_flag(arguments, *CONFIG_DIR)
    refuse_script_settings(others)
    refuse_outside_sweep(others)
    for argument in others:
        check_depth(argument)
    # Hydra takes no flag between two overrides, so its common flags go first.
    ordered = sorted(map(with_quotes, others), key=lambda each: each not in ("-m", "--multirun"))
    # An edit's name is the user's own, so Hydra must be told that it may be new.
    ordered = [re.sub(r"^\+?(?=edits[.=])", "++", each) for each in ordered]
    groups = Groups(folder)
    with _hydra_errors():
        overrides = groups.parse([each for each in ordered if re.match(r"[^-][^=]*=", each)])
        check_multirun(overrides)
        groups.check_choices(overrides)
    return [f"--config-dir={groups.folder}", *ordered] if folder else ordered


def _train_in_multirun(config: DictConfig) -> None:
    spec = _spec_from(config)
    try:
        single.train(spec)
    except RunsFailed as failure:  # Hydra would show only the first, and only at the end.
        warn(str(failure), "red")
        raise RunsFailed(f"{spec.label} failed, as shown above.") from None
    except InputError as error:
        warn(f"{spec.label} failed: {error}", "red")
        raise


class Multirun(Callback):
    """A Hydra callback that validates all runs of `-m` first, and syncs them to MLflow last."""

    folders: ClassVar[set[Path]] = set()  # in which Hydra has kept its books

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            with _hydra_errors():
                specs = _multirun_specs(config)
                self.folders.add(Path(config.hydra.sweep.dir))
            is_here = "slurm" not in config.hydra.launcher._target_.lower()
            single.check(specs, "here" if is_here else "elsewhere")
        except InputError as error:
            warn(f"error: {error}", "none")
            sys.exit(2)  # Hydra turns a callback's exception into a warning, and carries on.

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        results_dir = Path(config.results_dir).expanduser().resolve()
        Mirror(
            results_dir, latest_members(read_manifests(results_dir, ADHOC)), parse_settings
        ).catch_up()


def _multirun_specs(config: DictConfig) -> list[RunSpec]:
    loader = GlobalHydra.instance().config_loader()
    params = config.hydra.sweeper.get("params") or {}
    typed: Any = OmegaConf.to_container(config.hydra.overrides.task)  # with `${seed}` unresolved
    arguments = [*(f"{key}={value}" for key, value in params.items()), *typed]
    overrides = OverridesParser.create(loader).parse_overrides(arguments)
    check_multirun(overrides)  # again, now with the sweeper's own `params`
    specs = []
    for each in BasicSweeper.split_arguments(overrides, max_batch_size=None)[0]:
        composed = loader.load_sweep_config(config, each)
        specs.append(_spec_from(composed))
        OmegaConf.copy_cache(composed, config)  # so that every run gets the first one's `${now:}`
    if not specs:
        raise InputError("The multirun is empty: a range or glob gives no values. Widen it.")
    (run_id, _), repeats = Counter((spec.run_id, spec.goal) for spec in specs).most_common(1)[0]
    if repeats > 1:
        raise InputError(f"The multirun holds the run {run_id} twice. Remove one.")
    return specs


def _spec_from(config: DictConfig) -> RunSpec:
    settings = resolved(config)
    given = cast(dict[str, Any], OmegaConf.to_container(config))
    unresolved = {key: value for key, value in given.items() if key != "hydra"}
    options = validated(Options, {key: settings.pop(key) for key in _OPTIONS})
    return _spec(checked(settings, {}, unresolved), options)


def _spec(config: RunConfig, options: Options) -> RunSpec:
    run_id = stored_id(config, runner_class(config).run_id, options.results, {})
    spec = lone_spec(
        config, run_id, results_dir=options.results, stale=options.stale, timeout=options.timeout
    )
    require_code([spec])
    return spec


@contextmanager
def _hydra_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        hint = suggest(name, error.options or [])
        if group == "hydra/launcher" and name in ("joblib", "submitit_local", "submitit_slurm"):
            hint = f"It needs `{install_command('launchers')}`."
        raise InputError(f"There is no {group or 'config'} {name}. {hint}") from None
    except (HydraException, OmegaConfBaseException) as error:
        # Hydra answers a typo by offering to add it as a new key.
        if match := re.match(r"Could not override '([\w.]+)'", str(error)):
            raise InputError(_unknown_key(match[1], error.__cause__)) from None
        raise InputError(" ".join(str(error).split("\n\n")[0].split())) from None


def _unknown_key(key: str, cause: BaseException | None) -> str:
    section = getattr(cause, "parent_node", None) or []
    names = [name for name in section if name not in ("_target_", "hydra")]
    hint = suggest(key.rpartition(".")[2], names) if names else "`--cfg job` lists them."
    return f"There is no setting {key}. {hint}"
