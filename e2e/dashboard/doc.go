// Package dashboard tests the dashboards of a host and of a cluster in a real browser, and `prorata top` in a terminal.
//
// It needs Chromium and tmux, and for the cluster root and Nomad. If PRORATA_TEST_PICTURES names a directory, the tests
// save screenshots there. This regenerates the manual's picture:
//
//	PRORATA_TEST_PICTURES=$PWD/build make test-e2e PKG=dashboard RUN=TestSixTenants
//	cp build/dashboard.png docs/images/
package dashboard
