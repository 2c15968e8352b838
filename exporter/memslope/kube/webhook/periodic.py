"""Runs one of the injector's tasks against the API server again and again, in the background."""

import logging
import threading
import time
from collections.abc import Callable

from memslope.kube.api import ApiError
from memslope.logs import internal_errors

log = logging.getLogger(__name__)


def repeat(task: Callable[[], None], interval: Callable[[], float], failure: str) -> None:
    """Start a thread that calls `task` for ever. `failure` starts the log message when a call fails."""

    def loop() -> None:
        last_error = None
        while True:
            try:
                task()
                last_error = None
            except ApiError as error:
                log.log(logging.DEBUG if str(error) == last_error else logging.WARNING, "%s: %s", failure, error)
                last_error = str(error)
            except Exception as error:
                internal_errors.report(log, failure, error)
            time.sleep(interval())

    threading.Thread(target=loop, name=f"memslope-{task.__name__}", daemon=True).start()
