// What the worker has said and need not be asked again. Finding it takes no lock.
#include <stdlib.h>
#include <string.h>

#include "client.h"

enum { MAX_ANSWERS = 1 << 18 };

static struct answer *_Atomic *bucket_of(struct link *link, const char *question, size_t bytes)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ (uint8_t)question[i]) * 16777619;
    return &link->answers[(hash >> 8) % CACHE_BUCKETS];
}

const struct answer *answer_find(struct link *link, const void *question, size_t bytes)
{
    const struct answer *answer = *bucket_of(link, question, bytes);
    while (answer && (answer->question_bytes != bytes || memcmp(answer->data, question, bytes)))
        answer = answer->next;
    return answer;
}

const struct answer *answer_keep(struct link *link, const void *question, size_t question_bytes,
                                 const void *body, size_t bytes)
{
    struct answer *answer =
        link->answer_count++ < MAX_ANSWERS ? malloc(sizeof *answer + question_bytes + bytes) : NULL;
    if (!answer)
        return NULL;
    struct answer *_Atomic *bucket = bucket_of(link, question, question_bytes);
    *answer = (struct answer){*bucket, question_bytes, bytes};
    memcpy(mempcpy(answer->data, question, question_bytes), body, bytes);
    while (!atomic_compare_exchange_weak(bucket, &answer->next, answer))
        continue;
    return answer;
}

struct fact *fact_find(struct link *link, handle id)
{
    struct fact *_Atomic *page = link->facts[handle_index(id) / FACT_PAGE];
    struct fact *fact = page ? page[handle_index(id) % FACT_PAGE] : NULL;
    return fact && fact->id == id ? fact : NULL;
}

static struct fact *_Atomic *slot_of(struct link *link, handle id)
{
    struct fact *_Atomic *_Atomic *page = &link->facts[handle_index(id) / FACT_PAGE];
    if (!*page) {
        struct fact *_Atomic *made = calloc(FACT_PAGE, sizeof *made), *_Atomic *none = NULL;
        if (!atomic_compare_exchange_strong(page, &none, made))
            free(made);
    }
    return *page ? &(*page)[handle_index(id) % FACT_PAGE] : NULL;
}

struct fact *fact_keep(struct link *link, handle id, const void *data, size_t count, size_t each)
{
    struct fact *_Atomic *slot = slot_of(link, id);
    struct fact *fact = slot ? malloc(sizeof *fact + count * each) : NULL;
    if (!fact)
        return NULL;
    *fact = (struct fact){id, count};
    memcpy(fact->data, data, count * each);
    pthread_mutex_lock(&link->mutex);
    if (!*slot || (*slot)->id != id)
        fact = atomic_exchange(slot, fact);
    pthread_mutex_unlock(&link->mutex);
    free(fact);
    return *slot;
}
