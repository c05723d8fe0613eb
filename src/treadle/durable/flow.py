"""The Temporal workflow. It knows a job's id, hands the job out, and waits for people.

Running histories are replayed against this code, so the order of its steps must never change.
"""

from datetime import timedelta

from treadle.errors import needs_extra

with needs_extra("temporal"):
    from temporalio import workflow
    from temporalio.common import RetryPolicy

WORKFLOW = "treadle.job.v1"
ACTIVITY = "treadle.work.v1"
WAKE = "wake"
#: What the activity returns.
PAUSED = "paused"
ENDED = "ended"
#: Without end, since a store may be down for long. Workers give up on a job that keeps losing them.
_RETRIES = RetryPolicy(backoff_coefficient=1.5, maximum_interval=timedelta(seconds=15))


@workflow.defn(name=WORKFLOW, sandboxed=False)
class JobFlow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.run
    async def run(self, failover_seconds: float) -> None:
        while True:
            self._woken = False
            state = await workflow.execute_activity(
                ACTIVITY,
                workflow.info().workflow_id,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=failover_seconds),
                retry_policy=_RETRIES,
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            if state == ENDED and not self._woken:
                return
            await workflow.wait_condition(lambda: self._woken)
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(failover_seconds)

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        """Something about the job has changed in the store."""
        self._woken = True
