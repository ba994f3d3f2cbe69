package stub

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func FuzzAddPath(f *testing.F) {
	f.Add("/bin::/b", ":/a:/b:/a", "/c:/bin/")
	f.Add("", "", "a b")
	env := need.Program(f, "env")
	f.Fuzz(func(t *testing.T, path, front, end string) {
		if strings.Contains(path+front+end, "\x00") || len(path+front+end) > 1<<16 {
			t.Skip("no variable can have it")
		}
		output := must.Succeed(t,
			withAddPath(t, []string{"PATH=" + path, "TF_PREPEND_PATH=" + front, "TF_PATH=" + end}, env, "-0"))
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
	h := rig.StartHost(f, "h100:3")
	other, grant := h.Reserve(api.Request{Shares: 100}), h.Reserve(api.Request{Shares: 10, Devices: 2})
	otherUUID := other.Grant.Devices[0].UUID
	for _, value := range []string{
		"1,0", " 1 ,,0", "GPU-", "0," + otherUUID, "-1", "99999999999999999999", strings.Repeat("1,0,", 2000),
	} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.Contains(value, "\x00") || len(value) > 1<<16 {
			t.Skip("no variable can have it")
		}
		cmd := rig.Under([]api.Reservation{grant}, h.Tree.Probe(), "devices")
		cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES="+value)
		result := must.Run(t, cmd)
		steps := testbed.ParseSteps(result.Stdout)
		if len(steps) != 1 || strings.Contains(steps[0]["uuids"], rig.BareUUIDs(otherUUID)) {
			t.Fatalf("the probe ended with %+v", result)
		}
	})
}

// A process that finds a grant's files damaged may have no device, and does not crash.
func FuzzGrantFiles(f *testing.F) {
	h := rig.StartHost(f, "h100:1")
	for _, at := range []uint16{8, 12, 64, 160, 176} {
		f.Add("limits", at, []byte(strings.Repeat("\xff", 48)))
		f.Add("usage", at, []byte(strings.Repeat("\xff", 48)))
	}
	f.Fuzz(func(t *testing.T, name string, at uint16, patch []byte) {
		if name != "limits" {
			name = "usage"
		}
		h := h.In(t)
		grant := h.Reserve(api.Request{Shares: 5})
		defer h.Release(grant)
		file, err := os.OpenFile(filepath.Join(rig.GrantDir(grant), name), os.O_WRONLY, 0)
		must.NoError(t, err)
		_, err = file.WriteAt(patch, int64(at))
		must.NoError(t, err)
		must.NoError(t, file.Close())
		result := must.Run(t, rig.Under([]api.Reservation{grant}, h.Tree.Probe(), "info", "take=1MiB", "nvml=0"))
		if len(testbed.ParseSteps(result.Stdout)) != 3 {
			t.Fatalf("the probe ended with %+v", result)
		}
	})
}
