"""Strategies that say which candidates to measure next."""

from tensormill.base.surface import publish
from tensormill.meta_schedule.candidate import MeasureCandidate
from tensormill.meta_schedule.search_strategy.base import PySearchStrategy, SearchStrategy
from tensormill.meta_schedule.search_strategy.evolutionary import EvolutionarySearch
from tensormill.meta_schedule.search_strategy.unguided import GridSearch, ReplayFunc, ReplayTrace

create = SearchStrategy.create

__getattr__, __dir__ = publish(__name__)
