package ledger_test

import (
	"os"
	"reflect"
	"testing"

	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// Damage either leaves the grants as they were, or is refused.
func FuzzOpen(f *testing.F) {
	good := ht.Must(os.ReadFile("testdata/v1.json"))
	f.Add(uint(0), uint(0), []byte{})
	f.Add(uint(11), uint(1), []byte("0"))
	f.Add(uint(len(good)-2), uint(0), []byte(`,"grants":[]`))
	f.Add(uint(200), uint(300), []byte("null"))
	dir := ht.TempDir(f)
	f.Fuzz(func(t *testing.T, at, cut uint, patch []byte) {
		at %= uint(len(good))
		rest := good[at:][min(cut, uint(len(good))-at):]
		l, err := openWith(dir, append(append(good[:at:at], patch...), rest...))
		if err == nil && !reflect.DeepEqual(l.State().Grants, formatOne()) {
			t.Fatalf("it opens with %+v", l.State().Grants)
		}
	})
}
