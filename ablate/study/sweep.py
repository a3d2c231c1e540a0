"""The sweep: training a study's rounds in turn, on any launcher."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack

from ablate.code.runs import id_ending
from ablate.config.options import Options
from ablate.console import count, listing, say, warn
from ablate.errors import InputError, naming, require_extra
from ablate.launch.launcher import Failed, Launcher, Note
from ablate.launch.loop import train_all
from ablate.runs.inputs import NOT_FOUND
from ablate.runs.manifest import latest_members, read_manifests, write_manifest
from ablate.runs.mlflow.mirror import Mirror
from ablate.runs.spec import RunSpec
from ablate.runs.stops import lift_stops, stopped_runs
from ablate.runs.sweeps import under_way
from ablate.study.chains import every_stage, family_of, planned_stages, relinked
from ablate.study.checks import check_secrets, same_run
from ablate.study.findings import informed, note_in_earlier_runs
from ablate.study.grid import members
from ablate.study.notices import Notices, describe_repeats, describe_stale
from ablate.study.reuse import share_stages
from ablate.study.rounds import Look, Round, Rounds, Tuned
from ablate.training.doubts import needs_check
from ablate.training.restarts import describe_restarts, describe_unkept
from ablate.training.runner import Checked, CheckMode, require_fit
from ablate.training.runners import parse_settings, runner_class, runner_for
from ablate.training.status import Status, status
from ablate.training.variants import with_code_kept

_LEFT_RUNNING = (
    "The jobs go on. `ablate status` shows them, and this command collects their results."
)
NOTHING_WANTED = "The `only` options leave no run that the study needs yet. Widen them."


class Sweep:
    """Trains what a study is missing, and keeps its manifest and MLflow up to date."""

    def __init__(
        self, rounds: Rounds, options: Options, launcher: Launcher, only: Collection[str] = ()
    ) -> None:
        """With `only`, train just the runs or stages with these labels, and what they need."""
        self._rounds, self._options, self._launcher, self._only = rounds, options, launcher, only
        self._old_stops = stopped_runs(options.results)  # Those that come later are for this sweep.
        self._presence, self._has_begun = ExitStack(), False
        self._findings: dict[str, Checked] = {}
        self._checks: set[str] = set()  # by `RunSpec.pair`, whatever they found
        self._said: set[object] = set()  # what the notices have been about
        self.statuses: list[Status] = []  # as the runs stood before it trained them
        self.failures: dict[str, Failed] = {}
        self.mirror = Mirror(options.results, {}, parse_settings)
        self.was_cut_short = False

    def run(self, announce: Callable[[Tuned | Look], None]) -> bool:
        """Train each round, passing tuning and interim results to `announce`.

        Return False if it did not wait for the runs to end, as when interrupted or detached.
        """
        with self._presence:
            for step in self._rounds:
                if not isinstance(step, Round):
                    announce(step)
                elif (round_ := self._narrowed(step)).runs:
                    if not self._train(round_):
                        return False
                    if self.failures and self._options.fail_fast:
                        self.was_cut_short = True
                        break
        if not self.statuses:
            raise InputError(NOTHING_WANTED)
        if stops := stopped_runs(self._options.results):
            chains = (each.spec for each in self.statuses if not each.is_done)
            ended = [s for s in chains if not stops.isdisjoint(e.run_id for e in s.chain)]
            if number := sum(not status(spec).is_done for spec in ended):
                warn(f"Stopped, and so unfinished: {count(number, 'run')}. A sweep takes them up.")
        return True

    def _narrowed(self, round_: Round) -> Round:
        if not self._only:
            return round_
        return round_._replace(runs=[s for s in every_stage(round_.runs) if s.label in self._only])

    def _begin(self, runs: list[RunSpec]) -> None:
        """Keep `clean` away from now on, and take up those of `runs` that were stopped before."""
        results_dir, stages = self._options.results, every_stage(runs)
        if not self._has_begun:
            self._has_begun = True
            self._presence.enter_context(under_way(results_dir))
        if not all(folder.exists() for folder in {spec.code_dir for spec in stages}):
            raise InputError("`ablate clean` has just deleted a copy of the code. Sweep again.")
        lift_stops(results_dir, lifted := self._old_stops.intersection(s.run_id for s in stages))
        self._old_stops -= lifted

    def _train(self, round_: Round) -> bool:
        """Launch the round's unfinished runs. Return whether it waited for them to end."""
        launcher, plan = self._launcher, self._rounds.grid.plan
        statuses = self._checked(round_.study, round_.runs)
        self.statuses += statuses
        to_do = [each for each in statuses if not each.is_done]
        self._begin(round_.runs)
        specs = _prepared([each.spec for each in to_do])
        if launcher.stop:
            return False
        self._record(round_)
        heading = (
            f"{round_.title}: {count(len(statuses), 'run')}, {len(statuses) - len(specs):,} done"
        )
        if not specs:
            say(f"{heading}. Nothing to train.")
            return True

        notices, tried = Notices(is_tuning=round_.is_tuning, said=self._said), set[str]()
        to_do = [
            status(spec) if spec.follows else each._replace(spec=spec)
            for each, spec in zip(to_do, specs, strict=True)
        ]
        done = {each.spec.run_id for each in with_stages(statuses) if each.is_done}
        has_ended, staged = True, [spec for spec in specs if spec.follows]
        while has_ended and (wave := self._next_wave(to_do, tried, done)):
            self._find_faults(wave)
            given = [informed(each.spec, self._findings) for each in wave]
            say(
                f"{heading}. " * (not tried)
                + f"{_describe_work(wave)} on {launcher.describe(given)}."
            )
            tried.update(spec.run_id for spec in given)
            self.failures |= train_all(
                launcher,
                given,
                study=round_.study,
                fail_fast=self._options.fail_fast,
                on_finish=notices.finished,
                meanwhile=self.mirror.following(),
            )
            has_ended = launcher.waits and not launcher.stop
            if self.failures and self._options.fail_fast:
                return has_ended
            share_stages(staged)
            to_do = [status(spec) for spec in staged]
            if staged and has_ended:
                self._record(round_)
                settle_stale(with_stages(to_do))
        if launcher.is_remote and not has_ended:
            say(_LEFT_RUNNING)
            if plan.looks or round_.is_tuning or not tried >= {spec.run_id for spec in staged}:
                say("It also submits what comes next, so repeat it until nothing is left to train.")
        elif has_ended and (waiting := [each for each in to_do if _waits_for_a_failure(each)]):
            say(f"Waiting for a stage that failed: {count(len(waiting), 'run')}.")
        return has_ended

    def _next_wave(self, to_do: list[Status], tried: set[str], done: set[str]) -> list[Status]:
        """Return the stages that can start now, and have not been stopped since the sweep began."""
        stopped = stopped_runs(self._options.results)
        return sorted(ready(to_do, tried | stopped, done), key=_would_hold_back)

    def _record(self, round_: Round) -> None:
        """Write the study's manifest, with the stages of its runs, and have MLflow show it."""
        earlier = members(spec for spec in every_stage(round_.runs) if not spec.is_scored)
        results_dir, command = self._options.results, self._rounds.grid.plan.command
        listed = [*round_.members, *earlier]
        write_manifest(results_dir, round_.study, listed, command, self._rounds.origin)
        self.mirror.add(latest_members(read_manifests(results_dir, round_.study)))

    def _checked(self, study: str, runs: list[RunSpec]) -> list[Status]:
        """Validate runs and their stages before training, and return the status of each run."""
        statuses = [status(spec) for spec in runs]
        every = with_stages(statuses)
        announce_restarts(study, statuses)
        check_secrets(unfinished := [each.spec for each in every if not each.is_done])
        self._launcher.validate(unfinished)
        settle_stale(every)
        if note_in_earlier_runs(every, self._find_faults(every)):
            settle_stale(with_stages(statuses := [status(spec) for spec in runs]))
        return _read_again(statuses)

    def _find_faults(self, statuses: Sequence[Status]) -> dict[str, Checked]:
        """Check one run of each kind that has not been, and return all the findings so far."""
        # Later looks only add seeds, or take settings that were among the trials.
        if named := {k: spec for k, spec in samples(statuses).items() if k not in self._checks}:
            self._checks |= named.keys()
            mode: CheckMode = "elsewhere" if self._launcher.is_remote else "here"
            self._findings |= check(self._launcher, named, mode)
        return self._findings


