"""Cost-based join ordering, with the smaller input of each join as its build side.

Few tables are searched by dynamic programming, and more are paired greedily.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from typing import TypeGuard

from tabular.devices.stack import recursive
from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator, Domain, joint_values
from tabular.plan.optimiser.rewrite import add_filter, project_columns, terms_of
from tabular.plan.terms import Term

_MOST_TABLES_SEARCHED = 8
_MOST_TABLES_PAIRED = 100
# The costs of a build row and of an output row, in probes.
_BUILD_COST = 4
_OUTPUT_COST = 3


def order_joins(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    done: dict[Plan, Plan] = {}

    @recursive
    def visit(node: Plan) -> Plan:
        if node not in done:
            if _is_movable(node):
                tables = [visit(table) for table in _tables(node)]
                best = _QueryGraph(node, tables, estimator).best()
                done[node] = project_columns(best, node.schema)
            else:
                done[node] = node.map_inputs(visit)
        return done[node]

    return visit(plan)


def _is_movable(node: Plan) -> TypeGuard[nodes.Join]:
    if not isinstance(node, nodes.Join) or node.keeps_order or node.nulls_equal:
        return False
    return all(term.reads_columns and not calls.can_fail(term) for term in terms_of(node))


@recursive
def _tables(node: Plan) -> list[Plan]:
    return [x for side in node.inputs for x in _tables(side)] if _is_movable(node) else [node]


@recursive
def _joins(node: Plan) -> list[nodes.Join]:
    return [node, *_joins(node.left), *_joins(node.right)] if _is_movable(node) else []


@dataclass(eq=False)
class _JoinTree:
    """A way to join the tables whose numbers are the bits of `tables`."""

    tables: int
    rows: float
    cost: float = 0
    sides: tuple[_JoinTree, _JoinTree] | None = None


class _QueryGraph:
    """Tables, the sets of their keys that are all equal, and other conditions over several."""

    def __init__(
        self, root: nodes.Join, tables: list[Plan], estimator: CardinalityEstimator
    ) -> None:
        self._tables, self._estimator = tables, estimator
        self._owners = {name: 1 << k for k, table in enumerate(tables) for name in table.schema}
        self._conditions: list[Term] = []
        classes: list[dict[Term, int]] = []
        for join in _joins(root):
            self._conditions += calls.parts_of(join.condition) if join.condition else []
            for pair in zip(join.left_keys, join.right_keys, strict=True):
                merged = {key: self._needs(key) for key in pair}
                for other in [keys for keys in classes if keys.keys() & merged.keys()]:
                    classes.remove(other)
                    merged = other | merged
                classes.append(merged)
        self._classes = [(keys, self._domains(keys)) for keys in classes]

    def _needs(self, term: Term) -> int:
        return sum({self._owners[name] for name in term.columns})

    def _domains(self, keys: dict[Term, int]) -> dict[int, Domain]:
        """By the tables that a key reads, the values it takes: no more than any equal key does."""
        own = {
            needs: self._estimator.domain(
                self._tables[needs.bit_length() - 1],
                key if needs.bit_count() == 1 else calls.is_null(key),
            )
            for key, needs in keys.items()
        }
        values = min(domain.values for domain in own.values())
        return {needs: Domain(values, domain.rows) for needs, domain in own.items()}

    def best(self) -> Plan:
        trees = [_JoinTree(1 << k, self._estimator.rows(x)) for k, x in enumerate(self._tables)]
        if len(trees) <= _MOST_TABLES_SEARCHED:
            trees = self._search(trees)
        elif len(trees) > _MOST_TABLES_PAIRED:
            trees = [self._left_deep(trees)]
        joined = cache(self._combine)  # most pairs are the same from one round to the next
        while len(trees) > 1:
            pairs = list(combinations(trees, 2))
            keyed = [tree for a, b in pairs if (tree := joined(a, b, keyed_only=True))]
            options = keyed or [tree for a, b in pairs if (tree := joined(a, b, False))]
            chosen = min(options, key=lambda tree: tree.rows)
            trees = [chosen, *(tree for tree in trees if not tree.tables & chosen.tables)]
        return self._plan(trees[0])

    def _left_deep(self, singles: list[_JoinTree]) -> _JoinTree:
        """The tables as they were written, except that each waits until a key connects it."""
        tree, *rest = singles
        while rest:
            for keyed_only, other in product((True, False), rest):
                if joined := self._combine(tree, other, keyed_only):
                    tree = joined
                    rest.remove(other)
                    break
        return tree

    def _search(self, singles: list[_JoinTree]) -> list[_JoinTree]:
        """The cheapest tree for each group of tables that keys connect."""
        by_size = [[], singles]
        for size in range(2, len(singles) + 1):
            best: dict[int, _JoinTree] = {}
            for part in range(1, size // 2 + 1):
                for a in by_size[part]:
                    for b in by_size[size - part]:
                        tree = None if a.tables & b.tables else self._combine(a, b, keyed_only=True)
                        if tree and tree.cost <= best.get(tree.tables, tree).cost:
                            best[tree.tables] = tree
            by_size.append(list(best.values()))
        groups: list[_JoinTree] = []
        for tree in (tree for trees in reversed(by_size) for tree in trees):
            if not any(tree.tables & group.tables for group in groups):
                groups.append(tree)
        return groups

    def _combine(self, a: _JoinTree, b: _JoinTree, keyed_only: bool) -> _JoinTree | None:
        links: list[tuple[Domain, Domain]] = []
        for _, domains in self._classes:
            ours = [domain for needs, domain in domains.items() if not needs & ~a.tables]
            theirs = ours and [domain for needs, domain in domains.items() if not needs & ~b.tables]
            if theirs:
                links.append((min(ours), min(theirs)))
        if keyed_only and not links:
            return None
        # Keys that are together unique in one table take no more values than it has rows.
        bounds = [
            side[0].rows for side in zip(*links, strict=True) if len({x.rows for x in side}) == 1
        ]
        rows = max(
            a.rows * b.rows / joint_values([x for x, _ in links], min(bounds, default=1e30)), 1
        )
        large, small = (a, b) if a.rows >= b.rows else (b, a)
        cost = a.cost + b.cost + large.rows + _BUILD_COST * small.rows + _OUTPUT_COST * rows
        return _JoinTree(a.tables | b.tables, rows, cost, (large, small))

    @recursive
    def _plan(self, tree: _JoinTree) -> Plan:
        sides = [side.tables for side in tree.sides or ()]
        pairs: list[tuple[Term, Term]] = []
        conditions = [x for x in self._conditions if _first_met(self._needs(x), tree.tables, sides)]
        for keys, _ in self._classes:
            firsts = [
                next((k for k, needs in keys.items() if not needs & ~side), None) for side in sides
            ]
            known = [key for key in firsts if key is not None]
            if len(known) == 2:
                pairs.append((known[0], known[1]))
            # A key that could not be computed before must equal the others from here on.
            known = known[:1] + [
                k for k, needs in keys.items() if _first_met(needs, tree.tables, sides)
            ]
            conditions += [calls.compare("==", known[0], key) for key in known[1:]]
        if tree.sides is None:
            return add_filter(self._tables[tree.tables.bit_length() - 1], conditions)
        left, right = map(self._plan, tree.sides)
        join = nodes.Join(left, right, tuple(a for a, _ in pairs), tuple(b for _, b in pairs))
        return join.replace(condition=calls.all_of(conditions)) if conditions else join


def _first_met(needs: int, tables: int, sides: list[int]) -> bool:
    """Whether a term can be computed over these tables, but over neither of their sides."""
    return not needs & ~tables and all(needs & ~side for side in sides)
