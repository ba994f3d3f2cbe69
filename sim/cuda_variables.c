// A library's global variables. Each is device memory that starts as zeros, whatever its
// initializer says.
#include <stdlib.h>
#include <string.h>

#include "cuda_blocks.h"
#include "cuda_modules.h"

struct variable {
    struct block *block; // it counts as part of its module's overhead
    struct variable *next;
    char name[];
};

void drop_variables(CUmodule module)
{
    if (module->variables)
        effects_catch_up();
    for (struct variable *variable = module->variables, *next; variable; variable = next) {
        next = variable->next;
        block_delete(variable->block);
        free(variable);
    }
}

static CUresult add_variable(CUmodule module, const char *name, struct variable **added)
{
    size_t bytes = read_variable_bytes(module->library, name);
    CHECK_OR_FAIL(bytes, NOT_FOUND);
    struct variable *variable = malloc(sizeof *variable + strlen(name) + 1);
    struct block *block = variable ? device_block(BLOCK_VARIABLE, bytes) : NULL;
    if (!block) {
        free(variable);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    block->ordinal = module->object.context->ordinal;
    *variable = (struct variable){block, module->variables};
    strcpy(variable->name, name);
    module->variables = variable;
    *added = variable;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUlibrary library,
                            const char *name)
{
    ENTER();
    CUmodule module;
    CHECK_ARGUMENT((address || bytes) && name);
    TRY(cuLibraryGetModule(&module, library));
    struct variable *variable = module->variables;
    while (variable && strcmp(variable->name, name) != 0)
        variable = variable->next;
    if (!variable)
        TRY(add_variable(module, name, &variable));
    if (address)
        *address = variable->block->address;
    if (bytes)
        *bytes = variable->block->store.bytes;
    return CUDA_SUCCESS;
}
