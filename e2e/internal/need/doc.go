// Package need finds what a test needs from outside: the build, root and other programs. A test that lacks one is
// skipped, or fails under CI=true.
//
// Tools are installed once under .tools, behind a file lock, so packages that run side by side share them.
package need
