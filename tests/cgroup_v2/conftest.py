import os
import platform
from contextlib import closing

import pytest

from tests.cgroup_v2.initramfs import write_initramfs
from tests.cgroup_v2.machine import Machine
from tests.support import needs


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    needs.need(platform.machine() == "x86_64", "an x86-64 machine, as the guest runs this one's Python")
    qemu, runc, kernel = needs.program("qemu-system-x86_64"), needs.program("runc"), os.environ.get("GUEST_KERNEL", "")
    needs.need(os.path.isfile(kernel), "a kernel in GUEST_KERNEL, which `make cgroup-v2` fetches")
    directory = tmp_path_factory.mktemp("guest")
    write_initramfs(directory / "initramfs", runc)
    with closing(Machine(qemu, kernel, directory / "initramfs", directory / "console.log")) as machine:
        machine.wait_until_up()
        (directory / "initramfs").unlink()
        yield machine
