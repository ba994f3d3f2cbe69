// What each of the driver's functions needs from the swappable stub.
#pragma once

enum call_kind {
    // It may reach swappable memory, so the process swaps in first. This is the default, also for a
    // function that the stub has never heard of.
    CALL_WAKING,
    // It works the same while the process is swapped out, and does not count as activity.
    CALL_PASSIVE,
    // These wake too, and have more to do.
    CALL_BEGINS_CAPTURE,
    CALL_ENDS_CAPTURE,
    CALL_OPENS_CONTEXT,
    // These are passive, and may end a capture. The second must not meet the stub's own use of the
    // context.
    CALL_CLOSES_STREAM,
    CALL_CLOSES_CONTEXT,
};

// Takes a function's name without the suffix of its version or default stream.
enum call_kind call_kind_of(const char *name);
