"""Telling secrets from settings, and taking their values out of text."""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, AnyStr, NamedTuple
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "***"  # what stands in a secret's place


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PASSWORD = _any_of("password passwd passphrase secret credential")
_ISSUER = _any_of(
    "api access auth oauth authentication bearer refresh secret private license licence "
    "signing encryption subscription hf hub huggingface wandb comet neptune mlflow databricks "
    "kaggle openai anthropic aws azure github gitlab gh slack bot"
)
_OF_A_VOCABULARY = _any_of(
    "pad padding bos eos eot sos unk sep cls class mask start stop end special placeholder "
    "initializer instance prompt image video audio text per first last next target"
)
_OF_A_MAPPING = _any_of(
    "sort group primary foreign partition cache label target input output data dataset feature obs "
    "observation state stage metric monitor loss score column config rng prng random public "
    "image video audio text mask prompt class"
)
# These are matched against a name's words, joined by `_`.
_SURE = re.compile(
    rf".*{_PASSWORD}s?|(.*_)?({_ISSUER}_?(key|token)s?|authorization)"
    rf"|(.*_)?(db|database|mysql|smtp|ftp|proxy|user|admin)_(pass|pwd|pw)"
)
_LIKELY = re.compile(rf"(.*_)?(key|token|pat|pass|auth)|({_SURE.pattern})_.*")
_NEVER = re.compile(
    rf"(.*_)?({_OF_A_VOCABULARY}_token|{_OF_A_MAPPING}_key|(n|num|max|min)_([a-z]+_)?[a-z]+s)"
    r"|.*_(file|path|dir|name|env|size|len|length|type|id)"
    r"|(study_)?(base_)?(not_)?secrets"  # the settings that list names
)
# These are matched against values.
_NO_VALUE = re.compile(r"|\*+|(?i:true|false|yes|no|on|off|none|null)|.*\$\{.*|\$[A-Z_]+")
_NO_PASSWORD = re.compile(  # a small number, a tag, or a path
    r"-?\d{1,3}(\.\d+)?|<.*>|(~|\.\.?)/.*|/.*/[\w-]+\.\w+|.*\.(json|pem|ya?ml|txt|env)"
)
_ORDINARY = re.compile(r".{,7}|[-+.\d]{,12}|[<\[].*[>\]]|.*\s.*", re.DOTALL)
_WORDS = re.compile(r"([A-Za-z][a-z]{,13}\d{,2}|[A-Z]{,8}|\d{,4})([-_./:@]+|$)")
_TELLING = re.compile(rf"^sk[-_]|{_PASSWORD}", re.IGNORECASE)

