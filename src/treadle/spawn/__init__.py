"""Child agents that work while their parent goes on."""

from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.spawn.child import REPORT_CHARACTERS, Child, ChildReviewer, describe_task, stop_all
    from treadle.spawn.inbox import ChildInbox, receipt
    from treadle.spawn.registry import ChildRegistry
    from treadle.spawn.spawner import Profile, Spawner
    from treadle.spawn.tasks import OWED, Task, TaskState, find_task, list_tasks, task_tools
else:
    __getattr__ = lazy_exports(
        __name__,
        child=["Child", "ChildReviewer", "REPORT_CHARACTERS", "describe_task", "stop_all"],
        inbox=["ChildInbox", "receipt"],
        registry=["ChildRegistry"],
        spawner=["Profile", "Spawner"],
        tasks=["OWED", "Task", "TaskState", "find_task", "list_tasks", "task_tools"],
    )

__all__ = [
    "OWED",
    "REPORT_CHARACTERS",
    "Child",
    "ChildInbox",
    "ChildRegistry",
    "ChildReviewer",
    "Profile",
    "Spawner",
    "Task",
    "TaskState",
    "describe_task",
    "find_task",
    "list_tasks",
    "receipt",
    "stop_all",
    "task_tools",
]
