"""Auto-tuning: spaces of schedules, a search through them, and measurements to trust."""

from tensormill.base.aliases import lazy_names

__getattr__ = lazy_names(__name__)
