"""A regex compiler: the common part of RE2's syntax, as a program for `regex_matcher`.

It is given only patterns that RE2 accepts. It declines those with Unicode classes, multi-line
anchors or a repeat of what may be empty. A set of bytes is an integer with a bit for each.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, reduce
from itertools import groupby
from operator import or_
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tabular.jit import Array


class Op(IntEnum):
    """An instruction is one of these, and the operands that are listed."""

    #: Up to eight bytes as a word, and their number.
    LITERAL = 0
    #: A greedy repeat of a class: the class, the least and the most characters, and the class of
    #: what can follow a shorter run, or -1 if nothing can.
    RUN = 1
    #: The instruction to go to, and that to try if it fails, or -1.
    BRANCH = 2
    #: The slot that takes the position.
    SAVE = 3
    START = 4
    END = 5
    WORD_BOUNDARY = 6
    MATCH = 7


INSTRUCTION_WORDS = 5
#: A class is a flag for each byte, the number of its ranges, and the start and the width of each.
CLASS_BYTES = 512
UNBOUNDED = 1 << 40
#: Every program has these classes: the bytes that start no match, those of words, and those with
#: which a string that has a match can end.
NO_START, WORD_CLASS, LAST_BYTES = 0, CLASS_BYTES, 2 * CLASS_BYTES


class Regex(NamedTuple):
    """A program. Slots `2 * n` and `2 * n + 1` get the span of group `n`, or stay -1."""

    code: Array
    classes: Array
    #: Some bytes that every match has, in any case if it `ignores_case`, and whether they lead.
    clue: Array
    clue_leads: bool
    is_anchored: bool
    #: The place of a run that starts every match: if one fails, none starts within that run.
    leading_run: int
    ignores_case: bool


@lru_cache(maxsize=256)
def compile_regex(pattern: str, groups: frozenset[int] = frozenset()) -> Regex | None:
    """A program that captures these groups, or None if the pattern needs RE2."""
    try:
        parser = _Parser(pattern)
        return _Compiler(groups).compile(parser.alternatives("", 0), parser.ignores_case)
    except _Declined:
        return None


class _Declined(Exception):
    pass


@dataclass
class _Group:
    alternatives: list[list[_Node]]
    number: int | None = None


@dataclass
class _Repeat:
    body: _Node
    least: int
    most: int
    is_lazy: bool


# A literal, an assertion or a class of characters, or else made of those.
_Node: TypeAlias = bytes | Op | int | _Group | _Repeat


def _between(low: int, high: int) -> int:
    return (2 << high) - (1 << low)


def _set_of(members: bytes) -> int:
    return sum(1 << byte for byte in set(members))


_ALL, _UPPER, _DIGITS = _between(0, 255), _between(65, 90), _between(48, 57)
_FIRST_BYTES = _ALL ^ _between(0x80, 0xBF)
_WORD = _DIGITS | _UPPER | _UPPER << 32 | _set_of(b"_")
_CLASSES = {r"\d": _DIGITS, r"\s": _set_of(b" \t\n\f\r"), r"\w": _WORD}
_CLASSES |= {name.upper(): _ALL ^ members for name, members in _CLASSES.items()}
_ASSERTIONS = {"^": Op.START, r"\A": Op.START, "$": Op.END, r"\z": Op.END, r"\b": Op.WORD_BOUNDARY}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_REPEATS = {"*": (0, UNBOUNDED), "+": (1, UNBOUNDED), "?": (0, 1)}
_CHARACTER = r"\\x\{(\w+)\}|\\x(\w\w)|\\([^0-9A-Za-z]|[afnrtv])|([^\\])"
_MOST_INSTRUCTIONS, _DEEPEST = 200, 20


class _Parser:
    """Recursive descent. `flags` holds "i" and "s" where they are in force."""

    def __init__(self, pattern: str) -> None:
        self._pattern, self._position, self._groups = pattern, 0, 0
        self.ignores_case = False

    def _take(self, token: str) -> re.Match[str] | None:
        if found := re.compile(token).match(self._pattern, self._position):
            self._position = found.end()
        return found

    def alternatives(self, flags: str, depth: int) -> _Group:
        if depth > _DEEPEST:
            raise _Declined
        group = _Group([[]])
        while not self._take(r"\)|\Z"):
            if self._take(r"\|"):
                group.alternatives.append([])
            elif more := self._take(r"\(\?([is]+)\)"):
                flags += more[1]
            else:
                group.alternatives[-1].append(self._repeated(self._atom(flags, depth)))
        return group

    def _repeated(self, body: _Node) -> _Node:
        if not (mark := self._take(r"(?:([*+?])|\{(0|[1-9][0-9]*)(,?)(0|[1-9][0-9]*)?\})(\??)")):
            return body
        if _may_be_empty(body) or (mark[4] and not mark[3]):
            raise _Declined
        if mark[1]:
            least, most = _REPEATS[mark[1]]
        else:
            least, most = int(mark[2]), int(mark[4] or (UNBOUNDED if mark[3] else mark[2]))
        is_one_byte = isinstance(body, bytes) and len(body) == 1
        body = _set_of(body) if isinstance(body, bytes) and is_one_byte else body
        return _Repeat(body, least, most, bool(mark[5]))

    def _atom(self, flags: str, depth: int) -> _Node:
        self.ignores_case |= "i" in flags
        if opening := self._take(r"\(\?([is]*):"):
            return self.alternatives(flags + opening[1], depth + 1)
        if self._take(r"\((?:\?P?<\w+>|(?!\?))"):
            number = self._groups = self._groups + 1
            return _Group(self.alternatives(flags, depth + 1).alternatives, number)
        if assertion := self._take(r"[$^]|\\[Azb]"):
            return _ASSERTIONS[assertion[0]]
        if named := self._take(r"\\[dswDSW]"):
            return _CLASSES[named[0]]
        if self._take(r"\."):
            return _ALL if "s" in flags else _ALL ^ _set_of(b"\n")
        if opening := self._take(r"\[(\^?)"):
            members = self._class_item()
            while not self._take(r"\]"):
                members |= self._class_item()
            return _with_cases(members, flags) ^ (_ALL if opening[1] else 0)
        if self._take(r"[({*+?]"):
            raise _Declined
        point = self._character(only_ascii="i" in flags)
        has_cases = "i" in flags and chr(point).isalpha()
        return _with_cases(1 << point, flags) if has_cases else chr(point).encode()

    def _class_item(self) -> int:
        if self._take(r"\[:"):
            raise _Declined
        if named := self._take(r"\\[dswDSW]"):
            return _CLASSES[named[0]]
        low = self._character(only_ascii=True)
        return _between(low, self._character(only_ascii=True) if self._take(r"-(?!\])") else low)

    def _character(self, only_ascii: bool) -> int:
        if not (found := self._take(_CHARACTER)):
            raise _Declined
        digits, escaped = found[1] or found[2], found[3]
        point = int(digits, 16) if digits else ord(found[4] or _CONTROLS.get(escaped, escaped))
        if (only_ascii and point > 127) or 0xD800 <= point < 0xE000:
            raise _Declined
        return point


def _with_cases(members: int, flags: str) -> int:
    letters = (members | members >> 32) & _UPPER if "i" in flags else 0
    return members | letters | letters << 32


def _may_be_empty(node: _Node) -> bool:
    if isinstance(node, _Group):
        return any(all(map(_may_be_empty, nodes)) for nodes in node.alternatives)
    return node.least == 0 if isinstance(node, _Repeat) else isinstance(node, Op)


def _last_bytes(nodes: list[_Node]) -> int:
    """The bytes with which a match of these can end; all if it may be empty."""
    match nodes[-1] if nodes else None:
        case None | Op():
            return _ALL
        case bytes(literal):
            return 1 << literal[-1]
        case int(members):
            return members
        case _Repeat(body=body, least=least):
            return _last_bytes([body]) if least else _ALL
        case _Group(alternatives=alternatives):
            return reduce(or_, map(_last_bytes, alternatives))


def _required(node: _Node) -> Iterator[_Node]:
    """The parts that every match has, in turn."""
    if isinstance(node, _Group) and len(node.alternatives) == 1:
        for part in node.alternatives[0]:
            yield from _required(part)
    else:
        yield node


def _as_letter(node: _Node) -> _Node:
    """A class of one letter's two cases as that letter."""
    if type(node) is int and node.bit_count() == 2 and node == _with_cases(node & _UPPER, "i"):
        return bytes([node.bit_length() - 1])
    return node


