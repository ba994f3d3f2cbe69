// Walks the loaded libraries with dl_iterate_phdr, and looks a symbol up in their GNU hash tables.
#include "next_symbol.h"

#include <link.h>
#include <stdbool.h>
#include <string.h>

// The stub's own dynamic section, as the linker names it.
extern ElfW(Dyn) _DYNAMIC[] __attribute__((visibility("hidden")));

enum { HIDDEN_VERSION = 0x8000 };

struct search {
    const char *name, *own_path;
    void *found;
};

static const ElfW(Dyn) * dynamic_section(const struct dl_phdr_info *library)
{
    for (unsigned i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_DYNAMIC)
            return (const void *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
    return NULL;
}

// Returns the table that a dynamic tag points to. The loader relocates these addresses, except
// where the dynamic section is read-only.
static const void *table(const struct dl_phdr_info *library, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = dynamic_section(library); entry && entry->d_tag != DT_NULL;
         entry++) {
        if (entry->d_tag != tag)
            continue;
        ElfW(Addr) address = entry->d_un.d_ptr;
        if (address < library->dlpi_addr)
            address += library->dlpi_addr;
        return (const void *)address;
    }
    return NULL;
}

static void *function_in(const struct dl_phdr_info *library, const char *name)
{
    const struct {
        uint32_t bucket_count, first_symbol, filter_size, filter_shift;
        ElfW(Addr) filter[];
    } *hashes = table(library, DT_GNU_HASH);
    const ElfW(Sym) *symbols = table(library, DT_SYMTAB);
    const ElfW(Half) *versions = table(library, DT_VERSYM);
    const char *names = table(library, DT_STRTAB);
    if (!hashes || !hashes->bucket_count || !symbols || !names)
        return NULL;

    uint32_t hash = 5381;
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;
    const uint32_t *buckets = (const void *)&hashes->filter[hashes->filter_size];
    const uint32_t *chain = buckets + hashes->bucket_count;
    for (uint32_t i = buckets[hash % hashes->bucket_count]; i && i >= hashes->first_symbol; i++) {
        bool current = !versions || !(versions[i] & HIDDEN_VERSION);
        if (current && symbols[i].st_shndx != SHN_UNDEF &&
            ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
            strcmp(names + symbols[i].st_name, name) == 0)
            return (void *)(library->dlpi_addr + symbols[i].st_value);
        if (chain[i - hashes->first_symbol] & 1) // the low bit marks the end of the chain
            break;
    }
    return NULL;
}

static int visit(struct dl_phdr_info *library, size_t size, void *argument)
{
    (void)size;
    struct search *search = argument;
    if (search->own_path)
        search->found = function_in(library, search->name);
    else if (dynamic_section(library) == _DYNAMIC)
        search->own_path = library->dlpi_name;
    return search->found || (search->own_path && !search->name);
}

const char *own_path(void)
{
    struct search search = {0};
    dl_iterate_phdr(visit, &search);
    return search.own_path;
}

void *next_function(const char *name)
{
    struct search search = {.name = name};
    dl_iterate_phdr(visit, &search);
    return search.found;
}
