// Package stub tests the C: the stub, libadd_path.so and the simulated driver. `make test` runs it a second time
// under ASan and UBSan.
//
// It needs a C compiler. Some tests need root, strace, musl-gcc, or the arm64 cross-compiler with qemu-user; others
// install NVIDIA's headers, Python clients and glibc 2.17 with micromamba.
package stub
