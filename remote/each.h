// Applies a macro to each argument of a row of the table.
#pragma once

// Expands to f(n, kind, type, ...) for each argument, with commas between. The last argument's n
// is 1.
#define EACH(f, ...) JOIN(EACH_, ARGUMENT_COUNT(__VA_ARGS__))(f, __VA_ARGS__)

// Expands to the parameter list of a row's function.
#define PARAMETERS(...) EACH(AS_PARAMETER, __VA_ARGS__) FIRST(__VA_OPT__(, ) void, )
#define AS_PARAMETER(n, kind, type, ...) type argument_##n
#define FIRST(...) FIRST_EXPANDED(__VA_ARGS__)
#define FIRST_EXPANDED(first, ...) first

enum { MAX_ARGUMENTS = 30 };

#define ARGUMENT_COUNT(...)                                                                        \
    AFTER_30(__VA_ARGS__ __VA_OPT__(, ) 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17,    \
             16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, )
#define AFTER_30(a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13, a14, a15, a16, a17, a18,  \
                 a19, a20, a21, a22, a23, a24, a25, a26, a27, a28, a29, a30, n, ...)               \
    n
#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define JOIN_EXPANDED(a, b) a##b
#define OPEN(...) __VA_ARGS__
#define APPLY(f, ...) f(__VA_ARGS__)
#define EACH_0(f, ...)
#define EACH_1(f, a) APPLY(f, 1, OPEN a)
#define EACH_2(f, a, ...) APPLY(f, 2, OPEN a), EACH_1(f, __VA_ARGS__)
#define EACH_3(f, a, ...) APPLY(f, 3, OPEN a), EACH_2(f, __VA_ARGS__)
#define EACH_4(f, a, ...) APPLY(f, 4, OPEN a), EACH_3(f, __VA_ARGS__)
#define EACH_5(f, a, ...) APPLY(f, 5, OPEN a), EACH_4(f, __VA_ARGS__)
#define EACH_6(f, a, ...) APPLY(f, 6, OPEN a), EACH_5(f, __VA_ARGS__)
#define EACH_7(f, a, ...) APPLY(f, 7, OPEN a), EACH_6(f, __VA_ARGS__)
#define EACH_8(f, a, ...) APPLY(f, 8, OPEN a), EACH_7(f, __VA_ARGS__)
#define EACH_9(f, a, ...) APPLY(f, 9, OPEN a), EACH_8(f, __VA_ARGS__)
#define EACH_10(f, a, ...) APPLY(f, 10, OPEN a), EACH_9(f, __VA_ARGS__)
#define EACH_11(f, a, ...) APPLY(f, 11, OPEN a), EACH_10(f, __VA_ARGS__)
#define EACH_12(f, a, ...) APPLY(f, 12, OPEN a), EACH_11(f, __VA_ARGS__)
#define EACH_13(f, a, ...) APPLY(f, 13, OPEN a), EACH_12(f, __VA_ARGS__)
#define EACH_14(f, a, ...) APPLY(f, 14, OPEN a), EACH_13(f, __VA_ARGS__)
#define EACH_15(f, a, ...) APPLY(f, 15, OPEN a), EACH_14(f, __VA_ARGS__)
#define EACH_16(f, a, ...) APPLY(f, 16, OPEN a), EACH_15(f, __VA_ARGS__)
#define EACH_17(f, a, ...) APPLY(f, 17, OPEN a), EACH_16(f, __VA_ARGS__)
#define EACH_18(f, a, ...) APPLY(f, 18, OPEN a), EACH_17(f, __VA_ARGS__)
#define EACH_19(f, a, ...) APPLY(f, 19, OPEN a), EACH_18(f, __VA_ARGS__)
#define EACH_20(f, a, ...) APPLY(f, 20, OPEN a), EACH_19(f, __VA_ARGS__)
#define EACH_21(f, a, ...) APPLY(f, 21, OPEN a), EACH_20(f, __VA_ARGS__)
#define EACH_22(f, a, ...) APPLY(f, 22, OPEN a), EACH_21(f, __VA_ARGS__)
#define EACH_23(f, a, ...) APPLY(f, 23, OPEN a), EACH_22(f, __VA_ARGS__)
#define EACH_24(f, a, ...) APPLY(f, 24, OPEN a), EACH_23(f, __VA_ARGS__)
#define EACH_25(f, a, ...) APPLY(f, 25, OPEN a), EACH_24(f, __VA_ARGS__)
#define EACH_26(f, a, ...) APPLY(f, 26, OPEN a), EACH_25(f, __VA_ARGS__)
#define EACH_27(f, a, ...) APPLY(f, 27, OPEN a), EACH_26(f, __VA_ARGS__)
#define EACH_28(f, a, ...) APPLY(f, 28, OPEN a), EACH_27(f, __VA_ARGS__)
#define EACH_29(f, a, ...) APPLY(f, 29, OPEN a), EACH_28(f, __VA_ARGS__)
#define EACH_30(f, a, ...) APPLY(f, 30, OPEN a), EACH_29(f, __VA_ARGS__)
