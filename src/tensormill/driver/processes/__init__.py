"""Processes for work that may crash or hang."""

from tensormill.driver.processes.worker import JobFailed, Pool, Worker, WorkerLost, describe
