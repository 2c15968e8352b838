"""The socket on which a process that has been entered calls back, and the code with which it does so.

It is a file in the process's own view of the file system, so it works across containers and network namespaces.
"""

import errno
import os
import secrets
import select
import socket
import stat
from contextlib import suppress

from memslope.attach.refusal import unsupported
from memslope.collectors.probe.protocol import peer_pid

_PLACES = (("dev", "shm"), ("tmp",), ("var", "tmp"))  # A container whose root is read-only still has the first.
_SOCKET = "socket"
MAX_MESSAGE_BYTES = 65536
# It may run long after memslope has gone, when another user could have made a socket of that name. So it runs what
# it is sent only after the secret. It ends in silence, whatever happens. An `import` would take a lock that a child
# could inherit, if the job forked just then.
_CALL_BACK = """try:
    import sys
    if "_socket" not in sys.modules:
        importlib = sys.modules["_frozen_importlib"]
        module = importlib.module_from_spec(importlib._find_spec("_socket", None))
        module.__spec__.loader.exec_module(module)
        sys.modules.setdefault("_socket", module)
    _socket = sys.modules["_socket"]
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        link.settimeout(30)
        link.connect({path!r})
        if link.recv({size}) == {secret!r}:
            exec(compile(link.recv({size}), "<memslope probe>", "exec"), {{"__name__": "loader", "link": link}})
    finally:
        link.close()
except BaseException:
    pass
"""


class Rendezvous:
    """A directory with a listening socket, for one process. Everything here raises OSError."""

    def __init__(self, pid: int) -> None:
        """Raises AttachRefusedError too, if the process has no directory for temporary files."""
        self._pid, self._secret = pid, secrets.token_hex()
        self._name = f"memslope-attach-{secrets.token_hex(8)}"
        self.connection: socket.socket | None = None  # Once the process has called. It is the caller's to close.
        place, self._parent = self._make_directory()
        self._path = f"{place}/{self._name}"
        self._files = [_SOCKET]
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._directory = _open_directory(self._name, self._parent)
        try:
            self._listen()
        except OSError:
            self.close()
            raise

    @property
    def call_back_source(self) -> str:
        """Python source that connects, and runs the first message that it is sent, with the socket as `link`."""
        return _CALL_BACK.format(path=f"{self._path}/{_SOCKET}", secret=self._secret.encode(), size=MAX_MESSAGE_BYTES)

    def write_script(self, text: str) -> str:
        """Save a script under a name that only its reader is told, and return the path by which that sees it."""
        self._files.append(name := f"{secrets.token_hex()}.py")
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=self._directory), "w") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
        return f"{self._path}/{name}"

    def has_answered(self, seconds: float) -> bool:
        """Whether the process has connected. It waits for that for at most so long."""
        listening = select.poll()
        listening.register(self._listener, select.POLLIN)
        if not self.connection and listening.poll(1000 * seconds):
            caller, _ = self._listener.accept()
            if peer_pid(caller) == self._pid:
                self.connection = caller
                caller.send(self._secret.encode(), socket.MSG_NOSIGNAL)
            else:
                caller.close()
        return self.connection is not None

    def close(self) -> None:
        """Remove the directory. The connection stays."""
        self._listener.close()
        for name in self._files:
            with suppress(OSError):
                os.unlink(name, dir_fd=self._directory)
        with suppress(OSError):
            os.rmdir(self._name, dir_fd=self._parent)
        os.close(self._directory)
        os.close(self._parent)

    def _listen(self) -> None:
        """Any user may connect, as root's job may be another's. Nobody can list the directory.

        The job may put other files in place of these, so each is checked, and changed only through its descriptor.
        """
        if os.fstat(self._directory).st_uid != os.geteuid() or os.listdir(self._directory):
            raise OSError(errno.EEXIST, "its temporary directory was replaced")
        self._listener.bind(f"/proc/self/fd/{self._directory}/{_SOCKET}")
        file = os.open(_SOCKET, os.O_PATH | os.O_NOFOLLOW, dir_fd=self._directory)
        try:
            if not stat.S_ISSOCK(os.fstat(file).st_mode) or os.fstat(file).st_nlink != 1:
                raise OSError(errno.EEXIST, "its socket was replaced")
            os.chmod(f"/proc/self/fd/{file}", 0o666)
        finally:
            os.close(file)
        os.fchmod(self._directory, 0o711)
        self._listener.listen()

    def _make_directory(self) -> tuple[str, int]:
        """Returns the path of the place that it is in, and a descriptor of that."""
        for steps in _PLACES:
            # Step by step, as a link in the job's files would be followed in memslope's.
            place = os.open(f"/proc/{self._pid}/root", os.O_PATH)
            with suppress(OSError):
                for step in steps:
                    place, outer = _open_directory(step, place), place
                    os.close(outer)
                os.mkdir(self._name, 0o700, dir_fd=place)
                return "/" + "/".join(steps), place
            os.close(place)
        raise unsupported("none of its /dev/shm, /tmp and /var/tmp is writable")


def _open_directory(name: str, parent: int) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
