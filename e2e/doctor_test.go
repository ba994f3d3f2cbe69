package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/doctor"
	"github.com/prorata-gpu/prorata/internal/install"
)

// awaitDiagnosis waits until `prorata doctor --json` has each wanted finding, and no fault besides. One
// is written "RESULT CHECK", or "RESULT CHECK: TEXT" with a part of its message or mend.
func awaitDiagnosis(t testing.TB, command func() *exec.Cmd, wanted ...string) {
	t.Helper()
	eventually(t, func() error {
		result := run(t, command())
		var found doctor.Report
		if err := json.Unmarshal([]byte(result.stdout), &found); err != nil {
			t.Fatalf("%v in %+v", err, result)
		}
		equal(t, "the exit status", result.code, min(found.Faults, 1))
		missing := slices.Clone(wanted)
		for _, f := range found.Findings {
			matches := func(want string) bool {
				head, text, _ := strings.Cut(want, ": ")
				return head == fmt.Sprint(f.Result, " ", f.Check) && strings.Contains(f.Message+"\n"+f.Mend, text)
			}
			equal(t, "whether there is a mend for "+f.Message, f.Mend != "", f.Result == doctor.Failed || f.Result == doctor.Warned)
			if missing = slices.DeleteFunc(missing, matches); f.Result == doctor.Failed && !slices.ContainsFunc(wanted, matches) {
				return fmt.Errorf("there is a further fault, %+v, in %s", f, result.stdout)
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("%q is not in %s", missing, result.stdout)
		}
		return nil
	})
}

// doctor reads nothing but the host's own files.
func (h host) doctor(flags ...string) *exec.Cmd {
	in := func(name string) string { return filepath.Join(h.Dir, name) }
	cmd := h.Prorata(append([]string{
		"doctor", "--config", in("config.yaml"), "--docker-config", in("daemon.json"),
		"--containerd-config", in("containerd.toml"), "--hooks-dir", in("hooks.d"),
		"--docker-host", "unix://" + in("docker.sock"), "--containerd-address", in("containerd.sock"),
	}, flags...)...)
	cmd.Env = append(cmd.Env, "NVIDIA_DRIVER_ROOT="+in("none"), "ASCEND_DRIVER_ROOT="+in("none"), "PATH="+h.Tree.Program("")+":/usr/sbin:/usr/bin")
	return cmd
}

func (h host) diagnose(wanted ...string) {
	h.t.Helper()
	awaitDiagnosis(h.t, func() *exec.Cmd { return h.doctor("--json") }, wanted...)
}

// replace puts a file in another's place as an upgrade does, and returns what puts the other back.
func replace(t testing.TB, path string, content []byte) (undo func()) {
	t.Helper()
	check(t, os.Rename(path, path+".before"))
	if content != nil {
		check(t, os.WriteFile(path+".draft", content, 0o755))
		// A copy made here could still be open in a child of another test, and then cannot be run.
		succeed(t, exec.Command("install", path+".draft", path))
		check(t, os.Remove(path+".draft"))
	}
	return func() { check(t, os.Rename(path+".before", path)) }
}

// otherRelease returns one of the programs as it would be with another version.
func otherRelease(t testing.TB, tree install.Tree, name string) []byte {
	t.Helper()
	version := strings.Fields(succeed(t, exec.Command(tree.Program("prorata"), "--version")))[2]
	return bytes.ReplaceAll([]byte(readText(t, tree.Program(name))), []byte(version), []byte("v7"+version[2:]))
}

func TestTheDoctorOnAHost(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:2").public()
	h.file("config.yaml", "")
	h.diagnose("fault hypervisor: systemctl start", "fault driver: libnvidia-ml.so.1 was not found", "skipped stub")
	awaitDiagnosis(t, func() *exec.Cmd { return h.doctor("--json", "--sim", "t4:1") }, "fault hypervisor", "ok driver: 1 device(s)")

	h.start()
	h.diagnose("ok programs", "ok config", "ok driver: 2 device(s)", "ok hypervisor", "ok stub", "skipped nomad-api", "skipped nomad-plugin",
		"skipped docker", "skipped containerd", "skipped hook")
	equal(t, "the grants left", len(h.status().Grants), 0)
	if table := succeed(t, h.doctor()); strings.Contains(table, "mend") {
		t.Fatal(table)
	}

	h.file("config.yaml", "deviceSharng: []")
	h.diagnose("fault config: deviceSharng", "ok stub")
	contains(t, fail(t, h.doctor(), "found 1 fault(s)").stdout, "FAULT", "Fix: correct the file")
	h.file("config.yaml", "")

	undo := replace(t, h.Tree.Program("prorata-hook"), otherRelease(t, h.Tree, "prorata-hook"))
	h.diagnose(`fault programs: prorata-hook is "v7`)
	undo()
	undo = replace(t, h.Tree.Program("prorata-runtime"), nil)
	h.diagnose("fault programs: prorata-runtime does not run")
	undo()
	undo = replace(t, h.Tree.Program("prorata"), otherRelease(t, h.Tree, "prorata"))
	h.diagnose("fault programs", "warning hypervisor: systemctl restart")
	undo()

	for text, stub := range map[string][]byte{"cannot be preloaded": []byte("damaged"), "CUDA does not start": []byte(readText(t, h.Tree.AddPath()))} {
		undo = replace(t, h.Tree.Stub(), stub)
		h.diagnose("fault stub: " + text)
		undo()
	}
	undo = replace(t, h.Tree.Stub(), nil)
	h.diagnose("fault programs: libcuda.so is missing", "fault stub")
	undo()
	undo = replace(t, h.Tree.Stub(), heedlessStub(t, h))
	h.diagnose("fault stub: the limit does not hold")
	undo()
	check(t, os.Chmod(string(h.Tree), 0o700))
	h.diagnose("warning stub: chmod o+rX " + string(h.Tree) + ",")
	check(t, os.Chmod(string(h.Tree), 0o755))

	h.reserve(api.Request{ShareIDs: h.status().Devices[0].ShareIDs()})
	succeed(t, h.Prorata("cordon", "1"))
	h.diagnose("warning driver: prorata uncordon 1", "skipped stub: 1 GiB free", "warning nomad-api: set nomad.address")
	check(t, h.simulator().RaiseXID("0", 79))
	h.diagnose("fault driver: XID 79", "skipped stub")

	h.crash()
	h.Config = "deviceSharing: [{modelName: Other, metagpusPerGpu: 2}]"
	h.start().diagnose("fault driver: none of the 2 device(s) is shared")
	if os.Geteuid() == 0 {
		awaitDiagnosis(t, func() *exec.Cmd { return asNobody(h.doctor("--json", "--sim", "t4:1")) }, "fault hypervisor: socketGroup", "fault driver")
	}
}

// heedlessStub returns a library that shows a tenant its card, and limits nothing.
func heedlessStub(t testing.TB, h host) []byte {
	path := filepath.Join(h.Dir, "heedless.so")
	build := exec.Command(needProgram(t, "cc"), "-shared", "-fPIC", "-o", path, "-x", "c", "-")
	build.Stdin = strings.NewReader("#include <stdlib.h>\n__attribute__((constructor)) void f(void) { unsetenv(\"CUDA_VISIBLE_DEVICES\"); }")
	succeed(t, build)
	return []byte(readText(t, path))
}

func TestTheDoctorOnAStalledHypervisorAndOnNPUs(t *testing.T) {
	t.Parallel()
	startHost(t, "310p3:1").diagnose("ok driver: huawei", "skipped stub: an NPU has no stub")

	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{Shares: 1})
	ledger := filepath.Join(h.StateDir(), "ledger.json")
	check(t, os.Remove(ledger))
	check(t, os.MkdirAll(filepath.Join(ledger, "in the way"), 0o755))
	h.release(grant)
	h.diagnose("fault hypervisor: cannot write its ledger", "fault stub: makes no grant")
}