def _join_literals(nodes: list[_Node]) -> Iterator[_Node]:
    for is_literal, run in groupby(nodes, lambda node: isinstance(node, bytes)):
        parts: list[Any] = list(run)
        yield from [b"".join(parts)] if is_literal else parts


class _Compiler:
    def __init__(self, groups: frozenset[int]) -> None:
        self._groups = groups
        self._code: list[list[int]] = []
        # The runs that pass over what a lazy repeat would only try in vain, and where it ends.
        self._skips: dict[int, int] = {}

    def compile(self, root: _Group, ignores_case: bool) -> Regex:
        self._emit_node(root)
        self._emit(Op.MATCH)
        for place, after in self._skips.items():
            self._code[place][1] &= ~self._first_bytes(after)
        runs = {k: self._first_bytes(k + 1) for k, x in enumerate(self._code) if x[0] == Op.RUN}
        parts = list(_join_literals(list(_required(root))))
        last_bytes = _last_bytes(parts[:-1]) if parts and parts[-1] is Op.END else _ALL
        sets = [_ALL ^ self._first_bytes(0), _WORD, last_bytes]
        for place, following in runs.items():
            _, members, least, most, _ = instruction = self._code[place]
            gives_back = members & following and least < most and place not in self._skips
            instruction[1] = CLASS_BYTES * len(sets)
            instruction[4] = instruction[1] + CLASS_BYTES if gives_back else -1
            sets += (members, following) if gives_back else (members,)
        if ignores_case:
            parts = list(_join_literals(list(map(_as_letter, parts))))
        clue = max((part for part in parts if isinstance(part, bytes)), key=len, default=b"")
        place, first = next(x for x in enumerate(self._code) if x[1][0] != Op.SAVE)
        leads = first[0] == Op.RUN and first[3] == UNBOUNDED and place not in self._skips
        for instruction in self._code:
            if instruction[0] == Op.BRANCH:
                instruction[1:3] = (max(INSTRUCTION_WORDS * k, -1) for k in instruction[1:3])
        return Regex(
            np.array(self._code, np.int64),
            np.frombuffer(b"".join(map(_class_table, sets)), np.uint8),
            np.frombuffer(clue, np.uint8),
            bool(clue) and parts[0] == clue,
            first[0] == Op.START,
            INSTRUCTION_WORDS * place if leads else -1,
            ignores_case,
        )

    def _emit(self, *words: int) -> int:
        if len(self._code) > _MOST_INSTRUCTIONS:
            raise _Declined
        self._code.append([*words, *[0] * (INSTRUCTION_WORDS - len(words))])
        return len(self._code) - 1

    def _emit_node(self, node: _Node) -> None:
        match node:
            case bytes():
                for word in (node[k : k + 8] for k in range(0, len(node), 8)):
                    self._emit(
                        Op.LITERAL, int.from_bytes(word, "little", signed=len(word) == 8), len(word)
                    )
            case Op():
                self._emit(node)
            case int():
                self._emit(Op.RUN, node, 1, 1)
            case _Repeat(body=int(members), is_lazy=False):
                self._emit(Op.RUN, members, node.least, node.most)
            case _Repeat():
                self._emit_repeat(node)
            case _Group(number=int(number)) if number in self._groups:
                self._emit(Op.SAVE, 2 * number)
                self._emit_alternatives(node.alternatives)
                self._emit(Op.SAVE, 2 * number + 1)
            case _Group():
                self._emit_alternatives(node.alternatives)

    def _emit_alternatives(self, alternatives: list[list[_Node]]) -> None:
        exits = []
        for nodes in alternatives:
            fork = None if nodes is alternatives[-1] else self._emit(Op.BRANCH, len(self._code) + 1)
            for node in _join_literals(nodes):
                self._emit_node(node)
            if fork is not None:
                exits.append(self._emit(Op.BRANCH, 0, -1))
                self._code[fork][2] = len(self._code)
        for place in exits:
            self._code[place][1] = len(self._code)

    def _emit_repeat(self, repeat: _Repeat) -> None:
        for _ in range(repeat.least):
            self._emit_node(repeat.body)
        loop, forks, is_loop = len(self._code), [], repeat.most == UNBOUNDED
        if is_loop and isinstance(repeat.body, int):
            self._emit(Op.RUN, repeat.body, 0, UNBOUNDED)
        for _ in range(1 if is_loop else repeat.most - repeat.least):
            forks.append(self._emit(Op.BRANCH))
            self._emit_node(repeat.body)
        if is_loop:
            self._emit(Op.BRANCH, loop, -1)
            if forks[0] != loop:
                self._skips[loop] = len(self._code)
        for fork in forks:
            ways = fork + 1, len(self._code)
            self._code[fork][1:3] = reversed(ways) if repeat.is_lazy else ways

    def _first_bytes(self, start: int) -> int:
        """The bytes with which matching can go on from an instruction."""
        members, waiting, seen = 0, [start], {-1}
        while waiting:
            if (place := waiting.pop()) in seen:
                continue
            seen.add(place)
            op, first, second, *_ = self._code[place]
            if op == Op.MATCH:
                return _FIRST_BYTES
            members |= 1 << (first & 255) if op == Op.LITERAL else first if op == Op.RUN else 0
            if op == Op.BRANCH:
                waiting += first, second
            elif op not in (Op.LITERAL, Op.END) and not (op == Op.RUN and second):
                waiting.append(place + 1)
        return members & _FIRST_BYTES


def _class_table(members: int) -> bytes:
    flags = f"{members:0256b}"[::-1]
    # A range may wrap around, so that all bytes but one make a single range.
    turn = max(flags.find("0"), 0)
    ranges = [x.span() for x in re.finditer("1+", flags[turn:] + flags[:turn])]
    bounds = (x for start, stop in ranges for x in ((start + turn) % 256, stop - start - 1))
    return bytes([*map(int, flags), len(ranges), *bounds]).ljust(CLASS_BYTES, b"\0")
