"""The grammar of SQL types in our dialect. A parsed type is in the `meta` of its node."""

from __future__ import annotations

from typing import Any, TypeVar

from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from tabular.column import types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.query.binder.sql_types import TYPES, named_type
from tabular.query.errors import QueryError
from tabular.query.parser.base_parser import DuckDBParser

T = TypeVar("T")

_LONGEST_TYPE_NAME = 4


class TypeParser(DuckDBParser):
    def raise_error(self, message: str, token: Token | None = None) -> None:
        place = token or self._curr
        raise ParseError.new(message, description=message, col=place.start if place else None)

    def _require(self, found: T | None, what: str = "an expression") -> T:
        if not found:
            self.raise_error(f"Expected {what}")
        assert found is not None
        return found

    def _parse_types(self, *arguments: Any, **settings: Any) -> exp.Expr | None:
        first = self._curr
        if not first or first.token_type in (TokenType.R_PAREN, TokenType.COMMA):
            return None
        try:
            kind = self._type()
        except SchemaError as error:
            raise QueryError(str(error), first.start) from None
        return self._type_node(kind, self.sql[first.start : self._prev.end + 1])

    def _type_node(self, kind: DataType, spelling: str) -> exp.Expr:
        node = exp.DataType(this=exp.DType.USERDEFINED)
        node.meta.update(type=kind, text=spelling)
        return node

    def _type_name(self) -> str:
        ahead = self._tokens[self._index : self._index + _LONGEST_TYPE_NAME]
        words = [token.text.lower() for token in self._require(ahead, "a type")]
        count = next((n for n in range(len(words), 1, -1) if " ".join(words[:n]) in TYPES), 1)
        self._advance(count)
        return " ".join(words[:count])

    @recursive
    def _type(self) -> DataType:
        kind: DataType
        name = self._type_name()
        if name in ("struct", "row"):
            fields = self._parse_wrapped_csv(lambda: (self._field_name(), self._type()))
            if len(dict(fields)) < len(fields):
                raise SchemaError("two fields of this struct have the same name")
            kind = types.Struct(fields)
        elif name == "map":
            parts = self._parse_wrapped_csv(self._type)
            self._require(len(parts) == 2, "a key type and a value type")
            kind = types.Map(*parts)
        else:
            has_sizes = self._curr.token_type == TokenType.L_PAREN
            kind = named_type(name, self._parse_wrapped_csv(self._size) if has_sizes else ())
        if self._match_text_seq("ARRAY") and self._curr.token_type != TokenType.L_BRACKET:
            return types.List(kind)
        while self._match(TokenType.L_BRACKET):
            kind = self._collection_of(kind)
        return kind

    def _collection_of(self, item: DataType) -> DataType:
        if self._match(TokenType.R_BRACKET):
            return types.List(item)
        shape = [self._size()]
        while self._match(TokenType.COMMA):
            shape.append(self._size())
        self._require(self._match(TokenType.R_BRACKET), "]")
        if isinstance(item, types.TensorType):
            return types.TensorType(item.dtype, (*shape, *item.shape))
        if not isinstance(item, DType):
            raise SchemaError(f"a tensor cannot hold {item}; write [] for a list")
        return types.TensorType(item, shape)

    def _field_name(self) -> str:
        return self._require(self._parse_id_var(), "a field name").name

    def _size(self) -> int:
        self._require(self._curr.text.isdecimal() and len(self._curr.text) < 19, "a whole number")
        self._advance()
        return int(self._prev.text)
