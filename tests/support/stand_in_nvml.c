/* A stand-in for libnvidia-ml.so.1. Each call reads the file $STAND_IN_NVML, whose lines are:
 *
 *   device ID TOTAL USED RESERVED     ID is an index, or 100 * (index + 1) + slot for a MIG device
 *   process ID LIST PID BYTES         LIST is Compute, Graphics or MPSCompute. -1 bytes is "not available"
 *   fail CALL ID CODE                 ID -1 is any device
 *   hang CALL ID 0, crash CALL ID 0, print CALL ID 0
 *   stall CALL ID 0                   hangs until this file is replaced
 *
 * Each nvmlInit adds the caller's PID and flags to $STAND_IN_NVML.inits, and each handle its PID and index to
 * $STAND_IN_NVML.handles. With OLD_DRIVER defined, it lacks the calls that came with driver 510.
 */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef VERSION
#define VERSION "570.86.15"
#endif
#ifndef MODEL
#define MODEL "Stand-in GPU"
#endif
#define MAX 256
#define MIG_SLOTS 7
#define FIRST_MIG(id) (100 * ((id) + 1))
#define ID(handle) ((int)(intptr_t)(handle) - 1)
#define HANDLE(id) ((nvmlDevice_t)(intptr_t)((id) + 1))
#define ENTER(call, id) do { nvmlReturn_t code = enter(call, id); if (code) return code; } while (0)

static struct device { int id; unsigned long long total, used, reserved; } devices[MAX];
static struct process { int id; char list[16]; unsigned pid; long long bytes; } processes[MAX];
static int device_count, process_count, detached;

static nvmlReturn_t enter(const char *call, int id) {
    FILE *file = fopen(getenv("STAND_IN_NVML"), "r");
    char line[256], action[16], name[64];
    int target, code, result = NVML_SUCCESS;
    struct stat status;
    if (!file) return NVML_ERROR_DRIVER_NOT_LOADED;
    device_count = process_count = 0;
    while (fgets(line, sizeof line, file) && device_count < MAX && process_count < MAX) {
        struct device *d = &devices[device_count];
        struct process *p = &processes[process_count];
        if (sscanf(line, "device %d %llu %llu %llu", &d->id, &d->total, &d->used, &d->reserved) == 4) {
            device_count++;
        } else if (sscanf(line, "process %d %15s %u %lld", &p->id, p->list, &p->pid, &p->bytes) == 4) {
            process_count++;
        } else if (sscanf(line, "%15s %63s %d %d", action, name, &target, &code) == 4 && !strcmp(name, call) &&
                   (target < 0 || target == id)) {
            while (!strcmp(action, "hang")) pause();
            while (!strcmp(action, "stall") && !fstat(fileno(file), &status) && status.st_nlink) usleep(10000);
            if (!strcmp(action, "crash")) abort();
            if (!strcmp(action, "print")) puts("WARNING: infoROM is corrupted"), fflush(stdout);
            result = code;
        }
    }
    fclose(file);
    return result;
}

static struct device *find(int id) {
    for (int i = 0; i < device_count; i++)
        if (devices[i].id == id) return &devices[i];
    return NULL;
}

static int has_mig(int id) {
    for (int slot = 0; slot < MIG_SLOTS; slot++)
        if (find(FIRST_MIG(id) + slot)) return 1;
    return 0;
}

static void note(const char *kind, unsigned value) {
    char path[4096];
    snprintf(path, sizeof path, "%s.%s", getenv("STAND_IN_NVML"), kind);
    FILE *log = fopen(path, "a");
    if (!log) return;
    fprintf(log, "%d %u\n", getpid(), value);
    fclose(log);
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    note("inits", flags);
    detached = flags & NVML_INIT_FLAG_NO_ATTACH;
    return enter("Init", -1);
}

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    snprintf(version, length, VERSION);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER("Count", -1);
    for (*count = 0; find(*count); ++*count) {}
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ENTER(detached ? "DetachedHandle" : "Handle", index);
    note("handles", index);
    *device = HANDLE(index);
    return find(index) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

/* On real machines, too, minor numbers need not follow the indexes. */
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    *minor = ID(device) ^ 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    snprintf(uuid, length, "%s-%d", ID(device) < 100 ? "GPU" : "MIG", ID(device));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    snprintf(name, length, MODEL);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER("MigMode", ID(device));
    *current = *pending = NVML_DEVICE_MIG_ENABLE;
    return has_mig(ID(device)) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    *count = MIG_SLOTS;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot, nvmlDevice_t *mig) {
    *mig = HANDLE(FIRST_MIG(ID(device)) + slot);
    return find(ID(*mig)) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t open_device(const char *call, nvmlDevice_t handle, struct device **device) {
    ENTER(call, ID(handle));
    if (has_mig(ID(handle))) return NVML_ERROR_NO_PERMISSION;
    *device = find(ID(handle));
    return *device ? NVML_SUCCESS : NVML_ERROR_GPU_IS_LOST;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t handle, nvmlMemory_t *memory) {
    struct device *d;
    nvmlReturn_t code = open_device("Memory", handle, &d);
    if (code) return code;
    *memory = (nvmlMemory_t){.total = d->total, .used = d->used + d->reserved, .free = d->total - d->used - d->reserved};
    return NVML_SUCCESS;
}

#ifdef OLD_DRIVER
#define LIST_CALL(list) nvmlDeviceGet##list##RunningProcesses_v2
typedef nvmlProcessInfo_v2_t info_t;
#else
#define LIST_CALL(list) nvmlDeviceGet##list##RunningProcesses_v3
typedef nvmlProcessInfo_t info_t;

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t handle, nvmlMemory_v2_t *memory) {
    struct device *d;
    nvmlReturn_t code = open_device("Memory", handle, &d);
    if (code) return code;
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = d->total, memory->used = d->used, memory->reserved = d->reserved;
    memory->free = d->total - d->used - d->reserved;
    return NVML_SUCCESS;
}
#endif

static nvmlReturn_t list_processes(const char *list, nvmlDevice_t handle, unsigned *count, info_t *infos) {
    struct device *d;
    nvmlReturn_t code = open_device(list, handle, &d);
    if (code) return code;
    unsigned room = *count;
    *count = 0;
    for (struct process *p = processes; p < processes + process_count; p++) {
        if (p->id != d->id || strcmp(p->list, list)) continue;
        if (*count < room) infos[*count] = (info_t){.pid = p->pid, .usedGpuMemory = p->bytes};
        ++*count;
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(list) \
    nvmlReturn_t LIST_CALL(list)(nvmlDevice_t handle, unsigned *count, info_t *infos) { \
        return list_processes(#list, handle, count, infos); \
    }
LIST(Compute)
LIST(Graphics)
LIST(MPSCompute)
