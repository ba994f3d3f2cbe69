"""What every client script expects of its grant. The share, in bytes, is the first argument."""
import sys

GiB = 1 << 30
SHARE = int(sys.argv[1])
SPIN = b""".version 7.0
.target sm_70
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) { ret; }
\0"""


def check_share(memory_info, allocate, is_refusal):
    """memory_info gives (free, total). allocate takes bytes and returns something that holds them."""
    free, total = memory_info()
    assert total == SHARE and 2 * GiB < free <= total, (free, total)
    held = allocate(GiB)
    assert memory_info() == (free - GiB, SHARE), (free, memory_info())
    try:
        allocate(free - GiB + 1)
    except Exception as error:
        assert is_refusal(error), repr(error)
    else:
        raise AssertionError("more than the share was given")
    return held
