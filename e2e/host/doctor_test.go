package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestTheDoctorOnAHost(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:2").Public()
	h.WriteFile("config.yaml", "")
	h.Diagnose("fault hypervisor: systemctl start", "fault driver: libnvidia-ml.so.1 was not found", "skipped stub")
	rig.AwaitDiagnosis(t, func() *exec.Cmd { return h.Doctor("--json", "--sim", "t4:1") }, "fault hypervisor",
		"ok driver: 1 device(s)")

	h.MustStart()
	h.Diagnose("ok programs", "ok config", "ok driver: 2 device(s)", "ok hypervisor", "ok stub", "skipped nomad-api",
		"skipped nomad-plugin",
		"skipped docker", "skipped containerd", "skipped hook")
	must.Equal(t, "the grants left", len(h.Status().Grants), 0)
	if table := must.Succeed(t, h.Doctor()); strings.Contains(table, "Fix:") {
		t.Fatal(table)
	}

	h.WriteFile("config.yaml", "deviceSharng: []")
	h.Diagnose("fault config: deviceSharng", "ok stub")
	must.Contain(t, must.Fail(t, h.Doctor(), "found 1 fault(s)").Stdout, "FAULT", "Fix: correct the file")
	h.WriteFile("config.yaml", "")

	undo := must.Replace(t, h.Tree.Program("prorata-hook"), rig.OtherRelease(t, h.Tree, "prorata-hook"))
	h.Diagnose(`fault programs: prorata-hook is version "v7`)
	undo()
	undo = must.Replace(t, h.Tree.Program("prorata-runtime"), nil)
	h.Diagnose("fault programs: cannot run " + h.Tree.Program("prorata-runtime"))
	undo()
	undo = must.Replace(t, h.Tree.Program("prorata"), rig.OtherRelease(t, h.Tree, "prorata"))
	h.Diagnose("fault programs", "warning hypervisor: systemctl restart")
	undo()

	for text, stub := range map[string][]byte{
		"cannot be preloaded":       []byte("damaged"),
		"CUDA failed to initialize": []byte(must.ReadFile(t, h.Tree.AddPath())),
	} {
		undo = must.Replace(t, h.Tree.Stub(), stub)
		h.Diagnose("fault stub: " + text)
		undo()
	}
	undo = must.Replace(t, h.Tree.Stub(), nil)
	h.Diagnose("fault programs: libcuda.so is missing", "fault stub")
	undo()
	undo = must.Replace(t, h.Tree.Stub(), nonLimitingStub(t, h))
	h.Diagnose("fault stub: limit is not enforced")
	undo()
	must.NoError(t, os.Chmod(string(h.Tree), 0o700))
	h.Diagnose("warning stub: chmod o+rX " + string(h.Tree) + ",")
	must.NoError(t, os.Chmod(string(h.Tree), 0o755))

	h.Reserve(api.Request{ShareIDs: h.Status().Devices[0].ShareIDs()})
	must.Succeed(t, h.Prorata("cordon", "1"))
	h.Diagnose("warning driver: prorata uncordon 1", "skipped stub: 1 GiB free", "warning nomad-api: set nomad.address")
	must.NoError(t, h.Simulator().RaiseXID("0", 79))
	h.Diagnose("fault driver: XID 79", "skipped stub")

	h.Crash()
	h.Config = "deviceSharing: [{modelName: Other, metagpusPerGpu: 2}]"
	h.MustStart().Diagnose("fault driver: none of the 2 device(s) is shared")
	if os.Geteuid() == 0 {
		rig.AwaitDiagnosis(t, func() *exec.Cmd { return rig.AsNobody(h.Doctor("--json", "--sim", "t4:1")) },
			"fault hypervisor: socketGroup", "skipped driver")
	}
}

// nonLimitingStub returns a library that shows a tenant its GPU, and limits nothing.
func nonLimitingStub(t testing.TB, h rig.Host) []byte {
	path := filepath.Join(h.Dir, "heedless.so")
	build := exec.Command(need.Program(t, "cc"), "-shared", "-fPIC", "-o", path, "-x", "c", "-")
	build.Stdin = strings.NewReader(
		"#include <stdlib.h>\n__attribute__((constructor)) void f(void) { unsetenv(\"CUDA_VISIBLE_DEVICES\"); }")
	must.Succeed(t, build)
	return []byte(must.ReadFile(t, path))
}

