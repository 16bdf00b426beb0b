"""Maps each topic to the class of the task that reads it.

Lines become hits, hits become activity, and activity becomes sessions, patterns and alerts. The
coordinator receives the progress of the first two tasks, and sends watermarks to the last two.
"""

from typing import Any

from schemas.kafka.wire import Topic
from stream.distributed.coordinator import Coordinator
from stream.distributed.task import Task
from stream.distributed.tasks.analyze import AnalysisTask
from stream.distributed.tasks.parse import ParseTask
from stream.distributed.tasks.sessionize import SessionTask

TASK_CLASSES: dict[Topic, type[Task[Any]]] = {
    Topic.LINES: ParseTask,
    Topic.HITS: SessionTask,
    Topic.CONTROL: Coordinator,
    Topic.ACTIVITY: AnalysisTask,
}