func TestTheDoctorOnEngines(t *testing.T) {
	t.Parallel()
	needProgram(t, "runc")
	h := startHost(t, "310p3:1")
	write := func(name, example string, edits ...string) {
		text := strings.NewReplacer(edits...).Replace(readText(t, examples+example))
		writeText(t, filepath.Join(h.Dir, name), strings.NewReplacer("/usr/local", string(h.Tree), api.DefaultSocket, h.Socket()).Replace(text))
	}
	type edit [2]string
	for _, c := range []struct {
		docker, containerd, hook edit
		wanted                   []string
	}{
		{edit{"=runc\"", "\", \"runc\""}, edit{"#", "#"}, edit{"#", "#"}, []string{"ok docker: the default runtime", "ok containerd", "ok hook"}},
		{edit{"/usr/local", "/moved"}, edit{"pod_annotations", "#"}, edit{"/usr/local", "/moved"},
			[]string{"fault docker: does not exist", "fault containerd: pod_annotations", "fault hook: does not exist"}},
		{edit{"=runc", "=no-such-runc"}, edit{"prorata.v1", "prorata.v2"}, edit{`"createRuntime"],`, `"start"],`},
			[]string{"fault docker: no-such-runc", "fault containerd: io.containerd.prorata.v1", "fault hook: set args"}},
		{edit{`"prorata": {`, `"other": {`}, edit{"runtime_type", "runtime_path = '/moved/shim'\nruntime_type"}, edit{api.DefaultSocket, "/other.sock"},
			[]string{"fault docker: not among the runtimes", "fault containerd: /moved/shim does not exist", "fault hook: /other.sock"}},
		{edit{"{", "["}, edit{"version = 3", "version ="}, edit{"{", "["},
			[]string{"fault docker: correct the file", "fault containerd: correct the file", "fault hook: correct the file"}},
	} {
		write("daemon.json", "daemon.json", c.docker[:]...)
		write("containerd.toml", "containerd-2.toml", c.containerd[:]...)
		write("hooks.d/prorata.json", "hooks.d.json", c.hook[:]...)
		h.diagnose(c.wanted...)
	}

	h.file("containerd.toml", `imports = ["conf.d/*.toml", "containerd.toml"]`)
	write("conf.d/prorata.toml", "containerd-1.6.toml")
	write("daemon.json", "daemon.json", "/usr/local/bin", h.Dir)
	writeText(t, filepath.Join(h.Dir, "prorata-runtime"), string(otherRelease(t, h.Tree, "prorata-runtime")))
	write("hooks.d/prorata.json", "hooks.d.json")
	h.diagnose("ok containerd: conf.d/prorata.toml", "warning containerd: absolute path", "warning docker: another build")
	awaitDiagnosis(t, func() *exec.Cmd {
		cmd := h.doctor("--json")
		cmd.Env = append(cmd.Env, "PATH="+h.Dir)
		return cmd
	}, "fault containerd: is not on PATH")
}