func TestTheDoctorFindsSharingRulesThatAreNotLoaded(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	h.WriteFile("config.yaml", "deviceSharing: [{resourceName: nvidia/gib, shareSize: 1GiB}]")
	h.Diagnose("warning config: as nvidia/share, but the config file gives it 79 shares of 1 GiB, as nvidia/gib")
	must.Succeed(t, h.Prorata("reload"))
	h.Diagnose("ok config")

	h.WriteFile("config.yaml", "deviceSharing: [{shareSize: 100GiB}]")
	h.Diagnose("warning config: less than one share")
}

func TestTheDoctorOnAStalledHypervisorAndOnNPUs(t *testing.T) {
	t.Parallel()
	rig.StartHost(t, "310p3:1").Diagnose("ok driver: huawei", "skipped stub: NPUs do not use the stub")

	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{Shares: 1})
	ledger := filepath.Join(h.StateDir(), "ledger.json")
	must.NoError(t, os.Remove(ledger))
	must.NoError(t, os.MkdirAll(filepath.Join(ledger, "in the way"), 0o755))
	h.Release(grant)
	h.Diagnose("fault hypervisor: cannot write its state", "fault stub: could not issue a test grant")
}

func TestTheDoctorOnEngines(t *testing.T) {
	t.Parallel()
	need.Program(t, "runc")
	h := rig.StartHost(t, "310p3:1")
	write := func(name, example string, edits ...string) {
		text := strings.NewReplacer(edits...).Replace(must.ReadFile(t, enginerig.Examples+example))
		must.WriteFile(t, filepath.Join(h.Dir, name),
			strings.NewReplacer("/usr/local", string(h.Tree), api.DefaultSocket, h.Socket()).Replace(text))
	}
	type edit [2]string
	for _, c := range []struct {
		docker, containerd, hook edit
		wanted                   []string
	}{
		{
			edit{"=runc\"", "\", \"runc\""}, edit{"#", "#"}, edit{"#", "#"},
			[]string{"ok docker: the default runtime", "ok containerd", "ok hook"},
		},
		{edit{"/usr/local", "/moved"}, edit{"pod_annotations", "#"}, edit{"/usr/local", "/moved"},
			[]string{
				"fault docker: does not exist", "fault containerd: pod_annotations", "fault hook: does not exist",
			}},
		{edit{"=runc", "=no-such-runc"}, edit{"prorata.v1", "prorata.v2"}, edit{`"createRuntime"],`, `"start"],`},
			[]string{
				"fault docker: no-such-runc", "fault containerd: io.containerd.prorata.v1", "fault hook: set args",
			}},
		{edit{`"prorata": {`, `"other": {`}, edit{"runtime_type", "runtime_path = '/moved/shim'\nruntime_type"},
			edit{api.DefaultSocket, "/other.sock"},
			[]string{
				"fault docker: not listed under runtimes", "fault containerd: /moved/shim does not exist",
				"fault hook: /other.sock",
			}},
		{edit{"{", "["}, edit{"version = 3", "version ="}, edit{"{", "["},
			[]string{
				"fault docker: correct the file", "fault containerd: correct the file", "fault hook: correct the file",
			}},
	} {
		write("daemon.json", "daemon.json", c.docker[:]...)
		write("containerd.toml", "containerd-2.toml", c.containerd[:]...)
		write("hooks.d/prorata.json", "hooks.d.json", c.hook[:]...)
		h.Diagnose(c.wanted...)
	}

	h.WriteFile("containerd.toml", `imports = ["conf.d/*.toml", "containerd.toml"]`)
	write("conf.d/prorata.toml", "containerd-1.6.toml")
	write("daemon.json", "daemon.json", "/usr/local/bin", h.Dir)
	must.WriteFile(t, filepath.Join(h.Dir, "prorata-runtime"), string(rig.OtherRelease(t, h.Tree, "prorata-runtime")))
	write("hooks.d/prorata.json", "hooks.d.json")
	h.Diagnose("ok containerd: conf.d/prorata.toml", "warning containerd: absolute path",
		"warning docker: different build")
	rig.AwaitDiagnosis(t, func() *exec.Cmd {
		cmd := h.Doctor("--json")
		cmd.Env = append(cmd.Env, "PATH="+h.Dir)
		return cmd
	}, "fault containerd: is not on containerd's PATH")
}
