"""The log's formats, and how internal errors are counted and rate-limited."""

import json
import logging
import os
import re
import subprocess
import sys
import time

import pytest

from memslope import logs

log = logging.getLogger("memslope.test")


def fail(errors, error):
    with errors.caught(log, "It failed"):
        raise error


def fail_elsewhere(errors, error):
    with errors.caught(log, "That failed too"):
        raise error


def logged(caplog):
    return [repr(record.exc_info[1]) for record in caplog.records]


def test_each_distinct_error_is_logged_once_and_all_are_counted(caplog):
    errors = logs.InternalErrors()
    for key in "aabab":
        fail(errors, KeyError(key))
    fail_elsewhere(errors, KeyError("a"))
    assert (logged(caplog), errors.count) == (["KeyError('a')", "KeyError('b')", "KeyError('a')"], 6)


def test_an_error_with_a_changing_message_neither_floods_the_log_nor_hides_another(caplog):
    errors = logs.InternalErrors()
    for pid in range(1000):
        fail(errors, KeyError(pid))
    fail_elsewhere(errors, ValueError("new"))
    assert logged(caplog) == ["KeyError(0)", "KeyError(1)", "KeyError(2)", "ValueError('new')"]


def test_a_lasting_error_is_logged_again_after_ten_minutes(caplog, monkeypatch):
    errors = logs.InternalErrors()
    for minute in range(25):
        monkeypatch.setattr(time, "monotonic", lambda minute=minute: 60.0 * minute)
        fail(errors, KeyError("a"))
    assert [re.search(r"Internal error (\d+)", message)[1] for message in caplog.messages] == ["1", "11", "21"]


def run_logging(body, log_format="text", **settings):
    setup = "import logging, threading\nfrom memslope import logs\nlog = logging.getLogger('memslope.x')\n"
    program = f"{setup}logs.configure('info', logs.FORMATTERS['{log_format}'])\n{body}"
    settings = {"stderr": subprocess.PIPE} | settings
    return subprocess.run([sys.executable, "-c", program], text=True, timeout=60, **settings)


def test_text_has_a_time_and_a_level_and_a_job_cannot_forge_a_record():
    forged = "2026-01-01T00:00:00.000Z ERROR forged\x1b[2J"
    text = "a\n" + forged
    body = f"log.debug('no'); log.warning('%s', {text!r}); logs.internal_errors.report(log, 'Oops', OSError({text!r}))"
    lines = run_logging(body).stderr.splitlines()
    records = [line for line in lines if not line.startswith("  ")]
    assert [re.match(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z (\w+) memslope.x: ", line)[1] for line in records] == [
        "WARNING",
        "ERROR",
    ]
    assert "\x1b" not in "".join(lines)


@pytest.mark.parametrize("crash", ["t = threading.Thread(target=lambda: {}['k']); t.start(); t.join()", "{}['k']"])
def test_json_holds_even_warnings_and_uncaught_exceptions(crash):
    done = run_logging(f"import warnings; log.info('é'); warnings.warn('old')\n{crash}", "json")
    first, warning, error = map(json.loads, done.stderr.splitlines())
    assert (first["level"], first["message"], first["time"][-1], warning["level"]) == ("info", "é", "Z", "warning")
    assert (error["level"], error["traceback"].splitlines()[-1]) == ("error", "KeyError: 'k'")


def test_a_blocked_standard_error_stops_neither_the_program_nor_its_exit():
    unread, pipe = os.pipe()
    done = run_logging("for n in range(20000): log.info('x' * 200)\nprint('done')", stderr=pipe, stdout=subprocess.PIPE)
    os.close(unread)
    os.close(pipe)
    assert (done.returncode, done.stdout) == (0, "done\n")
