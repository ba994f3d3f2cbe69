// Package swap tests swappable tenants on one host, with the strict simulator. `make test` runs those whose names
// start with TestStub a second time under the sanitizers.
//
// It needs a C compiler.
package swap
