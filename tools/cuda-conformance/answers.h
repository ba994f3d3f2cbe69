// The output format that the conformance checks share.
#pragma once

#include <stdio.h>

static inline void answer(const char *question, long long value)
{
    printf("%s %lld\n", question, value);
}

void ask_timing(void);
void ask_ordering(void);

// Call it before cuInit: it forks a process that starts CUDA for itself.
void ask_second_thread(void);
