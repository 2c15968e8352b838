"""Tools that a test needs. With --full, as in CI, a missing one is a failure."""

import importlib.util
import shutil
import subprocess

import pytest

FULL = False
NEW_PID_NAMESPACE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


def need(available, what):
    if not available:
        (pytest.fail if FULL else pytest.skip)(f"needs {what}")


def program(name):
    need(shutil.which(name), name)
    return shutil.which(name)


def module(name):
    need(importlib.util.find_spec(name), f"the package {name}")


def torch():
    module("torch")


def namespaces():
    program("unshare")
    need(subprocess.run([*NEW_PID_NAMESPACE, "true"], capture_output=True).returncode == 0, "user namespaces")
