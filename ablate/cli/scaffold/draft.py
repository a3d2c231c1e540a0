"""Writing the YAML text of a first study, with its comments, and the draft for a script."""

import math
import os
import re
import shlex
from pathlib import Path
from textwrap import wrap

import yaml

from ablate.cli.scaffold.code import Literal, ScriptCode
from ablate.cli.scaffold.command_line import read_command_line
from ablate.cli.scaffold.options import Option, Switch, is_incidental, seed_among
from ablate.cli.scaffold.seeding import fixed_seed
from ablate.cli.scaffold.source import ScriptSource, likely_direction, metrics_of
from ablate.config.metrics import direction_of
from ablate.config.secrets import values_in

WIDTH = 100
_PLAIN = re.compile(r"[A-Za-z_][\w./-]*( [\w./-]+)*", re.ASCII)
_YAMLS_WORDS = re.compile(r"y|n|yes|no|on|off|true|false|null", re.IGNORECASE)
SEEDS = 5
MOST_CROSSED = 3  # switches that are tried in every combination
MOST_ACTIVE = 8
_MOST_SHOWN = 6
_RESEED = (
    "`reseed` moves every seed that it gives to Python, NumPy or torch, and seeds the rest. "
    "That also moves a data split that it seeds in this way."
)
SCHEMA = "study.schema.json"
SCHEMA_LINE = f"# yaml-language-server: $schema=./{SCHEMA}"


def quoted(text: str) -> str:
    if _PLAIN.fullmatch(text) and not _YAMLS_WORDS.fullmatch(text):
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip()


