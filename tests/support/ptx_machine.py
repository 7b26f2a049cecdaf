"""Runs PTX on NumPy, all threads of a grid at once, to test compiled kernels without a GPU.

It knows the instructions that the compilers emit for our kernels, and refuses any other. It has
real warps and blocks, checks every access against its array, and reports races between threads.
Approximate instructions are computed exactly, so it says nothing about their rounding.
"""

import ctypes
import ctypes.util
import functools
import operator
import re

import numpy as np
from ptx_memory import ATOMIC, READ, Memory

WARP = 32
REGION_BITS = 40  # an address is a region's number, and then an offset
_FUNCTION = re.compile(
    r"\.(?:entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*\(([^)]*)\)[^{;]*\{(.*?)\n\}\n(?=\s*(?:\.|//|\Z))",
    re.S,
)
_ARRAY = re.compile(
    r"\.(global|shared|local)\s+\.align \d+ \.\w(\d+)\s+([\w$]+)(?:\[(\d+)\])?(?: = \{(.*?)\})?;"
)
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_PLAIN = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "min": np.fmin,
    "max": np.fmax,
    "sqrt": np.sqrt,
    "ex2": np.exp2,
    "lg2": np.log2,
    "rcp": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "div": np.divide,
    "copysign": lambda sign, x: np.copysign(x, sign),
    "fma": lambda a, b, c: a * b + c,
    "mad": lambda a, b, c: a * b + c,
    "rem": np.fmod,
    "mov": np.copy,
    "cvta": np.copy,
}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


