"""Works out who a process is: its short name, and its role and rank in the training job.

Command lines hold secrets, so only the name of a program, a script or a module is taken from them.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from memslope.collectors.kernel.procfs import Stat
from memslope.model.samples import Role
from memslope.text import short_name

_PYTHON = re.compile(rb"(python|pypy)[\d.]*[a-z]?")
_TITLE = re.compile(rb"[\s=]|://")
_PYTHON_OPTIONS_WITH_VALUE = b"WX"
_SHELL_SCRIPT = (b".sh", b".bash", b".sbatch", b".slurm")
_SCRIPT_SUFFIXES = {
    b"julia": (b".jl",),
    b"node": (b".js", b".mjs"),
    b"ruby": (b".rb",),
    b"perl": (b".pl",),
    b"java": (b".jar", b".java"),
    **dict.fromkeys((b"sh", b"bash", b"dash", b"zsh"), _SHELL_SCRIPT),
}
_MULTIPROCESSING_CHILD = (b"from multiprocessing.spawn import", b"from multiprocessing.forkserver import")
RANK_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMIX_RANK", b"PMI_RANK", b"LOCAL_RANK", b"SLURM_PROCID")
"""In order of trust. Under Slurm, every process on a node can inherit the same SLURM_PROCID."""

_RANK_LAUNCHERS = frozenset(
    """torchrun torch.distributed.run torch.distributed.launch deepspeed.launcher.launch
    orted prted hydra_pmi_proxy""".split()  # noqa: SIM905
)
# They start the job's real work as their own descendants, or may do so.
_PARENTS_OF_WORK = _RANK_LAUNCHERS | frozenset(
    """accelerate accelerate-launch deepspeed horovodrun mpirun mpiexec mpiexec.hydra srun slurmstepd
    sh bash dash zsh ash fish timeout time sudo su runuser setsid flock xargs make uv uvx poetry pixi conda mamba
    micromamba tini dumb-init docker-init catatonit init systemd sshd tmux screen runsv supervisord
    containerd-shim-runc-v2 conmon""".split()  # noqa: SIM905
)
_UTILITIES = frozenset("tee cat tail grep sed awk sleep less ts logger nvidia-smi".split())  # noqa: SIM905
_DATALOADER_WORKER = b"pt_data_worker"


def program_name(arguments: list[bytes], comm: bytes) -> str:
    """The executable's name. A process can put anything in its first argument, so only a plain path is trusted."""
    first = arguments[0] if arguments else b""
    base = _basename(first).lstrip(b"-")
    return short_name(comm.split(b" -")[0] if not base or _TITLE.search(first) else base) or "?"


def process_name(arguments: list[bytes], comm: bytes) -> str:
    """The name that a user knows the process by: `train.py` rather than `python3`."""
    program = _basename(arguments[0]) if arguments else b""
    script = None
    if _PYTHON.fullmatch(program):
        script = _python_script(arguments[1:])
    elif suffixes := _SCRIPT_SUFFIXES.get(program):
        script = _first_script(arguments[1:], suffixes)
    return short_name(script) if script else program_name(arguments, comm)


def _python_script(arguments: list[bytes]) -> bytes | None:
    rest = iter(arguments)
    for argument in rest:
        if argument == b"-":
            return None
        if not argument.startswith(b"-"):
            return _basename(argument)
        if argument == b"--check-hash-based-pycs":
            next(rest, None)
        # Short options can be run together, as in -um module.
        elif option := re.fullmatch(rb"-[A-Za-z]*?([cmWX])(.*)", argument, re.DOTALL):
            value = option[2] or next(rest, None)
            if option[1] not in _PYTHON_OPTIONS_WITH_VALUE:
                return value if option[1] == b"m" else None
    return None