def escaped(text: str) -> str:
    """Escape each `${` in `text`, so that a study does not read it as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def literal(value: object) -> str:
    """Return a value as YAML that a study reads back unchanged."""
    if isinstance(value, str):
        return quoted(escaped(value))
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def sweep_command(study: str | Path) -> str:
    return f"ablate sweep {shlex.quote(f'study={study}')}"


class StudyDraft:
    """The text of a study file, written line by line, and the blanks that the user must fill in."""

    def __init__(self, study: Path, name: str, heading: str) -> None:
        self._lines = [SCHEMA_LINE]
        self.blanks: list[tuple[int, str]] = []  # the line, and what it needs
        self._comment(heading)
        self._add(one_line(f"# {sweep_command(study.name)} dry_run=true"))
        self._add(f"name: {quoted(name)}")
        self._add("")

    @property
    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def _add(self, line: str, remark: str = "") -> None:
        """Add a line, with `remark` as its comment, cut to fit."""
        text, room = one_line(remark), max(WIDTH - len(line) - 4, 50)
        if len(text) > room:
            text = text[: room - 3].rsplit(" ", 1)[0] + "..."
        self._lines.append(f"{line}  # {text}" if text else line)

    def _comment(self, text: str, indent: int = 0) -> None:
        self._lines += (f"{' ' * indent}# {row}" for row in wrap(one_line(text), WIDTH - 4))

    def _blank(self, line: str, wanted: str, hint: str) -> None:
        self._lines.append(f"{line}  # FILL IN: {one_line(hint or wanted)}")
        self.blanks.append((len(self._lines), one_line(wanted)))


class ScriptDraft(StudyDraft):
    """A first study for a script, which switches its branches and its true/false settings."""

    def __init__(self, script: Path, study: Path) -> None:
        heading = f"Which options of {script.name} matter? To see what would run:"
        super().__init__(study, script.stem, heading)
        self._script, self._study = script, study
        self._folder = study.parent if script.is_relative_to(study.parent) else script.parent
        source = ScriptSource(script, self._folder)
        self._cli = read_command_line(source)
        self._metrics = metrics_of(source)
        self.metric = next(filter(likely_direction, self._metrics), None)
        self.notes = list(self._cli.notes)

        self._fixed_seed = fixed_seed(source)
        keys = [each.key for each in self._cli.options] + [s.key for s in self._cli.switches]
        names = {key.rpartition(".")[2].replace("-", "_") for key in keys}
        names |= {name.removeprefix("no_") for name in names}
        code = ScriptCode(source, self._folder, names)
        self._constants = [each for each in code.constants if not isinstance(each.value, bool)]
        flags = [each.switch() for each in code.constants if isinstance(each.value, bool)]
        if self._cli.switches:  # A script with options keeps there what is meant to be varied.
            flags = [each._replace(doubt=each.help or "a constant") for each in flags]

        offered = [*code.branches, *self._cli.switches, *flags]
        self._offered = list({each.name: each for each in offered}.values())
        likely = [each for each in self._offered if not each.doubt and not _is_aside(each)]
        self.switches = likely[:MOST_ACTIVE]
        rivals = [each.rivals for each in self.switches if each.rivals]
        self._is_crossed = (
            len(likely) <= MOST_CROSSED
            and len(set(rivals)) == len(rivals)
            and code.can_combine(likely)
        )
        self.variants = 2 ** len(likely) if self._is_crossed else 1 + len(self.switches)

        self._write_base()
        self._write_switches()
        self._write_factors()
        self._add(f"seeds: {SEEDS}")

    def _write_base(self) -> None:
        cli = self._cli
        options = {option.key: option for option in cli.options}
        placed = [word.key for word in cli.words if isinstance(word, Option)]
        seed = seed_among([*options, *placed])
        if self._fixed_seed:
            self.notes.append(
                f"The script fixes a seed, in {one_line(self._fixed_seed)}. {_RESEED}"
            )
        elif seed is None:
            self.notes.append(f"No seed option was found in the script. {_RESEED}")
        self._comment("The script as it runs with its own defaults.")
        for note in self.notes:
            self._comment(note)
        self._add("base:")
        self._write_command(seed)
        if self._folder != self._study.parent:
            folder = os.path.relpath(self._folder, self._study.parent)
            self._add(f"  folder: {literal(folder)}", "where the script is run")
        if cli.style != "argparse":
            self._add(f"  args_style: {cli.style}")
        if self._fixed_seed or seed is None:
            self._add("  reseed: true" if seed is None else "  # reseed: true")
        self._add("  args:")
        if seed in options:
            self._add(f'    {quoted(str(seed))}: "${{seed}}"')
        for key, value in cli.args.items():
            self._add(f"    {key}: {literal(value)}")
        for key, option in options.items():
            if option.is_required and key != seed:
                self._blank(f"    {quoted(key)}: ???", f"the required option {key}", _hint(option))
        self._write_task()

    def _write_command(self, seed: str | None) -> None:
        path = self._script.relative_to(self._folder).as_posix()
        words = ["python", escaped(shlex.quote(f"./{path}" if path.startswith("-") else path))]
        unknown = []
        for word in self._cli.words:
            if isinstance(word, str):
                words.append(escaped(shlex.quote(word)))
            elif word.key == seed:
                words.append("${seed}")
            else:
                words.append(word.key.lstrip("-").upper())
                unknown.append((words[-1], _hint(word)))
        command = " ".join(words)
        if not unknown:
            self._add(f"  script: {quoted(command)}")
            return
        for name, hint in unknown:
            self._comment(f"{name}: {hint}" if hint else "", indent=2)
        wanted = f"the command, with {' and '.join(name for name, _ in unknown)} filled in"
        self._blank("  script: ???", wanted, command)

    def _write_task(self) -> None:
        names = list(filter(likely_direction, self._metrics))[1:] if self.metric else self._metrics
        others = ", ".join(names[:_MOST_SHOWN])
        self._add("  task:")
        if self.metric is None:
            hint = f"perhaps {others}" if others else "as the script logs or prints it"
            self._blank("    metric: ???", "the metric to score", hint)
            self._add("    # direction: max", "or min; needed unless the name says, as loss does")
            return
        self._add(f"    metric: {literal(self.metric)}", others and f"or {others}")
        if direction_of(self.metric) is None:
            self._add(f"    direction: {likely_direction(self.metric)}", "a guess; or min")

    def _write_switches(self) -> None:
        self._add("")
        self._comment("Each switch is one change from the base. Remove those you do not care for.")
        self._add("switches:")
        for switch in self.switches:
            self._add(f"  {_entry(switch)}", switch.help)
        if not self.switches:
            example = "such as {args.dropout: 0.5}; or use a line below"
            if self._constants and not self._cli.options:
                example = "a line from below, with another value"
            self._blank("  change: ???", "a change to try", example)
        spare = [each for each in self._offered if each not in self.switches]
        for heading, is_aside in (("More to try:", False), ("Probably not about the model:", True)):
            if listed := [each for each in spare if _is_aside(each) == is_aside]:
                self._comment(heading, indent=2)
                for switch in listed:
                    self._add(f"  # {_entry(switch)}", switch.doubt or switch.help)
        if tunable := [each for each in self._constants if not _is_private(each)]:
            self._comment("Constants, each with the value that it has now:", indent=2)
            for name, key, value, comment in tunable:
                self._add(
                    f"  # {quoted(name.lower())}: {{{quoted(key)}: {literal(value)}}}", comment
                )
        if not self._is_crossed:
            self._add("design: add_one", "each change alone; factorial tries every combination")
        self._add("")

    def _write_factors(self) -> None:
        lines = []
        for option in self._cli.options:
            levels = [each for each in option.choices if isinstance(each, str | int | float)]
            levels = sorted(dict.fromkeys(levels), key=lambda level: level != option.default)
            if len(levels) > 1 and not is_incidental(option.key):
                name, key = quoted(option.key.lstrip("-")), quoted(f"args.{option.key}")
                lines.append(f"#   {name}: {{{key}: [{', '.join(map(literal, levels))}]}}")
        if lines:
            self._comment("Options with several values. The first value is the base's.")
            self._lines += ["# factors:", *lines, ""]


def _entry(switch: Switch) -> str:
    key = quoted(f"{switch.section}.{switch.key}")
    return f"{quoted(switch.name)}: {{{key}: {literal(switch.value)}}}"


def _is_aside(switch: Switch) -> bool:
    return switch.section != "changes" and is_incidental(switch.name)


def _is_private(constant: Literal) -> bool:
    """Whether a constant is not about the model, or must not be copied into a study."""
    is_hidden = bool(values_in(constant.value, name=constant.name))
    return is_hidden or is_incidental(constant.name) or bool(seed_among([constant.name]))


def _hint(option: Option) -> str:
    choices = f"(one of {', '.join(map(str, option.choices))})" if option.choices else ""
    return f"{option.help:.120} {choices}".strip()
