// What the experiments share. Each runs in a process of its own, on CUDA's device 0, and prints its
// measurements in cuda-probe's form, so that a crash or a hang loses only the lines yet to come.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "abi/cuda_nodes.h"
#include "abi/cuda_pointers.h"
#include "abi/cuda_queries.h"

#define MIB ((size_t)1 << 20)

// The exit status that means "this driver or host cannot run the experiment".
enum { EXIT_UNSUPPORTED = 77 };

// ---- support.c ----

// These print one line to standard error, and exit.
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void unsupported(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Exits unless a CUDA call succeeds.
#define MUST(call) must(call, #call)
void must(CUresult result, const char *call);

// Exits unless a system call returns something other than -1.
#define MUST_SYS(call) must_sys((long)(call), #call)
long must_sys(long result, const char *call);

// Looks up a function that older drivers lack, and exits if this one does.
#define OPTIONAL(name) ((__typeof__(name) *)find_function(#name))
void *find_function(const char *name);

#define REPORT(format, ...) printf(format " result=0\n", ##__VA_ARGS__)

// Prints an answer that gpu-check compares with the simulator's.
void answer(const char *question, long long value);

// CLOCK_MONOTONIC, in nanoseconds.
uint64_t now(void);

// Runs a statement, and gives the nanoseconds that it took.
#define TIMED(statement)                                                                           \
    ({                                                                                             \
        uint64_t began_ = now();                                                                   \
        statement;                                                                                 \
        now() - began_;                                                                            \
    })

// Makes device 0's primary context current on this thread.
CUcontext open_context(void);
CUstream new_stream(void);
CUfunction load_kernel(const char *ptx, const char *name);

// Queues a kernel that keeps the GPU busy for so many nanoseconds.
void spin(uint64_t ns, CUstream stream);

// Long enough to make several calls while it runs.
enum { LONG_KERNEL_NS = 300000000 };

// A kernel that writes one word, and its launch.
CUfunction load_store_kernel(void);
void store(CUfunction total, CUdeviceptr address, uint32_t word, CUstream stream);

size_t free_memory(void);

// ---- chunks.c: the virtual memory management (VMM) API ----

CUmemAllocationProp chunk_properties(void);
CUmemGenericAllocationHandle create_chunk(size_t bytes);
CUdeviceptr reserve_addresses(size_t bytes);
CUresult allow_access(CUdeviceptr address, size_t bytes);

// Backs a reserved range with a new chunk that only the mapping keeps alive.
void map_new_chunk(CUdeviceptr address, size_t bytes);

// ---- peers.c ----

// Runs a function in a child process, and returns a socket to it. CUDA does not survive a fork, so
// this must come before the first CUDA call. The child is killed if its parent dies.
int start_peer(void (*run)(int socket, size_t argument), size_t argument, int *pid);

// A message may carry a file descriptor, for which -1 is none. Both exit if the peer has gone.
void send_message(int socket, const void *data, size_t bytes, int descriptor);
int receive_message(int socket, void *data, size_t bytes);

void send_number(int socket, uint64_t number);
uint64_t receive_number(int socket);

// ---- attribution.c ----

// The bytes that NVML lists for a process id, or -1 if it does not list that id.
long long listed_memory(int pid);

// ---- copies.c ----

// Times copies between the GPU and host memory, which has twice `bytes`.
void time_copies(const char *kind, char *host, size_t bytes);

// ---- The experiments. main.c describes their arguments. ----

typedef void experiment(char **arguments);
experiment graph_memory, stack_memory, managed_memory, thread_id, imported_memory, sample_clocks;
experiment host_copies, link_rate, memfd_costs, vmm_costs, vmm_churn, vmm_handover, checkpoint;
experiment vmm_questions, drain_questions, fault_question, chunk_crossing;
experiment access_question, peer_questions;

// Reads an argument that is a whole number.
size_t number(const char *text);