def with_stages(statuses: Sequence[Status]) -> list[Status]:
    """Return the statuses of runs, after those of the stages that they have had or still need."""
    earlier: dict[str, Status] = {}
    for run in statuses:
        is_needed = not run.is_done
        while run.before:
            if (run := run.before).result or is_needed:
                earlier.setdefault(run.spec.run_id, run)
            is_needed &= not run.is_done
    return [*sorted(earlier.values(), key=lambda each: len(each.spec.chain)), *statuses]


def ready(statuses: Iterable[Status], tried: set[str], done: set[str]) -> list[Status]:
    """Return the first unfinished stage of each run, unless it has been `tried`.

    Of earlier stages that differ only in their code, one goes ahead, as it may stand for the rest.
    They do not wait if one has been tried, or was `done` before.
    """
    wave, opened = dict[str, Status](), set(map(family_of, tried | done))
    for run in (each for each in statuses if not each.is_done):
        while run.before and not run.before.is_done:
            run = run.before
        if (run_id := run.spec.run_id) not in tried:
            takes_turns = not run.spec.is_scored and family_of(run_id) not in opened
            wave.setdefault(family_of(run_id) if takes_turns else run_id, run)
    return list(wave.values())


def _prepared(specs: list[RunSpec]) -> list[RunSpec]:
    """Return the specs to submit, with the code of all their stages kept from later edits."""
    kept = with_code_kept(planned_stages(specs))
    by_id = relinked(runner_for(spec).prepared() for spec in kept)
    return [by_id[spec.run_id] for spec in specs]


