"""Settling the questions of graph passes: one build tries another answer for every layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tensormill.meta_schedule.runner.race import judge
from tensormill.meta_schedule.whole_model.bench import Bench, Variant
from tensormill.relax.transform.questions import Question

_MOST_ALTERNATIVES = 3
_LEAST_SHARE = 0.005  # of the model's time


def settle_questions(
    bench: Bench, current: Variant, has_room: Callable[[float], bool], race_seconds: float
) -> Iterator[tuple[Variant, float]]:
    """After each topic, the variant to go on with, and its speed-up over the one before.

    Topics go in the order of the passes, since an answer may change the later questions.
    `has_room` is asked before each variant, with the seconds that it would take to try.
    """
    for topic in dict.fromkeys(each.topic for each in current.questions.values()):
        if not (questions := _worth_asking(bench, current, topic)):
            continue
        variants = [current]
        for rank in range(_MOST_ALTERNATIVES):
            answers = {key: others[rank] for key, others in questions.items() if others[rank:]}
            races = bench.race_seconds(rank + 2, race_seconds) + bench.race_seconds(2, race_seconds)
            building = bench.build_seconds(len(answers)) + bench.build_seconds(0)
            if not answers or not has_room(building + races):
                break
            variants += filter(None, [bench.build(current.plan.with_answers(answers))])
        if len(variants) > 1:
            tables = bench.race_kernels(variants, race_seconds)
            best = {
                key: _best_answer(current.questions[key], variants, tables) for key in questions
            }
            del variants
            current, speedup = _with_answers(bench, current, best, race_seconds)
            yield current, speedup


def _worth_asking(bench: Bench, current: Variant, topic: str) -> dict[str, list[int]]:
    """The other options, nearest first, of each question that no measurement has settled."""
    times = np.min([current.model.kernel_times(bench.feeds) for _ in range(3)], axis=0)
    found = {}
    for key, question in current.questions.items():
        is_open = question.topic == topic and current.plan.query_choice(key, bench.target) is None
        if is_open and times[current.sites_of(question)].sum() >= _LEAST_SHARE * times.sum():
            options, now = question.options, question.options.index(question.answer)
            order = sorted(range(len(options)), key=lambda at: (abs(at - now), -at))
            found[key] = [options[at] for at in order[1:]]
    return found


def _best_answer(question: Question, variants: list[Variant], tables: list[np.ndarray]) -> int:
    answers, times = [], []
    for variant, table in zip(variants, tables):
        own, sites = variant.questions.get(question.key), variant.sites_of(question)
        if own and sites and own.answer not in answers:
            answers.append(own.answer)
            times.append(table[:, sites].sum(axis=1).tolist())
    return answers[judge(times, [None] * len(times)).winner]


def _with_answers(
    bench: Bench, current: Variant, answers: dict[str, int], race_seconds: float
) -> tuple[Variant, float]:
    """Layers that share a kernel or a cache were judged apart, so the mixture is timed too."""
    plan = current.plan.with_answers(answers)
    if all(current.questions[key].answer == answer for key, answer in answers.items()):
        return replace(current, plan=plan), 1.0
    if (mixed := bench.build(plan)) is None:
        return current, 1.0
    old, new = bench.race_models([current, mixed], race_seconds)
    speedup = float(np.median(np.divide(old, new)))
    return (mixed, speedup) if speedup > 1 else (current, 1.0)
