"""Random Relax modules with symbolic shapes. NumPy computes each value as it is emitted.

Every value has an array for each of a few trials, in which the dimensions have other sizes. Nothing
here amplifies a rounding error: data that decides a branch or a shape is an integer input.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import tensormill as tm
from tensormill import relax, te, tir
from tensormill.relax import op
from tensormill.relax.analysis import require_well_formed
from tensormill.tir.evaluate import Evaluator

TRIALS = 3
UNARY = [
    (op.tanh, np.tanh),
    (op.negative, np.negative),
    (op.abs, np.abs),
    (op.sin, np.sin),
    (op.nn.relu, lambda x: np.maximum(x, 0)),
    (op.sigmoid, lambda x: 0.5 + 0.5 * np.tanh(x / 2)),
]
BINARY = [
    (op.add, np.add),
    (op.subtract, np.subtract),
    (op.multiply, np.multiply),
    (op.maximum, np.maximum),
]


@tm.register_global_func("random_relax.halve", override=True)
def _halve(x, out):
    out.copyfrom(x.numpy() / 2)


@tm.register_global_func("random_relax.negated", override=True)
def _negated(x):
    return tm.runtime.tensor(np.asarray(-x.numpy()))


@tm.register_global_func("random_relax.triple", override=True)
def _triple(x):
    return x.copyfrom(x.numpy() * 3)


EFFECTS = []


@tm.register_global_func("random_relax.note", override=True)
def _note(number, x):
    EFFECTS.append((int(number), tuple(x.shape)))


@dataclass(eq=False)
class Value:
    expr: relax.Expr
    arrays: list  # one for each trial

    @property
    def shape(self):
        return list(self.expr.struct_info.shape)

    @property
    def rank(self):
        return self.expr.struct_info.ndim


def tensor_info(shape):
    return relax.TensorStructInfo(shape, "float32")


def is_same(a, b):
    return tensor_info(a) == tensor_info(b)


def broadcasts(small, large):
    pairs = zip(small[::-1], large[::-1])
    return len(small) <= len(large) and all(
        is_same([a], [b]) or is_same([a], [1]) for a, b in pairs
    )


class RandomModule:
    """`mod["main"]` gives `expected[t]` for `inputs[t]`, and has the effects `effects[t]`."""

    def __init__(self, seed, most_steps=14):
        self.r, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.builder, self.depth, self.functions = relax.BlockBuilder(), 0, 0
        self.effects, self.is_pure = [[] for _ in range(TRIALS)], self.r.random() < 0.7
        self.may_branch = self.r.random() < 0.75
        m, n = tir.Var("m", "int64"), tir.Var("n", "int64")
        self.sizes = [{x: np.int64(self.r.randint(1, 4)) for x in (m, n)} for _ in range(TRIALS)]
        shapes = [self.r.choice([(n, 4), (n, 2, 2), (m, n)]), self.r.choice([(m, 4), (m, n), (m,)])]
        shapes += [(n, 4), self.r.choice([(4, 4), (4,), (4, 3)])]
        self.values = [self.parameter(f"x{at}", shape) for at, shape in enumerate(shapes)]
        counts = [np.array(k, "int64") for k in self.r.sample(range(TRIALS + 1), TRIALS)]
        self.count = Value(relax.Var("count", relax.TensorStructInfo((), "int64")), counts)
        params = [self.count, *self.values]
        attrs = {"num_input": self.r.randint(1, len(params))}
        with self.builder.function("main", [x.expr for x in params], attrs, pure=self.is_pure):
            for _ in range(self.r.randint(1, 3)):
                self.block(self.r.randint(1, most_steps // 2))
            outputs = [self.values[-1], *self.r.choices(self.values, k=self.r.randint(0, 2))]
            self.builder.emit_func_output([x.expr for x in outputs])
        self.mod = self.builder.get()
        self.inputs = list(zip(*(x.arrays for x in params)))
        self.expected = list(zip(*(x.arrays for x in outputs)))

    def parameter(self, name, shape):
        sizes = (self.numeric(shape, trial) for trial in range(TRIALS))
        return Value(relax.Var(name, tensor_info(shape)), list(map(self.normal, sizes)))

    def numeric(self, shape, trial):
        return [int(Evaluator(self.sizes[trial])(tir.const(0, "int64") + n)) for n in shape]

    def normal(self, shape):
        return np.asarray(self.numbers.standard_normal(shape), "float32")

    def constant(self, *shape):
        return Value(relax.const(array := self.normal(shape)), [array] * TRIALS)

    def pick(self, fits=lambda x: True):
        """Recent values are likelier, so that there are chains as well as shared values."""
        fitting = list(filter(fits, self.values))
        return self.r.choices(fitting, range(1, len(fitting) + 1))[0] if fitting else None

    def emit(self, expr, oracle, *operands):
        arrays = [np.asarray(oracle(*(x.arrays[t] for x in operands))) for t in range(TRIALS)]
        return Value(self.builder.emit(expr), arrays)

    def block(self, steps):
        if self.r.random() < 0.25:
            self.steps(steps)
        else:
            count = len(self.values)
            with self.builder.dataflow():
                self.steps(steps)
                new = self.values[count:]
                kept = [x for x in new if x is new[-1] or self.r.random() < 0.3]
                self.values[count:] = [
                    Value(self.builder.emit_output(x.expr), x.arrays) for x in kept
                ]
        if not self.is_pure and not self.depth:
            self.note(self.pick())
        if self.may_branch and self.depth < 2 and self.r.random() < 0.7 - 0.3 * self.depth:
            scopes = [self.branch, self.loop, self.closure, self.recursion]
            self.values.append(self.r.choice(scopes)(self.pick()))

    def steps(self, count):
        kinds = [self.unary, self.binary, self.binary, self.reshape, self.concat, self.matmul]
        kinds += [self.transpose, self.reduce, self.softmax, self.tuple, self.split, self.alias]
        kinds += [self.match_cast, self.kernel, self.repeat, self.folded, self.call, self.rare]
        kinds += [self.in_place]
        while count:
            value = self.r.choice(kinds)(self.pick())
            if value is not None and max(array.size for array in value.arrays) <= 160:
                is_large = max(np.abs(array).max(initial=0) for array in value.arrays) > 8
                self.values.append(self.squashed(value) if is_large else value)
                count -= 1

    def squashed(self, x):
        return self.emit(op.tanh(x.expr), np.tanh, x)

    def unary(self, x):
        ours, theirs = self.r.choice(UNARY)
        return self.emit(ours(x.expr), theirs, x)

    def binary(self, x):
        ours, theirs = self.r.choice(BINARY)
        y = self.pick(lambda y: broadcasts(y.shape, x.shape))
        if y is None or self.r.random() < 0.25:
            y = self.constant(*[n.value for n in x.shape[-1:] if isinstance(n, tir.IntImm)])
        x, y = self.r.sample([x, y], 2)
        return self.emit(ours(x.expr, y.expr), theirs, x, y)

    def reshape(self, x):
        total = np.prod([tir.const(1, "int64"), *x.shape])
        shapes = [[total], [-1], [*x.shape, 1], x.shape[::-1]]
        if x.rank and is_same(x.shape[-1:], [4]):
            shapes += [[*x.shape[:-1], 2, 2], [2, np.prod([2, *x.shape[:-1]])]]
        shape = self.r.choice(shapes)
        arrays = [array.reshape(self.numeric(shape, t)) for t, array in enumerate(x.arrays)]
        return Value(self.builder.emit(op.reshape(x.expr, shape)), arrays) if x.rank < 4 else None

    def concat(self, x):
        if not x.rank:
            return None
        y = self.pick(lambda y: y.rank == x.rank and is_same(y.shape[1:], x.shape[1:]))
        return self.emit(op.concat([x.expr, y.expr]), lambda *xs: np.concatenate(xs), x, y)

    def matmul(self, x):
        if not x.rank:
            return None
        y = self.pick(lambda y: y.rank == 2 and is_same(y.shape[:1], x.shape[-1:]))
        if isinstance(x.shape[-1], tir.IntImm) and (y is None or self.r.random() < 0.5):
            y = self.constant(x.shape[-1].value, self.r.choice([1, 4, 5]))
        return y and self.emit(op.matmul(x.expr, y.expr), np.matmul, x, y)

    def transpose(self, x):
        axes = self.r.sample(range(x.rank), x.rank)
        return self.emit(op.permute_dims(x.expr, axes), lambda a: a.transpose(axes), x)

    def reduce(self, x):
        if not x.rank:
            return None
        ours, theirs = self.r.choice([(op.sum, np.sum), (op.max, np.max), (op.mean, np.mean)])
        options = {"axis": self.r.randrange(x.rank), "keepdims": self.r.random() < 0.5}
        return self.emit(ours(x.expr, **options), lambda a: theirs(a, **options), x)

    def softmax(self, x):
        def softmax(a):
            return np.exp(a) / np.exp(a).sum(-1, keepdims=True)

        return self.emit(op.nn.softmax(x.expr), softmax, x) if x.rank else None

    def tuple(self, x):
        fields, at = [x, self.pick()], self.r.randrange(2)
        pair = self.builder.emit(relax.Tuple([field.expr for field in fields]))
        if self.r.random() < 0.3:
            pair = self.builder.emit(self.builder.emit(relax.Tuple([x.expr, pair]))[1])
        return Value(self.builder.emit(pair[at]), fields[at].arrays)

    def split(self, x):
        if not x.rank or not is_same(x.shape[-1:], [4]):
            return None
        halves = self.builder.emit(op.split(x.expr, 2, axis=-1))
        return self.emit(halves[1] - halves[0], lambda a: a[..., 2:] - a[..., :2], x)

    def alias(self, x):
        return Value(self.builder.emit(x.expr), x.arrays)

    def named(self, expr, arrays):
        """A cast that gives a new name to each dimension."""
        shape = [tir.Var(f"k{len(self.sizes[0]) + at}", "int64") for at in range(arrays[0].ndim)]
        for sizes, array in zip(self.sizes, arrays):
            sizes.update(zip(shape, map(np.int64, array.shape)))
        return Value(self.builder.match_cast(expr, tensor_info(shape)), arrays)

    def match_cast(self, x):
        if self.r.random() < 0.4:
            return self.named(x.expr, x.arrays)
        vague = self.builder.match_cast(x.expr, relax.TensorStructInfo(None, ndim=x.rank))
        y = self.unary(Value(vague, x.arrays))
        return Value(self.builder.match_cast(y.expr, tensor_info(x.shape)), y.arrays)

    def kernel(self, x):
        def affine(a):
            return te.compute(a.shape, lambda *at: a(*at) * 0.5 + 1, "affine")

        return self.emit(self.builder.call_te(affine, x.expr), lambda a: a * 0.5 + 1, x)

    def in_place(self, x):
        """A value is read, and then overwritten. An equal one is not."""
        first, second = (self.builder.emit(op.sin(x.expr)) for _ in range(2))
        read = self.builder.emit(op.permute_dims(op.abs(first) if self.r.random() < 0.5 else first))
        if self.r.random() < 0.3:  # as a view, it would take `second` with it
            twice = op.permute_dims(op.permute_dims(second))
            first = self.builder.emit(
                self.r.choice([twice, op.squeeze(op.expand_dims(second, 0), 0)])
            )
        if self.r.random() < 0.5:
            info = first.struct_info
            call = op.call_inplace_packed(
                "random_relax.triple", first, inplace_indices=0, sinfo_args=info
            )
        else:
            sizes = [tir.Var("size", "int64") for _ in x.shape]
            at = [tir.Var("i", "int64") for _ in x.shape]
            data = tir.decl_buffer(sizes, "float32", "data")
            body = tir.BufferStore(data, data[tuple(at)] * 3, at)
            for var, size in zip(at, sizes):
                body = tir.For(var, tir.const(0, "int64"), size, tir.ForKind.SERIAL, body)
            kernel = self.builder.add_func(tir.PrimFunc([data], body), "triple")
            call = relax.call_tir_inplace(kernel, [first], 0, first.struct_info)
        return self.emit(
            self.builder.emit(call) + op.abs(op.permute_dims(read)) * second,
            lambda a: np.sin(a) * (3 + np.abs(np.sin(a))),
            x,
        )

    def repeat(self, x):
        twice = [self.builder.emit(op.cos(x.expr)) for _ in range(2)]
        return self.emit(twice[0] * twice[1], lambda a: np.cos(a) ** 2, x)

    def folded(self, x):
        if self.r.random() < 0.4:
            return self.unary(self.constant(*self.r.choice([(), (4,), (2, 4)])))
        scale = self.unary(self.constant())
        return self.emit(x.expr * scale.expr, np.multiply, x, scale)

    def rare(self, x):
        match self.r.randrange(4):
            case 0:
                call = op.call_dps_packed("random_relax.halve", [x.expr], x.expr.struct_info)
                return self.emit(call, lambda a: a / 2, x)
            case 1:
                info = x.expr.struct_info
                call = op.call_pure_packed("random_relax.negated", x.expr, sinfo_args=info)
                return self.emit(call, np.negative, x)
            case 2:
                shape = self.builder.emit(op.shape_of(x.expr))
                return self.emit(op.ones(shape, "float32") - x.expr, lambda a: 1 - a, x)
        ramp = np.arange(5)
        clipped = op.minimum(relax.const(ramp), self.count.expr).astype("float32")
        arrays = [np.unique(np.minimum(ramp, k)).astype("float32") for k in self.count.arrays]
        return self.named(self.builder.emit(op.unique(clipped)), arrays)

    def note(self, x):
        number = len(self.effects[0])
        for _ in range(self.r.randint(1, 2)):  # the same call twice must happen twice
            self.builder.emit(op.call_packed("random_relax.note", number, x.expr))
            for effects, array in zip(self.effects, x.arrays):
                effects.append((number, array.shape))

    @contextmanager
    def scope(self, values, count=None):
        outer = self.values, self.count
        self.values, self.count, self.depth = values, count or self.count, self.depth + 1
        yield
        (self.values, self.count), self.depth = outer, self.depth - 1

    def body(self, like=None):
        """Emit a few steps, and give one of the values: one of the shape of `like`, if given."""
        self.block(self.r.randint(1, 3))
        return (
            self.values[-1] if like is None else self.pick(lambda y: is_same(y.shape, like.shape))
        )

    def formal(self, name, x, shape=None):
        info = x.expr.struct_info if shape is None else tensor_info(shape)
        return Value(relax.Var(name, info), x.arrays)

    def with_own_dimensions(self, name, x):
        shape = [n if isinstance(n, tir.IntImm) else tir.Var("d", "int64") for n in x.shape]
        for sizes, array in zip(self.sizes, x.arrays):
            sizes.update((n, np.int64(k)) for n, k in zip(shape, array.shape) if type(n) is tir.Var)
        return self.formal(name, x, shape)

    def received(self, var, arrays):
        is_known = var.struct_info.shape is not None
        return Value(var, arrays) if is_known else self.named(var, arrays)

    def call(self, x):
        """A private function of a tuple and of a parameter that it may not use."""
        if self.depth >= 2:
            return None
        args = [x, self.pick()]
        a, b = (self.with_own_dimensions(name, arg) for name, arg in zip("ab", args))
        count, caller = self.formal("count", self.count), self.builder
        pair = relax.Var(
            "pair", relax.TupleStructInfo([a.expr.struct_info, count.expr.struct_info])
        )
        self.builder = relax.BlockBuilder(caller.get())
        self.functions += 1
        with self.builder.function(name := f"part{self.functions}", [pair, b.expr], private=True):
            a, count = (
                Value(self.builder.emit(pair[at]), v.arrays) for at, v in enumerate([a, count])
            )
            with self.scope([b, a], count):
                results = [self.body(), self.pick()]
                self.builder.emit_func_output([result.expr for result in results])
        for own, func in self.builder.get().functions_items():
            caller.update_func(own, func)
        self.builder = caller
        callee = caller.get().get_global_var(name)
        both = caller.emit(callee(relax.Tuple([x.expr, self.count.expr]), args[1].expr))
        return self.received(caller.emit(both[0]), results[0].arrays)

    def branch(self, x):
        results, is_open = [], self.r.random() < 0.3

        def arm():
            with self.scope([*self.values]):
                y = self.body(None if is_open else x)
                results.append(self.reshaped_flat(y) if is_open else y)
            return results[-1].expr

        limit = self.r.randrange(TRIALS)
        holds = [count > limit for count in self.count.arrays]
        cond = self.builder.emit(self.count.expr > relax.const(limit, "int64"))
        if self.r.random() < 0.3 and x.rank:
            cond = relax.PrimValue(x.shape[0] > 2)
            holds = [len(array) > 2 for array in x.arrays]
        var = self.builder.emit(relax.If(cond, *(self.builder.sequence(arm) for _ in range(2))))
        return self.received(var, [results[not h].arrays[t] for t, h in enumerate(holds)])

    def reshaped_flat(self, x):
        return self.emit(op.reshape(x.expr, [-1]), np.ravel, x)

    def loop(self, x):
        """Two values that change places each time round, and one that may grow."""
        y, (ours, theirs) = self.pick(lambda y: is_same(y.shape, x.shape)), self.r.choice(BINARY)
        flat, one = self.reshaped_flat(x), relax.const(1, "int64")
        a, b, i = (
            self.formal("a", x).expr,
            self.formal("b", y).expr,
            self.formal("i", self.count).expr,
        )
        trail, invariant = relax.Var("trail", relax.TensorStructInfo(None, ndim=1)), []

        def step():
            with self.scope([*self.values]):
                invariant.append(self.body(x))
            new = self.builder.emit(op.tanh(ours(a, invariant[0].expr)))
            return relax.Tuple([b, new, i + one, op.concat([trail, op.reshape(new, [-1])])])

        cond, body = self.builder.sequence(lambda: i < self.count.expr), self.builder.sequence(step)
        initial = x.expr, y.expr, relax.const(0, "int64"), flat.expr
        last = self.builder.emit(relax.While((a, b, i, trail), initial, cond, body))

        def run(a, b, other, count):
            trail = a.ravel()
            for _ in range(count):
                a, b = b, np.tanh(theirs(a, other))
                trail = np.concatenate([trail, b.ravel()])
            return a - b + trail.mean()

        return self.emit(last[0] - last[1] + op.mean(last[3]), run, x, y, *invariant, self.count)

    def closure(self, x):
        """A local function, which captures values and dimensions."""
        param, results = self.formal("p", x), []

        def build():
            with self.scope([*self.values, param]):
                results.append(self.body())
            return results[0].expr

        body = self.builder.sequence(build, [param.expr])
        local = self.builder.emit(relax.Function([param.expr], body, body.struct_info), "local")
        if self.r.random() < 0.3:
            local = self.builder.emit(self.builder.emit(relax.Tuple([local, x.expr]))[0])
        return self.received(self.builder.emit(local(x.expr)), results[0].arrays)

    def recursion(self, x):
        p, left = self.with_own_dimensions("p", x).expr, self.formal("left", self.count).expr
        self.functions += 1
        name, (ours, theirs) = f"again{self.functions}", self.r.choice(UNARY)
        declared = relax.Function.create_empty([p, left], p.struct_info)
        self.builder.update_func(name, declared)
        callee, one = self.builder.get().get_global_var(name), relax.const(1, "int64")
        func = declared.replace(body=relax.If(left < one, p, callee(ours(p), left - one) + p))
        self.builder.update_func(name, relax.BlockBuilder(self.builder.get()).normalize(func))

        def run(a, count):
            return run(theirs(a), count - 1) + a if count else a

        return self.emit(callee(x.expr, self.count.expr), run, x, self.count)

    def check(self, run):
        """`run` takes the arrays of one trial."""
        for inputs, expected, effects in zip(self.inputs, self.expected, self.effects):
            EFFECTS.clear()
            copies = [array.copy() for array in inputs]
            for actual, wanted in zip(run(*copies), expected, strict=True):
                array = actual if isinstance(actual, np.ndarray) else actual.numpy()
                np.testing.assert_allclose(array, wanted, rtol=1e-3, atol=1e-3, strict=True)
            assert effects == EFFECTS
            assert all(map(np.array_equal, copies, inputs))

    def check_evaluated(self, mod):
        require_well_formed(mod)
        self.check(lambda *arrays: relax.evaluate(mod, *arrays))

    def check_built(self, mod, kind="llvm"):
        device = tm.device(kind)
        main = relax.VirtualMachine(relax.build(mod, kind), device)["main"]
        self.check(lambda *arrays: main(*(tm.runtime.tensor(x, device) for x in arrays)))
