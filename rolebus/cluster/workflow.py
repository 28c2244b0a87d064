"""The workflow of a run: one activity, tried until the run stops. A waiting run has no workflow at all.

Its names and arguments are in Temporal's history, so they cannot change.
"""

from __future__ import annotations

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW = "rolebus.run"
ACTIVITY = "rolebus.advance"
WAKE = "wake"


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = True

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str, heartbeat_seconds: float) -> None:
        while self._woken:
            self._woken = False
            await workflow.execute_activity(
                ACTIVITY,
                run_id,
                start_to_close_timeout=timedelta(days=3650),
                heartbeat_timeout=timedelta(seconds=heartbeat_seconds),
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30)),
            )
