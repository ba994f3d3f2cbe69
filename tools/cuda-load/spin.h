// PTX for real GPUs of the kernel that the simulator knows as "spin".
#pragma once

// The grid's first thread counts only the time in which it runs, skipping other contexts' time
// slices.
static const char spin_ptx[] =
    ".version 6.0\n.target sm_60\n.address_size 64\n"
    ".visible .entry spin(.param .u64 ns) {\n"
    "  .reg .pred p; .reg .u32 a, b; .reg .s64 left, last, now, step;\n"
    "  mov.u32 a, %ctaid.x; mov.u32 b, %tid.x; or.b32 a, a, b; setp.ne.u32 p, a, 0; @p ret;\n"
    "  ld.param.s64 left, [ns]; mov.u64 last, %globaltimer;\n"
    "again:\n"
    "  mov.u64 now, %globaltimer; sub.s64 step, now, last; mov.s64 last, now;\n"
    "  setp.lt.s64 p, step, 20000; @p sub.s64 left, left, step;\n"
    "  setp.gt.s64 p, left, 0; @p bra again;\n"
    "  ret;\n}\n";
