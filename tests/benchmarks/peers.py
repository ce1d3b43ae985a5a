"""Polars and DuckDB in each of their forms, so that a case is compared with the best."""

import polars as pl

from tests.benchmarks.data import connect


class Peers:
    """The same tables in both engines, once with plain text and once with categories."""

    def __init__(self, tables, categorical=()):
        self._polars = {"polars": tables}
        if categorical:
            kinds = {name: pl.Enum(_categories(tables, name)) for name in categorical}
            self._polars["polars enum"] = {
                name: table.cast({key: kinds[key] for key in table.columns if key in kinds})
                for name, table in tables.items()
            }
        self._duckdb = {}
        for form, frames in self._polars.items():
            connection = self._duckdb[form.replace("polars", "duckdb")] = connect()
            if frames is not tables:
                for name, kind in kinds.items():
                    connection.register("categories", kind.categories.to_frame().to_arrow())
                    connection.execute(f"create type {name}_enum as enum (from categories)")
            for name, table in tables.items():
                connection.register("loading", table.to_arrow())
                encoded = frames is not tables
                columns = (
                    f"{c}::{c}_enum as {c}" if encoded and c in kinds else c for c in table.columns
                )
                connection.execute(
                    f"create table {name} as select {', '.join(columns)} from loading"
                )

    def calls(self, query, sql, categories_matter=True):
        """`query(**lazy frames)` is the Polars form of `sql`."""
        calls = {form: _polars_call(query, frames) for form, frames in self._polars.items()}
        calls |= {form: _duckdb_call(sql, connection) for form, connection in self._duckdb.items()}
        return {form: call for form, call in calls.items() if categories_matter or " " not in form}


def polars_calls(query):
    """Runs the lazy frame that `query()` builds, on each of Polars' engines."""
    return {
        f"polars {engine}": lambda engine=engine: query().collect(engine=engine)
        for engine in ("streaming", "in-memory")
    }


def duckdb_calls(sql, connection):
    """Materialises `sql` as a table of DuckDB's own, and as Arrow."""
    return {
        "duckdb table": _duckdb_call(sql, connection),
        "duckdb arrow": lambda: connection.sql(sql).to_arrow_table(),
    }


class DuckTable:
    """A result that DuckDB holds in its own form. It is fetched only to be checked."""

    def __init__(self, connection):
        self._connection = connection

    def __len__(self):
        return self._connection.sql("select count(*) from answer").fetchall()[0][0]

    def __arrow_c_stream__(self, requested_schema=None):
        return (
            self._connection.sql("from answer")
            .to_arrow_table()
            .__arrow_c_stream__(requested_schema)
        )


def _categories(tables, name):
    columns = [table[name] for table in tables.values() if name in table.columns]
    return pl.concat(columns).drop_nulls().unique().sort()


def _polars_call(query, frames):
    return lambda: query(**{name: frame.lazy() for name, frame in frames.items()}).collect()


def _duckdb_call(sql, connection):
    def call():
        connection.execute(f"create or replace temp table answer as {sql}")
        return DuckTable(connection)

    return call
