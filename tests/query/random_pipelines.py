"""Random scan-join-aggregate queries, over tables long enough to have many blocks and pages.

A query's number sets its kind of join and its last operator, so that one seed covers them all.
"""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa

LENGTHS = {"p": 700, "q": 90, "r": 25}
# Parquet stores these as 64-bit, 32-bit and 13-byte integers.
MONEY = {"p": pa.decimal128(15, 2), "q": pa.decimal128(7, 2), "r": pa.decimal128(30, 3)}
STEMS = ["", "a", "ab", "é", "twelve bytes", "a long prefix that many of the texts share/"]
# Each column's value, from a whole number below 60.
VALUES = {
    "k": lambda n: n - 5,
    "wide": lambda n: (n - 20) * 10**12 + n,
    "few": lambda n: n % 4,
    "x": lambda n: n / 4 - 3,  # quarters, so that a sum is the same in any order
    "d": lambda n: Decimal(n * n * 37 - 2000) / 100,
    "s": lambda n: STEMS[n % 6] + str(n) * (n >= 6),
    "tag": lambda n: STEMS[n % 6],
    "day": lambda n: dt.date(2019, 12, 1) + dt.timedelta(3 * n),
}
COLUMNS = ["id", *VALUES]
KEYS = ["k", "s", "d", "wide", "day", "id"]
JOINS = [(kind, False) for kind in ("inner", "left", "right", "full", "semi", "anti")]
JOINS += [(kind, True) for kind, _ in JOINS]  # with a condition beside the equality
JOINS += [("cross", False)] + [None] * 4
ENDINGS = ["rows", "groups", "top", "totals", "top groups", "limit", "distinct"]
QUERIES_PER_SEED = len(JOINS)


def random_tables(seed):
    chance = random.Random(seed)

    def column(name, table):
        low, skew = chance.choice([0, 0, 10]), chance.choice([1, 1, 3])
        numbers = [low + int(chance.random() ** skew * 50) for _ in range(LENGTHS[table])]
        if chance.random() < 0.3:  # so that statistics rule pages out, and runs are long
            numbers.sort(reverse=chance.random() < 0.5)
        nulls = chance.choice([0, 0, 0.1, 0.5])
        values = [None if chance.random() < nulls else VALUES[name](n) for n in numbers]
        if nulls and chance.random() < 0.4:  # whole pages of nulls
            fifth = len(values) // 5
            values[fifth : 2 * fifth] = [None] * fifth
        return pa.array(values, {"d": MONEY[table], "k": pa.int32()}.get(name))

    return {
        table: pa.table({"id": range(length), **{name: column(name, table) for name in VALUES}})
        for table, length in LENGTHS.items()
    }


