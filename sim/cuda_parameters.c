// Reads a kernel's parameter layout from its PTX or cubin. If the image cannot be read, say because
// it is compressed, the kernels that have an effect get one 64-bit parameter and the others none.
#include <stdio.h>
#include <stdlib.h>

#include "abi/cuda_code.h"
#include "cuda_modules.h"
#include "cuda_work.h"
#include "image.h"

enum { MAX_PARAMETERS = 8192 };

static void set_parameter(CUfunction function, size_t index, struct parameter parameter)
{
    if (index >= MAX_PARAMETERS)
        return;
    if (index >= function->parameter_count) {
        struct parameter *grown = reallocarray(function->parameters, index + 1, sizeof *grown);
        if (!grown)
            return;
        function->parameters = grown;
        while (function->parameter_count <= index)
            grown[function->parameter_count++] = (struct parameter){0};
    }
    function->parameters[index] = parameter;
}

// Returns the text after the function's name in its `.entry`, or NULL.
static const char *find_entry(const char *text, const char *name)
{
    for (text = strstr(text, ".entry"); text; text = strstr(text, ".entry")) {
        text += strlen(".entry");
        text += strspn(text, " \t\r\n");
        size_t length = strcspn(text, " \t\r\n({");
        if (length == strlen(name) && strncmp(text, name, length) == 0)
            return text + length + strspn(text + length, " \t\r\n");
    }
    return NULL;
}

// A parameter is `.param [.align A] .TYPE [.ptr ...] NAME[[N]]`, where the type ends in its bits.
static bool read_ptx(CUfunction function, const char *text)
{
    const char *at = find_entry(text, function->name);
    for (size_t end = 0; at && (*at == '(' || *at == ',');) {
        unsigned alignment = 0;
        unsigned bits = 0;
        unsigned count = 1;
        at++;
        if (sscanf(at, " .param .align %u .%*[a-z]%u", &alignment, &bits) != 2 &&
            sscanf(at, " .param .%*[a-z]%u", &bits) != 1)
            break;
        at += strcspn(at, "[,)");
        sscanf(at, "[%u]", &count);
        at += strcspn(at, ",)");
        struct parameter parameter = {round_up(end, max_u64(max_u64(alignment, bits / 8), 1)),
                                      (size_t)count * (bits / 8)};
        set_parameter(function, function->parameter_count, parameter);
        end = parameter.offset + parameter.bytes;
    }
    return at;
}

// The section .nv.info.NAME is a list of records. Those of one format have a payload.
static void read_records(CUfunction function, const char *at, const char *end)
{
    enum { WITH_PAYLOAD = 4, PARAMETER = 0x17, SIZE_SHIFT = 18 };
    struct {
        uint8_t format, attribute;
        uint16_t bytes;
        uint32_t unused;
        uint16_t index, offset;
        uint32_t packed;
    } record;
    for (; end - at >= (ptrdiff_t)sizeof record;
         at += 4 + (record.format == WITH_PAYLOAD ? record.bytes : 0)) {
        memcpy(&record, at, sizeof record);
        if (record.format == WITH_PAYLOAD && record.attribute == PARAMETER)
            set_parameter(function, record.index,
                          (struct parameter){record.offset, record.packed >> SIZE_SHIFT});
    }
}

static bool read_cubin(CUfunction function, const char *image)
{
    static const char prefix[] = ".nv.info.";
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    Elf64_Shdr names = elf_section(image, &header, header.e_shstrndx);
    for (size_t i = 0; section_has_bytes(&names) && i < header.e_shnum; i++) {
        Elf64_Shdr section = elf_section(image, &header, i);
        if (section.sh_name >= names.sh_size || !section_has_bytes(&section))
            continue;
        const char *name = image + names.sh_offset + section.sh_name;
        if (strncmp(name, prefix, strlen(prefix)) == 0 &&
            strcmp(name + strlen(prefix), function->name) == 0) {
            const char *records = image + section.sh_offset;
            read_records(function, records, records + section.sh_size);
            return true;
        }
    }
    return false;
}

static bool read_plain(CUfunction function, const char *image, size_t bytes)
{
    if (image_is(image, bytes, ELFMAG))
        return elf_extent(image, bytes) && read_cubin(function, image);
    return read_ptx(function, image);
}

// An uncompressed image in a module: the whole of it, or one in its fatbin.
struct part {
    const char *image;
    size_t bytes, next;
};

// Moves to the next part, or from a zeroed one to the first. Returns false after the last.
static bool next_part(CUmodule module, struct part *part)
{
    enum { FLAGS_AT = 40, COMPRESSED = 0xa000 };
    const char *image = module->image;
    if (!image_is(image, module->image_bytes, FATBIN_MAGIC)) {
        *part = (struct part){image, module->image_bytes, part->next + 1};
        return part->next == 1;
    }
    struct fatbin_header header;
    memcpy(&header, image, sizeof header);
    for (size_t at = part->next ? part->next : header.outer.bytes;
         at + sizeof header <= module->image_bytes; at = part->next) {
        uint32_t flags = COMPRESSED;
        memcpy(&header, image + at, sizeof header);
        if (header.inner_bytes >= FLAGS_AT + sizeof flags)
            memcpy(&flags, image + at + FLAGS_AT, sizeof flags);
        *part = (struct part){image + at + header.inner_bytes, header.payload_bytes,
                              at + header.inner_bytes + header.payload_bytes};
        if (!(flags & COMPRESSED))
            return true;
    }
    return false;
}

