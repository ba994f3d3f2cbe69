// Package remote tests the worker, its clients and their protocol.
//
// It needs a C compiler. Some tests need root and iproute2; others install NVIDIA's headers, Python clients and glibc
// 2.17 with micromamba.
package remote