func TestTheDoctorOnASecuredNomad(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.host = c.public()
	setPolicy := c.secured()
	c.diagnose("ok nomad-api", "ok nomad-plugin: all 1 device(s)")

	for capability, edit := range map[string][2]string{
		"agent:read": {"agent {", "quota {"}, "node:read": {"node {", "quota {"}, "jobs of no namespace": {`"read-job"`, `"list-jobs"`},
	} {
		setPolicy(func(rules string) string { return strings.Replace(rules, edit[0], edit[1], 1) })
		c.diagnose("fault nomad-api: " + capability)
	}
	setPolicy(strings.Clone)
	for text, edit := range map[string][2]string{
		"nomad.caCert": {"caCert:", "#"}, "nomad.clientCert": {"https:", "http:"}, "read the token": {"nomad-token", "lost"},
		"has no node": {"nomad:\n", "nomad:\n  nodeID: 00000000-0000-0000-0000-000000000000\n"},
	} {
		c.file("config.yaml", strings.Replace(c.Config, edit[0], edit[1], 1))
		c.diagnose("fault nomad-api: " + text)
	}
	c.file("config.yaml", c.Config)

	const name = "nomad-device-prorata"
	newer, copied := otherRelease(t, c.Tree, name), filepath.Join(c.agent.Dir(), "plugins", name)
	replace(t, c.Tree.Program(name), newer)
	c.diagnose("fault programs", "warning nomad-plugin: ln -sf")
	replace(t, copied, newer)
	c.diagnose("fault programs", "warning nomad-plugin: from before the upgrade")
	check(t, os.Chmod(copied, 0o644))
	c.diagnose("fault programs", "fault nomad-plugin: is not executable")
	check(t, os.Remove(copied))
	c.diagnose("fault programs", "fault nomad-plugin: does not exist")
}

func TestTheDoctorOnAPluginThatIsSetUpWrongly(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.start()
	address, err := c.agent.Address()
	check(t, err)
	c.file("config.yaml", "nomad: {address: "+address+"}")
	c.diagnose("fault nomad-api: start Nomad", "skipped nomad-plugin")

	c.agent.Plugin = "# none"
	c.startNomad()
	c.diagnose("fault nomad-plugin: has no block", "warning nomad-api: the hypervisor does not follow")
	_ = c.agent.Stop(syscall.SIGINT)
	c.agent.Plugin = fmt.Sprintf("plugin \"nomad-device-prorata\" {\n config {\n socket = %q\n hypervisor_timeout = \"1s\"\n}\n}", c.Dir+"/other.sock")
	c.startNomad()
	c.diagnose("fault nomad-plugin: other.sock")

	// The plugin finds the hypervisor there, and loses it again.
	check(t, os.Symlink(c.Socket(), c.Dir+"/other.sock"))
	c.diagnose("ok nomad-plugin")
	check(t, os.Remove(c.Dir+"/other.sock"))
	c.diagnose("fault nomad-plugin: takes every share")
}
