package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/cli/doctor"
	"github.com/prorata-gpu/prorata/internal/install"
)

// AwaitDiagnosis waits until `prorata doctor --json` has each wanted finding, and no fault besides. One
// is written "RESULT CHECK", or "RESULT CHECK: TEXT" with a part of its message or fix.
func AwaitDiagnosis(t testing.TB, command func() *exec.Cmd, wanted ...string) {
	t.Helper()
	must.Eventually(t, func() error {
		result := must.Run(t, command())
		var found doctor.Report
		if err := json.Unmarshal([]byte(result.Stdout), &found); err != nil {
			t.Fatalf("%v in %+v", err, result)
		}
		must.Equal(t, "the exit status", result.Code, min(found.Faults, 1))
		missing := slices.Clone(wanted)
		for _, f := range found.Findings {
			matches := func(want string) bool {
				head, text, _ := strings.Cut(want, ": ")
				return head == fmt.Sprint(f.Result, " ", f.Check) && strings.Contains(f.Message+"\n"+f.Fix, text)
			}
			must.Equal(t, "whether there is a fix for "+f.Message, f.Fix != "", f.Result == doctor.Failed ||
				f.Result == doctor.Warned)
			missing = slices.DeleteFunc(missing, matches)
			if f.Result == doctor.Failed && !slices.ContainsFunc(wanted, matches) {
				return fmt.Errorf("there is a further fault, %+v, in %s", f, result.Stdout)
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("%q is not in %s", missing, result.Stdout)
		}
		return nil
	})
}

// Doctor reads nothing but the host's own files.
func (h Host) Doctor(flags ...string) *exec.Cmd {
	in := func(name string) string { return filepath.Join(h.Dir, name) }
	cmd := h.Prorata(append([]string{
		"doctor", "--config", in("config.yaml"), "--docker-config", in("daemon.json"),
		"--containerd-config", in("containerd.toml"), "--hooks-dir", in("hooks.d"),
		"--docker-host", "unix://" + in("docker.sock"), "--containerd-address", in("containerd.sock"),
	}, flags...)...)
	cmd.Env = append(cmd.Env, "NVIDIA_DRIVER_ROOT="+in("none"), "ASCEND_DRIVER_ROOT="+in("none"),
		"PATH="+h.Tree.Program("")+":/usr/sbin:/usr/bin")
	return cmd
}

// Diagnose waits until the doctor's findings on this host are as wanted; see [AwaitDiagnosis].
func (h Host) Diagnose(wanted ...string) {
	h.T.Helper()
	AwaitDiagnosis(h.T, func() *exec.Cmd { return h.Doctor("--json") }, wanted...)
}

// OtherRelease returns one of the programs as it would be with another version.
func OtherRelease(t testing.TB, tree install.Tree, name string) []byte {
	t.Helper()
	version := strings.Fields(must.Succeed(t, exec.Command(tree.Program("prorata"), "--version")))[2]
	return bytes.ReplaceAll([]byte(must.ReadFile(t, tree.Program(name))), []byte(version), []byte("v7"+version[2:]))
}
