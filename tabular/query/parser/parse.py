"""The parser's entry point: splits and parses statements, and reports syntax errors."""

from __future__ import annotations

import re
from itertools import accumulate, groupby, pairwise

from sqlglot import exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from tabular.devices.stack import recursive
from tabular.errors import LimitError
from tabular.query.errors import QueryError
from tabular.query.parser.allowlist import check_allowed
from tabular.query.parser.dialect import Parser, Tabular
from tabular.query.parser.fast_paths import plain_arithmetic, plain_tokens

_DIALECT = Tabular()
_CLOSED = re.compile(
    r"""(?:'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$\w*\$).*?\1|(?!/\*|\$\w*\$)[^'"])*+""", re.DOTALL
)
_NEED_A_SEQUEL = {TokenType.ALIAS, TokenType.ON, TokenType.GROUP_BY, TokenType.PARTITION_BY}
_NEED_A_SEQUEL |= {TokenType.ELSE, TokenType.SELECT, TokenType.USING, TokenType.WINDOW}
_NEED_A_SEQUEL |= {TokenType.OVER}
_BEFORE_A_NAME = (TokenType.DOT, TokenType.ALIAS)
_ENDINGS = {TokenType.SEMICOLON, TokenType.R_PAREN, TokenType.COMMA, TokenType.WHERE}
_ENDINGS |= {TokenType.GROUP_BY, TokenType.ORDER_BY, TokenType.HAVING, TokenType.JOIN}
_ENDINGS |= {TokenType.ALIAS, TokenType.FROM}
_WORDS = {TokenType.VAR, TokenType.NUMBER, TokenType.STRING}
_AFTER_AN_EXPRESSION = {TokenType.COMMA, TokenType.R_PAREN, TokenType.FROM, TokenType.ALIAS}
_AFTER_AN_OPERAND = {*_AFTER_AN_EXPRESSION, TokenType.EQ, TokenType.AND, TokenType.OR}
_PLAIN_ALIAS = TokenType.ALIAS, TokenType.VAR
#: How deeply brackets of any kind may nest.
MAX_NESTING = 4_000
_NESTING = dict.fromkeys((TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE), 1)
_NESTING |= dict.fromkeys((TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE), -1)


class _DeepParser(Parser):
    """Nested expressions, queries, joins and subscripts each recurse through one of these."""

    _parse_any_unary = recursive(Parser._parse_unary)
    _parse_select = recursive(Parser._parse_select)
    _parse_table = recursive(Parser._parse_table)  # type: ignore[arg-type]
    _parse_any_bracket = recursive(Parser._parse_bracket)

    def _parse_bracket(self, this: exp.Expr | None = None) -> exp.Expr | None:
        return self._parse_any_bracket(this) if self._curr.token_type in self.BRACKETS else this

    def _parse_unary(self) -> exp.Expr | None:
        return self._parse_type() if self._at_lone_word() else self._parse_any_unary()

    def _parse_disjunction(self) -> exp.Expr | None:
        """A plain expression need not go down through every level of operators."""
        found = plain_arithmetic(self._tokens, self._index)
        if found and self._tokens[found[1]].token_type in _AFTER_AN_EXPRESSION:
            self._advance(found[1] - self._index)
            return found[0]
        is_whole = self._next.token_type in _AFTER_AN_EXPRESSION and self._at_lone_word()
        return self._parse_type() if is_whole else super()._parse_disjunction()

    def _parse_alias(self, this: exp.Expr | None, explicit: bool = False) -> exp.Expr | None:
        if (self._curr.token_type, self._next.token_type) != _PLAIN_ALIAS:
            return super()._parse_alias(this, explicit)
        self._advance(2)
        return self.expression(exp.Alias(this=this, alias=self._identifier_expression(None, False)))

    def _at_lone_word(self) -> bool:
        return self._curr.token_type in _WORDS and self._next.token_type in _AFTER_AN_OPERAND


def statements_of(text: str) -> list[list[Token]]:
    """The tokens of each statement that is not empty."""
    runs = groupby(tokens_of(text), lambda token: token.token_type == TokenType.SEMICOLON)
    return [list(run) for is_separator, run in runs if not is_separator]


def tokens_of(text: str) -> list[Token]:
    try:
        return plain_tokens(text) or _DIALECT.tokenize(text)
    except TokenError as error:
        closed = _CLOSED.match(text)
        if closed and closed.end() < len(text):
            raise QueryError("this quote or comment is never closed", closed.end()) from None
        raise QueryError("syntax error", getattr(error, "start", None) or 0) from None


def parse(text: str) -> exp.Expr:
    """The tree of the one statement in `text`."""
    statements = statements_of(text)
    if not statements:
        raise QueryError("the query is empty")
    if len(statements) > 1:
        raise QueryError("give one statement at a time", statements[1][0].start)
    (words,) = statements
    if max(accumulate(_NESTING.get(word.token_type, 0) for word in words)) > MAX_NESTING:
        raise LimitError(f"this query is nested too deeply: past {MAX_NESTING:,} brackets")
    try:
        tree = _DeepParser(dialect=_DIALECT).statement(words, text)
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise error.__cause__ from None
        raise _syntax_error(error, words) from None
    _check_nothing_dangles(words)
    check_allowed(tree)
    return tree


def _check_nothing_dangles(words: list[Token]) -> None:
    """sqlglot lets these words go with nothing after them, as if they were not there."""
    kinds = [TokenType.SEMICOLON, *(word.token_type for word in words), TokenType.SEMICOLON]
    for index, (kind, following) in enumerate(pairwise(kinds[1:])):
        if kind in _NEED_A_SEQUEL and following in _ENDINGS and kinds[index] not in _BEFORE_A_NAME:
            word = words[index]
            raise QueryError(f"syntax error: expected something after {word.text}", word.start)


def _syntax_error(error: ParseError, words: list[Token]) -> QueryError:
    reason, offset = error.errors[0]["description"], error.errors[0]["col"]
    found = next((word for word in words if word.start == offset), None)
    where = f"at {found.text!r}" if found else "at the end"
    # Other messages name sqlglot's classes and tokens, which would mean nothing to a user.
    is_plain = reason.startswith(("Expect", "Found")) and not re.search(r"[<_]|TokenType", reason)
    detail = (
        f": {reason[0].lower()}{reason[1:]}".replace("expecting", "expected") if is_plain else ""
    )
    return QueryError(f"syntax error {where}{detail}", found.start if found else words[-1].end + 1)
