"""Folding Yosys's one-operator assignments back into expressions.

Verilog widens an expression to suit the place where it stands, which can change its value. So an
expression moves freely only if it is *closed*: as wide as the net that it replaces and
the same however far it is widened. One that is not may still stand alone on the right of an
assignment, if the bits kept there are low bits that no widening can alter.
"""

import re
from collections import Counter
from dataclasses import dataclass

from kvloom.hw.verilog.body import TOKEN, Body, Net
from kvloom.hw.verilog.names import unique

_LONGEST = 80
_ASSIGN = re.compile(r"  assign (\w+) = (.*);")
_SIMPLE = r"\w+(?:\[\d+(?::\d+)?\])?|\d+'[hdb][0-9a-f]+"
_OPERAND = rf"(?:{_SIMPLE}|\{{[^{{}}]*\}})"
_ANY_SIGN = rf"(?:{_OPERAND}|\$signed\({_OPERAND}\))"
_COMPARISON = re.compile(rf"{_ANY_SIGN} (==|!=|<=?|>=?) {_ANY_SIGN}")
_UNARY = re.compile(rf"([!~&|^]) ({_OPERAND})")
_BINARY = re.compile(rf"({_OPERAND}) ([-+*&|^]) ({_OPERAND})")
_CHOICE = re.compile(rf"{_OPERAND} \? ({_OPERAND}) : ({_OPERAND})")
_RIGHT_SHIFT = re.compile(rf"(?:\$signed\()?({_OPERAND})\)? >>>? ({_OPERAND})")
_USE = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\w$\'.])(\w+)(?![\w\'])(\[[^\]]*\])?')
_WHOLE_RIGHT = re.compile(r" +(?:assign )?(\w+(?:\[[\d:]+\])?) <?= (\w+)(?:\[(?:(\d+):)?0\])?;")


@dataclass(frozen=True)
class Expression:
    """``operator`` is the outermost one, empty for a primary. ``width`` is its own, unwidened."""

    text: str
    operator: str
    width: int
    closed: bool


def inline(body: Body) -> None:
    """Replace each unnamed net that is read once, or is a mere slice, by its expression."""
    inliner = _Inliner(body)
    inliner.spell_out_truncation()
    inliner.run()