_ISSUED = re.compile(r"\b((?:hf|gh[pousr])_[A-Za-z0-9]{30,}|(?:github_pat_|sk-)[\w-]{40,})")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:(?!\d+(?:/|$))([^\s'\"]{1,4096}?)@(?![^\s/@'\"]*@)")
_URL_TOKEN = re.compile(r"://([\w-]{20,})@")  # in the place of a user's name
_URL_SIGNATURE = re.compile(r"[?&](?:[\w-]*signature|sig)=([^\s&'\"]+)", re.IGNORECASE)
_BEARER = re.compile(r"\b(?:Bearer|Authorization: *(?:Basic|Token)) +([\w.~+/=-]{8,})")
_VALUE = r"""(?:'([^']*)'|"([^"]*)"|([^\s'"%s]{1,16000}))"""
_NAMED = [  # Each looks ahead, so that one pair may lie inside the value of another.
    re.compile(rf"(?<![\w.-])(?={pair})")
    for pair in (
        r"(?<![?&;{,])([\w.-]+)=" + _VALUE % "",
        r"(?<=[?&;{,])([\w.-]+)=" + _VALUE % "&;,}",
        r"(--?[\w.-]+) +(?!-)" + _VALUE % "",
        r"""(?<=["'])([\w.-]+)["']: *""" + _VALUE % ",{}",
        r"(?:(?<=[{,])|(?<=, ))([\w.-]+): *" + _VALUE % ",{}",
    )
]
_VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*(\w+)")
_GUESSABLE = re.compile(r".{,5}|[A-Za-z]{,8}|[-.\d]{,8}", re.DOTALL)
_INTRODUCED = rf"(?i:{_PASSWORD}|token|key|pass|pwd?|auth)s?\W{{1,5}}"


class Names(NamedTuple):
    """The names that a study adds to the secrets, and those that it takes away."""

    secrets: Collection[str] = ()
    not_secrets: Collection[str] = ()


def is_secret(name: str, value: object = None, names: Names = Names()) -> bool:  # noqa: B008
    """Return whether a setting or a variable holds a secret.

    `api_key` and `db_password` do, and `max_tokens` and `pad_token` do not. For another `*_key` or
    `*_token` the `value` decides, if there is one: `image` and `<s>` are ordinary.
    """
    text = None if value is None else str(value)
    if _is_listed(name, names.not_secrets) or (text is not None and _NO_VALUE.fullmatch(text)):
        return False
    if _is_listed(name, names.secrets):
        return True
    words = _words(name)
    if _NEVER.fullmatch(words) or _NO_PASSWORD.fullmatch(text or ""):
        return False
    if _SURE.fullmatch(words):
        return True
    if not _LIKELY.fullmatch(words):
        return False
    if text is None:
        return True
    is_phrase = not (words.endswith("token") or _WORDS.sub("", text) or _TELLING.search(text))
    return not (is_phrase or _ORDINARY.fullmatch(text))


def is_doubtful(name: str, value: object, names: Names) -> bool:
    """Return whether a value is a secret only by its looks, and so may be a setting after all."""
    is_guess = is_secret(name, value) and not _SURE.fullmatch(_words(name))
    return is_guess and not _is_listed(name, names.secrets) and value not in os.environ.values()


@cache
def _words(name: str) -> str:
    """Return `--hub.apiKey2` as `hub_api_key`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return "_".join(re.findall(r"[^\W_]+", parted)).rstrip("0123456789_")


def _is_listed(name: str, listed: Collection[str]) -> bool:
    def plain(text: str) -> str:
        return "." + ".".join(part.strip("-+") for part in text.split(".")).replace("-", "_")

    return any(plain(name).endswith(plain(each)) for each in listed)


def spans_in(text: str, names: Names) -> Iterator[tuple[int, int]]:
    """Yield where a text holds secrets: in a URL, after `--token`, in `api_key=...` and so on."""
    for pattern in (_ISSUED, _URL_PASSWORD, _URL_TOKEN, _URL_SIGNATURE, _BEARER):
        yield from (m.span(1) for m in pattern.finditer(text) if not _NO_VALUE.fullmatch(m[1]))
    for match in (match for pattern in _NAMED for match in pattern.finditer(text)):
        group = match.lastindex or 0
        if is_secret(match[1], match[group], names):
            yield match.span(group)


def values_in(settings: object, names: Names = Names(), name: str = "") -> set[str]:  # noqa: B008
    """Return the secrets in nested settings, with those that they take from the environment."""
    if isinstance(settings, Mapping):
        inner = (values_in(item, names, f"{name}.{key}") for key, item in settings.items())
        return set().union(*inner)
    if isinstance(settings, list | tuple):
        return set().union(*(values_in(item, names, name) for item in settings))
    if settings is not None and is_secret(name, settings, names):
        return {str(settings)}
    if not isinstance(settings, str) or _is_listed(name, names.not_secrets):
        return set()
    read = {each: os.environ[each] for each in _VARIABLE.findall(settings) if each in os.environ}
    found = {settings[start:end] for start, end in spans_in(settings, names)}
    return found.union(
        *(values_in(value, names, key) for key, value in read.items() if key != name)
    )


def hide(settings: Any, names: Names, values: Iterable[str] = (), name: str = "") -> Any:
    """Return nested settings with `***` for each secret, and for each copy of one of `values`."""
    if isinstance(settings, Mapping):
        return {key: hide(item, names, values, f"{name}.{key}") for key, item in settings.items()}
    if isinstance(settings, list):
        return [hide(item, names, values, name) for item in settings]
    if settings is not None and is_secret(name, settings, names):
        return HIDDEN
    if not isinstance(settings, str) or not values_in(settings, names, name) | set(values):
        return settings
    text, end = "", 0
    for start, stop in sorted(spans_in(settings, names)):
        text += settings[end:start] + HIDDEN if start >= end else ""
        end = max(end, stop)
    return redact(text + settings[end:], (value for value in values if not is_guessable(value)))


def hide_override(argument: str, names: Names, values: Iterable[str] = ()) -> str:
    """Return a `key=value` of the command line with `***` for its secrets."""
    key, equals, value = argument.partition("=")
    return f"{key}={hide(value, names, values, key)}" if equals else hide(key, names, values)


def in_environment(names: Names = Names()) -> frozenset[str]:  # noqa: B008
    """Return the secrets in this process's environment, which its runs inherit."""
    return frozenset(values_in(dict(os.environ), names))


def is_guessable(value: str) -> bool:
    """Whether a secret is a short word or number, which text may also hold by chance."""
    return bool(_GUESSABLE.fullmatch(value))


def redact(text: AnyStr, values: Iterable[str]) -> AnyStr:
    """Return `text` with `***` for each of `values`, also where it is quoted or encoded."""
    if not (values := frozenset(values)):
        return text
    if isinstance(text, bytes):
        return os.fsencode(redact(os.fsdecode(text), values))
    return pattern_of(values).sub(lambda match: (match["before"] or "") + HIDDEN, text)


@lru_cache(maxsize=32)
def pattern_of(values: frozenset[str]) -> re.Pattern[str]:
    """Return a pattern for `values`. A guessable one counts only after its group `before`.

    So the password `test` leaves `test loss` alone, and `1234` leaves `0.1234`.
    """

    def either(texts: Iterable[Any]) -> str:
        return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

    guessable = set(filter(is_guessable, values))
    others = {form for value in values - guessable for form in forms_of(value)}
    before = rf"(?P<before>{_INTRODUCED}|://[^\s/:@]*:)"
    return re.compile(rf"{either(others)}|{before}(?:{either(guessable)})(?!\w|\.\d)")


def forms_of(value: str) -> set[str]:
    """Return the ways in which programs write a value: in JSON, a URL, a shell, line by line."""
    raw = os.fsencode(value)
    forms = {value, unquote(value), quote(raw, safe=""), quote_plus(raw), value.replace("'", "''")}
    forms |= {json.dumps(value)[1:-1], repr(value)[1:-1], shlex.quote(value).strip("'")}
    forms |= {line.strip() for line in value.splitlines() if len(line.strip()) >= 16}
    return {form for form in forms | {value.strip()} if not is_guessable(form)}
