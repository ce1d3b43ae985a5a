"""The allowlist of sqlglot's grammar. Any other syntax is refused, so none is ignored."""

from __future__ import annotations

import re

from sqlglot import exp

from tabular.query.errors import unsupported

#: The clauses that any kind of query may have around it.
CLAUSES_AROUND = ("with_", "order", "limit", "offset")
_AROUND = " ".join(CLAUSES_AROUND)
_BINARY = (
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Pow, exp.DPipe),
    *(exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseLeftShift, exp.BitwiseRightShift),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.And, exp.Or, exp.Escape, exp.RegexpLike, exp.RegexpFullMatch, exp.Glob, exp.StartsWith),
    *(exp.Dot, exp.Kwarg, exp.PropertyEQ, exp.Filter, exp.WithinGroup),
    *(exp.JSONExtract, exp.JSONExtractScalar, exp.Distance, exp.CosineDistance),
    *(exp.ArrayOverlaps, exp.ArrayContainsAll, exp.ArrayContainedBy),
)
_UNARY = (
    *(exp.Neg, exp.Not, exp.BitwiseNot, exp.Paren, exp.Boolean, exp.Null, exp.Var, exp.DataType),
    *(exp.HexString, exp.RawString, exp.Placeholder, exp.PositionalColumn),
    *(exp.Any, exp.All, exp.Exists, exp.IgnoreNulls, exp.RespectNulls),
    *(exp.From, exp.Where, exp.Having, exp.Qualify, exp.Show, exp.Columns),
)
_LISTS = (exp.Tuple, exp.Array, exp.Struct, exp.Rollup, exp.Cube, exp.GroupingSets)
_SPELT: dict[type[exp.Expr], str] = {
    **dict.fromkeys(_BINARY, "this expression"),
    **dict.fromkeys(_UNARY, "this"),
    **dict.fromkeys(_LISTS, "expressions"),
    **dict.fromkeys(
        (exp.Union, exp.Intersect, exp.Except), f"this expression distinct by_name {_AROUND}"
    ),
    **dict.fromkeys((exp.Like, exp.ILike, exp.Is), "this expression negate"),
    **dict.fromkeys((exp.Cast, exp.TryCast), "this to"),
    exp.Select: "expressions distinct from_ joins where group having qualify windows sample "
    + _AROUND,
    exp.Subquery: f"this alias joins pivots sample {_AROUND}",
    exp.Values: f"expressions alias joins pivots sample {_AROUND}",
    exp.With: "expressions recursive",
    exp.CTE: "this alias materialized",
    exp.Table: "this db catalog alias joins ordinality pivots sample",
    exp.TableAlias: "this columns",
    exp.Lateral: "this alias ordinality",
    exp.Join: "this on using side kind method pivots",
    exp.Pivot: "expressions fields group unpivot include_nulls alias",
    exp.TableSample: "method size percent seed",
    exp.Group: "expressions all",
    exp.Distinct: "expressions on",
    exp.Order: "this expressions",
    exp.Ordered: "this desc nulls_first",
    exp.Limit: "expression limit_options",
    exp.Offset: "expression",
    exp.Fetch: "direction count limit_options",
    exp.LimitOptions: "rows percent",
    exp.Window: "this partition_by order spec alias over",
    exp.WindowSpec: "kind start start_side end end_side exclude",
    exp.Star: "except_ replace rename",
    exp.Alias: "this alias",
    exp.Column: "this table db catalog",
    exp.Identifier: "this quoted",
    exp.Literal: "this is_string",
    exp.Anonymous: "this expressions",
    exp.Lambda: "this expressions",
    exp.Comprehension: "this expression position iterator condition",
    exp.Case: "this ifs default",
    exp.If: "this true",
    exp.In: "this expressions query field",
    exp.Between: "this low high symmetric",
    exp.Bracket: "this expressions",
    exp.Slice: "this expression step",
    exp.AtTimeZone: "this zone",
    exp.DPipe: "this expression safe",
    exp.Describe: "this style",
    exp.Copy: "this files params",
}
_ALLOWED = {kind: frozenset(names.split()) for kind, names in _SPELT.items()}
#: What a user would call the nodes and arguments whose names in sqlglot say too little.
_NAMES = {
    "sample": "SAMPLE",
    "key_expressions": "USING KEY",
    "pivots": "PIVOT or UNPIVOT",
    "locks": "FOR UPDATE",
    "laterals": "LATERAL without a comma or JOIN",
    "Lambda": "a lambda",
    "Comprehension": "a list comprehension",
    "ColumnDef": "a type in a list of column names",
    "Concat": "text beside text, without ||,",
}


def check_allowed(tree: exp.Expr) -> None:
    pending = [tree]
    while pending:
        node = pending.pop()
        allowed = _ALLOWED.get(type(node))
        if allowed is None:
            raise unsupported(name_of(node), node)
        for name, value in node.args.items():
            if not value or (type(value) in (str, bool) and name in allowed):
                continue
            if type(value) in _ALLOWED:  # one node, which is quicker to see than by `isinstance`
                parts = [value]
            else:
                items = value if type(value) is list else [value]
                parts = [x for x in items if isinstance(x, exp.Expr)]
            if name not in allowed:
                raise unsupported(_spelt(name), parts[0] if parts else node)
            pending += parts


def name_of(node: exp.Expr) -> str:
    """What to call this kind of node in a message."""
    return _spelt(type(node).__name__)


def _spelt(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).strip()
    return _NAMES.get(name, words.upper())
