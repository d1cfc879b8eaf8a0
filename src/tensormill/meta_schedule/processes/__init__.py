"""Processes for work that may crash or hang."""

from tensormill.meta_schedule.processes.surroundings import Surroundings
from tensormill.meta_schedule.processes.worker import JobFailed, Pool, Worker, WorkerLost, describe
