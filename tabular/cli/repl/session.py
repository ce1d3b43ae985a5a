"""The state of the REPL: one namespace, for SQL and Python alike, and its settings."""

from __future__ import annotations

import ast
from typing import Any

import tabular
from tabular.cli.terminal import (
    TEXT_LAYOUTS,
    chosen_layout,
    counted,
    say,
    show,
    show_plot,
    show_rows,
    standard_output,
)
from tabular.errors import SchemaError, suggestion
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.frame.plotting.plot import Plot
from tabular.frame.read_scan import from_arrow
from tabular.frame.series import Series
from tabular.frame.size_limit import TooLargeError, limit_size
from tabular.plan.expr.constructors import col
from tabular.query.api import sql
from tabular.thresholds import thresholds

_TERMINAL_ROWS = 20


class Session:
    def __init__(self, layout: str | None = None, debug: bool = False) -> None:
        self.variables: dict[str, Any] = {"__name__": "__main__", "tb": tabular, "col": col}
        #: For each table that was opened: its source, its key, and the query that scans it.
        self.origins: dict[str, tuple[str, str | None, LazyFrame]] = {}
        self.last_query: LazyFrame | None = None
        self.last_plot: Plot | None = None
        self.layout = chosen_layout(layout)
        self.max_rows = _TERMINAL_ROWS
        #: None leaves a query where its frames are.
        self.device: str | None = None
        self.is_timing = False
        self.debug = debug
        self.has_failed = False

    @property
    def tables(self) -> dict[str, Any]:
        """The variables that SQL can query, `_` included."""
        return {name: value for name, value in self.variables.items() if is_table(value)}

    def table(self, name: str) -> LazyFrame:
        tables = self.tables
        alike = [known for known in tables if known.lower() == name.lower()]
        if name in tables or len(alike) == 1:
            return as_query(tables[name if name in tables else alike[0]])
        if name == "_":
            raise SchemaError("there is no last result that is a table; name one")
        if name in self.variables:
            return as_query(self.variables[name])
        raise SchemaError(f"no table {name!r}{suggestion(name, tables.keys() - {'_'})}")

    def query(self, statement: str) -> LazyFrame:
        return sql(statement, self.tables)

    def collect(self, query: LazyFrame) -> Frame:
        return query.collect(device=self.device)

    def evaluate(self, code: str) -> Any:
        """Run Python, and give the value of its last statement if that is an expression."""
        module = ast.parse(code.strip(), "<input>")
        last = module.body[-1] if module.body else None
        if not isinstance(last, ast.Expr):
            return exec(compile(module, "<input>", "exec", dont_inherit=True), self.variables)
        module.body.pop()
        exec(compile(module, "<input>", "exec", dont_inherit=True), self.variables)
        expression = compile(ast.Expression(last.value), "<input>", "eval", dont_inherit=True)
        return eval(expression, self.variables)

    def present(self, value: Any) -> None:
        """Print a result, running it if it is a query, and keep it as `_`."""
        if isinstance(value, LazyFrame):
            self.last_query = value
            try:
                value = self._collect_unless_large(value)
            except TooLargeError as stop:
                self._show_start(value, stop.args[0])
                self.variables["_"] = value
                return
        if value is None:
            return
        if isinstance(value, Plot):  # `_` stays the table, to be drawn another way
            self.last_plot = value
            return show_plot(value)
        if isinstance(value, Frame | Series):
            self._show_rows(value if isinstance(value, Frame) else Frame({value.name: value}))
        else:
            show(repr(value))
        self.variables["_"] = value

    def _collect_unless_large(self, query: LazyFrame) -> Frame:
        if self.device in (None, "cpu"):
            query = limit_size(query, thresholds.repl_result_bytes)
        return self.collect(query)

    def _show_start(self, query: LazyFrame, rows: int) -> None:
        if self.layout not in TEXT_LAYOUTS:
            return query.write(standard_output(), format=self.layout)
        show_rows(query.head(self.max_rows).collect()._batch, self.layout)
        say(f"That is the start of {counted(rows, 'row')} or more. `_` is the whole query.")

    def _show_rows(self, frame: Frame) -> None:
        if self.layout in TEXT_LAYOUTS:
            most = None if self.layout == "markdown" else self.max_rows
            show_rows(frame._batch, self.layout, most)
        else:
            frame.write(standard_output(), format=self.layout)


def is_table(value: Any) -> bool:
    is_arrow = hasattr(type(value), "__arrow_c_stream__") and hasattr(type(value), "columns")
    return is_arrow or isinstance(value, Frame | LazyFrame)


def as_query(value: Any) -> LazyFrame:
    if isinstance(value, Frame | LazyFrame):
        return value.lazy()
    if isinstance(value, Series):
        return Frame({value.name: value}).lazy()
    if is_table(value):
        return from_arrow(value).lazy()
    raise SchemaError(f"expected a table, but this is of type {type(value).__name__}")
