"""The schedules of a kernel on a CPU that follow from its structure, whatever it computes.

`outline` picks the stages that stay, and `nest` describes each in numbers. A `plan` says how one is
cut into tasks and `tiles`, as its `options` were decided. `estimate` guesses what a plan costs, and
`steps` carries it out.
"""

from tensormill.meta_schedule.cpu_space.sketches import cpu_sketches

__all__ = ["cpu_sketches"]