class Writer:
    def __init__(self, seed):
        self.seed, self.chance = seed, random.Random(seed)

    def pick(self, *choices):
        return self.chance.choice(choices)

    def statement(self, number):
        """The query, and whether the order of its rows is fixed."""
        join = JOINS[number % len(JOINS)]
        source, tables = self.source(join)
        ending = ENDINGS[(number + self.seed) % len(ENDINGS)]
        columns = [f"{table}.{name}" for table in tables for name in COLUMNS]
        chosen = self.chance.sample(columns, self.pick(1, 2, 3))
        limit = f"limit {self.pick(1, 5, 40)} offset {self.pick(0, 0, 9)}"
        if ending == "limit" and join is None:  # a scan keeps the order of its file
            return f"select {', '.join(chosen)} {source} {limit}", True
        if ending == "limit":
            return f"select count(*) from (select {chosen[0]} {source} {limit})", True
        if ending in ("groups", "top groups"):
            chosen[0] = self.pick(chosen[0], f"{self.pick(*tables)}.{self.pick('s', 'tag')}")
            source += f" group by {', '.join(dict.fromkeys(chosen))}"
            chosen = self.aggregates(tables) + chosen
        elif ending == "totals":
            chosen = self.aggregates(tables)
        elif ending != "distinct":
            chosen += [self.money(tables), f"{self.pick(*tables)}.s"]
        listed = ", ".join(f"{item} as c{k}" for k, item in enumerate(chosen))
        query = f"select {'distinct ' * (ending == 'distinct')}{listed} {source}"
        if not ending.startswith("top"):
            return query, False
        directions = "", " desc", " nulls first", " desc nulls first"
        keys = ", ".join(f"c{k}{self.pick(*directions)}" for k in range(len(chosen)))
        return f"{query} order by {keys} {limit}", True

    def source(self, join):
        """FROM and WHERE, and the tables whose columns can be seen."""
        if join is None:
            return f"from p where {self.conjunction(['p'])}", ["p"]
        kind, has_extra = join
        left, right = ("r", "q") if kind == "cross" else self.pick("pq", "pq", "qp", "pr")
        text = f"from {left} {kind} join {self.maybe_filtered(right)}"
        if kind != "cross":
            text += f" on {self.equalities(left, right)}"
        if has_extra:
            name = self.pick("x", "d", "s", "day", "few")
            across = f"{left}.{name} {self.pick('<', '>=', '<>')} {right}.{name}"
            text += f" and {self.pick(across, across, self.condition([left, right]))}"
        tables = [left] if kind in ("semi", "anti") else [left, right]
        if "r" not in (left, right) and self.pick(True, False):
            on = self.equalities(self.pick(*tables), "r")
            text += f" {self.pick('inner', 'left')} join {self.maybe_filtered('r')} on {on}"
            tables.append("r")
        return text + self.pick("", f" where {self.conjunction(tables)}"), tables

    def maybe_filtered(self, table):
        return self.pick(table, f"(from {table} where {self.condition([table])}) {table}")

    def equalities(self, left, right):
        names = [self.pick(*KEYS), *self.pick([], [], ["few"], ["tag"])]
        test = self.pick("=", "=", "=", "is not distinct from")
        return " and ".join(f"({left}.{name} {test} {right}.{name})" for name in names)

    def conjunction(self, tables):
        return " and ".join(self.condition(tables) for _ in range(self.pick(1, 1, 2, 3)))

    def condition(self, tables):
        """Mostly of the kinds that a scan can test itself."""
        table, name, negation = self.pick(*tables), self.pick(*COLUMNS), self.pick("", "", "not ")
        column = f"{table}.{name}"
        low, high, other = (self.literal(table, name, n) for n in self.numbers())
        pattern = self.pick("a%", "%1", "%prefix%", "%e%2%", "_", "é_%")
        return self.pick(
            f"{column} {self.pick('<', '<=', '>', '>=', '=', '<>')} {other}",
            f"{column} {self.pick('<', '<=', '>', '>=')} {high}",
            f"{column} {negation}between {low} and {high}",
            f"{column} {negation}in ({low}, {high}, {other})",
            f"{column} is {self.pick('', 'not ')}null",
            f"({column} <= {low} or {self.pick(*tables)}.few = 1)",
            f"{table}.s {negation}like '{pattern}'",
            f"{self.money(tables)} > {self.pick('0', '10.005', '250')}",
        )

    def numbers(self):
        return self.chance.randrange(30), self.chance.randrange(30, 60), self.chance.randrange(60)

    def literal(self, table, name, number):
        value = number * LENGTHS[table] // 60 if name == "id" else VALUES[name](number)
        if isinstance(value, str | dt.date):
            return f"{'date ' * (name == 'day')}'{value}'"
        return f"({value})"

    def money(self, tables):
        one, other = self.pick(*tables), self.pick(*tables)
        return self.pick(
            f"{one}.d",
            f"{one}.d * (1 - {other}.d)",
            f"({one}.d + {other}.few - 0.125)",
            f"case when {other}.few > 1 then {one}.d else 0 end",
        )

    def aggregates(self, tables):
        def column(*names):
            return f"{self.pick(*tables)}.{self.pick(*names)}"

        forms = [
            "count(*)",
            f"count({column(*COLUMNS)})",
            f"count(distinct {column('s', 'tag')})",
            f"count(distinct {column('k', 'wide', 'd', 'day')})",
            f"min({column('s', 'tag')})",
            f"max({column('s')})",
            f"{self.pick('min', 'max')}({column('k', 'x', 'd', 'day', 'id')})",
            f"sum({self.money(tables)})",
            f"sum({column('k', 'x', 'd')}) filter (where {self.condition(tables)})",
            f"avg({column('k', 'x')})",
        ]
        return self.chance.sample(forms, self.pick(2, 3, 5))
