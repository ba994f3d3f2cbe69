// A library that an image preloads for reasons of its own.
#include <stdio.h>

__attribute__((constructor)) static void greet(void)
{
    puts("the image's library is loaded");
}
