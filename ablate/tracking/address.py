"""A tracking URI, taken apart so that its password is used and never shown."""

import re
from typing import NamedTuple, Self
from urllib.parse import quote, quote_plus, unquote, unquote_plus

_HOST = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::\d+)?"
# A query may hold an `@`, and a password a `?`. What follows a whole address is the query.
_BEFORE_QUERY = re.compile(rf"(?:.*?@)??{_HOST}(?:/[^?@]*)?(?=\?[\w.-]+=)", re.DOTALL)
# In `a:1/b@c`, either `1/b` is a password or `/b@c` is a path.
_TWO_READINGS = re.compile(rf"(?:[^/]*@{_HOST}|[\w.-]+:\d+)/.*@", re.DOTALL)
_SECRET_KEY = re.compile("pass|pwd|token|secret|key|sig|auth|cred|odbc", re.IGNORECASE)


class Address(NamedTuple):
    scheme: str  # with its `://`
    login: str  # "user:password", as it was typed
    place: str  # the host and the path
    query: str  # with its `?` or `#`

    @classmethod
    def parse(cls, uri: str) -> Self:
        """Split `uri`, also where the odd characters of its password are not percent-encoded."""
        found = re.match(r"[\w+.-]+://", uri)
        scheme = found[0] if found else ""
        rest = uri.removeprefix(scheme)
        found = _BEFORE_QUERY.match(rest)
        head = found[0] if found else rest
        has_login = ":" in head.partition("/")[0] or "@" in head.partition("/")[0]
        login = head.rpartition("@")[0] if has_login else ""
        rest = rest.removeprefix(f"{login}@")
        place = re.split("[?#]", rest)[0]
        return cls(scheme, login, place, rest.removeprefix(place))

    def __repr__(self) -> str:
        return "the given address" if self.is_ambiguous else self.scheme + self.place

    @property
    def is_ambiguous(self) -> bool:
        """Whether a guess at where the password ends could send it to the wrong host."""
        return bool(_TWO_READINGS.match(f"{self.login}@"))

    @property
    def uri(self) -> str:
        """The whole URI, in the one spelling that every library reads alike."""
        login = ":".join(quote(unquote(part), safe="") for part in self.login.split(":", 1))
        return f"{self.scheme}{login}{'@' if login else ''}{self.place}{self.query}"

    def hide(self, text: str) -> str:
        """Return what another library said, less the secrets in any of their spellings."""
        user, _, password = self.login.partition(":")
        pairs = re.findall("([^?#&=]+)=([^&]*)", self.query)
        secrets = [password or user, self.query[1:]]  # A user on its own is often a token.
        secrets += [value for key, value in pairs if _SECRET_KEY.search(key)]
        plain = {read(each) for each in secrets if each for read in (str, unquote, unquote_plus)}
        spellings = {
            spelling
            for each in plain
            for spelling in (each, quote(each, safe=""), quote_plus(each), repr(each)[1:-1])
        }
        for spelling in sorted(spellings, key=len, reverse=True):
            text = text.replace(spelling, "***")
        # A library may have encoded them in a way of its own.
        return re.sub(r"(?<=://)[^\s/]*@|\?[\w.-]+=\S*", "", text)
