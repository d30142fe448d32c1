"""Random well-typed programs, as IR text. Every tensor is f32[n, 2], but for conditions and counters."""

import itertools
from random import Random

from hypothesis import strategies

TENSOR = "f32[n, 2]"
GRAPH = ("unary", "unary", "binary", "binary", "constant", "anchor", "moved", "reduced", "split")
BRANCHING = (*GRAPH, "branch", "item")
PURE = (*BRANCHING, "let", "let", "closure", "call", "call", "global", "higher", "loop")
EVERYTHING = (*PURE, "recursion", "cell", "write", "write", "read", "read", "choice", "block")
_GLOBALS = f"""
fn gate(%a: {TENSOR}) <inline=true> {{ Mul(%a, Sigmoid(%a)) }}
fn twice(%f: fn({TENSOR}) -> {TENSOR}, %a: {TENSOR}) <inline=true> {{ let %b = %f(%a)  %f(%b) }}
"""


def programs(kinds):
    return strategies.integers(0, 1 << 32).map(lambda seed: program(seed, kinds))


def program(seed, kinds):
    body = _Writer(Random(seed), kinds).block({"tensor": ["%x"], "function": [], "cell": []}, depth=0)
    return f"fn main(%x: {TENSOR}, %c: bool[]) {body}" + _GLOBALS * ("global" in kinds)


class _Writer:
    def __init__(self, random, kinds):
        self.random, self.kinds, self.serial = random, kinds, itertools.count()

    def block(self, outer, depth):
        names = {sort: [*each] for sort, each in outer.items()}
        count = self.random.randint(0, 3) if depth else self.random.randint(3, 12)
        statements = [self.statement(names, depth) for _ in range(count)]
        cells = [f"read({cell})" for cell in names["cell"] if not depth]
        return "{\n" + "\n".join([*statements, f"Sum({', '.join([*names['tensor'][-2:], *cells])})"]) + "\n}"

    def statement(self, names, depth):
        pick, name = self.random.choice, f"%v{next(self.serial)}"
        kind = pick(self.kinds if depth < 2 else [each for each in self.kinds if each in (*GRAPH, "call", "write")])
        a, b = pick(names["tensor"][-2:]), pick(names["tensor"])
        f, g = (pick([*names["function"], "@gate"]) for _ in range(2))
        cell = pick(names["cell"] or [None])
        condition = pick(["%c", "Not(%c)", f"Less(ReduceSum({b}, keepdims=0), 0.0)", *["true"] * ("let" in self.kinds)])
        sort, head = "tensor", f"{name} ="
        match kind:
            case "binary":
                value = f"{pick(['Add', 'Sub', 'Max'])}({a}, {b})"
            case "constant":
                value = f"Mul({a}, {pick(['0.5', 'f32[1, -1]', 'Neg(f32[0.5, 1])'])})"
            case "anchor":
                value = pick([f"MatMul({a}, random f32[2, 2])", f"Softmax({a})"])
            case "moved":
                value = f"Transpose(Abs(Transpose({a})))"
            case "reduced":
                value = f"Sub({b}, ReduceMax({a}, [1]))"
            case "split":
                head, value = (
                    f"{name}l, {name}r = Split({a}, [1, 1], axis=1) {head}",
                    f"Concat({name}r, {name}l, axis=1)",
                )
            case "item":
                value = f"({a}, {b}).{pick('01')}"
            case "branch":
                value = f"if {condition} {self.block(names, depth + 1)} else {self.block(names, depth + 1)}"
            case "loop":
                turn = (
                    f"fn({name}i: i64[], {name}go: bool[], {name}p: {TENSOR}) {{ ({name}go, {f}(Sub({name}p, {b}))) }}"
                )
                value = f"Loop(i64(2), _, {a}, {turn})"
            case "block":
                value = self.block(names, depth + 1)
            case "let":
                value = pick([a, f"Sin({a})"])
            case "closure":
                inner = {**names, "tensor": [*names["tensor"], f"{name}p"]}
                sort, value = "function", f"fn({name}p: {TENSOR}) {self.block(inner, depth + 1)}"
            case "choice":
                sort, value = "function", f"if {condition} {{ {f} }} else {{ {g} }}"
            case "call" | "global":
                value = f"{f}({a})"
            case "higher":
                value = f"@twice({f}, {a})"
            case "recursion":
                again = f"{name}f(Sub({name}k, 1), {f}({name}p))"
                body = f"if Less({name}k, 1) {{ {name}p }} else {{ {again} }}"
                head = f"let {name}f = fn({name}k: i64[], {name}p: {TENSOR}) -> {TENSOR} {{ {body} }} let {head}"
                value = f"{name}f({pick(['2', 'Cast(%c, to=i64)'])}, {a})"
            case "write" if cell:
                sort, value = None, f"write({cell}, Cos(Add({a}, read({cell}))))"
            case "read" if cell:
                value = f"read({cell})"
            case "cell" | "write" | "read":
                sort, value = "cell", f"ref({a})"
            case _:
                value = f"{pick(['Tanh', 'Neg', 'Relu'])}({a})"
        may_act = "cell" in self.kinds and kind not in (*GRAPH, "item", "recursion")
        if sort:
            names[sort].append(name)
        return f"{'let ' * (kind == 'let' or may_act)}{head} {value}"
