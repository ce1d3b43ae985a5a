"""Fast paths of the tokenizer and the parser, for the plain SQL of which long queries are made.

Each gives just what sqlglot would, or None, which leaves the text to sqlglot.
"""

from __future__ import annotations

import re

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from tabular.query.parser.dialect import Parser, Tokenizer

_END = r"(?=[-\s(),+*/<>=!;%]|\Z)"
_PIECE = re.compile(
    rf"\s*+(?:([a-z_]\w*+(?:\s++(?:by|sets|to|key|security|sample)\b)?+)(?:{_END}|(?=\.))"
    rf"|([(),;]|\.(?=[a-z_])|[-+*/<>=!%]++(?=[\s\w(),']|\Z))"
    rf"|(\d++(?:\.\d++)?+){_END}|('[^']*+'){_END}|(\S)|\Z)",
    re.ASCII | re.IGNORECASE,
)
_KINDS = {**Tokenizer.SINGLE_TOKENS, **Tokenizer.KEYWORDS}
_WORD, _SYMBOL, _NUMBER, _STRING = 1, 2, 3, 4

_VAR, _COMMA, _STAR = TokenType.VAR, TokenType.COMMA, TokenType.STAR
_OPEN, _CLOSE = TokenType.L_PAREN, TokenType.R_PAREN
_SIGNS = {TokenType.PLUS: exp.Add, TokenType.DASH: exp.Sub}
_SPECIAL_WORDS = {"INTERVAL", "LAMBDA", *Parser.FUNCTION_PARSERS, *Parser.NO_PAREN_FUNCTION_PARSERS}
# An attempt that fails is made again for each argument, so this bounds the wasted work.
_DEEPEST_CALL = 2


def plain_tokens(text: str) -> list[Token] | None:
    """For a text of bare words, numbers, strings and the common operators."""
    tokens = []
    for found in _PIECE.finditer(text):
        if (group := found.lastindex) is None:
            break
        piece, (start, stop) = found[group], found.span(group)
        if group == _WORD and piece.isidentifier():
            kind = _KINDS.get(piece.upper(), _VAR)
        elif group == _NUMBER:
            kind = TokenType.NUMBER
        elif group == _STRING:
            kind, piece = TokenType.STRING, piece[1:-1]
        elif group > _SYMBOL or (piece := " ".join(piece.upper().split())) not in _KINDS:
            return None
        else:
            kind = _KINDS[piece]
        tokens.append(Token(kind, piece, 1, stop, start, stop - 1))
    return tokens


def plain_arithmetic(tokens: list[Token], at: int, depth: int = 0) -> tuple[exp.Expr, int] | None:
    """A sum of products of names, numbers and calls of such sums, and the place after it.

    The caller must see that the token at that place ends the expression.
    """
    total: exp.Expr | None = None
    product: exp.Expr | None = None
    sign: type[exp.Expr] = exp.Add
    while found := _operand(tokens, at, depth):
        operand, at = found
        near, following = tokens[at - 1].start, tokens[at].token_type
        product = operand if product is None else _operation(exp.Mul, product, operand, near)
        if following is not _STAR:
            total = product if total is None else _operation(sign, total, product, near)
            if following not in _SIGNS:
                return total, at
            sign, product = _SIGNS[following], None
        at += 1
    return None


def _operation(kind: type[exp.Expr], left: exp.Expr, right: exp.Expr, near: int) -> exp.Expr:
    node = kind(this=left, expression=right)
    node.meta["near"] = near
    return node


def _operand(tokens: list[Token], at: int, depth: int) -> tuple[exp.Expr, int] | None:
    """None unless another token follows it."""
    if at + 1 >= len(tokens):
        return None
    token = tokens[at]
    node: exp.Expr
    if token.token_type is TokenType.NUMBER:
        node = exp.Literal(this=token.text, is_string=False)
    elif token.token_type is not _VAR or token.text.upper() in _SPECIAL_WORDS:
        return None
    elif tokens[at + 1].token_type is not _OPEN:
        name = exp.Identifier(this=token.text, quoted=False)
        name.meta["start"] = token.start
        return exp.Column(this=name), at + 1
    else:
        arguments: list[exp.Expr] = []
        at += 1
        while not arguments or tokens[at].token_type is _COMMA:
            if depth == _DEEPEST_CALL or not (found := plain_arithmetic(tokens, at + 1, depth + 1)):
                return None
            arguments.append(found[0])
            at = found[1]
        if tokens[at].token_type is not _CLOSE or at + 1 == len(tokens):
            return None
        node = exp.Anonymous(this=token.text, expressions=arguments)
    node.meta["start"] = token.start
    return node, at + 1