// A variable is `.global|.const .align A .TYPE NAME[[N]]`, where the type ends in its bits.
static size_t read_ptx_variable(const char *text, const char *name)
{
    for (text = strstr(text, ".align"); text; text = strstr(text + 1, ".align")) {
        unsigned bits;
        int start = 0;
        size_t count = 1;
        if (sscanf(text, ".align %*u .%*[a-z]%u %n", &bits, &start) != 1 ||
            strcspn(text + start, " [=;") != strlen(name) ||
            strncmp(text + start, name, strlen(name)) != 0)
            continue;
        sscanf(text + start + strlen(name), "[%zu]", &count);
        return count * (bits / 8);
    }
    return 0;
}

size_t read_variable_bytes(CUmodule module, const char *name)
{
    enum { GUESSED_BYTES = 64 << 10 };
    for (struct part part = {0}; next_part(module, &part);)
        if (!image_is(part.image, part.bytes, ELFMAG))
            return read_ptx_variable(part.image, name);
    return GUESSED_BYTES;
}

size_t read_stack_bytes(CUfunction function)
{
    CUmodule module = function->module->library ? function->module->library : function->module;
    const char *at = module->image ? find_entry(module->image, function->name) : NULL;
    const char *next = at ? strstr(at, ".entry") : NULL;
    size_t bytes = 0;
    at = at ? strstr(at, ".local") : NULL;
    if (at && (!next || at < next))
        sscanf(at, "%*[^[;][%zu]", &bytes);
    return bytes;
}

CUresult keep_image(CUmodule module, const void *image)
{
    image = image_unwrapped(image);
    module->image_bytes = image_extent(image, PTRDIFF_MAX);
    module->image = calloc(1, module->image_bytes + 1);
    CHECK_OR_FAIL(module->image, OUT_OF_MEMORY);
    memcpy(module->image, image, module->image_bytes);
    return CUDA_SUCCESS;
}

static bool has_parameters_of_add(CUfunction function)
{
    for (size_t i = 0; i < function->parameter_count; i++)
        if (function->parameters[i].bytes != sizeof(uint64_t))
            return false;
    return function->parameter_count == ADD_PARAMETERS;
}

void read_parameters(CUfunction function)
{
    CUmodule module = function->module->library ? function->module->library : function->module;
    for (struct part part = {0}; next_part(module, &part);) {
        if (!read_plain(function, part.image, part.bytes))
            continue;
        // Applications have kernels of their own by this name.
        if (function->behavior == ADD && !has_parameters_of_add(function))
            function->behavior = IDLE;
        return;
    }
    size_t count = function->behavior == ADD ? ADD_PARAMETERS : function->behavior != IDLE;
    for (size_t i = 0; i < count; i++)
        set_parameter(function, i, (struct parameter){i * sizeof(uint64_t), sizeof(uint64_t)});
}

static CUresult describe(CUfunction function, enum kind kind, size_t index, size_t *offset,
                         size_t *bytes)
{
    ENTER();
    CHECK_OR_FAIL(object_is(function, kind), INVALID_HANDLE);
    CHECK_ARGUMENT(offset && index < function->parameter_count);
    *offset = function->parameters[index].offset;
    if (bytes)
        *bytes = function->parameters[index].bytes;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes)
{
    return describe(function, KIND_FUNCTION, index, offset, bytes);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *bytes)
{
    return describe((CUfunction)kernel, KIND_KERNEL, index, offset, bytes);
}

CUresult total_work(CUfunction function, const CUDA_KERNEL_NODE_PARAMS *launch, struct work *work)
{
    const char *packed = NULL;
    size_t packed_bytes = 0;
    for (void **pair = launch->extra; pair && (uintptr_t)*pair != CU_LAUNCH_PARAM_END_AS_INT;
         pair += 2) {
        if ((uintptr_t)*pair == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
            packed = pair[1];
        else
            packed_bytes = *(size_t *)pair[1];
    }
    *work = (struct work){CU_GRAPH_NODE_TYPE_MEMSET,
                          .set = {.count = 1, .width = sizeof(uint32_t), .is_kernel = true}};
    for (size_t i = 0; i < function->parameter_count; i++) {
        struct parameter parameter = function->parameters[i];
        CHECK_ARGUMENT(packed ? parameter.offset + parameter.bytes <= packed_bytes
                              : !!launch->kernelParams);
        const uint8_t *value =
            packed ? (void *)(packed + parameter.offset) : launch->kernelParams[i];
        if (i == 0)
            memcpy(&work->set.to, value, min_u64(parameter.bytes, sizeof work->set.to));
        for (size_t at = 0; i > 0 && at < parameter.bytes; at++)
            work->set.value += (uint32_t)value[at] << at % 4 * 8;
    }
    return CUDA_SUCCESS;
}
