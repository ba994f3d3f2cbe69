// One body serves every signature. It forwards the argument registers and 16 words of the stack,
// which is more than any driver function has, and each of those returns a CUresult.
#include "thunks.h"

#define STACK_BYTES 128

    .set index, 0

    .macro thunk
#if defined(__x86_64__)
    endbr64
    mov $index, %r11d
    jmp forward
#elif defined(__aarch64__)
    mov w17, #index
    b forward
#endif
    .set index, index + 1
    .balign THUNK_BYTES
    .endm

    .macro exported_thunk name
    .globl \name
    .type \name, %function
\name:
    thunk
    .size \name, THUNK_BYTES
    .endm

    .text
    .balign THUNK_BYTES
    .globl thunks
    .hidden thunks
thunks:
    .cfi_startproc
#define FUNCTION(name, suffix, since) exported_thunk name##suffix
#define PER_THREAD FUNCTION
#include "cuda_functions.h"
    .rept SPARE_THUNKS
    thunk
    .endr
    .cfi_endproc

// The frame, from the stack pointer up: the callee's stack arguments, and then these.
#define VECTORS STACK_BYTES
#define INTEGERS (VECTORS + 64)
#define INDEX (INTEGERS + 64)
#define RESULT (INDEX + 4)
#define FRAME_BYTES (INDEX + 16)

    .type forward, %function
forward:
    .cfi_startproc
#if defined(__x86_64__)
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    sub $FRAME_BYTES, %rsp
    mov %r11d, INDEX(%rsp)
    .set at, INTEGERS
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    mov %\register, at(%rsp)
    .set at, at + 8
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq %xmm\n, VECTORS + 8 * \n(%rsp)
    .endr

1:  mov INDEX(%rsp), %edi
    call thunk_enter
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups 16 + 16 * \n(%rbp), %xmm8
    movaps %xmm8, 16 * \n(%rsp)
    movq VECTORS + 8 * \n(%rsp), %xmm\n
    .endr
    .set at, INTEGERS
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    mov at(%rsp), %\register
    .set at, at + 8
    .endr
    call *%rax

    mov %eax, RESULT(%rsp)
    mov INDEX(%rsp), %edi
    mov %eax, %esi
    call thunk_leave
    test %al, %al
    jnz 1b
    mov RESULT(%rsp), %eax
    leave
    .cfi_def_cfa %rsp, 8
    ret
#elif defined(__aarch64__)
    stp x29, x30, [sp, -16]!
    .cfi_adjust_cfa_offset 16
    .cfi_rel_offset x29, 0
    .cfi_rel_offset x30, 8
    mov x29, sp
    .cfi_def_cfa_register x29
    sub sp, sp, FRAME_BYTES
    str w17, [sp, INDEX]
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    str x\n, [sp, INTEGERS + 8 * \n]
    str d\n, [sp, VECTORS + 8 * \n]
    .endr

1:  ldr w0, [sp, INDEX]
    bl thunk_enter
    mov x16, x0
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    ldr q16, [x29, 16 + 16 * \n]
    str q16, [sp, 16 * \n]
    ldr x\n, [sp, INTEGERS + 8 * \n]
    ldr d\n, [sp, VECTORS + 8 * \n]
    .endr
    blr x16

    str w0, [sp, RESULT]
    ldr w0, [sp, INDEX]
    ldr w1, [sp, RESULT]
    bl thunk_leave
    tbnz w0, 0, 1b
    ldr w0, [sp, RESULT]
    mov sp, x29
    ldp x29, x30, [sp], 16
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
    ret
#else
#error "the stub supports x86-64 and arm64"
#endif
    .cfi_endproc
    .size forward, . - forward

    .section .note.GNU-stack, "", %progbits
