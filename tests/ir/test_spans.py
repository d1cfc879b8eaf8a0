from tensormill import tir
from tensormill.ir import Span, load_json, save_json
from tensormill.ir.span import places_of


def test_a_join_keeps_names_with_commas_apart():
    a, b, both = Span("a"), Span("b.py", 3), Span("a, b.py:3")
    joined = Span.join([Span.join([a, None, b]), both, a])
    assert places_of(joined) == ("a", "b.py:3", "a, b.py:3")
    assert load_json(save_json(tir.IntImm("int32", 1, span=joined))).span == joined
    assert places_of(Span.join([None])) == ()
