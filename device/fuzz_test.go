package device_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device"
)

func FuzzParseCompute(f *testing.F) {
	for _, text := range []string{"25", " 12.5 % ", "100TFLOPS", "1e-400", "nan", "0x1p2 tflops", "+Inf TFLOPS"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		percent, tflops, err := device.ParseCompute(text)
		if err != nil {
			return
		}
		plain := fmt.Sprint(percent, "%")
		if tflops != 0 {
			plain = fmt.Sprint(tflops, "TFLOPS")
		}
		if p, f, err := device.ParseCompute(plain); p != percent || f != tflops || err != nil {
			t.Fatalf("%s reads as %v%% and %v TFLOPS (%v)", plain, p, f, err)
		}
		compute := device.ComputeOf(percent)
		if (compute > 0) == (tflops > 0) || compute > device.WholeCompute || math.IsInf(tflops, 0) {
			t.Fatalf("it asks for %d millionths and %v TFLOPS", compute, tflops)
		}
	})
}

func FuzzParseQoS(f *testing.F) {
	f.Add(" Critical\n")
	f.Add("low")
	f.Fuzz(func(t *testing.T, text string) {
		level, err := device.ParseQoS(text)
		if err == nil && (level.Level() != level || !strings.Contains(strings.ToLower(text), level.String())) {
			t.Fatalf("it reads as level %d, %s", level, level)
		}
	})
}

func FuzzLinks(f *testing.F) {
	f.Add("[0, 3, 63]")
	f.Add("[-1, 64]")
	f.Fuzz(func(t *testing.T, text string) {
		var links device.Links
		var listed, kept []int
		if json.Unmarshal([]byte(text), &links) != nil || json.Unmarshal([]byte(text), &listed) != nil {
			return
		}
		slices.Sort(listed)
		listed = slices.DeleteFunc(slices.Compact(listed), func(index int) bool { return index < 0 || index > 63 })
		if written, _ := json.Marshal(links); json.Unmarshal(written, &kept) != nil || !slices.Equal(kept, listed) {
			t.Fatalf("it is written as %s, want %v", written, listed)
		}
	})
}

// A second spelling of a share's ID would let Nomad hold that share twice.
func FuzzShareIDs(f *testing.F) {
	offer := device.Offer{Device: device.Device{UUID: "GPU-0"}, Sharing: device.Sharing{Shares: 100}}
	ids := offer.ShareIDs()
	f.Add(ids[99])
	f.Add(strings.Replace(ids[7], "0007", "+007", 1))
	f.Fuzz(func(t *testing.T, id string) {
		if has := offer.HasShareIDs([]string{id}); has != slices.Contains(ids, id) {
			t.Fatalf("HasShareIDs says %v", has)
		}
	})
}

func FuzzEnviron(f *testing.F) {
	f.Add("LD_PRELOAD=/a.so:/stub.so\nPRORATA_GRANT_old=/x\nodd\nLD_PRELOAD=/b.so")
	edits := device.Edits{
		Env:     map[string]string{device.GrantVariablePrefix + "new": "/directory"},
		Preload: []string{"/stub.so"},
	}
	f.Fuzz(func(t *testing.T, lines string) {
		env := edits.Environ(strings.Split(lines, "\n"))
		starting := func(prefix string) []string {
			return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
				return !strings.HasPrefix(entry, prefix)
			})
		}
		grants := starting(device.GrantVariablePrefix)
		if !slices.Equal(grants, []string{"PRORATA_GRANT_new=/directory"}) {
			t.Fatalf("the grants are %q", grants)
		}
		lists := starting("LD_PRELOAD=")
		if len(lists) != 1 || !strings.HasPrefix(lists[0]+":", "LD_PRELOAD=/stub.so:") {
			t.Fatalf("the preload lists are %q", lists)
		}
		if again := edits.Environ(env); !slices.Equal(again, env) {
			t.Fatalf("a second time turns %q into %q", env, again)
		}
	})
}
