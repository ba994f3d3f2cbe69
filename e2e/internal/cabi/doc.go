// Package cabi compares the declarations of C headers, by the DWARF that a compiler makes of them.
package cabi
