// Feeds the worker's decoder, and the driver behind it, with requests that are made from the table
// of calls and then damaged. It is linked with all of worker-session but its main.
//
//     fuzz SEED ROUNDS
//
// Besides what the sanitizers find, it fails if memory of this process whose address is often on
// the wire is ever read or written: that memory is inaccessible.
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "../../../include/image.h"
#include "fuzz.h"

enum { REQUESTS = 2500 };

static char input[1 << 21], output[1 << 16];
static const char ptx[] = ".entry total(.param .u64 out, .param .u64 term)";
static size_t input_bytes, input_read, output_bytes;

char *bait;
uint64_t kept[KIND_DEVICE + 1][KEPT];

static struct tally {
    bool succeeded[CALL_TOTAL];
    size_t requests, malformed;
} *tally;

static int give_input(void *state, void *data, int bytes)
{
    size_t count = min_u64(min_u64((size_t)bytes, input_bytes - input_read), 1 + below(100000));
    memcpy(data, (char *)state + input_read, count);
    input_read += count;
    return (int)count;
}

static int take_output(void *state, const void *data, int bytes)
{
    (void)state;
    output_bytes = min_u64((size_t)bytes, sizeof output);
    memcpy(output, data, output_bytes);
    return bytes;
}

static struct region any_region(bool pinned)
{
    struct region region = {
        {pinned ? any_handle(KIND_PINNED) : 0, pinned ? below(64) : any_handle(KIND_NONE), 64, 256},
        {4 * ONE_OF(1, 16), ONE_OF(1, 1, 4), ONE_OF(1, 1, 2)}};
    if (!below(4))
        ((uint64_t *)&region)[below(sizeof region / sizeof(uint64_t))] = wild();
    return region;
}

// Returns the bulk that the structure implies.
static uint64_t put_structure(struct cursor *body, enum call_id id, size_t bytes)
{
    if (id == CALL_load_cached_library) {
        struct digest digest = digest_of(ptx, strlen(ptx) - below(2));
        cursor_put(body, &digest, sizeof digest);
        return 0;
    }
    if (bytes == sizeof(struct region) || bytes == sizeof(struct place)) {
        struct region region =
            any_region(id == CALL_stage || id == CALL_expect || (id == CALL_copy && !below(3)));
        cursor_put(body, &region, bytes);
        return volume(region.shape);
    }
    if (bytes == sizeof(struct jit_options)) {
        struct jit_options options = {.count = ONE_OF(0, 0, 0, 4, wild())};
        for (size_t i = 0; i < MAX_JIT_OPTIONS; i++) {
            options.options[i] = (int)below(20);
            options.values[i] = wild();
        }
        cursor_put(body, &options, bytes);
    } else {
        for (size_t at = 0; at < bytes; at += 4)
            cursor_put(body, &(uint32_t){at ? 1 : ONE_OF(1, bytes | 2 << 24)}, 4);
    }
    return 0;
}

static void put_launch(struct cursor *body)
{
    struct launch launch = {{1, 1, 1}, {1, 1, 1}, 0, (uint16_t)below(4), (uint16_t)below(2)};
    uint64_t parameters[] = {any_handle(KIND_NONE), wild()}, bytes = ONE_OF(16, 16, 16, 0, 8);
    CUlaunchAttribute attribute = {.id = (int)below(16)};
    cursor_put_number(body, any_handle(KIND_CODE));
    cursor_put_number(body, any_handle(KIND_STREAM));
    cursor_put(body, &launch, sizeof launch);
    cursor_put_number(body, bytes);
    cursor_put(body, parameters, bytes);
    cursor_put_number(body, bytes = ONE_OF(0, 0, sizeof attribute, 7));
    cursor_put(body, &attribute, bytes);
}

static void put_image(struct cursor *bulk)
{
    struct fatbin_wrapper wrapper = {.fatbin = bait};
    struct fatbin_header fatbin[] = {{.outer = {1, 16}, ONE_OF(16, wild())},
                                     {.inner_bytes = ONE_OF(16, wild()), ONE_OF(0, wild())}};
    struct {
        Elf64_Ehdr header;
        Elf64_Shdr section;
    } cubin = {{ELFMAG "\2", .e_shoff = ONE_OF(64, wild()), .e_shnum = 1, .e_shentsize = 64},
               {.sh_type = 1, .sh_offset = ONE_OF(0, wild()), .sh_size = ONE_OF(8, wild())}};
    memcpy(&wrapper, WRAPPER_MAGIC, 4);
    memcpy(fatbin, FATBIN_MAGIC, 4);
    uint64_t kind = below(8);
    kind == 0   ? cursor_put(bulk, &wrapper, sizeof wrapper)
    : kind == 1 ? cursor_put(bulk, fatbin, sizeof fatbin)
    : kind == 2 ? cursor_put(bulk, &cubin, sizeof cubin)
                : cursor_put(bulk, ptx, strlen(ptx));
}

