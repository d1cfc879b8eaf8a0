"""The kinds of operator, as `tensor.op.tag` spells them."""

__all__ = [
    "BROADCAST", "COMM_REDUCE", "COMM_REDUCE_IDX", "ELEMWISE", "INJECTIVE", "is_broadcast",
    "is_injective",
]  # fmt: skip

ELEMWISE = "elemwise"
BROADCAST = "broadcast"
INJECTIVE = "injective"
COMM_REDUCE = "comm_reduce"
COMM_REDUCE_IDX = "comm_reduce_idx"


def is_broadcast(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST))


def is_injective(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST, INJECTIVE))
