"""Walking and rewriting trees. A node that is shared is visited once, and stays shared."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, TypeVar

from tensormill.ir.nodes import Node

N = TypeVar("N", bound=Node)

_MOST_COPIED = 32  # a longer table of replacements, used on many small trees, would be quadratic


def walk(root: Node, kind: type[N] | tuple[type[N], ...]) -> Iterator[N]:
    """Each distinct node of class `kind` at or below `root`, parents first, left to right."""
    seen = set()
    stack = [root]
    while stack:
        current = stack.pop()
        if id(current) not in seen:
            seen.add(id(current))
            if isinstance(current, kind):
                yield current
            stack.extend(current.children()[::-1])


def children_first(
    root: Node, children: Callable[[Node], Iterable[Node]] = methodcaller("children")
) -> Iterator[Node]:
    """Each distinct node at or below `root`, after all those below it."""
    seen = {id(root)}
    stack = [(root, iter(children(root)))]
    while stack:
        for child in stack[-1][1]:
            if id(child) not in seen:
                seen.add(id(child))
                stack.append((child, iter(children(child))))
                break
        else:
            yield stack.pop()[0]


@dataclass(frozen=True)
class Rule:
    """A local rewrite for the nodes of some classes. It returns a replacement or None."""

    kinds: Any
    apply: Callable[[Any], Node | None]


def rule(function: Callable[[Any], Node | None]) -> Rule:
    """Make a rule for the nodes that the annotation of the function's parameter names."""
    annotation = next(iter(function.__annotations__.values()))
    if isinstance(annotation, str):
        annotation = eval(annotation, function.__globals__)
    return Rule(typing.get_args(annotation) or annotation, function)


def rewrite(root: N, rules: Iterable[Rule], replacements: Mapping[Any, Any] | None = None) -> N:
    """Rewrite children before parents, with the first of `rules` that applies to each node.

    A node that is a key of `replacements` becomes its value, and is not looked into.
    """
    rules = tuple(rules)
    rules_by_class: dict[type, list[Rule]] = {}
    given = replacements or {}
    is_long = len(given) > _MOST_COPIED
    done = {} if is_long else {id(old): new for old, new in given.items()}

    def visit(old: Node) -> Node:
        new = done.get(id(old))
        if new is None:
            if is_long and old in given:
                return given[old]
            new = old.map_children(visit)  # noqa: F821, it is deleted only at the end
            done[id(old)] = new = apply_rules(new) if rules else new
        return new

    def apply_rules(current: Node) -> Node:
        kind = type(current)
        if kind not in rules_by_class:
            rules_by_class[kind] = [each for each in rules if issubclass(kind, each.kinds)]
        for each in rules_by_class[kind]:
            replacement = each.apply(current)
            if replacement is not None:
                return replacement
        return current

    try:
        return typing.cast(N, visit(root))
    finally:
        del visit  # it refers to itself, and would keep old weights until the collector came


def substitute(root: N, replacements: Mapping[Any, Any]) -> N:
    """Replace variables, buffers or any other nodes, by identity."""
    return rewrite(root, (), replacements) if replacements else root
