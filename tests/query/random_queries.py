"""Grammar-based query generation: nested SQL over tiny tables, each with only one right answer."""

import random
from decimal import Decimal
from itertools import count

import pyarrow as pa

# Floats are quarters, so that a sum is the same in any order.
VALUES = {
    "int": [-2, 0, 1, 1, 2, 3, 5],
    "float": [-1.5, 0.0, 0.25, 1.0, 2.0, 2.5],
    "decimal": [Decimal(text) for text in ("-1.50", "0.00", "0.07", "1.00", "2.50")],
    "text": ["", "a", "ab", "b", "é"],
    "bool": [True, False],
}
ARROW = {"int": pa.int64(), "float": pa.float64(), "text": pa.string(), "bool": pa.bool_()}
ARROW["decimal"] = pa.decimal128(6, 2)
SQL = {"int": "bigint", "float": "double", "text": "varchar", "bool": "boolean"}
SQL["decimal"] = "decimal(6, 2)"
COLUMNS = {"a": "int", "b": "int", "x": "float", "d": "decimal", "s": "text", "f": "bool"}
KINDS = ["int", "int", "int", "float", "decimal", "text", "bool"]
TESTS = ["=", "=", "=", "<>", "<", "<=", ">", ">="]


def random_tables(seed):
    chance = random.Random(seed)

    def column(kind, length):
        nulls = chance.choice([0, 0.2, 0.2, 0.6])
        values = [chance.choice(VALUES[kind]) for _ in range(length)]
        return pa.array([None if chance.random() < nulls else x for x in values], ARROW[kind])

    lengths = {"p": chance.randint(5, 12), "q": chance.randint(3, 9), "r": chance.randint(0, 4)}
    return {
        table: pa.table({name: column(kind, length) for name, kind in COLUMNS.items()})
        for table, length in lengths.items()
    }


