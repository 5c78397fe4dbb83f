"""Small pieces of combinational logic that many blocks use."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value


def named(m: Module, name: str, value: Value) -> Signal:
    """``value`` on a wire of its own, so that it is built once and has a name in the Verilog.

    This adds a statement to the module, so call it outside any ``m.If``.
    """
    signal = Signal(value.shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def lowest(bits: Signal) -> Value:
    """Only the lowest set bit."""
    if len(bits) > 8:
        return bits & (~bits + 1)[: len(bits)]  # A carry chain pays only when it is long.
    return Cat(bits[i] & ~bits[:i].any() if i else bits[0] for i in range(len(bits)))


def index_of(one_hot: Signal) -> Value:
    """The position of the single set bit; zero when there is none."""
    size = len(one_hot)
    if size == 1:
        return Const(0, 1)
    places = range((size - 1).bit_length())
    return Cat(Cat(one_hot[i] for i in range(size) if i >> place & 1).any() for place in places)


def first_of(m: Module, name: str, bits: Value) -> Signal:
    """The position of the lowest set bit, by a tree that is shallower than a carry chain."""

    def search(part: Value) -> Value:
        if len(part) == 1:
            return Const(0, 0)
        half = 1 << (len(part) - 1).bit_length() - 1
        in_low = named(m, f"{name}_in_low", part[:half].any())
        return Cat(Mux(in_low, search(part[:half]), search(part[half:])), ~in_low)

    return named(m, name, search(bits) if len(bits) > 1 else Const(0, 1))


def one_hot(index: Value, size: int) -> Value:
    """``size`` bits, of which only bit ``index`` is set."""
    return (Const(1) << index)[:size]


def exceeds(a: Value, b: Value) -> Value:
    """``a > b`` for short numbers of one width, in plain logic: a carry chain would be slower."""
    if not len(a):
        return Const(0)
    return Mux(a[-1] == b[-1], exceeds(a[:-1], b[:-1]), a[-1])


def choose(index: Value, options: Sequence[Value]) -> Value:
    """``options[index]`` as a tree of two-way muxes, which maps to the fewest LUTs."""
    if len(options) == 1:
        return options[0]
    place = (len(options) - 1).bit_length() - 1
    low, high = options[: 1 << place], options[1 << place :]
    return Mux(index[place], choose(index, high), choose(index, low))


def count_up_or_down(m: Module, count: Signal, up: Value, down: Value) -> None:
    """Add ``up`` and take away ``down`` at each clock edge."""
    if len(count) > 5:
        changed = count + Cat(1, down.replicate(len(count) - 1))
    else:  # A carry chain pays only when it is long.
        lower = (count[:place] for place in range(1, len(count)))
        changed = count ^ Cat(1, *(Mux(down, bits == 0, bits.all()) for bits in lower))
    with m.If(up ^ down):
        m.d.sync += count.eq(changed)


def ram_depth(words: int) -> int:
    """A power of two. Yosys then keeps up to 64 words in LUTs, where they need no multiplexer, more
    in block RAM, and thousands in UltraRAM."""
    return max(2, 1 << (words - 1).bit_length())


def following(index: Value, count: int) -> Value:
    """``index + 1`` round a ring of ``count`` places."""
    if count == 1 << len(index):
        return (index + 1)[: len(index)]
    return Mux(index == count - 1, 0, (index + 1)[: len(index)])
