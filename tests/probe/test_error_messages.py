"""Which exceptions are allocation errors, and their figures. The wordings are those of the libraries' sources."""

import errno
import json
import subprocess
import sys

import pytest

from tests.support.live import GIB, MIB, ROOT

TORCH = "torch.OutOfMemoryError"
TENSORFLOW = "tensorflow.python.framework.errors_impl.ResourceExhaustedError"
JAX = "jax.errors.JaxRuntimeError"
ON_GPU = "/job:localhost/replica:0/task:0/device:GPU:1"
ALL = {"gpu": 1, "requested": 2 * GIB, "allocated": 12 * GIB, "reserved": 12 * GIB + 512 * MIB, "free": 256 * MIB}
NEW = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total {} of 16.00 GiB of which 256.00 MiB is free. "
    "Process 7 has 3.00 GiB memory in use. {}Of the allocated memory 12.00 GiB is allocated by PyTorch, {}and "
    "512.00 MiB is reserved by PyTorch but unallocated. If reserved but unallocated memory is large try setting"
)
GPU_ERRORS = {
    "torch-2.2": (TORCH, NEW.format("capacity", "", ""), ALL | {"capacity": 16 * GIB}),
    "torch-2.1": ("torch.cuda.OutOfMemoryError", NEW.format("capacty", "", ""), ALL | {"capacity": 16 * GIB}),
    "torch-fraction-and-graphs": (
        TORCH,
        NEW.format("capacity", "13.00 GiB allowed; ", "with 1.00 GiB allocated in private pools (e.g., CUDA Graphs), "),
        ALL | {"capacity": 13 * GIB},
    ),
    "torch-1.12": (
        "builtins.RuntimeError",
        "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 1; 16.00 GiB total capacity; 12.00 GiB already "
        "allocated; 256.00 MiB free; 12.50 GiB reserved in total by PyTorch)",
        ALL | {"capacity": 16 * GIB},
    ),
    "torch-async": (
        TORCH,
        "Allocation on device 1 would exceed allowed memory. (out of memory)\nCurrently allocated     : 12.00 GiB\n"
        "Requested               : 2.00 GiB\nDevice limit            : 16.00 GiB\nFree (according to CUDA): 0 bytes",
        {"gpu": 1, "requested": 2 * GIB, "allocated": 12 * GIB, "capacity": 16 * GIB, "free": 0},
    ),
    "torch-absurd": (TORCH, "CUDA out of memory. Tried to allocate 17179869184.00 GiB.", {}),
    "driver": ("torch.AcceleratorError", "CUDA error: out of memory\nCUDA kernel errors might be", {}),
    "cublas": ("builtins.RuntimeError", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(h)`", {}),
    "jax": (JAX, "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", {"requested": 4096}),
    "jax-rounded": (JAX, "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2.00GiB.", {"requested": 2 * GIB}),
    "jax-platform": (
        "builtins.ValueError",
        "RESOURCE_EXHAUSTED: Failed to allocate request for 1.00MiB (1048577B) on device ordinal 3",
        {"requested": MIB + 1, "gpu": 3},
    ),
    "tensorflow": (
        TENSORFLOW,
        f"OOM when allocating tensor with shape[1024,512] and type float on {ON_GPU} by allocator GPU_1_bfc [Op:Add]",
        {"requested": 2 * MIB, "gpu": 1},
    ),
    "tensorflow-kernel": (TENSORFLOW, f"{{{{function_node Add_{ON_GPU}}}}} failed to allocate memory", {"gpu": 1}),
    "cupy": (
        "cupy.cuda.memory.OutOfMemoryError",
        "Out of memory allocating 1,048,576 bytes (allocated so far: 2,048 bytes, limit set to: 4,096 bytes).",
        {"requested": MIB, "reserved": 2048, "capacity": 4096},
    ),
}
IN_WORKER = """RuntimeError('''Caught {0} in DataLoader worker process 0.
Original Traceback (most recent call last):
  File "data.py", line 7, in load
    read()
{0}: {1}
''')"""
OTHERS = {
    "RuntimeError('DataLoader worker (pid 12) is killed by signal: Bus error. It is possible that')": "shm-full",
    "RuntimeError('NCCL error in: x\\nError while creating shared memory segment /dev/shm/nccl-a (size')": "shm-full",
    "RuntimeError('unable to write to file </torch_1_2_0>: No space left on device (28)')": "shm-full",
    f"OSError({errno.ENOSPC}, 'No space left on device', '/dev/shm/cache')": "shm-full",
    f"OSError({errno.ENOSPC}, 'No space left on device', '/data/a', None, '/dev/shm/a')": "shm-full",
    f"OSError({errno.ENOSPC}, 'No space left on device', '/dev/shm/a', None, '/data/a')": None,
    f"OSError({errno.ENOSPC}, 'No space left on device')": None,
    "RuntimeError('DataLoader worker (pid 12) is killed by signal: Killed. ')": None,
    "RuntimeError('received 0 items of ancdata')": "too-many-files",
    "RuntimeError('Too many open files. Communication with the workers is no longer possible.')": "too-many-files",
    "ImportError('libz.so: cannot open shared object file: Too many open files')": "too-many-files",
    IN_WORKER.format("OSError", "[Errno 24] Too many open files: 'a.jpg'"): "too-many-files",
    IN_WORKER.format("ValueError", "the log says\nOSError: [Errno 24] Too many open files"): None,
    f"OSError({errno.ENFILE}, 'Too many open files in system')": None,
    "MemoryError()": None,
    "ValueError('CUDA error: out of memory')": None,
    "RuntimeError('lower the batch size if you see CUDA out of memory. Tried to allocate')": None,
    "RuntimeError('[enforce fail at alloc_cpu.cpp:127] DefaultCPUAllocator: cannot allocate memory')": None,
    f"made({JAX!r}, 'RESOURCE_EXHAUSTED: Out of memory allocating 70368744177664 bytes.')": None,
    f"made({TENSORFLOW!r}, 'OOM when allocating tensor with shape[8] on {ON_GPU} by allocator gpu_host_bfc')": None,
    "caused(ValueError(), OSError(24, ''))": "too-many-files",
    "caused(cycle := ValueError(), caused(KeyError(), cycle))": None,
    "ExceptionGroup('tasks', [KeyError(), OSError(24, '')])": "too-many-files",
}
# In a process of its own, as importing the probe starts it.
FIND = """
import builtins, json, sys
from memslope.probe.errors.chains import find_error
def made(name, message):
    module, _, name = name.rpartition(".")
    if module == "builtins":
        return getattr(builtins, name)(message)
    error_class = type(name, (RuntimeError,), {"__module__": module})
    error = error_class() if "tensorflow" in module else error_class(message)
    vars(error).update({} if error.args else {"_message": message})
    return error
def caused(error, cause):
    error.__cause__ = cause
    return error
print(json.dumps({source: find_error(eval(source)) for source in json.load(sys.stdin)}))
"""


def source_of(name):
    return "made({!r}, {!r})".format(*GPU_ERRORS[name])


@pytest.fixture(scope="module")
def found():
    sources = json.dumps([*map(source_of, GPU_ERRORS), *OTHERS])
    return json.loads(subprocess.check_output([sys.executable, "-c", FIND], input=sources, text=True, cwd=ROOT))


@pytest.mark.parametrize("name", GPU_ERRORS)
def test_the_figures_of_a_gpu_error(found, name):
    error = found[source_of(name)]
    assert error["kind"] == "gpu-oom"
    assert {key: value for key, value in error.items() if type(value) is int} == GPU_ERRORS[name][2]


@pytest.mark.parametrize("source", OTHERS, ids=range(len(OTHERS)))
def test_the_kind_of_other_errors(found, source):
    assert (found[source] or {}).get("kind") == OTHERS[source], source