static void put_accesses(struct cursor *body)
{
    CUmemAccessDesc access = {{ONE_OF(1, 1, 1, below(5)), (int)ONE_OF(0, 0, wild())}, below(4) | 1};
    size_t bytes = ONE_OF(sizeof access, sizeof access, below(sizeof access));
    cursor_put_number(body, bytes);
    cursor_put(body, &access, bytes);
}

static void make_request(enum call_id id, const uint64_t *numbers)
{
    const struct call *call = &calls[id];
    struct request header = {.call = id, .wants_reply = !(call->flags & ONE_WAY)};
    struct cursor body = {input + sizeof header, input + sizeof input, false};
    uint64_t implied = 0;
    for (int i = 0; i < call->count && id != CALL_launch; i++) {
        const struct argument *argument = &call->arguments[i];
        enum argument_kind kind = argument->kind;
        if (kind <= ARG_ID && numbers)
            cursor_put_number(&body, *numbers++);
        else if (call->flags & MATH && put_math_argument(&body, id, i))
            continue;
        else if (kind == ARG_BYTES)
            put_accesses(&body);
        else if (kind <= ARG_ID)
            cursor_put_number(&body, kind ? any_handle(argument->handle_kind) : any_number());
        else if (kind == ARG_IN || kind == ARG_INOUT || kind == ARG_VERSIONED)
            implied += put_structure(&body, id, argument->bytes);
        else if (kind == ARG_STRING)
            cursor_put_string(&body, below(4) ? "total" : "");
        else if (kind == ARG_TEXT || kind == ARG_LIST)
            cursor_put_number(&body, ONE_OF(0, 1, 100, 100, 100, MAX_ARRAY, wild()));
        else if (kind == ARG_WAIT)
            header.wants_reply = (uint16_t)below(2);
    }
    if (id == CALL_launch)
        put_launch(&body);
    header.bytes = (uint32_t)(body.at - input - sizeof header);
    implied %= 1 << 20;
    if (id == CALL_upload || id == CALL_stage)
        memset(cursor_skip(&body, implied), 1, implied);
    else if (argument_of_kind(call, ARG_SOURCE) >= 0)
        put_image(&body);
    input_bytes = (size_t)(body.at - input);
    header.bulk = input_bytes - sizeof header - header.bytes;
    memcpy(input, &header, sizeof header);
}

static void damage(void)
{
    uint64_t value = wild(), how = below(3), at = below(input_bytes);
    if (how == 0)
        input[at] ^= (char)(1 << below(8));
    else if (how == 1)
        memcpy(input + (at & ~7ULL), &value, sizeof value);
    else
        input_bytes = at;
}

static void harvest(void)
{
    for (size_t at = sizeof(struct reply); at + 8 <= min_u64(output_bytes, 64); at += 8) {
        uint64_t word;
        size_t bytes;
        memcpy(&word, output + at, sizeof word);
        if (!DRIVER_CALL(cuMemGetAddressRange_v2, NULL, &bytes, word) && bytes >= 1 << 10)
            kept[KIND_NONE][below(KEPT)] = word;
        for (enum handle_kind kind = KIND_CONTEXT; kind <= KIND_DEVICE; kind++) {
            struct object object = {0};
            handle_find(word, kind, &object);
            for (size_t slot = 0; object.kind && slot < KEPT; slot++)
                if (slot == 0 || below(2))
                    kept[kind][slot] = word;
            release_object(&object);
        }
    }
}

void serve(enum call_id id, const uint64_t *numbers, bool damaged)
{
    enum exit_status exit_status;
    make_request(id, numbers);
    if (damaged)
        damage();
    input_read = output_bytes = this_conn->channel.start = this_conn->channel.end = 0;
    tally->requests++;
    if (!serve_request(this_conn, &exit_status))
        tally->malformed++;
    else if (!damaged && !this_conn->last_failed)
        tally->succeeded[id] = true;
    harvest();
}

