"""A digest of a module's syntax, which ignores comments, docstrings, layout and Python's version.

It hashes what `ast.unparse` writes. Versions of Python write f-strings differently, so those are
written here, the way that 3.11 does.
"""

import ast
from functools import cache
from typing import Literal

from ablate.store.files import digest

# A fingerprint without `imported` beside it was spelt by whichever Python made it.
Spelling = Literal["ours", "this Python's", "Python 3.12's"]
FORMER_SPELLINGS: tuple[Spelling, ...] = ("this Python's", "Python 3.12's")
_QUOTES = ("'", '"', '"""', "'''")


@cache
def syntax_digest(source: bytes, spelling: Spelling = "ours") -> str:
    """Raises `SyntaxError`."""
    return digest(ast.unparse(_Normaliser(spelling).visit(ast.parse(source))))


class _Normaliser(ast.NodeTransformer):
    def __init__(self, spelling: Spelling) -> None:
        self.spelling = spelling

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        if self.spelling == "this Python's":
            return node
        parts = [(self._part(value), isinstance(value, ast.Constant)) for value in node.values]
        # From 3.12 on, the quotes inside a field may be those of the string itself.
        inside = [text for text, is_text in parts if is_text or self.spelling == "ours"]
        quotes = [quote for quote in _QUOTES if not any(quote in text for text in inside)]
        for text in inside:
            quotes.sort(key=lambda quote: text.endswith(quote[0]))
        quote = quotes[0] if quotes else _QUOTES[-1]
        return ast.Name(f"f{quote}{''.join(text for text, _ in parts)}{quote}")

    def _part(self, node: ast.expr) -> str:
        if isinstance(node, ast.Constant):
            text = "".join(c if c in "'\"" else repr(c)[1:-1] for c in str(node.value))
            return text.replace("{", "{{").replace("}", "}}")
        if isinstance(node, ast.JoinedStr):  # a format specification
            return "".join(map(self._part, node.values))
        assert isinstance(node, ast.FormattedValue)
        # A field needs the brackets that the first part of a conditional expression does.
        conditional = ast.IfExp(ast.Name("_"), self.visit(node.value), ast.Name("_"))
        field = ast.unparse(conditional).removesuffix(" if _ else _")
        space = " " if field.startswith("{") else ""
        conversion = f"!{chr(node.conversion)}" if node.conversion != -1 else ""
        specification = f":{self._part(node.format_spec)}" if node.format_spec else ""
        return f"{{{space}{field}{conversion}{specification}}}"
