"""The grammar of lambdas, list comprehensions, MAP literals and the JSON operators."""

from __future__ import annotations

from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from tabular.query.parser.call_syntax import LAMBDA_FUNCTIONS
from tabular.query.parser.type_grammar import TypeParser


class NestedParser(TypeParser):
    # An arrow is a lambda's only where a function takes one. Anywhere else it is JSON's.
    LAMBDAS: ClassVar[dict[TokenType, Any]] = {
        TokenType.FARROW: TypeParser.LAMBDAS[TokenType.FARROW]
    }
    JSON_OPERATORS: ClassVar[dict[TokenType, Any]] = {
        TokenType.ARROW: lambda self, x, path: self._binary(exp.JSONExtract, x, path),
        TokenType.DARROW: lambda self, x, path: self._binary(exp.JSONExtractScalar, x, path),
    }
    # sqlglot reads `a > b for ...` as `a > (b for ...)`.
    RANGE_PARSERS: ClassVar[dict[TokenType, Any]] = {
        kind: parse for kind, parse in TypeParser.RANGE_PARSERS.items() if kind != TokenType.FOR
    }
    # And it gives `<->` the precedence of `*`.
    FACTOR: ClassVar[dict[TokenType, Any]] = {
        kind: node for kind, node in TypeParser.FACTOR.items() if kind != TokenType.LR_ARROW
    }
    BITWISE: ClassVar[dict[TokenType, Any]] = {
        **TypeParser.BITWISE,
        TokenType.LR_ARROW: exp.Distance,
    }
    FUNC_TOKENS: ClassVar[set[TokenType]] = {*TypeParser.FUNC_TOKENS, TokenType.APPLY}

    def _binary(self, kind: type[exp.Expr], left: exp.Expr, right: exp.Expr | None) -> exp.Expr:
        return self.expression(kind(this=left, expression=self._require(right)))

    def _parse_function_args(self, alias: bool = False) -> list[exp.Expr]:
        if self._tokens[self._index - 2].text.lower() not in LAMBDA_FUNCTIONS:
            return super()._parse_function_args(alias)
        is_method = self._tokens[self._index - 3].token_type == TokenType.DOT
        arguments: list[exp.Expr] = []
        while not arguments or self._match(TokenType.COMMA):
            found = self._arrow_lambda() if len(arguments) + is_method == 1 else None
            arguments.append(found or self._require(self._parse_lambda()))
        return arguments

    def _arrow_lambda(self) -> exp.Expr | None:
        """`x -> ...` or `(x, i) -> ...`."""
        index, has_parentheses = self._index, self._match(TokenType.L_PAREN)
        names = [self._parse_id_var()]
        while has_parentheses and self._match(TokenType.COMMA):
            names.append(self._parse_id_var())
        is_closed = not has_parentheses or self._match(TokenType.R_PAREN)
        if not (all(names) and is_closed and self._match(TokenType.ARROW)):
            self._retreat(index)
            return None
        body = self._require(self._parse_disjunction())
        return self.expression(exp.Lambda(this=body, expressions=names))

    def _replace_lambda(self, node: exp.Expr | None, expressions: list[exp.Expr]) -> exp.Expr:
        """The binder resolves a lambda's parameters, as it does any name."""
        return self._require(node)

    def _parse_bracket_key_value(self, *arguments: Any, **settings: Any) -> exp.Expr | None:
        value = super()._parse_bracket_key_value(*arguments, **settings)
        if not (value and self._match(TokenType.FOR)):
            return value
        name = self._require(self._parse_id_var(), "a name")
        position = self._match(TokenType.COMMA) and self._require(self._parse_id_var(), "a name")
        self._require(self._match(TokenType.IN), "IN")
        lists = self._require(self._parse_disjunction())
        condition = self._match_text_seq("IF") and self._require(self._parse_disjunction())
        parts = {"position": position or None, "iterator": lists, "condition": condition or None}
        return self.expression(exp.Comprehension(this=value, expression=name, **parts))

    def _map_literal(self) -> exp.Expr:
        """`MAP {key: value, ...}` as `map(keys, values)`."""
        first, keys, values = self._curr, [], []
        self._advance(2)
        while not self._match(TokenType.R_BRACE):
            keys.append(self._require(self._parse_disjunction(), "a key"))
            self._require(self._match(TokenType.COLON), ":")
            values.append(self._require(self._parse_disjunction()))
            self._require(self._match(TokenType.COMMA) or self._curr.text == "}", "}")
        sides = [exp.Array(expressions=keys), exp.Array(expressions=values)]
        return self.expression(exp.Anonymous(this="map", expressions=sides), first)
