// Package must has the assertions of the e2e tests, and helpers for files and commands that fail the test on an
// error.
package must