// Random calls soon leave no context and no memory, and then reach nothing.
static void set_up(void)
{
    serve(CALL_cuInit, (uint64_t[]){0}, false);
    serve(CALL_nvmlInitWithFlags, (uint64_t[]){0}, false);
    serve(CALL_nvmlDeviceGetHandleByIndex_v2, (uint64_t[]){0}, false);
    serve(CALL_cuDevicePrimaryCtxReset_v2, (uint64_t[]){below(4) ? 1 : 0}, false); // after a fault
    serve(CALL_cuDevicePrimaryCtxRetain, (uint64_t[]){0}, false);
    serve(CALL_cuCtxSetCurrent, kept[KIND_CONTEXT], false);
    serve(CALL_cuMemAlloc_v2, (uint64_t[]){BAIT_BYTES}, false);
    serve(CALL_pin, (uint64_t[]){1 << 16}, false);
    serve(CALL_cuStreamCreate, (uint64_t[]){0}, false);
    serve(CALL_load_module, NULL, false);
    serve(CALL_cuModuleGetFunction, kept[KIND_MODULE], false);
    serve(CALL_layout, kept[KIND_FUNCTION], false);
    serve(CALL_link_create, NULL, false);
    serve(CALL_link_add, (uint64_t[]){kept[KIND_LINK][0], CU_JIT_INPUT_PTX}, false);
    serve(CALL_cuStreamBeginCapture_v2, (uint64_t[]){kept[KIND_STREAM][0], 0}, false);
    for (enum call_id id = CALL_copy; id <= CALL_expect; id++)
        if (id != CALL_pin && id != CALL_unpin)
            serve(id, (uint64_t[]){kept[KIND_STREAM][0], 0, 1}, false);
    serve(CALL_cuStreamEndCapture, kept[KIND_STREAM], false);
    serve(CALL_cuGraphInstantiateWithFlags, (uint64_t[]){kept[KIND_GRAPH][0], 0}, false);
    serve(CALL_cuGraphLaunch, (uint64_t[]){kept[KIND_EXEC][0], kept[KIND_STREAM][0]}, false);

    enum { GRANULE = 2 << 20 };
    uint64_t reserved;
    serve(CALL_physical_create, (uint64_t[]){GRANULE, 0}, false);
    serve(CALL_cuMemAddressReserve, (uint64_t[]){2 * GRANULE, 0, 0, 0}, false);
    memcpy(&reserved, output + sizeof(struct reply), sizeof reserved);
    serve(CALL_physical_map, (uint64_t[]){reserved, GRANULE, 0, kept[KIND_PHYSICAL][0]}, false);
    serve(CALL_set_access, (uint64_t[]){reserved, GRANULE}, false);
    kept[KIND_NONE][KEPT - 1] = reserved;
    set_up_math();
}

static void run_round(unsigned seed)
{
    srandom(seed);
    bait = mmap(NULL, BAIT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int cache = memfd_create("images", MFD_ALLOW_SEALING);
    if (ftruncate(cache, 1 << 16) == 0)
        image_cache_open(cache);
    serve_release_hold(UINT64_MAX); // so that no hold waits
    memory_limit = 64 << 20;
    this_conn = conns;
    this_conn->channel.tls_layer = (struct tls_layer){take_output, give_input, input};
    for (size_t i = 1; i < MAX_CONNS; i++)
        conns[i].done = UINT64_MAX; // so that nothing waits for them
    for (size_t i = 0; i < REQUESTS; i++) {
        if (i % 100 == 0)
            set_up();
        serve(ONE_OF(below(CALL_TOTAL), below(CALL_nvmlInitWithFlags),
                     below(CALL_nvmlInitWithFlags), CALL_upload + below(CALL_settle - CALL_upload),
                     CALL_launch,
                     CALL_device_attributes + below(CALL_blas_create - CALL_device_attributes),
                     CALL_blas_create + below(CALL_TOTAL - CALL_blas_create),
                     CALL_lt_create + below(CALL_TOTAL - CALL_lt_create)),
              NULL, !below(4));
    }
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    unsigned first = (unsigned)atoi(argv[1]);
    for (unsigned seed = first; seed < first + (unsigned)atoi(argv[2]); seed++) {
        int status;
        if (fork() == 0) {
            run_round(seed);
            _exit(EXIT_SUCCESS);
        }
        if (wait(&status) < 0 || status) {
            fprintf(stderr, "seed %u fails\n", seed);
            return EXIT_FAILURE;
        }
    }
    printf("%zu requests, %zu malformed; these succeeded:", tally->requests, tally->malformed);
    for (size_t id = 0; id < CALL_TOTAL; id++)
        if (tally->succeeded[id])
            printf(" %s", calls[id].name);
    puts(" ");
    return EXIT_SUCCESS;
}
