"""Makes conf/study.schema.json, which `python -m tests.manual.generate` writes.

Keys, types and descriptions come from the models that check a study. Only what the models leave
to code, such as dotted keys, is spelled out here.
"""

import inspect
import json
from pathlib import Path
from typing import Any, get_args

from pydantic import create_model

from ablate import Supervised
from ablate.cli.init import MARK
from ablate.cli.scaffold.draft import SCHEMA
from ablate.config.components import DECLARATION_KEYS, Declarations
from ablate.config.edits import KINDS
from ablate.config.goal import Score
from ablate.config.groups import group_option, group_options
from ablate.config.plan import Claim, Labels, Ladder, Parts, ProbeDisplay, Published
from ablate.config.run import _PRECISIONS, GROUPS, STAGES, RunConfig, Scoring, Train
from ablate.study.file import ProbeUse, StudyFile
from ablate.study.seeds import AutoSeeds
from ablate.study.tune import Range, _Keys
from ablate.training.scripts.settings import RUNNERS, LogScoring, Read, ScriptConfig
from tests.manual.keys import tables

PATH = Path(__file__).parents[2] / "conf" / SCHEMA
ANYTHING, NULL, TEXT, OBJECT = {}, {"type": "null"}, {"type": "string"}, {"type": "object"}
INTERPOLATION = {"type": "string", "pattern": r"\$\{"}
DOTTED_NAME = {"type": "string", "pattern": r"^[^\s./]+(\.[^\s./]+)+$|\$\{"}
SEED_LIST = {"type": "array", "items": {"type": "integer", "minimum": 0}, "uniqueItems": True}
COUNT = {"type": "integer", "minimum": 1}
OPEN_SECTIONS = (*GROUPS, "args", "resume_args", "env", "inputs", "outputs", "changes", "constants")


def ref(name):
    return {"$ref": f"#/definitions/{name}"}


def either(*schemas):
    parts = [part for each in schemas for part in each.get("anyOf", [each])]
    return {"anyOf": [part for at, part in enumerate(parts) if part not in parts[:at]]}


def by_name(schema):
    return {"type": "object", "additionalProperties": schema}


def list_of(schema):
    return {"type": "array", "items": schema}


