/* The simulated machine, which both libraries see. Devices are numbered physically here. */
#include <stdbool.h>
#include <stddef.h>

#define MAX_DEVICES 16
#define MAX_HOLDERS 64
#define NO_DEVICE (-1)
#define MIB ((size_t)1 << 20)
#define UUID_SIZE 41

typedef struct {
    int pid;
    size_t bytes;
    int thread; /* The one that made the process's first context. */
} Holder;

#pragma GCC visibility push(hidden)

/* Reads the scenario, logs the call and acts out its faults. Returns the code to fail with. */
int enter(const char *function, int device);
/* A scenario value as of this thread's latest enter(), or the empty string. */
const char *text(const char *key, int device);
long number(const char *key, int device);

int uuid_byte(int device);
void format_uuid(int device, const char *kind, char uuid[UUID_SIZE]);
int pci_bus(int device);

/* The ledger of contexts and memory. Hold its lock from a decision to the entry it leads to. */
int lock_ledger(void);
void unlock_ledger(int lock);
void hold(int device, size_t bytes);
void let_go(int device);
int holders(int device, Holder found[MAX_HOLDERS]);
size_t total_bytes(int device);
size_t free_bytes(int device);
void note_overlap(void);

/* An MPS server refuses new clients for as long as one that faulted lives. */
void note_fault(void);
bool faulted_client_lives(void);

#pragma GCC visibility pop
