"""The grammar of PIVOT, UNPIVOT, SAMPLE and COLUMNS."""

from __future__ import annotations

from typing import Any

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from tabular.query.parser.nested_grammar import NestedParser

PIVOTS = (TokenType.PIVOT, TokenType.UNPIVOT)
_TABLE_STARTS = (TokenType.L_PAREN, TokenType.STRING, TokenType.IDENTIFIER, TokenType.PARAMETER)


class RelationParser(NestedParser):
    """A `Pivot` has an `In` for each key; one without values takes them from the data.

    For UNPIVOT, `expressions` name the values, and the one `In` has the name and the columns.
    """

    def _parse_select_query(self, *arguments: Any, **settings: Any) -> exp.Expr | None:
        if not self._at_pivot_statement():
            return super()._parse_select_query(*arguments, **settings)
        first = self._curr
        self._advance()
        table = self._require(self._parse_table(joins=True), "a table")
        pivot = self._unpivot_on() if first.token_type == TokenType.UNPIVOT else self._pivot_on()
        source = exp.Subquery(this=table, pivots=[self.expression(pivot, first)])
        select = exp.Select(expressions=[exp.Star()], from_=exp.From(this=source))
        query = self._parse_query_modifiers(self.expression(select, first))
        is_whole = settings.get("parse_set_operation", True)
        return self._parse_set_operations(query) if is_whole else query

    def _parse_wrapped_select(self, table: bool = False) -> exp.Expr | None:
        if self._at_pivot_statement():
            return self._parse_select()
        return super()._parse_wrapped_select(table)

    def _at_pivot_statement(self) -> bool:
        """A column may be named `pivot` too."""
        following = self._next.token_type
        return self._curr.token_type in PIVOTS and (
            following in _TABLE_STARTS or following in self.TABLE_ALIAS_TOKENS
        )

    def _pivot_on(self) -> exp.Pivot:
        keys = self._parse_csv(self._pivot_key) if self._match(TokenType.ON) else []
        values = self._parse_csv(self._parse_expression) if self._match(TokenType.USING) else []
        return exp.Pivot(expressions=values, fields=keys, group=self._pivot_groups())

    def _pivot_key(self) -> exp.In | None:
        if (key := self._parse_bitwise()) is None:
            return None
        if not self._match(TokenType.IN):
            return exp.In(this=key)
        self._match_l_paren()
        query = self._parse_select()
        values = [] if query else self._require(self._parse_csv(self._parse_expression), "a value")
        self._match_r_paren()
        return exp.In(this=key, expressions=values, query=query)

    def _pivot_groups(self) -> exp.Group | None:
        if not self._match(TokenType.GROUP_BY):
            return None
        return exp.Group(expressions=self._parse_csv(self._parse_column))

    def _unpivot_on(self) -> exp.Pivot:
        keeps_nulls = self._includes_nulls()
        self._require(self._match(TokenType.ON), "ON")
        columns = self._parse_csv(self._parse_expression)
        name: exp.Expr = exp.to_identifier("name")
        values: list[exp.Expr] = [exp.to_identifier("value")]
        if self._match(TokenType.INTO):
            self._require(self._match_text_seq("NAME"), "NAME")
            name = self._name()
            self._require(self._match_texts(("VALUE", "VALUES")), "VALUE")
            values = self._parse_wrapped_csv(self._name, optional=True)
        fields = [exp.In(this=name, expressions=columns)]
        return exp.Pivot(expressions=values, fields=fields, unpivot=True, include_nulls=keeps_nulls)

    def _includes_nulls(self) -> bool:
        return not self._match_text_seq("EXCLUDE", "NULLS") and bool(
            self._match_text_seq("INCLUDE", "NULLS")
        )

    def _name(self) -> exp.Expr:
        return self._require(self._parse_string_as_identifier() or self._parse_id_var(), "a name")

    def _parse_pivot(self) -> exp.Pivot | None:
        """The standard's form, which follows a table."""
        first = self._curr
        if not self._match_set(PIVOTS):
            return None
        is_unpivot = first.token_type == TokenType.UNPIVOT
        keeps_nulls = is_unpivot and self._includes_nulls()
        self._match_l_paren()
        if is_unpivot:
            values = self._parse_wrapped_csv(self._name, optional=True)
        else:
            values = self._require(self._parse_csv(self._parse_expression), "an aggregate")
        self._require(self._match(TokenType.FOR), "FOR")
        keys = [self._require(self._pivot_key())]
        while not is_unpivot and self._curr.token_type not in (
            TokenType.R_PAREN,
            TokenType.GROUP_BY,
        ):
            keys.append(self._require(self._pivot_key(), ")"))
        self._require(all(x.expressions or x.args.get("query") for x in keys), "IN")
        group = None if is_unpivot else self._pivot_groups()
        self._match_r_paren()
        pivot = exp.Pivot(expressions=values, fields=keys, group=group, unpivot=is_unpivot)
        pivot.set("include_nulls", keeps_nulls)
        pivot.set("alias", None if self._curr.token_type in PIVOTS else self._parse_table_alias())
        return self.expression(pivot, first)

    def _parse_table_sample(self, as_modifier: bool = False) -> exp.TableSample | None:
        """`method (size) [REPEATABLE (seed)]` or `size [(method[, seed])]`."""
        first, method, seed = self._curr, None, None
        if first.token_type != TokenType.TABLE_SAMPLE or as_modifier != (" " in first.text):
            return None
        self._advance()
        if self._curr.token_type == TokenType.VAR:
            method = self._parse_var(upper=True)
        is_wrapped = self._match(TokenType.L_PAREN)
        amount = self._require(self._parse_number(), "the size of the sample")
        is_share = self._match_set((TokenType.MOD, TokenType.PERCENT))
        if not is_share:
            self._match_texts(("ROW", "ROWS"))
        if is_wrapped:
            self._match_r_paren()
        if not method and self._match(TokenType.L_PAREN):
            method = self._require(self._parse_var(upper=True), "a method")
            seed = self._match(TokenType.COMMA) and self._require(self._parse_number(), "a seed")
            self._match_r_paren()
        if not seed and self._match_text_seq("REPEATABLE"):
            seed = self._require(self._parse_wrapped(self._parse_number), "a seed")
        size = {"percent" if is_share else "size": amount}
        return self.expression(exp.TableSample(method=method, seed=seed, **size), first)

    def _parse_derived_table_values(self, *arguments: Any, **settings: Any) -> exp.Values | None:
        if values := super()._parse_derived_table_values(*arguments, **settings):
            values.set("sample", self._parse_table_sample())
        return values

    def _columns(self) -> exp.Expr:
        return exp.Columns(this=self._arrow_lambda() or self._require(self._parse_lambda()))

    def _parse_star_ops(self) -> exp.Expr | None:
        star = self._prev
        if self._match_text_seq("COLUMNS", "(", advance=False):
            unpack = exp.Anonymous(this="unpack", expressions=[self._parse_function()])
            return self.expression(unpack, star)
        if self._curr.token_type == TokenType.ILIKE:  # an operator, as LIKE is
            return self.expression(exp.Star(), star)
        return super()._parse_star_ops()
