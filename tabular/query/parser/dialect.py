"""Our dialect of sqlglot: DuckDB's grammar, with nothing rewritten on the way in.

Every call is an anonymous function with its arguments as written, and a type's name is an ordinary
word.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeVar

from sqlglot import exp, tokens
from sqlglot.dialects.dialect import Dialect
from sqlglot.tokenizer_core import Token, TokenType

from tabular.query.binder.sql_types import TYPES
from tabular.query.errors import QueryError
from tabular.query.functions.intervals import UNITS
from tabular.query.parser.base_parser import DuckDBParser
from tabular.query.parser.relation_grammar import PIVOTS, RelationParser

T = TypeVar("T")
E = TypeVar("E", bound=exp.Expr)

_TYPE_TOKENS = DuckDBParser.TYPE_TOKENS - {
    TokenType.NULL,
    TokenType.UNION,
    TokenType.RANGE,
    TokenType.UNKNOWN,
}
_OTHER_DIALECTS_WORDS = ("/*+", "SORT BY", "DIV", "XOR", "RLIKE", "REGEXP", "UNNEST")
_QUERY_STARTS: tuple[TokenType, ...]
_QUERY_STARTS = (TokenType.SELECT, TokenType.FROM, TokenType.WITH, TokenType.VALUES)
_QUERY_STARTS += (TokenType.TABLE, *PIVOTS)
_ESCAPE = re.compile(rb"''|\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|(.))", re.DOTALL)
_ESCAPED = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", None: b"'"}
_CLAUSE_ORDER = {TokenType.WHERE: 1, TokenType.GROUP_BY: 2, TokenType.HAVING: 3}
_CLAUSE_ORDER |= {TokenType.WINDOW: 4, TokenType.QUALIFY: 4, TokenType.ORDER_BY: 5}
_CLAUSE_ORDER |= {TokenType.LIMIT: 6, TokenType.OFFSET: 6, TokenType.FETCH: 6}
_RESERVED = {"ALL", "ANTI", "ANY", "ASC", "BY", "CASE", "DESC", "END", "FALSE", "FULL", "GROUP"}
_RESERVED |= {"IN", "IS", "LEFT", "LIMIT", "NULL", "OFFSET", "ORDER", "RIGHT", "SEMI", "TRUE"}


class Tokenizer(tokens.Tokenizer):
    HEREDOC_STRINGS: ClassVar = ["$"]
    HEREDOC_TAG_IS_IDENTIFIER = True
    HEREDOC_STRING_ALTERNATIVE = TokenType.PARAMETER
    HEX_STRINGS: ClassVar = [("x'", "'"), ("X'", "'")]
    BYTE_STRINGS: ClassVar = [("e'", "'"), ("E'", "'")]
    BYTE_STRING_ESCAPES: ClassVar = ["'", "\\"]
    SINGLE_TOKENS: ClassVar = {**tokens.Tokenizer.SINGLE_TOKENS, "$": TokenType.PARAMETER}
    VAR_SINGLE_TOKENS: ClassVar = {"$"}
    COMMANDS: ClassVar[set[TokenType]] = set()
    KEYWORDS: ClassVar = {
        **{
            word: token
            for word, token in tokens.Tokenizer.KEYWORDS.items()
            if token not in _TYPE_TOKENS and token != TokenType.COMMAND
            if word not in _OTHER_DIALECTS_WORDS
            and not word.startswith(("{", "}", "-}", "+}", "?"))
        },
        "//": TokenType.DIV,
        "**": TokenType.DSTAR,
        "^@": TokenType.CARET_AT,
        "@>": TokenType.AT_GT,
        "<@": TokenType.LT_AT,
        "POSITIONAL": TokenType.POSITIONAL,
        "PIVOT_WIDER": TokenType.PIVOT,
        "PIVOT_LONGER": TokenType.UNPIVOT,
        "USING SAMPLE": TokenType.TABLE_SAMPLE,
    }


def _call(name: str, *arguments: exp.Expr | None) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=[x for x in arguments if x is not None])


class Parser(RelationParser):
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        "CAST": lambda self: self._cast(exp.Cast),
        "TRY_CAST": lambda self: self._cast(exp.TryCast),
        "COLUMNS": lambda self: self._closed(self._columns()),
        "EXTRACT": lambda self: self._extract(),
        "OVERLAY": lambda self: self._overlay(),
        "POSITION": lambda self: self._position(),
        "SUBSTRING": lambda self: self._substring(),
        "TRIM": lambda self: self._trim(),
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        "CASE": lambda self: self._parse_case(),
        "@": lambda self: _call("abs", self._require(self._parse_term())),
    }
    NO_PAREN_FUNCTIONS: ClassVar[dict[TokenType, Any]] = {
        TokenType.CURRENT_DATE: lambda: _call("current_date"),
        TokenType.CURRENT_TIME: lambda: _call("current_time"),
        TokenType.CURRENT_TIMESTAMP: lambda: _call("current_timestamp"),
    }
    PRIMARY_PARSERS: ClassVar[dict[TokenType, Any]] = {
        **DuckDBParser.PRIMARY_PARSERS,
        TokenType.BYTE_STRING: lambda self, token: self._escaped_string(token),
        TokenType.HEX_STRING: lambda self, token: self._hex_string(token),
    }
    UNARY_PARSERS: ClassVar[dict[TokenType, Any]] = {
        **DuckDBParser.UNARY_PARSERS,
        TokenType.PLUS: lambda self: _call("+", self._require(self._parse_unary())),
        TokenType.TILDE: lambda self: exp.BitwiseNot(this=self._require(self._parse_term())),
    }
    PLACEHOLDER_PARSERS: ClassVar[dict[TokenType, Any]] = {
        TokenType.PLACEHOLDER: lambda self: self._anonymous_parameter(),
        TokenType.PARAMETER: DuckDBParser.PLACEHOLDER_PARSERS[TokenType.PARAMETER],
    }

    QUERY_MODIFIER_PARSERS: ClassVar[dict[TokenType, Any]] = {
        kind: partial(lambda parse, self: self._clause(parse), parse)
        for kind, parse in DuckDBParser.QUERY_MODIFIER_PARSERS.items()
    }

    _latest_clause: tuple[Token, int] | None = None

    def statement(self, words: list[Token], text: str) -> exp.Expr:
        """The tree of one statement."""
        trees = self.parse(words, text)
        if len(trees) != 1 or trees[0] is None:
            self.raise_error("Not a statement", words[0])
        return self._require(trees[0])

    def expression(
        self, instance: E, token: Token | None = None, comments: list[str] | None = None
    ) -> E:
        if token:
            instance.meta["start"] = token.start
        else:
            instance.meta["near"] = self._prev.start
        return instance if instance.is_primitive else self.validate_expression(instance)

    def _parse_csv(
        self, parse_method: Callable[[], T | None], sep: TokenType = TokenType.COMMA
    ) -> list[T]:
        def item() -> T | None:
            found = parse_method()
            return self._require(found) if self._curr.token_type == sep else found

        return super()._parse_csv(item, sep)

    # Statements

    def _parse_statement(self) -> exp.Expr | None:
        first = self._curr
        if self._match_text_seq("EXPLAIN"):
            style = "analyze" if self._match_texts(("ANALYZE", "ANALYSE")) else "explain"
            return self.expression(exp.Describe(this=self._query(), style=style), first)
        if self._match_text_seq("SHOW", "TABLES"):
            return self.expression(exp.Show(this="TABLES"), first)
        if self._match_texts(("DESCRIBE", "DESC")):
            return self._parse_describe()
        if self._match_text_seq("SUMMARIZE"):
            return self._parse_describe("summarize")
        if self._match_text_seq("COPY"):
            return self.expression(self._copy(), first)
        return self._query()

    def _parse_describe(self, style: str | None = None) -> exp.Describe:
        first = self._prev
        return self.expression(exp.Describe(this=self._query_or_table(), style=style), first)

    def _parse_wrapped_select(self, table: bool = False) -> exp.Expr | None:
        if table and self._match_text_seq("SUMMARIZE"):
            return self._parse_describe("summarize")
        return super()._parse_wrapped_select(table)

    def _query(self) -> exp.Expr:
        if self._curr and self._curr.token_type not in (*_QUERY_STARTS, TokenType.L_PAREN):
            raise QueryError(
                f"{self._curr.text.upper()} is not supported; a statement starts with SELECT,"
                " FROM, WITH, VALUES, PIVOT, UNPIVOT, DESCRIBE, SUMMARIZE, EXPLAIN, COPY or"
                " SHOW TABLES",
                self._curr.start,
            )
        query = self._require(self._parse_select(nested=True), "a query")
        return self._require(self._parse_query_modifiers(self._parse_set_operations(query)))

    def _query_or_table(self) -> exp.Expr:
        if self._curr.token_type in (*_QUERY_STARTS, TokenType.L_PAREN):
            return self._query()
        return exp.Select(expressions=[exp.Star()], from_=exp.From(this=self._parse_table_parts()))

    def _copy(self) -> exp.Expr:
        if self._match(TokenType.L_PAREN):
            source = self._query()
            self._match_r_paren()
        else:
            name = self._require(
                self._parse_id_var() or self._parse_string_as_identifier(), "a table"
            )
            source = exp.Select(expressions=[exp.Star()], from_=exp.From(this=exp.Table(this=name)))
        if self._match(TokenType.FROM):
            raise QueryError("COPY FROM is not supported; select from the file", self._prev.start)
        self._require(self._match_text_seq("TO"), "TO")
        target = self._require(self._parse_string(), "a file name in single quotes")
        self._match(TokenType.WITH)
        has_options = self._curr.token_type == TokenType.L_PAREN
        options = self._parse_wrapped_csv(self._copy_option) if has_options else []
        return exp.Copy(this=source, files=[target], params=options, kind=False)

    def _copy_option(self) -> exp.Expr:
        name = self._require(self._parse_id_var(), "an option")
        self._match_set((TokenType.EQ, TokenType.FARROW))
        return exp.Kwarg(this=name, expression=self._parse_unary() or exp.true())

    def _clause(self, parse: Callable[[Parser], T]) -> T:
        """sqlglot takes clauses in any order, so that `LIMIT 1 WHERE f` would filter first."""
        word = self._curr
        if self._latest_clause and self._latest_clause[1] == self._index:
            before = self._latest_clause[0]
            if _CLAUSE_ORDER.get(word.token_type, 9) < _CLAUSE_ORDER.get(before.token_type, 0):
                reason = f"{word.text.upper()} must come before {before.text.upper()}"
                raise QueryError(reason, word.start)
        clause = parse(self)
        self._latest_clause = word, self._index
        return clause

    def _parse_join(self, *arguments: Any, **settings: Any) -> exp.Join | None:
        first = self._curr
        join = super()._parse_join(*arguments, **settings)
        if join is not None:
            join.meta["start"] = first.start
            if join.kind == "CROSS" and first.token_type == TokenType.JOIN:
                join.set("kind", "INNER")  # which is refused, since it has no condition
        return join

    def _parse_table_alias(self, *arguments: Any, **settings: Any) -> exp.TableAlias | None:
        return (
            None if self._at_reserved_word() else super()._parse_table_alias(*arguments, **settings)
        )

    def _parse_alias(self, this: exp.Expr | None, explicit: bool = False) -> exp.Expr | None:
        return this if self._at_reserved_word() else super()._parse_alias(this, explicit)

    def _at_reserved_word(self) -> bool:
        """One of these left over is a mistake, not an alias without AS."""
        return (
            self._curr.token_type != TokenType.IDENTIFIER and self._curr.text.upper() in _RESERVED
        )

    # Expressions

    def _parse_bracket(self, this: exp.Expr | None = None) -> exp.Expr | None:
        if this is not None and self._curr.token_type == TokenType.L_BRACE:
            self.raise_error("Stray struct")  # which sqlglot would put in the place of `this`
        return super()._parse_bracket(this)

    def _parse_in(self, this: exp.Expr | None, alias: bool = False) -> exp.In:
        if self._curr.token_type == TokenType.L_BRACKET or self._curr.text.lower() == "map":
            return self.expression(exp.In(this=this, field=self._parse_bitwise()))
        return super()._parse_in(this, alias)

    def _parse_between(self, this: exp.Expr | None) -> exp.Between:
        is_symmetric = self._match_text_seq("SYMMETRIC")
        low = self._require(self._parse_bitwise())
        self._require(self._match(TokenType.AND), "AND")
        high = self._require(self._parse_bitwise())
        return self.expression(exp.Between(this=this, low=low, high=high, symmetric=is_symmetric))

    def _parse_expression(self) -> exp.Expr | None:
        start = self._curr.start
        if (found := super()._parse_expression()) is not None:
            found.meta["text"] = self.sql[start : self._prev.end + 1]
        return found

    def _parse_type(
        self, parse_interval: bool = True, fallback_to_identifier: bool = False
    ) -> exp.Expr | None:
        kind, word = self._curr.token_type, self._curr.text.lower()
        if kind == TokenType.VAR and word == "interval" and (found := self._interval()):
            return self._parse_column_ops(found)
        if kind == TokenType.VAR and word in TYPES and (found := self._typed_literal()):
            return self._parse_column_ops(found)
        if kind == TokenType.VAR and word == "map" and self._next.token_type == TokenType.L_BRACE:
            return self._parse_column_ops(self._map_literal())
        if fallback_to_identifier:
            return self._parse_id_var()
        return self._parse_atom() or self._parse_column()

    def _escaped_string(self, token: Token) -> exp.Expr:
        """`E'...'`, which has C's escapes."""

        def byte(escape: re.Match[bytes]) -> bytes:
            if escape[3] in (b"u", b"U"):
                raise ValueError
            if escape[1] or escape[2]:
                return bytes([int(escape[1], 16) if escape[1] else int(escape[2], 8)])
            return _ESCAPED.get(escape[3], escape[3])

        try:
            text = _ESCAPE.sub(byte, self.sql[token.start + 2 : token.end].encode()).decode()
        except ValueError:
            reason = "the escapes of this text must give bytes of UTF-8"
            raise QueryError(reason, token.start) from None
        return self.expression(exp.Literal.string(text), token)

    def _hex_string(self, token: Token) -> exp.Expr:
        if self.sql[token.start] == "0":
            raise QueryError("a number cannot be hexadecimal; write x'1f' for bytes", token.start)
        return self.expression(exp.HexString(this=token.text), token)

    def _anonymous_parameter(self) -> exp.Expr:
        earlier = self._tokens[: self._index]
        number = sum(token.token_type == TokenType.PLACEHOLDER for token in earlier)
        return self.expression(exp.Placeholder(this=str(number)), self._prev)

    def _typed_literal(self) -> exp.Expr | None:
        index, first = self._index, self._curr
        name = self._type_name()
        if not self._match(TokenType.STRING):
            self._retreat(index)
            return None
        text = exp.Literal.string(self._prev.text)
        return self.expression(exp.Cast(this=text, to=self._type_node(TYPES[name], name)), first)

    def _interval(self) -> exp.Expr | None:
        first = self._curr
        if self._next.token_type not in (
            *(TokenType.STRING, TokenType.NUMBER, TokenType.L_PAREN),
            *(TokenType.PLACEHOLDER, TokenType.PARAMETER),
        ):
            ahead = [token.text.lower() for token in self._tokens[self._index + 1 :][:3]]
            if not (len(ahead) == 3 and ahead[0] == "-" and ahead[2] in UNITS):
                return None
        self._advance()
        is_negative = self._match(TokenType.DASH)
        amount = self._require(self._parse_primary() or self._parse_placeholder())
        parts = [exp.Neg(this=amount) if is_negative else amount]
        if self._curr.token_type == TokenType.VAR and self._curr.text.lower() in UNITS:
            parts.append(exp.Literal.string(self._curr.text))
            self._advance()
        return self.expression(_call("interval", *parts), first)

    def _cast(self, kind: type[exp.Cast]) -> exp.Expr:
        value = self._require(self._parse_assignment())
        self._require(self._match(TokenType.ALIAS), "AS")
        return self._closed(kind(this=value, to=self._require(self._parse_types(), "a type")))

    def _extract(self) -> exp.Expr:
        part = self._require(self._advance_any(), "a part of a date")
        self._require(self._match_set((TokenType.FROM, TokenType.COMMA)), "FROM")
        value = self._require(self._parse_assignment())
        return self._closed(_call("date_part", exp.Literal.string(part.text.lower()), value))

    def _overlay(self) -> exp.Expr:
        arguments = self._parse_csv(self._parse_bitwise)
        for word in "PLACING", "FROM", "FOR":
            if not self._match_text_seq(word):
                break
            arguments.append(self._require(self._parse_bitwise()))
        return self._closed(_call("overlay", *arguments))

    def _position(self) -> exp.Expr:
        needle = self._require(self._parse_bitwise())
        self._require(self._match(TokenType.IN), "IN")
        return self._closed(_call("strpos", self._require(self._parse_bitwise()), needle))

    def _substring(self) -> exp.Expr:
        arguments = self._parse_csv(self._parse_bitwise)
        if len(arguments) == 1 and self._curr.token_type != TokenType.R_PAREN:
            has_start = self._match(TokenType.FROM)
            start = self._parse_bitwise() if has_start else exp.Literal.number(1)
            arguments.append(self._require(start))
            if self._match(TokenType.FOR):
                arguments.append(self._require(self._parse_bitwise()))
        return self._closed(_call("substring", *arguments))

    def _trim(self) -> exp.Expr:
        names = {"LEADING": "ltrim", "TRAILING": "rtrim", "BOTH": "trim"}
        name = names[self._prev.text.upper()] if self._match_texts(names) else "trim"
        at_from = self._curr.token_type == TokenType.FROM
        arguments = [] if at_from else self._parse_csv(self._parse_bitwise)
        if self._match(TokenType.FROM):
            arguments.insert(0, self._require(self._parse_bitwise()))
        return self._closed(_call(name, *arguments))

    def _closed(self, call: exp.Expr) -> exp.Expr:
        self._require(self._curr.token_type == TokenType.R_PAREN, ")")
        return call


class Tabular(Dialect):
    NULL_ORDERING = "nulls_are_last"
    SUPPORTS_ORDER_BY_ALL = True
    SUPPORTS_LIMIT_ALL = True
    NUMBERS_CAN_BE_UNDERSCORE_SEPARATED = True

    Tokenizer = Tokenizer
    Parser = Parser
