"""Branches, loops and sequences. Their bodies are written in ONNX's text, over outer tensors."""

import numpy as np
import onnx

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Tensor

_TYPES = {"float32": "float", "int32": "int32", "int64": "int64"}


def _body(g: Builder, signature: str, nodes: str) -> onnx.GraphProto:
    """A name that ends in `$` is made unique."""
    text = f"body {signature} {{ {nodes} }}".replace("$", f"_{g.r.getrandbits(24)}")
    return onnx.parser.parse_graph(text)


def _type(x: Tensor, dropped: int = 0) -> str:
    require(x.dtype.name in _TYPES and x.rank >= dropped)
    return _TYPES[x.dtype.name] + (f"[{','.join('?' * (x.rank - dropped))}]" * (x.rank > dropped))


def _work(g: Builder, a: str, b: str) -> str:
    return g.one_of(f"Add({a}, {b})", f"Sub({b}, {a})", f"Identity({a})", f"Identity({b})")


def _alike(g: Builder, x: Tensor) -> Tensor:
    earlier = [each for each in g.values if (each.shape, each.dtype) == (x.shape, x.dtype)]
    return g.one_of(g.r.choice(earlier), g.data(x.shape, x.dtype))


def branch(g: Builder, x: Tensor) -> Tensor:
    other = _alike(g, x)
    if x.rank and g.chance(0.5):
        condition = g.Greater(g.Gather(g.Shape(x), g.axis(x.rank)), g.size(8))
    else:
        condition = g.leaf([np.array(g.chance(0.5)) for _ in x.arrays])
    joined = f"Concat<axis=0>({x.name}, {other.name})"
    works = _work(g, x.name, other.name), g.usually(_work(g, other.name, x.name), joined)
    yes, no = (_body(g, f"() => ({_type(x)} y$)", f"y$ = {work}") for work in works)
    return g.If(condition, then_branch=yes, else_branch=no, captured=[x, other])


def loop(g: Builder, x: Tensor) -> Tensor:
    """Two tensors go round, and may change places."""
    other, kind = _alike(g, x), _type(x)
    body = _body(
        g,
        f"(int64 i$, bool go$, {kind} a$, {kind} b$)"
        f" => (bool on$, {kind} c$, {kind} d$, {kind} each$)",
        f"on$ = Identity(go$) c$ = {_work(g, 'a$', 'b$')} d$ = {_work(g, 'a$', other.name)}"
        f" each$ = {_work(g, 'c$', 'b$')}",
    )
    rounds = g.leaf([np.array(g.r.randint(1, 4)) for _ in x.arrays])
    made = g.Loop(rounds, g.literal(True), x, other, body=body, captured=[other], results=3)
    return g.r.choice(made)


def scan(g: Builder, x: Tensor) -> Tensor:
    require(g.opset >= 9 and x.rank and min(array.size for array in x.arrays))
    axis, kind = g.r.randrange(x.rank), _type(x, 1)
    first = g.data(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)
    body = _body(
        g,
        f"({kind} a$, {kind} b$) => ({kind} c$, {kind} each$)",
        f"c$ = {_work(g, 'a$', 'b$')} each$ = {_work(g, 'c$', 'a$')}",
    )
    settings = {
        "scan_input_axes": [axis],
        "scan_input_directions": g.maybe([1]),
        "scan_output_axes": g.maybe([g.r.randrange(x.rank)]),
        "scan_output_directions": g.maybe([1]),
    }
    return g.r.choice(g.Scan(first, x, body=body, num_scan_inputs=1, results=2, **settings))


def sequence(g: Builder, x: Tensor) -> Tensor:
    """It lies within a branch, so that every value of the graph itself is a tensor."""
    axis, kind = g.axis(x.rank), _type(x)
    require(g.opset >= 11 and x.least(axis) >= 2)
    position = g.literal(g.one_of(0, 1, -1))
    edit = g.one_of(
        f"SequenceErase(parts$, {position.name})",
        f"SequenceInsert(parts$, {x.name}, {position.name})",
    )
    end = g.one_of(f"ConcatFromSequence<axis={axis}>(new$)", f"SequenceAt(new$, {position.name})")
    nodes = f"parts$ = SplitToSequence<axis={axis}>({x.name}) new$ = {edit} y$ = {end}"
    yes, no = (_body(g, f"() => ({kind} y$)", y) for y in (nodes, f"y$ = Identity({x.name})"))
    return g.If(g.literal(True), then_branch=yes, else_branch=no, captured=[x, position])


STEPS = {branch: 2, loop: 2, scan: 1, sequence: 1}
