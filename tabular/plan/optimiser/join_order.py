"""Cost-based join ordering, which also chooses each join's build side.

Dynamic programming tries every bushy tree over a few tables. More are first put in a row along a
spanning tree of the query graph, and only neighbouring runs of that row are joined.

A build side's keys reach the probe side's scan as a runtime filter. So a probe row that finds no
match costs little, and its other columns are never loaded, while a build row pays for them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from math import exp, log
from typing import NamedTuple, TypeGuard

from tabular.devices.stack import recursive
from tabular.plan import calls, nodes
from tabular.plan.inequalities import inequalities_of
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import (
    BUILD_COST,
    PROBE_COST,
    CardinalityEstimator,
    Domain,
    copy_cost,
    joint_values,
    values_of_equal_keys,
)
from tabular.plan.optimiser.rewrite import add_filter, project_columns, terms_of
from tabular.plan.optimiser.selectivity import USUAL_SELECTIVITY
from tabular.plan.terms import Term, columns_of
from tabular.thresholds import thresholds

_MOST_TABLES_SEARCHED = 6
_LONGEST_RUN = 10
_MATCH_COST = 3
# A match in a table of this many rows is a cache miss, and one in a smaller table less often so.
_UNCACHED_ROWS = 500_000
_MISS_COST = 10
_RISK, _RISK_ROWS = 1.5, 1000
_FEW_USED = 0.1
_MOST_LOG_ROWS = 69


def order_joins(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    done: dict[Plan, Plan] = {}

    @recursive
    def visit(node: Plan) -> Plan:
        if nodes.Join not in node.classes:
            return node
        if node not in done:
            done[node] = reorder(node) if _is_unordered(node) else node.map_inputs(visit)
        return done[node]

    def reorder(root: nodes.Join) -> Plan:
        tables, joins, outer_joins = _flatten(root, estimator)
        conditions = [
            part for x in reversed(joins) if x.condition for part in calls.parts_of(x.condition)
        ]
        movable = [x for x in conditions if not x.can_fail]
        best = _QueryGraph(list(map(visit, tables)), joins, movable, estimator).best()
        for join in reversed(outer_joins):
            best = join.with_inputs(best, visit(join.right))
        best = _test_last(best, [x for x in conditions if x.can_fail])
        return project_columns(best, root.schema)

    return visit(plan)


def _test_last(plan: Plan, conditions: list[Term]) -> Plan:
    """A filter, unless the last join can search by these conditions."""
    if conditions and _is_unordered(plan):
        own = calls.parts_of(plan.condition) if plan.condition else []
        join = plan.replace(condition=calls.all_of([*own, *conditions]))
        if any(x.conjunct.can_fail for x in inequalities_of(join)):
            return join
    return add_filter(plan, conditions)


def _is_pinned(join: nodes.Join) -> bool:
    """Whether what a join searches by can fail, so that its inputs have to stay as they are."""
    if join.left_keys or not (join.condition and join.condition.can_fail):
        return any(key.can_fail for key in (*join.left_keys, *join.right_keys))
    return any(x.conjunct.can_fail for x in inequalities_of(join))


def _is_unordered(node: Plan) -> TypeGuard[nodes.Join]:
    """Whether a node is an inner join whose sides may be swapped."""
    if not isinstance(node, nodes.Join) or node.keeps_order or node.nulls_equal:
        return False
    return all(term.reads_columns for term in terms_of(node))


def _flatten(
    root: nodes.Join, estimator: CardinalityEstimator
) -> tuple[list[Plan], list[nodes.Join], list[nodes.Join]]:
    """The inputs of a tree of inner joins, the joins, and the left joins that can wait for them.

    Waiting pays for a left join with a large right side, which few left rows can then reduce.
    """
    if _is_pinned(root):
        return list(root.inputs), [root], []
    tables: list[Plan] = []
    joins: list[nodes.Join] = []
    outer_joins: list[nodes.Join] = []
    read: set[str] = set()
    pending: list[Plan] = [root]
    while pending:
        node = pending.pop()
        if _is_unordered(node) and not _is_pinned(node):
            joins.append(node)
            read |= columns_of(terms_of(node))
            pending += node.right, node.left
        elif (
            isinstance(node, nodes.Join)
            and node.kind == "left"
            and read.isdisjoint(node.right.schema)
            and not any(term.can_fail for term in terms_of(node))
            and estimator.rows(node.right) >= thresholds.semi_join_least_rows
        ):
            outer_joins.append(node)
            pending.append(node.left)
        else:
            tables.append(node)
    return tables, joins, outer_joins


class _JoinTree(NamedTuple):
    """A way to join the tables whose numbers are the bits of `tables`."""

    tables: int
    rows: float
    cost: float
    #: The cost of keeping one row's columns.
    width: float
    #: The rows of the largest table, before its filters.
    scanned: float
    #: The tables that a key ties to these, and those that anything does.
    keyed: int
    neighbours: int
    #: The probe side and the build side.
    sides: tuple[_JoinTree, _JoinTree] | None = None


class _QueryGraph:
    """Tables, the sets of their keys that are all equal, and other conditions over several."""

    def __init__(
        self,
        tables: list[Plan],
        joins: list[nodes.Join],
        conditions: list[Term],
        estimator: CardinalityEstimator,
    ) -> None:
        tables = sorted(tables, key=estimator.rows, reverse=True)
        self._tables, self._estimator = tables, estimator
        self._owners = {name: 1 << k for k, table in enumerate(tables) for name in table.schema}
        self._conditions = {x: self._needs(x) or 1 for x in conditions}
        classes: list[dict[Term, int]] = []
        for join in joins:
            for pair in zip(join.left_keys, join.right_keys, strict=True):
                merged = {key: self._needs(key) for key in pair}
                for other in [keys for keys in classes if keys.keys() & merged.keys()]:
                    classes.remove(other)
                    merged = other | merged
                classes.append(merged)
        # The largest table's key comes first, since a runtime filter does most good there.
        self._classes = [dict(sorted(keys.items(), key=lambda x: x[1])) for keys in classes]
        self._log_rows = [log(estimator.rows(table)) for table in tables]
        #: For each class, what each key reads and the logarithm of its values, the fewest first.
        self._log_values: list[list[tuple[int, float]]] = []
        #: For each pair of tables that keys tie, the logarithm of the values that those take.
        self._edges: dict[int, float] = {}
        #: For each pair with several keys, by how much they take fewer values than their product.
        self._correlations: list[tuple[int, float]] = []
        self._wide_classes = [x for x in self._classes if any(n & (n - 1) for n in x.values())]
        self._estimate_keys()

    def _needs(self, term: Term) -> int:
        return sum({self._owners[name] for name in term.columns})

    def _estimate_keys(self) -> None:
        links: dict[int, list[tuple[float, tuple[Domain, Domain]]]] = {}
        singles = [
            [(needs, key) for key, needs in keys.items() if needs.bit_count() == 1]
            for keys in self._classes
        ]
        domains = [
            [self._estimator.domain(self._tables[_first(needs)], key) for needs, key in own]
            for own in singles
        ]
        classes = [
            list(zip((needs for needs, _ in own), values_of_equal_keys(each), each, strict=True))
            for own, each in zip(singles, domains, strict=True)
        ]
        self._clip_to_used_ranges(classes)
        for keys, members in zip(self._classes, classes, strict=True):
            for (a, ours, x), (b, theirs, y) in combinations(members, 2):
                if a != b:
                    links.setdefault(a | b, []).append((max(ours, theirs), (x, y)))
            counts = [(needs, values) for needs, values, _ in members]
            most = max((values for _, values in counts), default=10)
            counts += [(needs, most) for needs in keys.values() if needs.bit_count() > 1]
            counts.sort(key=lambda x: x[1])
            self._log_values.append([(needs, log(count)) for needs, count in counts])
        for pair, found in links.items():
            values = [count for count, _ in found]
            self._edges[pair] = log(joint_values(values, [sides for _, sides in found]))
            if len(found) > 1:
                self._correlations.append((pair, sum(map(log, values)) - self._edges[pair]))
        self._correlations.sort(key=lambda x: -x[1])

    def _clip_to_used_ranges(self, classes: list[list[tuple[int, float, Domain]]]) -> None:
        """Count only the part of a table such as a calendar that other tables refer to.

        Its other keys of many values, such as the week, are taken to narrow with it.
        """
        coverage: dict[int, float] = {}
        for members in classes:
            for k, (needs, values, own) in enumerate(members):
                used = min(x.span or own.values for _, _, x in members)
                if own.is_serial and used < _FEW_USED * own.values and needs not in coverage:
                    coverage[needs], clipped = used / own.values, min(used, values)
                    self._log_rows[_first(needs)] += log(clipped / values)
                    members[k] = needs, clipped, own
        for members in classes if coverage else ():
            for k, (needs, values, own) in enumerate(members):
                if needs in coverage and not own.is_serial and own.values > _FEW_USED * own.rows:
                    members[k] = needs, max(values * coverage[needs], 1), own

    def _rows(self, tables: int) -> float:
        total = sum(self._log_rows[k] for k in _bits(tables))
        for members in self._log_values:
            total -= sum([values for needs, values in members if needs & tables == needs][1:])
        tied = 0
        for pair, excess in self._correlations:
            if pair & tables == pair != pair & tied:
                total, tied = total + excess, tied | pair
        conditions = sum(needs & tables == needs for needs in self._conditions.values())
        return max(exp(min(total, _MOST_LOG_ROWS)) * USUAL_SELECTIVITY**conditions, 1)

    def best(self) -> Plan:
        parents = self._spanning_tree()
        best = {tree.tables: tree for tree in self._leaves(parents)}
        is_few = len(self._tables) <= _MOST_TABLES_SEARCHED
        for a, b in _subset_pairs(len(best)) if is_few else _run_pairs(self._linearise(parents)):
            if (one := best.get(a)) and one.neighbours & b and (other := best.get(b)):
                known = best.get(a | b)
                rows = known.rows if known else self._rows(a | b)
                is_keyed = bool(one.keyed & b) or self._has_wide_key(a, b)
                costs = _cost(one, other, rows, is_keyed), _cost(other, one, rows, is_keyed)
                cost = min(costs) + one.cost + other.cost
                if not known or cost < known.cost:
                    sides = (one, other) if costs[0] <= costs[1] else (other, one)
                    ties = one.keyed | other.keyed, one.neighbours | other.neighbours
                    best[a | b] = _JoinTree(
                        a | b,
                        rows,
                        cost,
                        one.width + other.width,
                        max(one.scanned, other.scanned),
                        *ties,
                        sides,
                    )
        return self._plan(best[(1 << len(self._tables)) - 1])

    def _leaves(self, parents: dict[int, int]) -> Iterator[_JoinTree]:
        keyed, neighbours = ([0] * len(self._tables) for _ in range(2))
        others = [1 << child | 1 << parent for child, parent in parents.items()]
        others += self._conditions.values()
        for groups, masks in ((self._edges, keyed), (others, neighbours)):
            for tables in groups:
                for k in _bits(tables):
                    masks[k] |= tables
        keys = columns_of(key for each in self._classes for key in each)
        for k, table in enumerate(self._tables):
            # A column that a filter reads is seldom wanted after it.
            unused = keys | table.condition.columns if isinstance(table, nodes.Filter) else keys
            width = sum(copy_cost(kind) for x, kind in table.schema.items() if x not in unused)
            rows = self._estimator.rows(table)
            scanned = self._estimator.unfiltered_rows(table)
            yield _JoinTree(1 << k, rows, 0, width, scanned, keyed[k], keyed[k] | neighbours[k])

    def _has_wide_key(self, a: int, b: int) -> bool:
        """Whether a key that reads several tables ties these two sets of them."""
        return any(
            all(any(needs & side == needs for needs in keys.values()) for side in (a, b))
            for keys in self._wide_classes
        )

    def _spanning_tree(self) -> dict[int, int]:
        """Each table's parent: Prim's algorithm from the largest, by the most selective edges."""
        weights = dict.fromkeys(self._conditions.values(), -1.0) | self._edges
        nearest = dict.fromkeys(range(1, len(self._tables)), (-2.0, 0))
        parents, added = {}, 0
        while nearest:
            for k, (weight, _) in nearest.items():
                if (offered := weights.get(1 << k | 1 << added, -2.0)) > weight:
                    nearest[k] = offered, added
            added = max(nearest, key=lambda k: nearest[k][0])
            parents[added] = nearest.pop(added)[1]
        return parents

    def _linearise(self, parents: dict[int, int]) -> list[int]:
        """The tables' bits depth first, with first the subtrees that leave the fewest rows."""
        subtrees = [1 << k for k in range(len(self._tables))]
        children: list[list[int]] = [[] for _ in self._tables]
        for child, parent in reversed(parents.items()):
            subtrees[parent] |= subtrees[child]
            children[parent].append(child)
        order, pending = [], [0]
        while pending:
            order.append(bit := 1 << (table := pending.pop()))
            pending += sorted(children[table], key=lambda k: -self._rows(subtrees[k] | bit))
        return order

    @recursive
    def _plan(self, tree: _JoinTree) -> Plan:
        sides = [side.tables for side in tree.sides or ()]
        pairs: list[tuple[Term, Term]] = []
        conditions = [
            x for x, needs in self._conditions.items() if _first_met(needs, tree.tables, sides)
        ]
        for keys in self._classes:
            inside = [(key, needs) for key, needs in keys.items() if not needs & ~tree.tables]
            if len(inside) < 2:
                continue
            firsts = [next((k for k, needs in inside if not needs & ~x), None) for x in sides]
            known = [key for key in firsts if key is not None]
            if len(known) == 2:
                pairs.append((known[0], known[1]))
            # A key that could not be computed before must equal the others from here on.
            known = known[:1] + [k for k, needs in inside if _first_met(needs, tree.tables, sides)]
            conditions += [calls.compare("==", known[0], key) for key in known[1:]]
        if tree.sides is None:
            return add_filter(self._tables[_first(tree.tables)], conditions)
        left, right = map(self._plan, tree.sides)
        left_keys, right_keys = tuple(a for a, _ in pairs), tuple(b for _, b in pairs)
        condition = calls.all_of(conditions) if conditions else None
        join = nodes.Join(left, right, left_keys, right_keys, "inner", condition)
        self._estimator.note_rows(join, tree.rows)
        return join