class Writer:
    """A scope is a list of pairs of an expression and its kind."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.aliases = (f"t{number}" for number in count())

    def pick(self, *choices):
        return self.chance.choice(choices)

    def sometimes(self, share):
        return self.chance.random() < share

    def kinds(self):
        return self.chance.choices(KINDS, k=self.chance.randint(1, 3))

    def statement(self):
        return self.query(self.kinds(), [], 2)

    def leaf(self, kind, scope):
        columns = [text for text, each in scope if each == kind]
        if columns and self.sometimes(0.85):
            return self.pick(*columns)
        if self.sometimes(0.1):
            return f"cast(null as {SQL[kind]})"
        value = self.pick(*VALUES[kind])
        if kind == "decimal":
            return f"({value})"
        return f"({value!r}{'::double' * (kind == 'float')})"

    def value(self, kind, scope, size, depth):
        """`size` bounds the operators, and `depth` the subqueries inside one another."""
        if size <= 0 or self.sometimes(0.3):
            return self.leaf(kind, scope)
        if kind == "bool" and self.sometimes(0.8):
            return self.condition(scope, size, depth)

        def of(kind=kind):
            return self.value(kind, scope, size - 1, depth)

        forms = [
            lambda: f"case when {self.condition(scope, size - 1, depth)} then {of()} end",
            lambda: f"case {of('int')} when {of('int')} then {of()} else {of()} end",
            lambda: f"{self.pick('coalesce', 'nullif', 'least', 'greatest')}({of()}, {of()})",
        ]
        if kind in ("int", "float", "decimal"):
            forms += [
                lambda: f"({of()} {self.pick('+', '-', '*')} {of(self.pick('int', kind))})"
            ] * 2
            forms += [lambda: f"{self.pick('abs', '- ', '+ ')}({of()})"]
        if kind == "int":
            forms += [lambda: f"({of()} {self.pick('//', '%')} nullif({of()}, 0))"]
            forms += [lambda: f"cast({of(self.pick('float', 'bool'))} as bigint)"]
        if depth:
            forms += [lambda: self.scalar(kind, scope, depth - 1)] * 3
        return self.pick(*forms)()

    def condition(self, scope, size, depth):
        kind, negation = self.pick(*KINDS[:-1]), self.pick("", "not ")

        def of():
            return self.value(kind, scope, size - 1, depth)

        def part():
            return self.condition(scope, size - 1, depth)

        def rows():
            return self.query([kind], scope, depth - 1)

        forms = [
            *[lambda: f"{of()} {self.pick(*TESTS)} {of()}"] * 4,
            lambda: f"{of()} is {negation}null",
            lambda: f"{of()} is {negation}distinct from {of()}",
            lambda: f"{of()} {negation}between {of()} and {of()}",
            lambda: f"{of()} {negation}in ({of()}, {self.leaf(kind, [])})",
        ]
        if size > 0:
            forms += [lambda: f"{negation}({part()} {self.pick('and', 'or')} {part()})"] * 2
        if depth:
            forms += [lambda: f"{negation}exists ({rows()})"] * 2
            forms += [lambda: f"{of()} {negation}in ({rows()})"] * 2
            forms += [lambda: f"{of()} {self.pick(*TESTS)} {self.pick('any', 'all')} ({rows()})"]
        return f"({self.pick(*forms)()})"

    def link(self, left, right):
        """A comparison between two scopes, as in a join or a correlation."""
        kind, test = self.pick(*KINDS), self.pick(*TESTS, "=", "=", "is not distinct from")
        return f"({self.leaf(kind, left)} {test} {self.leaf(kind, right)})"

    def aggregate(self, kind, scope, is_window=False):
        def own(kind):
            return self.value(kind, scope, 1, 0)

        distinct = self.pick("", "", "", "distinct ")
        forms = [lambda: f"{self.pick('min', 'max')}({own(kind)})"]
        if kind in ("int", "float", "decimal"):
            forms += [lambda: f"sum({'' if is_window else distinct}{own(kind)})"]
        if kind == "int":
            forms += [lambda: "count(*)", lambda: f"count({distinct}{own(self.pick(*KINDS))})"]
        where = f" filter (where {self.condition(scope, 0, 0)})" if self.sometimes(0.2) else ""
        return self.pick(*forms)() + where

    def window(self, kind, scope):
        def key():
            return self.pick(*scope)[0]

        partition = self.pick("", f"partition by {key()}")
        direction = self.pick("", " desc") + self.pick("", " nulls first")
        if kind == "int" and self.sometimes(0.4):
            name = self.pick("rank", "dense_rank")
            return f"{name}() over ({partition} order by {key()}{direction})"
        start = self.pick("unbounded preceding", "2 preceding", "1 preceding", "current row")
        end = self.pick("unbounded following", "1 following", "current row")
        orders = ["", f"order by {key()}{direction}, {key()}"]
        orders += [f"order by {key()}{direction} groups between {start} and {end}"]
        if numbers := [text for text, each in scope if each in ("int", "float")]:
            orders += [f"order by {self.pick(*numbers)}{direction} range between {start} and {end}"]
        return f"{self.aggregate(kind, scope, True)} over ({partition} {self.pick(*orders)})"

    def scalar(self, kind, outer, depth):
        if self.sometimes(0.25):
            return f"(select * from ({self.query([kind], outer, depth)}) order by 1 limit 1)"
        source, scope = self.source(outer, depth)
        return f"(select {self.aggregate(kind, scope)} {source})"

    def table(self, outer, depth):
        alias = next(self.aliases)
        if not depth or self.sometimes(0.75):
            scope = [(f"{alias}.{name}", kind) for name, kind in COLUMNS.items()]
            return f"{self.pick('p', 'p', 'q', 'q', 'r')} {alias}", scope
        kinds = self.kinds()
        scope = [(f"{alias}.c{k}", kind) for k, kind in enumerate(kinds)]
        return f"({self.query(kinds, outer, depth - 1)}) {alias}", scope

    def source(self, outer, depth):
        """FROM and WHERE."""
        text, scope = self.table(outer, depth)
        conditions = [self.link(scope, outer) for _ in range(self.pick(0, 1, 1, 2) * bool(outer))]
        for _ in range(self.pick(0, 0, 0, 1) if outer else self.pick(0, 0, 1, 1, 2, 3)):
            kind = self.pick(
                "cross", "inner", "inner", "left", "left", "right", "full", "semi", "anti"
            )
            right, more = self.table(outer if kind in ("cross", "inner") else [], depth)
            on = self.link(scope, more)
            if self.sometimes(0.4):
                on += f" {self.pick('and', 'and', 'or')} {self.condition(scope + more, 0, 0)}"
            conditions += [f"({on})"] * (kind == "cross")
            text += f" {kind} join {right}" + f" on {on}" * (kind != "cross")
            scope = scope if kind in ("semi", "anti") else scope + more
        if self.sometimes(0.55):
            conditions.append(self.condition(scope * 2 + outer, 1, depth))
        return f"from {text}" + f" where {' and '.join(conditions)}" * bool(conditions), scope

    def select(self, kinds, outer, depth):
        source, scope = self.source(outer, depth)
        if self.sometimes(0.3):
            keys = self.chance.sample(scope, min(self.pick(0, 1, 1, 2), len(scope)))
            totals = [(self.aggregate(kind, scope), kind) for kind in kinds]
            listed = ", ".join(text for text, _ in keys) or "()"
            source += (
                f" group by rollup ({listed})"
                if keys and not outer and self.sometimes(0.2)
                else f" group by {listed}"
            )
            if self.sometimes(0.3):
                source += f" having {self.condition(keys + totals, 1, 0)}"
            items = [self.value(kind, keys + totals, 1, 0) for kind in kinds]
        else:
            items = [
                self.window(kind, scope)
                if self.sometimes(0.12)
                else self.value(kind, scope * 3 + outer, self.pick(0, 1, 2), depth)
                for kind in kinds
            ]
        listed = ", ".join(f"{item} as c{k}" for k, item in enumerate(items))
        return f"select {'distinct ' * self.sometimes(0.15)}{listed} {source}"

    def query(self, kinds, outer, depth):
        text = self.select(kinds, outer, depth)
        if self.sometimes(0.15):
            operation = self.pick("union", "intersect", "except") + self.pick("", " all")
            text += f" {operation} {self.select(kinds, outer, max(depth - 1, 0))}"
        if self.sometimes(0.12):
            direction = self.pick("", "desc", "nulls first")
            text += (
                f" order by all {direction} limit {self.pick(1, 2, 5)} offset {self.pick(0, 0, 1)}"
            )
        return text
