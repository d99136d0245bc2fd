"""Reads nginx's configuration, with each directive's offsets, so that an edit changes no other byte."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tailsift.errors import TailsiftError

# As in nginx, a quote, `#` and `}` are special only at the start of a word, and `${` opens no block.
_TOKEN = re.compile(
    r"""(?:[ \t\r\n]|\#[^\n]*)*+
    (?: (?P<mark>[;{}]) | (?P<quoted>"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+')
      | (?P<word>(?!["'])(?:\\.|\$\{|[^ \t\r\n;{])++) | (?P<end>\Z) )""",
    re.VERBOSE | re.DOTALL,
)
_LUA = re.compile(
    r"""(?:--)?\[(=*)\[.*?\]\1\]|--[^\n]*|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'|[{}]""", re.DOTALL
)
_DEEPEST = 64  # of blocks and includes together


@dataclass(frozen=True, eq=False)
class Directive:
    name: str
    args: tuple[str, ...]  # without their quotes
    text: str  # as it is written, up to its `;` or `{`
    file: Path
    line: int
    start: int
    opened: int  # the offset after its `;` or `{`
    end: int  # the offset after its `;` or `}`
    block: tuple["Directive", ...] | None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


def read_text(file: Path) -> str:
    """Encoding it with `to_bytes` gives the same bytes, whatever they are."""
    return file.read_bytes().decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Config:
    """`change` is applied to each file's text before it is parsed."""

    def __init__(self, main: Path, change: Callable[[str], str] = lambda text: text) -> None:
        self.texts: dict[Path, str] = {}  # by the real path, since sites-enabled holds links
        self._folder, self._change = main.parent, change
        self._parsed: dict[Path, tuple[Directive, ...]] = {}
        self.top = list(self._expanded(self._file(main), 0))

    @property
    def http(self) -> Directive:
        for each in self.top:
            if each.name == "http" and each.block is not None:
                return each
        raise TailsiftError("nginx's configuration has no http block")

    def inside(self, parent: Directive) -> list[Directive]:
        """A block's directives, with the contents of files in place of their includes."""
        return list(self._expanded(parent.block or (), 0))

    def walk(self, directives: list[Directive] | None = None, depth: int = 0) -> Iterator[Directive]:
        for each in self.top if directives is None else directives:
            yield each
            if depth > _DEEPEST:
                raise TailsiftError(f"{each.place}: blocks are nested too deeply, or a file includes itself")
            # These hold data, in which `include` may name a very large file.
            if each.name not in ("geo", "map", "types"):
                yield from self.walk(self.inside(each), depth + 1)

    def _expanded(self, directives: tuple[Directive, ...], depth: int) -> Iterator[Directive]:
        for each in directives:
            if each.name != "include" or len(each.args) != 1:
                yield each
            elif depth > _DEEPEST:
                raise TailsiftError(f"{each.place}: a file includes itself")
            else:
                # A missing file is for `nginx -t` to report.
                for name in sorted(glob.glob(each.args[0], root_dir=self._folder), key=os.fsencode):  # noqa: PTH207
                    if (self._folder / name).is_file():
                        yield from self._expanded(self._file(self._folder / name), depth + 1)

    def _file(self, file: Path) -> tuple[Directive, ...]:
        if (file := file.resolve()) not in self._parsed:
            self.texts[file] = self._change(read_text(file))
            self._parsed[file] = _Parser(file, self.texts[file]).block(0)
        return self._parsed[file]


class _Parser:
    def __init__(self, file: Path, text: str) -> None:
        self._file, self._text, self._at = file, text, 0
        self._counted, self._line = 0, 1

    def block(self, depth: int) -> tuple[Directive, ...]:
        found, words, start = list[Directive](), list[str](), 0
        while (token := _TOKEN.match(self._text, self._at)) and depth <= _DEEPEST:
            kind, self._at = str(token.lastgroup), token.end()
            if kind in ("quoted", "word"):
                start = start if words else token.start(kind)
                words.append(token["word"] or re.sub(r"""\\(["'\\])""", r"\1", token["quoted"][1:-1]))
            elif words and token["mark"] in (";", "{"):
                found.append(self._directive(words, start, token["mark"] == "{", depth))
                words = []
            elif not words and token[kind] == ("}" if depth else ""):
                return tuple(found)
            else:
                break
        raise TailsiftError(
            f"cannot read {self._file}: its syntax is wrong by line {self._line_of(self._at)}"
        )

    def _directive(self, words: list[str], start: int, has_block: bool, depth: int) -> Directive:
        line, opened, block = self._line_of(start), self._at, None
        if has_block and words[0].endswith("_by_lua_block"):
            self._skip_lua()
        elif has_block:
            block = self.block(depth + 1)
        text = self._text[start:opened]
        return Directive(words[0], tuple(words[1:]), text, self._file, line, start, opened, self._at, block)

    def _skip_lua(self) -> None:
        depth = 1
        for token in _LUA.finditer(self._text, self._at):
            depth += (token[0] == "{") - (token[0] == "}")
            if not depth:
                self._at = token.end()
                return
        raise TailsiftError(f"cannot read {self._file}: the Lua block at line {self._line} has no end")

    def _line_of(self, offset: int) -> int:
        self._line += self._text.count("\n", self._counted, offset)
        self._counted = offset
        return self._line
