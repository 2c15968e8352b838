/* For LD_PRELOAD. The file $SHIFTED_CLOCK holds two 64-bit counts of seconds, which are added to the wall clock and to
 * the monotonic one. The kernel knows nothing of them, so they are taken off each deadline that goes back to it.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define LONGER_THAN_ANY_UPTIME 1000000000

enum { WALL, MONOTONIC };
static const volatile int64_t *shifts;
/* A deadline is made from the thread's last reading, and the shift may have changed since. */
static __thread int64_t seen[2];

__attribute__((constructor)) static void map_shifts(void) {
    int file = open(getenv("SHIFTED_CLOCK"), O_RDONLY);
    shifts = mmap(NULL, 2 * sizeof *shifts, PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = REAL(clock_gettime)(clock, now), which = clock == CLOCK_REALTIME ? WALL : MONOTONIC;
    if (shifts && (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC)) now->tv_sec += seen[which] = shifts[which];
    return result;
}

static struct timespec unshifted(const struct timespec *deadline) {
    int which = deadline->tv_sec > LONGER_THAN_ANY_UPTIME ? WALL : MONOTONIC;
    return (struct timespec){deadline->tv_sec - seen[which], deadline->tv_nsec};
}

int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
    struct timespec real = unshifted(deadline);
    return REAL(sem_timedwait)(semaphore, &real);
}

int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline) {
    struct timespec real = unshifted(deadline);
    return REAL(sem_clockwait)(semaphore, clock, &real);
}

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline) {
    struct timespec real = unshifted(deadline);
    return REAL(pthread_cond_timedwait)(condition, mutex, &real);
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *until, struct timespec *left) {
    struct timespec real = flags & TIMER_ABSTIME ? unshifted(until) : *until;
    return REAL(clock_nanosleep)(clock, flags, &real, left);
}
