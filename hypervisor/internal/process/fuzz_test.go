package process

import "testing"

// A process chooses its own name, and must not pass for another or for dead by it.
func FuzzStat(f *testing.F) {
	for _, name := range []string{"sleep", "a) Z 1 (b", "\n", ""} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		const fields = "S 7 42 42 0 -1 4194304 90 0 0 0 0 0 0 0 20 0 1 0 12345 5566464 224\n"
		id, parent, err := parseStat("42 (" + name + ") " + fields)
		if err != nil || parent != 7 || id.StartTicks != 12345 {
			t.Fatalf("it reads as %+v, child of %d (%v)", id, parent, err)
		}
	})
}
