"""The estimate of the remaining time in the log."""

from typing import Any

from mmengine.hooks import IterTimerHook
from mmengine.runner import Runner


class TimeLimitTimerHook(IterTimerHook):
    """Caps MMEngine's estimate, which assumes that every epoch runs, at the rest of the time limit."""

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        super().after_train_iter(runner, *args, **kwargs)
        if time_budget := getattr(runner.train_loop, "time_budget", None):
            remaining_seconds = min(runner.message_hub.get_info("eta"), time_budget.remaining_seconds)
            runner.message_hub.update_info("eta", remaining_seconds)
