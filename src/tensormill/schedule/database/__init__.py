"""What tuning has found: records of traces and their times, and where they are kept."""

from tensormill.base.surface import publish
from tensormill.schedule.database.base import Database, PyDatabase
from tensormill.schedule.database.journal import TuningWarning
from tensormill.schedule.database.json_database import JSONDatabase, open_database
from tensormill.schedule.database.memory import MemoryDatabase
from tensormill.schedule.database.records import (
    Role,
    Seconds,
    TuningRecord,
    Workload,
    describe_machine,
    kernel_of,
    machine_of,
)
from tensormill.schedule.database.views import (
    OrderedUnionDatabase,
    ScheduleFnDatabase,
    UnionDatabase,
)

create = Database.create

__getattr__, __dir__ = publish(
    __name__, internal="Role Seconds describe_machine kernel_of machine_of open_database"
)