@functools.cache
def _dtype(name):
    if name == "pred":
        return np.dtype(bool)
    return np.dtype({"s": "i", "b": "u"}.get(name[0], name[0]) + str(int(name[1:]) // 8))


def _bits(values):
    if values.dtype.kind == "f":
        values = values.view(f"u{values.itemsize}")
    return values.astype("u8")


def _typed(bits, dtype):
    if dtype.kind == "f":
        return bits.astype(f"u{dtype.itemsize}").view(dtype)
    return bits.astype(dtype)


@functools.cache
def _exact_fma():
    fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
    fma.restype, fma.argtypes = ctypes.c_double, [ctypes.c_double] * 3
    return np.frompyfunc(fma, 3, 1)


def _rounded(exact, dtype, modes):
    near = exact.astype(dtype)
    down = np.where(near > exact, np.nextafter(near, dtype.type(-np.inf)), near)
    up = np.where(near < exact, np.nextafter(near, dtype.type(np.inf)), near)
    choices = {"rm": down, "rp": up, "rz": np.where(exact < 0, up, down)}
    return next((choices[mode] for mode in modes if mode in choices), near)


class Module:
    def __init__(self, ptx):
        text = re.sub(r"//.*", "", ptx) + "\n"
        self.arrays = {found[2]: found for found in _ARRAY.findall(text)}
        self.entry = re.search(r"\.entry\s+([\w$]+)", text)[1]
        self.functions = {
            name: (re.findall(r"([\w$]+)(?:\[\d+\])?\s*(?:,|$)", given.strip()), *_parse(body))
            for _, name, given, body in _FUNCTION.findall(text)
        }

    def launch(self, blocks, threads, arguments):
        with np.errstate(all="ignore"):
            _Grid(self, blocks, threads).start(arguments)


def _parse(body):
    code, labels = [], {}
    for piece in body.split(";"):
        piece = piece.strip(" \t\n{}") + "}" * (piece.rstrip().endswith("}") and "," in piece)
        while label := re.match(r"([\w$]+):[\s{}]*", piece):
            labels[label[1]], piece = len(code), piece[label.end() :]
        if piece and piece[0] != ".":
            guard, name, rest = re.match(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", piece, re.S).groups()
            operands = re.findall(r"\{[^}]*\}|\([^)]*\)|[^,\s]+", rest)
            code.append((guard, name.split("."), operands))
    return code, labels


class _Grid:
    def __init__(self, module, blocks, threads):
        self.module, self.count = module, blocks * threads
        self.block, self.thread = np.divmod(np.arange(self.count), threads)
        self.special = {"%tid.x": self.thread, "%ctaid.x": self.block}
        self.special |= {"%ntid.x": threads, "%nctaid.x": blocks}
        self.regions, self.symbols, self.barriers = [None], {}, np.zeros(self.count, int)
        self.carry = np.zeros(self.count, object)
        for space, bits, name, length, initial in module.arrays.values():
            owner = {"shared": self.block, "local": np.arange(self.count)}.get(space)
            size = int(length or 1) * int(bits) // 8
            data = np.full(
                (1 if owner is None else owner[-1] + 1, size), 0xFF * (owner is not None), "u1"
            )
            values = [int(x) for x in initial.split(",") if x]
            data[0, : len(values)] = values
            self.symbols[name] = self.add_region(data, owner)

    def add_region(self, data, owner=None):
        self.regions.append(Memory(data, owner))
        return (len(self.regions) - 1) << REGION_BITS

    def start(self, arguments):
        names = self.module.functions[self.module.entry][0]
        assert len(names) == len(arguments), "the kernel takes other parameters than it is given"
        given = {}
        for name, x in zip(names, arguments):
            value = np.uint64(self.add_region(x.view("u1"))) if isinstance(x, np.ndarray) else x
            given[name] = {0: _bits(np.full(self.count, value))}
        self.run(self.module.entry, given, np.arange(self.count))
        for memory in self.regions[1:]:
            memory.check_for_races(self.block)

    def run(self, name, parameters, threads):
        """Runs the threads that are furthest behind, and those at a barrier once all are there."""
        _, code, labels = self.module.functions[name]
        registers = {}
        place = np.full(self.count, len(code))
        place[threads] = 0
        meetings = np.array([op[0] in ("bar", "shfl") for _, op, _ in code] + [True])
        while len(live := np.flatnonzero(place < len(code))):
            free = place[~meetings[place]]
            at = free.min() if len(free) else place[live].min()
            self.active = active = np.flatnonzero(place == at)
            if not len(free):
                whole = np.isin(self.block, self.block[active])
                assert (place[whole] == at).all(), "some threads of a block miss a barrier"
            self.registers, self.parameters = registers, parameters
            while True:
                guard, (op, *modes), operands = code[at]
                at += 1
                self.active = active
                if guard:
                    self.active = active[self.read(guard, "pred")]
                if op in ("bra", "ret"):
                    place[active] = at
                    place[self.active] = labels[operands[0]] if op == "bra" else len(code)
                    break
                if len(self.active):
                    getattr(self, f"do_{op}", functools.partial(self.compute, op))(modes, *operands)
                if meetings[at]:
                    place[active] = at
                    break
        return parameters

    def read(self, operand, kind):
        dtype, count = _dtype(kind), len(self.active)
        if operand[0] == "!":
            return ~self.read(operand[1:], kind)
        if operand in self.registers:
            return _typed(self.registers[operand][self.active], dtype)
        if operand in self.special:
            return np.broadcast_to(self.special[operand], self.count)[self.active].astype(dtype)
        if operand[0] == "%":  # a value that the compiler has left undefined
            return np.zeros(count, dtype)
        if operand[:2] in ("0f", "0d", "0F", "0D"):
            return _typed(np.full(count, int(operand[2:], 16), "u8"), dtype)
        value = self.symbols[operand] if operand in self.symbols else int(operand.rstrip("U"), 0)
        return _typed(np.full(count, value % 2**64, "u8"), dtype)

    def write(self, register, values):
        if register not in self.registers:
            self.registers[register] = np.zeros(self.count, "u8")
        self.registers[register][self.active] = _bits(values)

    def compute(self, op, modes, target, *operands):
        dtype, values = _dtype(modes[-1]), [self.read(x, modes[-1]) for x in operands[:2]]
        wide = f"{modes[-1][0]}{16 * dtype.itemsize}" if "wide" in modes else modes[-1]
        values += [self.read(x, wide) for x in operands[2:]]
        if dtype.kind == "f" and op == "fma" and dtype.itemsize == 8 and "rn" in modes:
            result = _exact_fma()(*values).astype(dtype)
        elif dtype.kind == "f" and (op == "fma" or {"rz", "rm", "rp"} & set(modes)):
            result = _rounded(_PLAIN[op](*(x.astype(np.longdouble) for x in values)), dtype, modes)
        elif "wide" in modes:
            result = _PLAIN[op](*(x.astype(_dtype(wide)) for x in values))
        elif dtype.kind != "f" and op == "div":
            result = (values[0] - np.fmod(*values)) // values[1]
        elif op in ("addc", "subc", "madc") or {"hi", "cc"} & set(modes):
            result = self.with_carry(op, modes, [x.astype(object) for x in values], dtype)
        else:
            result = _PLAIN[op](*values)
        self.write(target, np.clip(np.nan_to_num(result), 0, 1) if "sat" in modes else result)

    def do_prmt(self, modes, target, low, high, choices):
        """Each half-byte of `choices` picks a byte of the pair, or with 8 added, its sign."""
        assert modes == ["b32"], modes
        low, high, choices = (self.read(x, "u32").astype("u8") for x in (low, high, choices))
        result = np.zeros_like(low)
        for k in range(4):
            choice = choices >> 4 * k
            byte = (high << 32 | low) >> 8 * (choice & 7) & 255
            result |= np.where(choice & 8, 255 * (byte >> 7), byte) << 8 * k
        self.write(target, result.astype("u4"))

    def with_carry(self, op, modes, values, dtype):
        bits, sign = 8 * dtype.itemsize, -1 if op.startswith("sub") else 1
        if op.startswith("m"):
            product = values[0] * values[1]
            values = [product >> bits if "hi" in modes else product % 2**bits, *values[2:], 0]
        exact = values[0] + sign * (values[1] + self.carry[self.active] * (len(op) == 4))
        if "cc" in modes:
            self.carry[self.active] = (exact >> bits != 0).astype(int)
        return (exact % 2**bits).astype("u8")

    def do_mov(self, modes, target, source):
        if "{" not in target + source:
            return self.write(target, self.read(source, modes[0]))
        parts = re.findall(r"[%\w]+", target if "{" in target else source)
        width = int(modes[0][1:]) // len(parts)
        if "{" in target:
            whole = self.read(source, "u64")
            for k, part in enumerate(parts):
                self.write(part, (whole >> (k * width)).astype(_dtype(f"u{width}")))
            return None
        pieces = (
            self.read(x, f"u{width}").astype("u8") << (k * width) for k, x in enumerate(parts)
        )
        return self.write(target, functools.reduce(operator.or_, pieces))

    def do_setp(self, modes, target, left, right):
        x, y, how = self.read(left, modes[-1]), self.read(right, modes[-1]), modes[0]
        unordered = (x != x) | (y != y)
        if how in ("nan", "num"):
            return self.write(target, unordered == (how == "nan"))
        return self.write(target, np.where(unordered, len(how) == 3, _COMPARISONS[how[:2]](x, y)))

    def do_selp(self, modes, target, yes, no, condition):
        chosen = self.read(condition, "pred")
        self.write(target, np.where(chosen, self.read(yes, modes[0]), self.read(no, modes[0])))

    def do_shl(self, modes, target, value, count):
        self.write(target, self.read(value, "u64") << self.read(count, "u32"))

    def do_shr(self, modes, target, value, count):
        x = self.read(value, modes[0])
        self.write(target, x >> np.minimum(self.read(count, "u32"), 64).astype(x.dtype))

    def do_clz(self, modes, target, value):
        lengths = [int(x).bit_length() for x in self.read(value, modes[0])]
        self.write(target, int(modes[0][1:]) - np.array(lengths))

    def do_bfi(self, modes, target, field, base, start, length):
        start, length = (self.read(x, "u32").astype("u8") for x in (start, length))
        mask = ((1 << length) - 1) << start
        self.write(
            target, self.read(base, "u64") & ~mask | (self.read(field, "u64") << start) & mask
        )

    def do_bfe(self, modes, target, value, start, length):
        x, bits = self.read(value, modes[0]), int(modes[0][1:])
        start, length = (self.read(k, "u32").astype(x.dtype) for k in (start, length))
        self.write(target, x << (bits - start - length) >> (bits - length))

    def do_cvt(self, modes, target, source):
        dtype, x = _dtype(modes[-2]), self.read(source, modes[-1])
        x = _ROUNDINGS[modes[0]](x) if modes[0] in _ROUNDINGS else x
        if "sat" in modes:
            x = np.clip(np.nan_to_num(x), 0, 1)
        if x.dtype.kind == "f" and dtype.kind != "f":
            limits = np.iinfo(dtype)
            x = np.clip(np.nan_to_num(x.astype(np.longdouble)), limits.min, limits.max)
        self.write(
            target,
            _rounded(x.astype(np.longdouble), dtype, modes)
            if dtype.kind == "f"
            else x.astype(dtype),
        )

    def accesses(self, address, size, kind):
        """For each region that the active threads touch: those threads, its bytes, and where."""
        base, _, offset = address[1:-1].partition("+")
        everyone = self.active
        addresses = self.read(base, "s64") + int(offset or 0)
        for region in np.unique(addresses >> REGION_BITS):
            assert 0 < region < len(self.regions), "an access lies outside its array"
            chosen = addresses >> REGION_BITS == region
            memory, self.active = self.regions[region], everyone[chosen]
            offsets, times = addresses[chosen] % 2**REGION_BITS, self.barriers[self.active]
            own_kind = kind[self.active] if np.ndim(kind) else kind
            yield memory.bytes, memory.places(offsets, size, self.active, times, own_kind)
        self.active = everyone

    def do_ld(self, modes, targets, address):
        dtype, targets = _dtype(modes[-1]), re.findall(r"[%\w]+", targets)
        if "param" in modes:
            name, _, offset = address[1:-1].partition("+")
            for k, target in enumerate(targets):
                stored = self.parameters[name][int(offset or 0) + k * dtype.itemsize]
                self.write(target, _typed(stored[self.active], dtype))
            return
        for data, places in self.accesses(address, len(targets) * dtype.itemsize, READ):
            for target, values in zip(targets, data[places].view(dtype).T):
                self.write(target, values)

    def do_st(self, modes, address, sources):
        size, sources = _dtype(modes[-1]).itemsize, re.findall(r"[-%\w]+", sources)
        if "param" in modes:
            name, _, offset = address[1:-1].partition("+")
            slots = self.parameters.setdefault(name, {})
            for k, source in enumerate(sources):
                stored = slots.setdefault(int(offset or 0) + k * size, np.zeros(self.count, "u8"))
                stored[self.active] = _bits(self.read(source, modes[-1]))
            return
        written = np.zeros((self.count, len(sources) * size), "i2")
        written[self.active] = np.stack([self.read(x, modes[-1]) for x in sources], 1).view("u1")
        for data, places in self.accesses(address, written.shape[1], written):
            data[places] = written[self.active]

    def do_atom(self, modes, target, address, source):
        self.do_red(modes, address, source)  # no kernel uses the old value

    def do_red(self, modes, address, source):
        dtype = _dtype(modes[-1])
        for data, places in self.accesses(address, dtype.itemsize, ATOMIC):
            elements = data[: len(data) // dtype.itemsize * dtype.itemsize].view(dtype)
            combine = {"add": np.add, "max": np.maximum}[modes[-2]]
            combine.at(elements, places[:, 0] // dtype.itemsize, self.read(source, modes[-1]))

    def do_bar(self, modes, number):
        self.barriers[self.active] += 1

    def do_shfl(self, modes, targets, source, distance, limit, mask):
        assert modes[1] == "bfly" and (self.read(mask, "u32") == 2**32 - 1).all()
        partners = np.arange(len(self.active)) ^ self.read(distance, "s32")
        assert len(partners) % WARP == 0 and (self.read(distance, "u32") < WARP).all()
        self.write(targets.split("|")[0], self.read(source, "u32")[partners])

    def do_call(self, modes, *operands):
        *result, name, given = operands
        frame = self.registers, self.parameters, self.active
        passed = (self.parameters[x] for x in re.findall(r"\w+", given))
        returned = self.run(name, dict(zip(self.module.functions[name][0], passed)), self.active)
        self.registers, self.parameters, self.active = frame
        for slot in result:
            self.parameters[slot.strip("()")] = returned["func_retval0"]
