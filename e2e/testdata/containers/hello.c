#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    const char *devices = getenv("CUDA_VISIBLE_DEVICES");
    printf("hello, with %s\n", devices ? devices : "no variable");
    return 0;
}