def require_code(specs: Iterable[RunSpec]) -> None:
    """Refuse runs whose `_target_`s lie in modules that cannot be found."""
    for spec in every_stage(specs):
        for module in (module for module, mark in spec.fingerprint.items() if mark == NOT_FOUND):
            require_extra(module)
            raise InputError(
                f"Cannot find {module}.py in {spec.code_dir}. Put it there, or install the "
                "package that has it."
            )


def settle_stale(statuses: Iterable[Status]) -> None:
    """Handle runs whose inputs have changed: raise under `stale=ask`, accept under `stale=keep`.

    A run that was set aside, and whose inputs are the present ones again, takes its place back.
    """
    statuses = list(statuses)
    stale = [each for each in statuses if each.is_outdated]
    if asking := [each for each in stale if each.needs_choice]:
        raise InputError(describe_stale(asking))
    for each in statuses:
        each.spec.folder.bring_back()
    for spec in (each.spec for each in stale if each.spec.stale == "keep"):
        with spec.folder.claim() as is_ours:
            if is_ours and (result := spec.folder.read_result()):
                present = {each.label: each.mark for each in runner_for(spec).changes(result)}
                spec.folder.write_result(result.changed(kept_for=present))


def samples(statuses: Sequence[Status]) -> dict[str, RunSpec]:
    """Pick runs to test-build: one per variant of each unfinished task, by "variant on task"."""
    open_tasks = {each.spec.task for each in statuses if not each.is_done}
    return {
        each.spec.pair: each.spec
        for each in statuses
        if each.spec.task in open_tasks or needs_check(each.spec, each.result)
        if runner_for(each.spec).can_check()
    }


