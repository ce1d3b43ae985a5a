"""The fast paths give the tokens, trees and errors that sqlglot alone gives."""

import random
from pathlib import Path

import pytest

from tabular.query.errors import QueryError
from tabular.query.parser import parse as parsing
from tabular.query.parser.dialect import Parser, Tabular
from tabular.query.parser.fast_paths import plain_tokens
from tests.query.tpch import QUERIES

PIECES = (  # noqa: SIM905
    "a B_1 x e n sum( f( cast( trim( interval interval( day date lambda map first 1 0 2.5 1e3 0x1 "
    "1_0 'it' '' 'a\nb' + - * + - * / // ** = <> <= -> => ( ) ) , , . as as from order by group "
    'sets similar to over filter ; % -- /* é "q" $1 ? :: and not'
).split(" ")


def random_texts(count):
    draw = random.Random(0)

    def plain(depth):
        if depth > 3 or (chance := draw.random()) < 0.35:
            return [draw.choice(["a", "B_1", "date", "1", "2.5"])]
        if chance < 0.75:
            return [*plain(depth + 1), draw.choice("+-*"), *plain(depth + 1)]
        return ["f(", *plain(depth + 1), *draw.choice([[], [",", *plain(depth + 1)]]), ")"]

    for _ in range(count):
        words = [*plain(0), *draw.choice([[], ["as", "z"]]), *draw.choice([[], ["from", "t"]])]
        for _ in range(draw.randrange(3)):
            words.insert(draw.randrange(len(words) + 1), draw.choice(PIECES))
        yield "select " + "".join(x + draw.choice([" ", " ", " ", "", "\n"]) for x in words)


def texts():
    answers = Path(__file__).parent.parent.joinpath("answers.sql").read_text(encoding="utf-8")
    return [*QUERIES.values(), *answers.splitlines()[::4], *random_texts(1500)]


def test_plain_tokens_are_those_of_sqlglot():
    def described(tokens):
        return [(x.token_type, x.text, x.start, x.end) for x in tokens]

    plain = {text: tokens for text in texts() if (tokens := plain_tokens(text))}
    assert len(plain) > 1000
    for text, tokens in plain.items():
        assert described(tokens) == described(Tabular().tokenize(text)), text


def outcome(text):
    try:
        tree = parsing.parse(text)
    except QueryError as error:
        return str(error.shown_in(text))
    places = [(x.key, x.meta.get("start", x.meta.get("near"))) for x in tree.walk()]
    return tree, places, [x.meta.get("text") for x in tree.expressions]


def test_plain_arithmetic_is_parsed_as_sqlglot_does():
    quickly = {text: outcome(text) for text in texts()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "plain_arithmetic", lambda *_: None)
        patch.setattr(parsing._DeepParser, "_parse_alias", Parser._parse_alias)
        for text, found in quickly.items():
            assert found == outcome(text), text