def closed(properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def under(section, properties):
    return {f"{section}.{key}": schema for key, schema in properties.items()}


def one_of(names):
    return f"({'|'.join(sorted(names))})"


def bare(schema):
    """Leave out what pydantic says beyond the type. A YAML key may be a number, too."""
    if isinstance(schema, list):
        return [bare(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    dropped = ("title", "default", "description", "propertyNames")
    return {
        key: bare(value)
        for key, value in schema.items()
        if key not in dropped and (key, value) != ("additionalProperties", True)
    }


class Maker:
    def __init__(self):
        self.rows = {key: row for table in tables().values() for key, row in table.items()}
        self.types = {}  # of every key that a study may have, as the page spells it

    def key(self, key, schema):
        assert key in self.rows, f"The field of {key} needs a docstring under it."
        self.types.setdefault(key, schema)
        # Draft 7 ignores whatever stands beside a `$ref`.
        whole = {"allOf": [schema]} if "$ref" in schema else schema
        return {"description": str(self.rows[key]).replace("`", "")} | whole

    def fields(self, model, prefix="", /, *, are_settings=False, **written):
        """Return the schema of each field, or the one that is `written` for it. None skips one."""
        generated, properties = model.model_json_schema()["properties"], {}
        for name in model.model_fields:
            if (schema := written.get(name, bare(generated[name]))) is None:
                continue
            if are_settings and schema:
                schema = either(schema, INTERPOLATION)
            properties[name] = self.key(prefix + name, schema)
        return properties

    def record(self, model, prefix, **written):
        required = [name for name, field in model.model_fields.items() if field.is_required()]
        schema = closed(self.fields(model, prefix, **written))
        return schema | {"required": required} if required else schema

    def study(self):
        entry, entries = either(ref("settings"), NULL), by_name(ref("entry"))
        # Over logs, a variant may give the level of each switch in place of settings.
        levels = by_name({"type": ["boolean", "string", "number"]})
        levels |= {"propertyNames": {"pattern": r"^[^.]*$"}}
        properties = self.fields(
            StudyFile,
            base=ref("settings"),
            switches=by_name(either(ref("settings"), NULL, ref("levels"))),
            factors=by_name(either(ref("levels"), by_name(either(ref("entry"), ref("levels"))))),
            variants=by_name(either(entry, levels)),
            baselines=entries,
            tasks=either(entries, list_of(self.choice("task")), TEXT),
            exclude=list_of({"type": ["string", "number", "object"]}),
            seeds=either(
                COUNT, SEED_LIST, {"enum": ["auto", "screen"]}, self.record(AutoSeeds, "seeds.")
            ),
            tune=self.tune(),
            probes=by_name(self.probe()),
            ladder=self.record(Ladder, "ladder."),
            parts=by_name(self.record(Parts, "parts.TASK.")),
            claims=list_of(self.record(Claim, "claims[].")),
            published=list_of(self.published()),
            labels=self.record(Labels, "labels."),
        )
        for key in properties.keys() - {"seeds"}:  # A heading may have nothing under it.
            schema = properties[key]
            properties[key] = {"description": schema.pop("description")} | either(schema, NULL)
        definitions = {"entry": entry, "levels": {"type": "array", "minItems": 2}}
        definitions |= self.settings()
        definitions |= {"choices": self.choices(), "script_settings": self.script_settings()}
        head = {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": MARK}
        return head | closed(properties) | self.if_script() | {"definitions": definitions}

    def tune(self):
        own = self.fields(_Keys, "tune.", seeds=either(COUNT, SEED_LIST))
        sections = [*OPEN_SECTIONS, "train", "edits"]
        nested = {f"^{one_of(sections)}$": either(ref("choices"), OBJECT)}
        return closed(own) | {
            "patternProperties": nested
            | {
                r"\.|^(device|threads|backend|compile|args_style|script|function|commit)$": ref(
                    "choices"
                )
            }
        }

    def choices(self):
        return self.key(
            "tune.SETTING", either({"type": "array"}, self.record(Range, "tune.SETTING."))
        )

    def probe(self):
        prefix = "probes.NAME."
        display = self.record(ProbeDisplay, f"{prefix}display.")
        properties = self.fields(ProbeUse, prefix, display=display)
        properties["_target_"] = self.key(f"{prefix}_target_", DOTTED_NAME)
        return OBJECT | {"properties": properties, "required": ["_target_"]}

    def published(self):
        curves = by_name(by_name({"type": "number"}))
        schema = self.record(Published, "published[].", curves=curves)
        builtin = self.key("published[].builtin", self.choice("published"))
        schema["properties"]["builtin"] = builtin
        return schema | {
            "if": {"not": {"required": ["builtin"]}},
            "then": {"required": schema["required"]},
            "required": [],
        }

    def choice(self, group):
        """Any name passes, since `--config-dir` may add it."""
        return TEXT | {"examples": group_options(group)}

    def settings(self):
        """Return the definitions of one layer of settings, in which a key is nested or dotted."""
        precision = bare(Train.model_json_schema()["properties"]["precision"])["enum"]
        keep = bare(Train.model_json_schema()["properties"]["keep"])["enum"]
        train = self.fields(
            Train,
            "train.",
            are_settings=True,
            steps=either(COUNT, NULL),
            precision=either(
                {"enum": precision}, {"enum": [*_PRECISIONS, 16, 32], "doNotSuggest": True}
            ),
            keep=either({"enum": keep}, NULL),
        )
        read = self.fields(Read, "read.", are_settings=True)
        common = self.component()
        options = {group: self.options(group) for group in GROUPS}
        sections = {
            group: either(self.choice(group), OBJECT | {"properties": options[group]}, NULL)
            for group in GROUPS
        }
        for schema in sections.values():
            schema["anyOf"][1]["allOf"] = [ref("component")]
        sections["task"]["anyOf"][1] |= self.if_supervised(options["task"] | common)
        sections |= {"train": closed(train), "edits": either(by_name(ref("edit")), NULL)}

        properties = self.fields(RunConfig, are_settings=True, seed=None, **sections)
        scripts = self.fields(
            ScriptConfig, are_settings=True, seed=None, task=None, as_typed=None, read=closed(read)
        )
        for key in scripts.keys() - properties.keys():  # `null` is an empty heading.
            schema = scripts[key]
            scripts[key] = {"description": schema.pop("description")} | either(schema, NULL)
        properties = scripts | properties | under("train", train) | under("read", read)
        properties |= {name: self.key(name, either(OBJECT, NULL)) for name in STAGES}
        for group in GROUPS:
            properties |= under(group, options[group])

        edit = self.edit()
        patterns = {
            rf"^{one_of([*OPEN_SECTIONS, *STAGES])}\.": ANYTHING,
            r"^edits\.[^.]+$": ref("edit"),
            rf"^edits\.[^.]+\.{one_of(edit['properties'])}(\.|$)": ANYTHING,
            "^[~+_]": ANYTHING,  # a removal, Hydra's form of a new key, or a value of the user's
        }
        return {
            "settings": closed(properties) | {"patternProperties": patterns},
            "component": {"properties": common},
            "edit": either(edit, NULL),
        }

    def component(self):
        declared = bare(Declarations.model_json_schema()["properties"])
        own = {"_target_": DOTTED_NAME, "_args_": either({"type": "array"}, INTERPOLATION)}
        own |= {key: declared[name] for key, name in DECLARATION_KEYS.items()}
        return {key: self.key(f"COMPONENT.{key}", schema) for key, schema in own.items()}

    def options(self, group):
        """Return the keys that the page lists. A user's class may give most of them any type."""
        if group == "model":
            return {}
        if group == "task":
            scoring = self.fields(
                Scoring,
                "task.",
                are_settings=True,
                direction=either({"enum": ["min", "max"]}, NULL),
                select=ANYTHING,
                score={"examples": list(get_args(Score))},
            )
            return scoring | {
                name: {"description": schema["description"]}
                for name, schema in self.supervised().items()
            }
        names = [key for name in group_options(group) for key in group_option(group, name)]
        names = [key for key in dict.fromkeys(names) if key != "_target_"]
        names += ["groups"] * (group == "optimizer")
        return {name: self.key(f"{group}.{name}", ANYTHING) for name in names}

    def supervised(self):
        fields: dict[str, Any] = {
            name: (each.annotation, ... if each.default is each.empty else each.default)
            for name, each in inspect.signature(Supervised).parameters.items()
        }
        return self.fields(create_model("Supervised", **fields), "task.", are_settings=True)

    def scoring(self):
        return self.fields(LogScoring, "task.", are_settings=True)

    def if_supervised(self, known):
        typed = self.supervised() | self.scoring()
        return {
            "if": {
                "properties": {"_target_": {"const": "ablate.Supervised"}},
                "required": ["_target_"],
            },
            "then": closed(dict.fromkeys(known, ANYTHING) | typed),
        }

    def edit(self):
        pattern = {"type": ["string", "integer"]}
        kinds = dict.fromkeys(KINDS, either(pattern, list_of(pattern), NULL))
        kinds["with"] = either(OBJECT, INTERPOLATION, NULL)
        return closed({key: self.key(f"edits.NAME.{key}", each) for key, each in kinds.items()})

    def script_settings(self):
        """Narrow the settings to a script's, whose `task` says only how it is scored."""
        scoring, loops = self.scoring(), RunConfig.model_fields.keys() - ScriptConfig.model_fields
        refused = rf"^{one_of(loops)}(\.|$)|^task\.(?!{one_of(scoring)}$)"
        return {
            "properties": {"task": either(closed(scoring), NULL)} | under("task", scoring),
            "patternProperties": {refused: False},
        }

    def if_script(self):
        runs = OBJECT | {"anyOf": [{"required": [runner]} for runner in RUNNERS]}
        entries = {"additionalProperties": ref("script_settings")}
        narrowed = dict.fromkeys(("switches", "variants", "baselines", "tasks"), entries)
        return {
            "if": {"properties": {"base": runs}, "required": ["base"]},
            "then": {"properties": {"base": ref("script_settings")} | narrowed},
        }


def as_text(schema):
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"