class _Inliner:
    def __init__(self, body: Body) -> None:
        self.body = body
        self.uses = Counter(word for text in body.statements for word in TOKEN.findall(text))
        self.definitions = {
            found[1]: found[2]
            for text in body.statements
            if (found := _ASSIGN.fullmatch(text)) and body.nets[found[1]].origin == "nobody"
        }
        self.expanded: dict[str, Expression | None] = {}

    def spell_out_truncation(self) -> None:
        """Turn a shift that loses its high bits into an indexed select where that is always in
        range. Elsewhere give it a net of full width, and slice that."""
        for index, text in enumerate(self.body.statements[:]):
            found = _ASSIGN.fullmatch(text)
            if not (found and (shift := _RIGHT_SHIFT.fullmatch(found[2]))):
                continue
            (value, amount), kept = shift.groups(), self._width(found[1])
            width, reach = self._width(value), 1 << self._width(amount)
            if kept >= width:
                continue
            if kept == 1 and reach == width and re.fullmatch(r"\w+", value):
                low = f"{value}[{amount}]"
            else:
                whole = unique(f"{found[1]}_shifted", set(self.body.nets))
                self.body.nets[whole] = Net(width=width, origin="tools")
                self.body.statements.append(f"  assign {whole} = {found[2]};")
                low = f"{whole}[{kept - 1}:0]" if kept > 1 else f"{whole}[0]"
            self.body.statements[index] = f"  assign {found[1]} = {low};"
            if found[1] in self.definitions:
                self.definitions[found[1]] = low

    def run(self) -> None:
        # Yosys lists a net before its readers, so going in order keeps the recursion shallow.
        for name in self.definitions:
            self._expression(name)
        self.body.statements = [self._statement(text) for text in self.body.statements]

    def _statement(self, text: str) -> str:
        found = _ASSIGN.fullmatch(text)
        if found and (known := self.expanded.get(found[1])):
            return f"  assign {found[1]} = {known.text};"
        if found and (known := self._classify(found[2])) and known.operator:
            return f"  assign {found[1]} = {known.text};"
        return "\n".join(map(self._line, text.split("\n")))

    def _line(self, line: str) -> str:
        root = _WHOLE_RIGHT.fullmatch(line)
        if root and (moved := self._movable(root[2])):
            kept = int(root[3] or 0) + 1 if root[0][-2] == "]" else self.body.nets[root[2]].width
            if self._width(root[1]) == kept >= moved.width:
                return f"{line[: root.start(2)]}{moved.text};"
        if driven := re.match(r"  assign [^=]*= ", line):
            return driven[0] + self._expand(line[driven.end() :])
        return self._expand(line)

    def _expression(self, name: str) -> Expression | None:
        if name not in self.expanded:
            self.expanded[name] = self._classify(self.definitions[name])
        return self.expanded[name]

    def _movable(self, name: str) -> Expression | None:
        if name not in self.definitions or not (found := self._expression(name)):
            return None
        once = self.uses[name] == 2 and len(found.text) <= _LONGEST
        return found if once or re.fullmatch(_SIMPLE, found.text) else None

    def _expand(self, text: str, operator: str = "") -> str:
        """``text`` with each closed expression in place. ``operator`` is what it stands under."""

        def replace(use: re.Match[str]) -> str:
            moved = self._movable(use[1]) if use[1] and not use[2] else None
            if not (moved and moved.closed and moved.width == self.body.nets[use[1]].width):
                return use[0]
            before, after = text[: use.start()].rstrip()[-1:], text[use.end() :].lstrip()[:1]
            enclosed = before in ("(", "{", ",") and after in (")", "}", ",")
            chained = moved.operator == operator and operator in ("&", "|", "^")
            unary = moved.operator == "!" and operator != "unary" and bool(operator)
            bare = not moved.operator or enclosed or chained or unary
            return moved.text if bare else f"({moved.text})"

        return _USE.sub(replace, text)

    def _classify(self, text: str) -> Expression | None:
        """Expand one of Yosys's right-hand sides, if it is of a form that may move."""
        names = (word for word in TOKEN.findall(text) if word in self.body.nets)
        if any(self.body.nets[name].depth for name in names):
            return None
        if re.fullmatch(_OPERAND, text):
            moved = self._movable(text)
            if moved and moved.closed and moved.width == self._width(text):
                return moved
            return Expression(self._expand(text), "", self._width(text), True)
        if _COMPARISON.fullmatch(text):
            return Expression(self._expand(text, "=="), "==", 1, True)
        if found := _UNARY.fullmatch(text):
            sign, width = found[1], self._width(found[2])
            operand = self._expand(found[2], "unary")
            if sign == "~" and width > 1:
                return Expression(f"~{operand}", "~", width, False)
            if sign == "!" and width > 1:
                return Expression(f"{operand} == {width}'h0", "==", 1, True)
            if sign in "!~":
                return Expression(f"!{operand}", "!", 1, True)
            return Expression(f"{sign}{operand}", "reduce", 1, True)
        if found := _BINARY.fullmatch(text):
            width = max(self._width(found[1]), self._width(found[3]))
            return Expression(self._expand(text, found[2]), found[2], width, found[2] in "&|^")
        if found := _CHOICE.fullmatch(text):
            width = max(self._width(found[1]), self._width(found[2]))
            return Expression(self._expand(text, "?"), "?", width, True)
        return None

    def _width(self, operand: str) -> int:
        if operand.startswith("{"):
            return sum(self._width(part.strip()) for part in operand[1:-1].split(","))
        if "'" in operand:
            return int(operand.partition("'")[0])
        name, high, low = re.findall(r"(\w+)(?:\[(\d+)(?::(\d+))?\])?", operand)[0]
        if not high or self.body.nets[name].depth:
            return self.body.nets[name].width
        return int(high) - int(low or high) + 1
