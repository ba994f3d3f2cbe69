package hooks

import "testing"

func TestCutVersionSplitsADriverLibrary(t *testing.T) {
	for _, c := range []struct {
		name, stem string
		major      int
	}{
		{"libcuda.so.580.65.06", "libcuda", 580},
		{"libcuda.so.470.256", "libcuda", 470},
		{"libnvidia-ptxjitcompiler.so.1000.1.2", "libnvidia-ptxjitcompiler", 1000},
	} {
		stem, major, ok := cutVersion(c.name)
		if !ok || stem != c.stem || major != c.major {
			t.Errorf("%s gave %q, %d, %t; want %q and %d", c.name, stem, major, ok, c.stem, c.major)
		}
	}
}

// A SONAME's 1 taken for the host's driver version would make every driver in an image look newer.
func TestCutVersionRejectsNamesWithoutADriverVersion(t *testing.T) {
	for _, name := range []string{
		"libcuda.so.1", "libcuda.so", "libcuda.so.", "libcuda.so..1", "libcuda.so.new.1", "libcuda-580.65.06", "",
	} {
		if stem, major, ok := cutVersion(name); ok {
			t.Errorf("%q gave %q and %d", name, stem, major)
		}
	}
}
