"""Jobs on a real GPU: cuda_job.py BEHAVIOUR [SECONDS [ARGUMENT]]. None takes over 120 s or 8 GiB of host memory."""

import contextlib
import ctypes
import itertools
import os
import sys
import threading
import time

MIB, GIB = 2**20, 2**30
SECONDS = min(120.0, float(sys.argv[2])) if len(sys.argv) > 2 else 120.0


def ticks(period=0.05):
    start = time.monotonic()
    for count in range(int(SECONDS / period)):
        time.sleep(max(0, start + count * period - time.monotonic()))
        yield count


def ready():
    print("ready", os.getpid(), flush=True)


def gpu_bytes(size):
    import torch

    return torch.ones(size, dtype=torch.uint8, device="cuda")


def hold(mib):
    held = gpu_bytes(int(mib) * MIB)
    ready()
    time.sleep(SECONDS)
    return held


def hold_in_thread(mib):
    thread = threading.Thread(target=hold, args=(mib,))
    thread.start()
    thread.join()


def hold_after_thread(mib):
    """The thread that made the CUDA context has ended."""
    held = []
    thread = threading.Thread(target=lambda: held.append(gpu_bytes(int(mib) * MIB)))
    thread.start()
    thread.join()
    ready()
    time.sleep(SECONDS)


def hold_with_forks(mib):
    held = gpu_bytes(int(mib) * MIB)
    for _ in range(2):
        if not os.fork():
            time.sleep(SECONDS)
            os._exit(0)
    ready()
    time.sleep(SECONDS)
    return held


def without_cuda():
    import torch

    ready()
    time.sleep(SECONDS)
    print("initialised", torch.cuda.is_initialized(), flush=True)


def fill():
    """Runs out of GPU memory after about two thirds of its time."""
    import torch

    kept, step = [], int(torch.cuda.mem_get_info()[0] / (SECONDS * 2 / 3) * 0.05)
    try:
        for _ in ticks():
            kept.append(gpu_bytes(step))
    except torch.OutOfMemoryError:
        sys.exit(f"out of memory at {time.time()}")


def fill_jax():
    """As `fill`, inside a pool that JAX reserves at its start."""
    import jax

    kept, step = [], int(jax.devices()[0].memory_stats()["bytes_limit"] / (SECONDS * 2 / 3) * 0.05)
    for _ in ticks():
        # It tries for 10 s before it gives up.
        asked = time.time()
        try:
            kept.append(jax.numpy.ones(step, "uint8").block_until_ready())
        except (ValueError, RuntimeError) as error:
            sys.exit(f"out of memory at {asked}" if "RESOURCE_EXHAUSTED" in str(error) else error)


def too_large(catches="0"):
    """Holds 1 GiB, and asks for twice the device: so many times in a `try`, and if that is 0, once outside."""
    import torch

    held, size = gpu_bytes(GIB), 2 * torch.cuda.mem_get_info()[1]
    print("asks for", size, flush=True)
    time.sleep(SECONDS)
    for _ in range(int(catches)):
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(size, dtype=torch.uint8, device="cuda")
    if catches == "0":
        torch.empty(size, dtype=torch.uint8, device="cuda")  # fatal
    time.sleep(SECONDS)
    return held


def too_large_jax():
    import jax

    size = 2 * jax.devices()[0].memory_stats()["bytes_limit"]
    print("asks for", size, flush=True)
    time.sleep(SECONDS)
    jax.numpy.ones(size, "uint8").block_until_ready()  # fatal


def outside_the_allocator():
    """A library's own cuMemAlloc, at 40 MiB a second."""
    held, driver, pointer = gpu_bytes(MIB), ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    for _ in ticks():
        assert driver.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(2 * MIB)) == 0
    return held


def pinned():
    """Page-locked host memory, at 40 MiB a second."""
    import torch

    batches = []
    for _ in ticks():
        batches.append(torch.ones(2 * MIB, dtype=torch.uint8).pin_memory())


def kept_beside_nccl():
    """Keeps views on the GPU, with NCCL started and pinned memory in use. It fails if a sum or a copy is ever wrong."""
    import torch
    import torch.distributed as distributed

    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    pinned, features = torch.zeros(64 * MIB, dtype=torch.uint8).pin_memory(), []
    registered = torch.zeros(64 * MIB, dtype=torch.uint8)
    torch.cuda.cudart().cudaHostRegister(registered.data_ptr(), registered.numel(), 0)
    for tick in ticks():
        for buffer in pinned, registered:
            on_gpu = buffer.fill_(tick % 200).cuda(non_blocking=True)
            distributed.all_reduce(on_gpu)
            buffer.copy_(on_gpu + 1)
            assert buffer.min() == buffer.max() == tick % 200 + 1
        features.append(gpu_bytes(2 * MIB)[:8])
    distributed.destroy_process_group()


def held_by_native_code():
    """Blocks of PyTorch's allocator that no Python object holds."""
    import torch

    for _ in ticks():
        gpu_bytes(8 * MIB).sum().item()
        torch.cuda.caching_allocator_alloc(2 * MIB)


def seeded():
    """Prints a digest of the weights after a fixed number of steps. It leaks on the way, so that it is inspected."""
    import hashlib

    import torch

    torch.manual_seed(0)
    weight, kept = torch.nn.Parameter(torch.randn(96, 32, device="cuda") * 0.1), []
    query, key = weight[:32], weight[32:64]
    for _ in ticks():
        x = torch.randn(16, 32, device="cuda")
        weight.grad = None
        ((x @ weight.T).tanh().square().mean() + ((x @ query.T) * (x @ key.T)).square().mean()).backward()
        with torch.no_grad():
            weight -= 0.05 * weight.grad
        kept.append(gpu_bytes(2 * MIB))
    print("weights", hashlib.md5(weight.detach().cpu().numpy().tobytes()).hexdigest())


def train():
    """Healthy: a transformer with mixed precision, workers, pinned batches of several lengths, and validation."""
    import torch

    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    network = torch.nn.Sequential(torch.nn.Embedding(8000, 512), torch.nn.TransformerEncoder(layer, 6)).cuda()
    optimizer, end = torch.optim.AdamW(network.parameters()), time.monotonic() + SECONDS
    loader = torch.utils.data.DataLoader(torch.randint(8000, (3200, 256)), 32, num_workers=2, pin_memory=True)
    for epoch in itertools.count():
        for step, batch in enumerate(loader):
            if time.monotonic() > end:
                return
            with torch.autocast("cuda"), torch.set_grad_enabled(epoch % 3 != 2):
                loss = network(batch[:, : 64 * (1 + step % 4)].cuda(non_blocking=True)).square().mean()
            if loss.requires_grad:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()


globals()[sys.argv[1]](*sys.argv[3:])