def _cost(probe: _JoinTree, build: _JoinTree, rows: float, is_keyed: bool) -> float:
    tests = probe.rows if is_keyed else probe.rows * build.rows
    match = _MATCH_COST + _MISS_COST * min(build.rows / _UNCACHED_ROWS, 1)
    # If a large table is reduced less than was thought, building on it costs far more than probing.
    is_risky = build.sides and build.scanned > probe.scanned
    kept = _RISK * build.rows + _RISK_ROWS if is_risky else build.rows
    return kept * (BUILD_COST + build.width) + tests * PROBE_COST + rows * match


def _subset_pairs(count: int) -> Iterator[tuple[int, int]]:
    """Each way to cut each set of tables in two, with every set after its subsets."""
    for tables in range(3, 1 << count):
        part = rest = tables & (tables - 1)
        while part:
            yield tables ^ part, part
            part = (part - 1) & rest


def _run_pairs(order: list[int]) -> Iterator[tuple[int, int]]:
    """The same for the runs of a row of tables: short ones, and those from its start."""
    before = [0]
    for bit in order:
        before.append(before[-1] | bit)
    for stop in range(2, len(before)):
        nearest = max(stop - _LONGEST_RUN, 1)
        for start in (*range(stop - 2, nearest - 1, -1), 0):
            for cut in range(max(start + 1, nearest), stop):
                yield before[cut] ^ before[start], before[stop] ^ before[cut]


def _bits(tables: int) -> Iterator[int]:
    while tables:
        yield _first(tables)
        tables &= tables - 1


def _first(tables: int) -> int:
    return (tables & -tables).bit_length() - 1


def _first_met(needs: int, tables: int, sides: list[int]) -> bool:
    """Whether a term can be computed over these tables, but over neither of their sides."""
    return not needs & ~tables and all(needs & ~side for side in sides)
