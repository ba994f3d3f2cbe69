// Finds the size of a CUDA code image. The driver's API passes images without a length: PTX is a
// NUL-terminated string, and a cubin (ELF) or a fatbin gives its size in its headers.
#pragma once

#include <elf.h>
#include <string.h>

#include "util.h"

#define FATBIN_MAGIC "\x50\xed\x55\xba"
#define WRAPPER_MAGIC "\xb1\x43\x62\x46"

// The structure that nvcc embeds in a binary to point at its fatbin.
struct fatbin_wrapper {
    uint32_t magic, version;
    const void *fatbin;
};

// A fatbin starts with one of these, and so does each image in it.
struct fatbin_header {
    uint32_t magic; // in an inner header, the kind of image
    union {
        struct {
            uint16_t version, bytes;
        } outer;
        uint32_t inner_bytes;
    };
    uint64_t payload_bytes;
};

static inline bool image_is(const void *image, size_t limit, const char magic[4])
{
    return limit >= 4 && strncmp(image, magic, 4) == 0;
}

static inline const void *image_unwrapped(const void *image)
{
    return image_is(image, SIZE_MAX, WRAPPER_MAGIC) ? ((const struct fatbin_wrapper *)image)->fatbin
                                                    : image;
}

// Sections of shared, local and uninitialised global memory have a size and no bytes in the file.
static inline bool section_has_bytes(const Elf64_Shdr *section)
{
    uint32_t type = section->sh_type, processor_type = type - SHT_LOPROC;
    return type != SHT_NULL && type != SHT_NOBITS && processor_type != 7 && processor_type != 9 &&
           processor_type != 10 && processor_type != 21;
}

static inline Elf64_Shdr elf_section(const char *image, const Elf64_Ehdr *header, size_t index)
{
    Elf64_Shdr section;
    memcpy(&section, image + header->e_shoff + index * sizeof section, sizeof section);
    return section;
}

static inline size_t elf_extent(const char *image, size_t limit)
{
    Elf64_Ehdr header;
    if (limit < sizeof header)
        return 0;
    memcpy(&header, image, sizeof header);
    uint64_t end = max_u64(sat_add(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)),
                           sat_add(header.e_phoff, sat_mul(header.e_phnum, header.e_phentsize)));
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shentsize != sizeof(Elf64_Shdr) ||
        header.e_shstrndx >= header.e_shnum || end > limit)
        return 0;
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section = elf_section(image, &header, i);
        if (section_has_bytes(&section))
            end = max_u64(end, sat_add(section.sh_offset, section.sh_size));
    }
    return end <= limit ? max_u64(end, sizeof header) : 0;
}

static inline size_t fatbin_extent(const char *image, size_t limit)
{
    struct fatbin_header header;
    if (limit < sizeof header)
        return 0;
    memcpy(&header, image, sizeof header);
    uint64_t at = header.outer.bytes, end = sat_add(at, header.payload_bytes);
    if (at < sizeof header || end > limit)
        return 0;
    while (sat_add(at, sizeof header) <= end) {
        memcpy(&header, image + at, sizeof header);
        if (header.inner_bytes < sizeof header)
            return 0;
        at = sat_add(at, sat_add(header.inner_bytes, header.payload_bytes));
    }
    return at <= end ? end : 0;
}

// The size of an image, or zero if it is malformed or would reach past `limit`.
static inline size_t image_extent(const void *image, size_t limit)
{
    if (image_is(image, limit, WRAPPER_MAGIC))
        return 0;
    if (image_is(image, limit, ELFMAG))
        return elf_extent(image, limit);
    if (image_is(image, limit, FATBIN_MAGIC))
        return fatbin_extent(image, limit);
    size_t length = strnlen(image, limit);
    return length < limit ? length + 1 : 0;
}
