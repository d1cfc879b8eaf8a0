"""Strategies that say which candidates to measure next."""

from tensormill.base.aliases import lazy_names
from tensormill.meta_schedule.candidate import MeasureCandidate
from tensormill.meta_schedule.search_strategy.base import PySearchStrategy, SearchStrategy
from tensormill.meta_schedule.search_strategy.evolutionary import EvolutionarySearch
from tensormill.meta_schedule.search_strategy.unguided import GridSearch, ReplayFunc, ReplayTrace

create = SearchStrategy.create

__getattr__ = lazy_names(__name__)
