"""The names of result columns that have no alias: DuckDB's, or else the text as it was written."""

from __future__ import annotations

from sqlglot import exp

from tabular.devices.stack import recursive

_INFIX: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.And: "AND",
    exp.Or: "OR",
    exp.DPipe: "||",
    exp.Is: "IS",
}


class _NoRule(Exception):
    pass


def result_name(node: exp.Expr) -> str:
    try:
        return _printed(node)
    except _NoRule:
        return " ".join(node.meta.get("text", node.key).split())


@recursive
def _printed(node: exp.Expr) -> str:
    match node:
        case exp.Column():
            return ".".join(part.name for part in node.parts)
        case exp.Literal():
            return "'" + node.name.replace("'", "''") + "'" if node.is_string else node.name
        case exp.Null():
            return "NULL"
        case exp.Boolean():
            return "true" if node.this else "false"
        case exp.Paren():
            return _printed(node.this)
        case exp.Neg():
            return f"-{node.this.name}" if node.this.is_number else f"(-({_printed(node.this)}))"
        case exp.Anonymous(name="+"):
            return f"(+({_listed(node)}))"
        case exp.Distinct():
            return f"DISTINCT {_listed(node)}"
        case exp.Filter():
            return f"{_printed(node.this)} FILTER (WHERE {_printed(node.expression.this)})"
        case exp.Anonymous() if (name := node.name.lower()) != "interval":
            if name == "count" and all(argument.is_star for argument in node.expressions):
                return "count_star()"
            return f"{'COALESCE' if name == 'coalesce' else name}({_listed(node)})"
    if type(node) not in _INFIX:
        raise _NoRule
    return f"({_printed(node.this)} {_INFIX[type(node)]} {_printed(node.expression)})"


def _listed(node: exp.Expr) -> str:
    return ", ".join(map(_printed, node.expressions))
