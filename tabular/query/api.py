"""`sql`, and what a shell needs around it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlglot import exp

from tabular.cluster import ClusterChoice
from tabular.errors import LimitError, SchemaError
from tabular.formats.limits import Limits
from tabular.frame.lazy import LazyFrame
from tabular.query.binder import scalar_calls
from tabular.query.binder.scope import OuterContext, Parameters, Statement
from tabular.query.errors import QueryError
from tabular.query.parser.parse import parse, statements_of
from tabular.query.planner.statements import plan_query, plan_statement
from tabular.query.planner.table_refs import TABLE_FUNCTIONS

_KEYWORDS = """
    ALL, ANALYZE, AND, ANTI, ANY, AS, ASC, ASOF, BETWEEN, BY NAME, CASE, CAST, COPY, CROSS, CUBE,
    CURRENT ROW, DESC, DESCRIBE, DISTINCT, ELSE, END, ESCAPE, EXCEPT, EXCLUDE, EXISTS, EXPLAIN,
    EXTRACT, FALSE, FILTER, FOLLOWING, FROM, FULL, GROUP BY, GROUPING SETS, GROUPS, HAVING,
    IGNORE NULLS, ILIKE, IN, INNER, INTERSECT, INTERVAL, IS, JOIN, LATERAL, LEFT, LIKE, LIMIT,
    NATURAL, NOT, NULL, NULLS FIRST, NULLS LAST, OFFSET, ON, OR, ORDER BY, OUTER, OVER,
    PARTITION BY, PRECEDING, QUALIFY, RANGE, RENAME, REPLACE, RIGHT, ROLLUP, ROWS, SELECT, SEMI,
    SHOW TABLES, THEN, TO, TRUE, TRY_CAST, UNBOUNDED, UNION, USING, VALUES, WHEN, WHERE,
    WINDOW, WITH, COLUMNS, PERCENT, PIVOT, POSITIONAL, RECURSIVE, SAMPLE, TABLESAMPLE, UNPIVOT
"""


def sql(
    query: str,
    tables: Mapping[str, Any] | None = None,
    *,
    params: Sequence[Any] | Mapping[str, Any] | None = None,
    cluster: ClusterChoice = None,
    limits: Limits | None = None,
) -> LazyFrame:
    """The result of one SQL statement, as a query that runs at `collect` or `write`.

    `tables` gives frames their names, and a path or a glob in single quotes is a table too.
    `params` is a list of values for `?` and `$1`, or a dict for `$name`; they are never read as
    SQL. The dialect is DuckDB's. COPY and EXPLAIN ANALYZE run at once. With a `cluster`, as in
    `LazyFrame.collect`, its workers find the types of the files, and the query runs there too.
    `limits` bound its files, its recursive CTEs and its pivots. A PIVOT without a list of values
    reads its table at once, to find its columns.

    >>> import tabular as tb
    >>> runs = tb.Frame({"tag": ["a", "b", "a"], "loss": [0.5, 4.0, 0.25]})
    >>> query = "select tag, sum(loss) from runs where loss < ? group by tag"
    >>> tb.sql(query, {"runs": runs}, params=[1]).collect().to_dict()
    {'tag': ['a'], 'sum(loss)': [0.75]}
    """
    if not isinstance(query, str):
        raise SchemaError(f"a query must be text, not a {type(query).__name__}")
    tables = {} if tables is None else tables
    if not isinstance(tables, Mapping) or not all(isinstance(name, str) for name in tables):
        raise SchemaError("tables must be a mapping from names to frames, such as {'runs': frame}")
    if not isinstance(limits := limits or Limits(), Limits):
        raise SchemaError("limits= takes a tb.Limits(...)")
    parameters = Parameters(params)
    try:
        tree = parse(query)
        if params:
            parameters.check_all_used({node.name for node in tree.find_all(exp.Placeholder)})
        statement = Statement(query, tables, parameters, plan_query, cluster=cluster, limits=limits)
        return plan_statement(tree, OuterContext(statement))
    except QueryError as error:
        raise error.shown_in(query) from None
    except RecursionError:
        raise LimitError("this query is nested too deeply") from None


def split_statements(script: str) -> list[str]:
    """The statements between a script's semicolons.

    >>> split_statements("select ';'; -- a comment;\\n from t")
    ["select ';'", 'from t']
    """
    try:
        return [script[words[0].start : words[-1].end + 1] for words in statements_of(script)]
    except QueryError as error:
        raise error.shown_in(script) from None


def function_names() -> list[str]:
    """The name of every function, in order, for completion."""
    return sorted({*scalar_calls.function_names(), *TABLE_FUNCTIONS})


def keywords() -> list[str]:
    """The words of the language, in order, for completion."""
    return sorted(word.strip() for word in _KEYWORDS.split(","))
