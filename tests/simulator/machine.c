/* State lives in files beside the scenario, so that processes share one machine. */
#define _GNU_SOURCE
#include "machine.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

static __thread char scenario[16384];
static char scenario_path[PATH_MAX];

/* Read at load, so that a test which clears the environment keeps its machine. */
__attribute__((constructor)) static void find_scenario(void) {
    const char *path = getenv("SIMULATOR_SCENARIO");
    if (!path) {
        fputs("simulator: SIMULATOR_SCENARIO is not set\n", stderr);
        _exit(70);
    }
    snprintf(scenario_path, sizeof scenario_path, "%s", path);
}

static const char *beside(const char *format, ...) {
    static __thread char path[2 * PATH_MAX];
    char *name = stpcpy(path, scenario_path);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, PATH_MAX, format, arguments);
    va_end(arguments);
    return path;
}

static bool read_file(const char *path, char *buffer, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, buffer, size - 1);
    if (file >= 0) close(file);
    buffer[length > 0 ? length : 0] = '\0';
    return length > 0;
}

static void log_line(const char *path, const char *line) {
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (file < 0) return;
    dprintf(file, "%d %s\n", getpid(), line);
    close(file);
}

const char *text(const char *key, int device) {
    static __thread char value[256];
    char for_device[128], for_all[128];
    snprintf(for_device, sizeof for_device, "\n%s@%d=", key, device);
    snprintf(for_all, sizeof for_all, "\n%s=", key);
    const char *line = strstr(scenario, for_device);
    if (!line) line = strstr(scenario, for_all);
    value[0] = '\0';
    if (line) sscanf(strchr(line, '=') + 1, "%255[^\n]", value);
    return value;
}

long number(const char *key, int device) { return atol(text(key, device)); }

static const char *fault(const char *kind, const char *function, int device) {
    char key[96];
    snprintf(key, sizeof key, "%s:%s", kind, function);
    return text(key, device);
}

static void crash(int signal_number) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (signal_number == SIGABRT) {
        fputs("simulator: aborting\n", stderr);
        abort();
    }
    raise(signal_number);
    signal(signal_number, SIG_DFL); /* A handler returned, where a real fault would recur. */
    raise(signal_number);
}

int enter(const char *function, int device) {
    static const char junk[] = "\xff\xfe\0\x1b[31m{\"status\": \"passed\"\x80\n";
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(function, "_"), function);
    read_file(scenario_path, scenario, sizeof scenario);
    log_line(beside(".calls"), name);

    if (*fault("garbage", name, device))
        for (int file = 1; file <= 2; file++)
            if (write(file, junk, sizeof junk - 1) < 0) continue;
    if (*fault("slow", name, device)) usleep(1e6 * atof(fault("slow", name, device)));
    if (*fault("segfault", name, device)) crash(SIGSEGV);
    if (*fault("abort", name, device)) crash(SIGABRT);
    /* Bounded, and ended by the scenario's removal, so that no test leaves a process for ever. */
    for (int tick = 0; tick < 6000 && *fault("hang", name, device); tick++) {
        usleep(100000);
        read_file(scenario_path, scenario, sizeof scenario);
    }
    return atoi(fault("fail", name, device));
}

int uuid_byte(int device) { return 0xa0 + device; }

void format_uuid(int device, const char *kind, char uuid[UUID_SIZE]) {
    uuid = stpcpy(uuid, kind);
    for (int i = 0; i < 16; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        uuid += sprintf(uuid, "%s%02x", dash ? "-" : "", uuid_byte(device));
    }
}

int pci_bus(int device) { return 0x10 + device; }

int lock_ledger(void) {
    int lock = open(beside(".ledger"), O_RDONLY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    return lock;
}

void unlock_ledger(int lock) {
    flock(lock, LOCK_UN);
    close(lock);
}

void hold(int device, size_t bytes) {
    static int thread;
    if (!thread) thread = gettid();
    int file = open(beside(".ledger/%d-%d", device, getpid()), O_WRONLY | O_CREAT, 0644);
    dprintf(file, "%20zu %10d", bytes, thread); /* A fixed width, so that readers need no lock. */
    close(file);
}

void let_go(int device) { unlink(beside(".ledger/%d-%d", device, getpid())); }

static bool alive(int pid) {
    char path[32], status[512];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    return read_file(path, status, sizeof status) && !strchr("ZX", strrchr(status, ')')[2]);
}

static int simulated_holders(int device, Holder found[MAX_HOLDERS]) {
    int count = 0, on, pid;
    char line[64];
    DIR *ledger = opendir(beside(".ledger"));
    if (!ledger) return 0;
    for (struct dirent *entry; count < MAX_HOLDERS - 1 && (entry = readdir(ledger));) {
        if (sscanf(entry->d_name, "%d-%d", &on, &pid) != 2) continue;
        if ((device != NO_DEVICE && on != device) || !alive(pid)) continue;
        read_file(beside(".ledger/%s", entry->d_name), line, sizeof line);
        found[count] = (Holder){pid, 0, pid};
        sscanf(line, "%zu %d", &found[count].bytes, &found[count].thread);
        count++;
    }
    closedir(ledger);
    return count;
}

int holders(int device, Holder found[MAX_HOLDERS]) {
    int count = simulated_holders(device, found);
    size_t neighbour = number("neighbour_mib", device) * MIB;
    int pid = number("neighbour_pid", device);
    if (neighbour) found[count++] = (Holder){pid, neighbour, pid};
    return count;
}

size_t total_bytes(int device) { return number("memory_mib", device) * MIB; }

size_t free_bytes(int device) {
    Holder found[MAX_HOLDERS];
    size_t used = 0, total = total_bytes(device);
    for (int i = holders(device, found); i--;) used += found[i].bytes;
    return used < total ? total - used : 0;
}

void note_overlap(void) {
    Holder found[MAX_HOLDERS];
    for (int i = simulated_holders(NO_DEVICE, found); i--;)
        if (found[i].pid != getpid()) log_line(beside(".overlaps"), "overlap");
}

void note_fault(void) { log_line(beside(".faults"), "fault"); }

bool faulted_client_lives(void) {
    FILE *faults = fopen(beside(".faults"), "re");
    bool lives = false;
    for (int pid; faults && !lives && fscanf(faults, "%d fault", &pid) == 1;) lives = alive(pid);
    if (faults) fclose(faults);
    return lives;
}