def preflight(launcher: Launcher, named: dict[str, RunSpec], mode: CheckMode) -> dict[str, float]:
    """Check runs as `check` does, and return any seconds per step."""
    timings = {name: each.seconds_per_step for name, each in check(launcher, named, mode).items()}
    return {name: seconds for name, seconds in timings.items() if seconds is not None}


def check(launcher: Launcher, named: dict[str, RunSpec], mode: CheckMode) -> dict[str, Checked]:
    """Test-build runs before training, raising for bad settings. Return the findings by name.

    A crash raises nothing here, so that one broken run does not stop the others.
    """
    names = {spec.run_id: name for name, spec in named.items()}
    # A dry run downloads nothing.
    specs = [s for s in named.values() if not (mode == "time" and runner_for(s).needs_download())]
    owners: dict[object, str] = {}
    findings = {}
    for spec, event in launcher.check(specs, mode):
        name = names[spec.run_id]
        if isinstance(event, Note):
            warn(event.text)
        elif isinstance(event, Failed) and event.is_refusal:
            raise InputError(f"{name}: {event.summary}")
        elif isinstance(event, Failed) and mode != "here":
            warn(f"{name} will fail: {event.summary}")
        elif isinstance(event, Checked):
            place = spec.stage, spec.follows and spec.follows.run_id, id_ending(spec)
            if (owner := owners.setdefault((event.effective, place), name)) != name:
                raise same_run(*sorted([owner, name]))
            findings[name] = event
    for name, found in findings.items():
        if (trunk := named[name].before) and trunk.stage == "fork" and trunk.pair in findings:
            with naming(name):
                require_fit(dict(found.shapes), dict(findings[trunk.pair].shapes))
    return findings


def announce_restarts(study: str, statuses: Sequence[Status]) -> None:
    """Print which runs cannot resume from a checkpoint, or did not keep the wanted weights."""
    remarks = describe_restarts(study, statuses), describe_unkept(statuses)
    for remark in filter(None, [*remarks, describe_repeats(statuses)]):
        say(remark)


def _read_again(statuses: list[Status]) -> list[Status]:
    """Read again the output of the finished runs whose score an earlier release guessed at."""
    after, corrected = [], []
    for run in statuses:
        try:
            is_read = run.is_done and run.result and runner_for(run.spec).read_again(run.result)
        except InputError as error:
            raise InputError(
                f"An earlier ablate guessed at the score of {run.spec.label}. {error}"
            ) from None
        after.append(now := status(run.spec) if is_read else run)
        if repr(now.judgement.final) != repr(run.judgement.final):
            corrected.append(
                f"{run.spec.label}: {now.judgement.final:g}, not {run.judgement.final:g}"
            )
    if corrected:
        warn(f"An earlier ablate misread {count(len(corrected), 'score')}:\n{listing(corrected)}")
    return after


def _waits_for_a_failure(run: Status) -> bool:
    is_waiting = bool(run.before and not run.before.is_done)
    return is_waiting and not any(stage.folder.is_stopped for stage in run.spec.chain)


def _would_hold_back(run: Status) -> bool:
    """Return whether the run failed before, and failing again would block its other seeds."""
    return run.state == "failed" and runner_class(run.spec.config).seeds_fail_alike


def _describe_work(to_do: list[Status]) -> str:
    def work(run: Status) -> str:
        if not run.needs_training:
            return "measuring"
        if run.spec.stage == "after" and not (
            run.result and run.result.has_ended and not run.changes
        ):
            return "evaluating"
        return "reading" if run.result and run.result.has_ended and not run.changes else "training"

    counts = sorted(Counter(map(work, to_do)).items(), reverse=True)
    stages = ", ".join(dict.fromkeys(each.spec.stage for each in to_do if each.spec.stage))
    verbs = " and ".join(f"{verb} {number:,}" for verb, number in counts).capitalize()
    is_all = all(each.spec.stage not in ("", "after") for each in to_do)
    return f"{verbs} ({stages})" if is_all else verbs
