"""The loop over time of an RNN, a GRU or an LSTM.

What the inputs add to the gates is one large product, which the caller has made. Here each step
multiplies the hidden state by the recurrent weights, for a panel of units and a few rows of the
batch at a time. All the gates of those units stay in registers, and become the new state at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tensormill import te
from tensormill.base.dtype import INT32
from tensormill.tir import AssertStmt, PrimExpr, builtin, op
from tensormill.tir.ir_builder import BufferVar, IRBuilder
from tensormill.topi.checks import operator, require_equal, require_one_dtype, require_rank
from tensormill.topi.nn.cells import GATES, Cell
from tensormill.topi.packing import pack
from tensormill.topi.statements import filled_by, parallel_grid, serial_grid

# How `topi.pack` orders (direction, gate, unit, input) into panels of units.
PANEL_AXES = (0, 2, 1, 3)
# From so many multiply-adds on, a step is worth the wait for the other cores at its end.
_SHARED_STEP = 1 << 17


@operator()
def recurrence(
    cell: Cell,
    inputs: te.Tensor,
    weights: te.Tensor,
    states: te.Tensor,
    lengths: te.Tensor,
    extra: te.Tensor | None,
    rows: int = 1,
) -> list[te.Tensor]:
    """The hidden state at each time, (time, batch, direction, unit), and the last `states`.

    inputs   (time, batch, direction, gate, unit)
    weights  (direction, gate, unit, unit before), or that in panels by `PANEL_AXES`
    states   (1 or 2, direction, batch, unit): the hidden state, and an LSTM's memory
    lengths  (batch,); after its length a row keeps its state, and gives zeros
    extra    (direction, 3, unit): an LSTM's peepholes, or a GRU's recurrent biases
    """
    require_rank(inputs, 5, 5, "the inputs")
    require_one_dtype(inputs, weights, states, *([] if extra is None else [extra]))
    (time, batch, _, _, units), directions = inputs.shape, len(cell.is_reversed)
    gates = GATES[cell.kind]
    if weights.ndim == 4:
        require_equal(weights.shape[2], units, "the units of the weights and of the inputs")
        weights = pack(weights, PANEL_AXES, 16, batch=1)
    lanes = weights.shape[-1]
    shapes: list[tuple[str, te.Tensor, Sequence[PrimExpr | int]]] = [
        ("inputs", inputs, [time, batch, directions, gates, units]),
        ("weights", weights, [directions, op.ceildiv(units, lanes), gates, units, lanes]),
        ("states", states, [1 + (cell.kind == "lstm"), directions, batch, units]),
        ("lengths", lengths, [batch]),
    ]
    if extra is not None:
        shapes.append(("extra weights", extra, [directions, 3, units]))
    for name, tensor, shape in shapes:
        require_rank(tensor, len(shape), len(shape), f"the {name}")
        for given, wanted in zip(tensor.shape, shape):
            require_equal(given, op.int64(wanted), f"the size of the {name} and of the layer")

    def write(ib: IRBuilder, *buffers: BufferVar) -> None:
        _Loop(ib, cell, rows, buffers).run()

    results = [
        ([time, batch, op.int64(directions), units], inputs.dtype),
        (states.shape, inputs.dtype),
    ]
    return filled_by(write, [tensor for _, tensor, _ in shapes], results, cell.kind)


@dataclass(frozen=True)
class _Place:
    step: PrimExpr
    direction: PrimExpr
    row: PrimExpr  # the first of a tile
    panel: PrimExpr


class _Loop:
    def __init__(self, ib: IRBuilder, cell: Cell, rows: int, buffers: Sequence[BufferVar]) -> None:
        self.ib, self.cell = ib, cell
        self.inputs, self.weights, self.first, self.lengths, *extra = buffers[:-2]
        self.extra, (self.history, self.last) = extra[0] if extra else None, buffers[-2:]
        self.time, self.batch, self.directions, _, self.units = self.inputs.asobject().shape
        _, self.panels, _, _, self.lanes = self.weights.asobject().shape
        self.rows, self.dtype = min(rows, op.const_int(self.batch) or rows), self.inputs.dtype
        shape = self.directions, self.batch, self.units
        # Each step reads one half and writes the other, as its panels may run in any order.
        self.hidden = ib.allocate(self.dtype, (2, *shape), "hidden")
        self.phases = [{"rnn": self._rnn, "gru": self._gru, "lstm": self._lstm}[cell.kind]]
        if cell.kind == "gru" and not cell.resets_product:
            self.update, self.reset = (
                ib.allocate(self.dtype, shape, n) for n in ("update", "reset")
            )
            self.phases = [self._gru_gates, self._gru_candidate]

    def run(self) -> None:
        ib, shape = self.ib, self.first.asobject().shape
        with serial_grid(ib, [self.batch]) as (row,):
            length, message = op.int64(self.lengths[row]), "a sequence cannot take {0} of {1} steps"
            fits = op.all(length >= 0, length <= self.time)
            ib.emit(AssertStmt(fits, message, shown=(length, self.time)))
        with serial_grid(ib, shape) as at:
            self.last[at] = self.first[at]
        with serial_grid(ib, shape[1:]) as at:
            self.hidden[(0, *at)] = self.first[(0, *at)]
        self._steps()
        with serial_grid(ib, shape[1:]) as at:
            self.last[(0, *at)] = self.hidden[(self.time % 2, *at)]

    def _steps(self) -> None:
        """The cores share each step of a large layer, and only the rows of a small one.

        Panels of one unit are for a GPU, whose threads always share each step.
        """
        ib, tiles = self.ib, op.ceildiv(self.batch, self.rows)
        work = self.units * self.units * GATES[self.cell.kind]
        if op.is_const(self.lanes, 1) or (op.const_int(work) or _SHARED_STEP) >= _SHARED_STEP:
            # One direction at a time, so that each core has less to keep in its cache.
            with serial_grid(ib, [self.directions, self.time]) as (direction, step):
                for phase in self.phases:
                    with parallel_grid(ib, [self.panels, tiles], work) as (panel, tile):
                        phase(_Place(step, direction, tile * self.rows, panel))
            return
        with (
            parallel_grid(ib, [self.directions, tiles], work * self.time) as (direction, tile),
            serial_grid(ib, [self.time]) as (step,),
        ):
            for phase in self.phases:
                with serial_grid(ib, [self.panels]) as (panel,):
                    phase(_Place(step, direction, tile * self.rows, panel))

    def _products(
        self, at: _Place, gates: Sequence[int], state: Callable[[PrimExpr, PrimExpr], PrimExpr]
    ) -> BufferVar:
        """(row, gate, lane): `state(row, unit)` times the weights of `gates`."""
        ib, rest = self.ib, self.batch - at.row
        products = ib.allocate(
            self.dtype, (self.rows, len(gates), self.lanes), "products", scope="local"
        )

        def multiply(count: int) -> None:
            sums = ib.allocate(self.dtype, (count, len(gates), self.lanes), "sums", scope="local")
            tile = [(row, slot) for row in range(count) for slot in range(len(gates))]
            with self._vector() as lane:
                for each in tile:
                    sums[(*each, lane)] = 0.0
            with serial_grid(ib, [self.units]) as (k,), self._vector() as lane:
                for row, slot in tile:
                    weight = self.weights[at.direction, at.panel, gates[slot], k, lane]
                    sums[row, slot, lane] += state(op.min(at.row + row, self.batch - 1), k) * weight
            with self._vector() as lane:
                for each in tile:
                    products[(*each, lane)] = sums[(*each, lane)]

        # The last tile of a batch may be short, and a batch of one is the commonest of all.
        last = op.const_int(self.batch % self.rows)
        shorter = [1, 2] if last is None else [last]
        with ExitStack() as branches:
            for count in (each for each in shorter if 0 < each < self.rows):
                with ib.if_scope(rest == count):
                    multiply(count)
                branches.enter_context(ib.else_scope())
            multiply(self.rows)
        return products

    @contextmanager
    def _vector(self) -> Iterator[PrimExpr]:
        with self.ib.for_range(0, self.lanes, "lane", "int64", "vectorize") as lane:
            yield lane

    @contextmanager
    def _each_row(self, at: _Place) -> Iterator[tuple[PrimExpr, PrimExpr, PrimExpr]]:
        """Each row of a tile, the time that it has come to, and whether it is still going."""
        ib = self.ib
        with serial_grid(ib, [op.min(self.rows, self.batch - at.row)]) as (offset,):
            length = ib.let("length", op.int64(self.lengths[at.row + offset]))
            is_live = ib.let("is_live", at.step < length)
            goes_back = op.all(self.cell.runs_backward(at.direction), is_live)
            time = ib.let("time", op.select(goes_back, length - 1 - at.step, at.step))
            yield at.row + offset, time, is_live

    @contextmanager
    def _each_unit(
        self, at: _Place, gates: Sequence[int], state: BufferVar | None = None
    ) -> Iterator[_Unit]:
        ib = self.ib

        def load(row: PrimExpr, unit: PrimExpr) -> PrimExpr:
            index = at.direction, row, unit
            return self.hidden[(at.step % 2, *index)] if state is None else state[index]

        # What the gates will need lies far apart in memory, and can arrive during the products.
        with self._each_row(at) as (row, time, _):
            first = at.panel * self.lanes
            wanted = [self.inputs[time, row, at.direction, gate, first] for gate in gates]
            for element in (*wanted, self.history[time, row, at.direction, first]):
                ib.emit(op.call(INT32, builtin.PREFETCH, element))
        products = self._products(at, gates, load)
        with self._each_row(at) as (row, time, is_live), self._vector() as lane:
            unit = at.panel * self.lanes + lane
            with ib.if_scope(unit < self.units):
                sums = {gate: products[row - at.row, slot, lane] for slot, gate in enumerate(gates)}
                yield _Unit(self, at.step, time, (at.direction, row, unit), is_live, sums)

    def _rnn(self, at: _Place) -> None:
        with self._each_unit(at, [0]) as unit:
            unit.finish(unit.activated(0, unit.gate(0)))

    def _lstm(self, at: _Place) -> None:
        with self._each_unit(at, range(4)) as unit:
            memory = self.ib.let("memory", self.last[(1, *unit.index)])

            def opened(gate: int, seen: PrimExpr) -> PrimExpr:
                peeped = (
                    unit.gate(gate) + unit.extra(gate) * seen if self.extra else unit.gate(gate)
                )
                return self.ib.let("gate", unit.activated(0, peeped))

            taken = opened(0, memory)
            kept = 1 - taken if self.cell.couples_gates else opened(2, memory)
            new = self.ib.let("memory", kept * memory + taken * unit.activated(1, unit.gate(3)))
            self.last[(1, *unit.index)] = op.select(unit.is_live, new, memory)
            # As in ONNX Runtime, `clip` is for the gates and not for the memory.
            unit.finish(opened(1, new) * unit.activated(2, new, clips=False))

    def _gru(self, at: _Place) -> None:
        with self._each_unit(at, range(3)) as unit:
            update, reset = (unit.activated(0, unit.biased(gate)) for gate in range(2))
            candidate = unit.input(2) + reset * (unit.sums[2] + unit.extra(2))
            unit.blend(self.ib.let("update", update), unit.activated(1, candidate))

    def _gru_gates(self, at: _Place) -> None:
        with self._each_unit(at, range(2)) as unit:
            self.update[unit.index] = unit.activated(0, unit.biased(0))
            self.reset[unit.index] = unit.activated(0, unit.biased(1)) * unit.before

    def _gru_candidate(self, at: _Place) -> None:
        with self._each_unit(at, [2], self.reset) as unit:
            unit.blend(self.update[unit.index], unit.activated(1, unit.biased(2)))


@dataclass(frozen=True)
class _Unit:
    """One hidden unit of one row, at one step."""

    loop: _Loop
    step: PrimExpr
    time: PrimExpr
    index: tuple[PrimExpr, PrimExpr, PrimExpr]  # direction, row and unit
    is_live: PrimExpr
    sums: dict[int, PrimExpr]

    @property
    def before(self) -> PrimExpr:
        return self.loop.hidden[(self.step % 2, *self.index)]

    def input(self, gate: int) -> PrimExpr:
        direction, row, unit = self.index
        return self.loop.inputs[self.time, row, direction, gate, unit]

    def extra(self, gate: int) -> PrimExpr:
        extra, (direction, _, unit) = self.loop.extra, self.index
        return op.const(0, self.loop.dtype) if extra is None else extra[direction, gate, unit]

    def gate(self, gate: int) -> PrimExpr:
        return self.input(gate) + self.sums[gate]

    def biased(self, gate: int) -> PrimExpr:
        return self.gate(gate) + self.extra(gate)

    def activated(self, which: int, x: PrimExpr, clips: bool = True) -> PrimExpr:
        cell = self.loop.cell
        if clips and cell.clip is not None:
            x = op.min(op.max(x, -cell.clip), cell.clip)
        return cell.activated(which, self.index[0], self.loop.ib.let("x", x))

    def blend(self, update: PrimExpr, candidate: PrimExpr) -> None:
        self.finish((1 - update) * candidate + update * self.before)

    def finish(self, value: PrimExpr) -> None:
        loop, (direction, row, unit) = self.loop, self.index
        value = loop.ib.let("value", value)
        loop.hidden[((self.step + 1) % 2, *self.index)] = op.select(
            self.is_live, value, self.before
        )
        loop.history[self.time, row, direction, unit] = op.select(self.is_live, value, 0)