def _first_script(arguments: list[bytes], suffixes: tuple[bytes, ...]) -> bytes | None:
    for argument in arguments:
        if re.fullmatch(rb"-[a-z]{0,3}[ce]|--eval", argument) and b".jar" not in suffixes:
            return None
        if argument.endswith(suffixes) and not argument.startswith(b"-"):
            return _basename(argument)
    return None


def _basename(path: bytes) -> bytes:
    return path.rstrip(b"/").rpartition(b"/")[2]


class Traits(NamedTuple):
    """What /proc says about who a process is."""

    name: str
    program: str
    comm: bytes
    forked: bool
    multiprocessing_child: bool
    variables: Mapping[bytes, bytes] | None  # None where the environment cannot be read.

    @classmethod
    def of(cls, arguments: list[bytes], stat: Stat, variables: Mapping[bytes, bytes] | None) -> "Traits":
        name, program = process_name(arguments, stat.comm), program_name(arguments, stat.comm)
        spawned = b"-c" in arguments and any(argument.startswith(_MULTIPROCESSING_CHILD) for argument in arguments)
        return cls(name, program, stat.comm, stat.forked, multiprocessing_child=spawned, variables=variables)


class Identity(NamedTuple):
    """Who a process is in the job. A spawned worker takes its parent's name."""

    traits: Traits
    name: str
    role: Role
    rank: int | None


def is_data_worker(traits: Traits) -> bool:
    return traits.comm == _DATALOADER_WORKER


def is_helper(traits: Traits) -> bool:
    """Whether it is a shell, a wrapper, a local launcher or a small utility, and so never the job's real work."""
    return _is_parent_of_work(traits) or traits.name in _UTILITIES


def _is_parent_of_work(traits: Traits) -> bool:
    return traits.name in _PARENTS_OF_WORK or traits.program in _PARENTS_OF_WORK


def identify(traits: Traits, parent: Identity | None) -> Identity:
    launcher = _is_parent_of_work(traits)
    if parent is None or parent.role is Role.LAUNCHER:
        if launcher:
            return Identity(traits, traits.name, Role.LAUNCHER, None)
        if traits.name in _UTILITIES:
            return Identity(traits, traits.name, Role.OTHER, None)
        return _identify_top_level(traits, parent)

    # Some frameworks start the further ranks from the first, and a script may call a launcher.
    inherited = parent.traits.variables
    if inherited is None and not (traits.forked or traits.multiprocessing_child):
        # Only the child can be read, so it has changed user, which no rank's helper does.
        inherited = {}
    if (rank := _rank(traits, inherited=inherited)) is not None and not launcher:
        return Identity(traits, traits.name, Role.RANK, rank)
    if traits.name in _RANK_LAUNCHERS:
        return Identity(traits, traits.name, Role.LAUNCHER, None)
    if traits.multiprocessing_child:
        return Identity(traits, parent.name, Role.WORKER, parent.rank)
    # `python -c` tells nothing by its name, but a script that runs itself again is starting workers.
    same_script = traits.name == parent.name and traits.name != traits.program
    worker = is_data_worker(traits) or ((traits.forked or same_script) and not launcher)
    return Identity(traits, traits.name, Role.WORKER if worker else Role.OTHER, parent.rank)


def _identify_top_level(traits: Traits, parent: Identity | None) -> Identity:
    rank = _rank(traits, inherited={})
    if is_data_worker(traits):
        return Identity(traits, traits.name, Role.WORKER, rank)
    is_rank = rank is not None or (parent is not None and parent.name in _RANK_LAUNCHERS)
    return Identity(traits, traits.name, Role.RANK if is_rank else Role.MAIN, rank)


def _rank(traits: Traits, inherited: Mapping[bytes, bytes] | None) -> int | None:
    """The rank in a process's environment, unless it only inherited that value."""
    if traits.variables is None or inherited is None:
        return None
    for name in RANK_VARIABLES:
        value = traits.variables.get(name, b"")
        if value.isdigit() and len(value) < 10 and value != inherited.get(name):
            return int(value)
    return None
