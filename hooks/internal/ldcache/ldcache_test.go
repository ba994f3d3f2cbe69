package ldcache

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func ldconfig(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("/sbin/ldconfig", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("ldconfig %v: %v\n%s", args, err, output)
	}
	return string(output)
}

// listing returns the entries of a cache as glibc reads them.
func listing(t *testing.T, cache string) (entries []string) {
	t.Helper()
	for line := range strings.Lines(ldconfig(t, "-p", "-C", cache)) {
		if strings.Contains(line, "=>") {
			entries = append(entries, line)
		}
	}
	return entries
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestACacheOfLdconfigsSurvivesBeingWrittenAgain(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{
		"liba.so.2", "liba.so.10", "liba9.so", "liba_b.so", "glibc-hwcaps/x86-64-v3/liba.so.2",
		"glibc-hwcaps/x86-64-v2/liba.so.2",
	} {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		soname := "-Wl,-soname," + filepath.Base(name)
		check(t, exec.Command("gcc", "-shared", soname, "-o", path, "-x", "c", os.DevNull).Run())
	}
	for _, format := range []string{"new", "compat"} {
		// The host's own directories are read too, for a realistic size.
		theirs := filepath.Join(dir, "theirs")
		ours := filepath.Join(dir, "ours")
		ldconfig(t, "-X", "-i", "-c", format, "-C", theirs, "-f", os.DevNull, dir)
		data, err := os.ReadFile(theirs)
		check(t, err)
		entries, err := Parse(data)
		check(t, err)

		// Any order must come out as glibc's, so long as each name's entries keep theirs.
		slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
		check(t, os.WriteFile(ours, Encode(entries), 0o644))
		got := listing(t, ours)
		want := listing(t, theirs)
		if format == "compat" {
			// In this format, ldconfig writes the hwcaps directories' offsets from a different base than it reads them.
			got = withoutHWCaps(got)
			want = withoutHWCaps(want)
		}
		if !slices.Equal(got, want) || len(want) < 6 {
			t.Fatalf("from the format %s, got:\n%s\nwant:\n%s", format, got, want)
		}
	}
}

func withoutHWCaps(lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "glibc-hwcaps") })
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(oldMagic + "\x00\xff\xff\xff\xff"))
	f.Add([]byte(magic + strings.Repeat("\xff", 60)))
	f.Add(Encode([]Entry{
		{Name: "liba.so", Path: "/a/liba.so"},
		{Name: "libb.so.1", Path: "/b/libb.so.1", HWCap: hwcapsBit},
	}))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := Parse(data)
		if again, err := Parse(Encode(entries)); err != nil || len(again) != len(entries) {
			t.Fatalf("%d entries came back as %d (%v)", len(entries), len(again), err)
		}
	})
}
