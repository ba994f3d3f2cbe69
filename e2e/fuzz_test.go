package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// These drive the C libraries' parsers from outside. `make test` runs their seeds under the sanitizers too.

func FuzzAddPath(f *testing.F) {
	f.Add("/bin::/b", ":/a:/b:/a", "/c:/bin/")
	f.Add("", "", "a b")
	env := needProgram(f, "env")
	f.Fuzz(func(t *testing.T, path, front, end string) {
		if strings.Contains(path+front+end, "\x00") || len(path+front+end) > 1<<16 {
			t.Skip("no variable can have it")
		}
		output := succeed(t, withAddPath(t, []string{"PATH=" + path, "TF_PREPEND_PATH=" + front, "TF_PATH=" + end}, env, "-0"))
		_, got, _ := strings.Cut(output, "\x00PATH=")
		got, _, _ = strings.Cut(got, "\x00")
		set := func(list string) []string {
			return slices.Compact(slices.Sorted(strings.FieldsFuncSeq(list, func(r rune) bool { return r == ':' })))
		}
		if !strings.Contains(got, path) || !slices.Equal(set(got), set(front+":"+path+":"+end)) {
			t.Fatalf("the list has become %q", got)
		}
	})
}

func FuzzVisibleDevices(f *testing.F) {
	h := startHost(f, "h100:3")
	other, grant := h.reserve(api.Request{Shares: 100}), h.reserve(api.Request{Shares: 10, Devices: 2})
	stranger := other.Grant.Devices[0].UUID
	for _, value := range []string{"1,0", " 1 ,,0", "GPU-", "0," + stranger, "-1", "99999999999999999999", strings.Repeat("1,0,", 2000)} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.Contains(value, "\x00") || len(value) > 1<<16 {
			t.Skip("no variable can have it")
		}
		cmd := under([]api.Reservation{grant}, h.Tree.Probe(), "devices")
		cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES="+value)
		result := run(t, cmd)
		if steps := testbed.ParseSteps(result.stdout); len(steps) != 1 || strings.Contains(steps[0]["uuids"], bare(stranger)) {
			t.Fatalf("the probe ended with %+v", result)
		}
	})
}

// A process that finds a grant's files damaged may have no device, and does not crash.
func FuzzGrantFiles(f *testing.F) {
	h := startHost(f, "h100:1")
	for _, at := range []uint16{8, 12, 64, 160, 176} {
		f.Add("limits", at, []byte(strings.Repeat("\xff", 48)))
		f.Add("usage", at, []byte(strings.Repeat("\xff", 48)))
	}
	f.Fuzz(func(t *testing.T, name string, at uint16, patch []byte) {
		if name != "limits" {
			name = "usage"
		}
		h := host{h.Host, t}
		grant := h.reserve(api.Request{Shares: 5})
		defer h.release(grant)
		file, err := os.OpenFile(filepath.Join(folderOf(grant), name), os.O_WRONLY, 0)
		check(t, err)
		_, err = file.WriteAt(patch, int64(at))
		check(t, err)
		check(t, file.Close())
		if result := run(t, under([]api.Reservation{grant}, h.Tree.Probe(), "info", "take=1MiB", "nvml=0")); len(testbed.ParseSteps(result.stdout)) != 3 {
			t.Fatalf("the probe ended with %+v", result)
		}
	})
}
