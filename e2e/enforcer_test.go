package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// These start a command round the stub, from a shell that has a tenant's environment.
const (
	withoutPreload = `env -u LD_PRELOAD -u CUDA_VISIBLE_DEVICES `
	withoutEnviron = `env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" `
)

func (h host) killing() host {
	h.Config = "enforcer: {gracePeriod: 1s, action: kill}"
	return h
}

// shell starts a script under `prorata run`, with the probe as $0.
func (h host) shell(memory, script string) *probe {
	h.t.Helper()
	return startProbe(h.t, h.Prorata("run", "--memory", memory, "--", "sh", "-c", script, h.Tree.Probe()))
}

// outsider returns a command that has the driver and no grant.
func (h host) outsider(command ...string) *exec.Cmd {
	h.t.Helper()
	grant := h.reserve(api.Request{MemoryBytes: MiB})
	check(h.t, h.Client().Release(h.t.Context(), grant.Grant.ID))
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = testbed.Environ("LD_LIBRARY_PATH="+strings.Join(grant.Edits.LibraryDirs, ":"), "PRORATA_SOCKET="+h.Socket())
	return cmd
}

// awaitBreach waits until the status has a breach whose message has all these parts.
func (h host) awaitBreach(parts ...string) (found api.Breach) {
	h.t.Helper()
	eventually(h.t, func() error {
		breaches := h.status().Breaches
		for _, found = range breaches {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(found.Message, part) }) {
				return nil
			}
		}
		return fmt.Errorf("no breach says %q: %+v", parts, breaches)
	})
	return found
}

// awaitMeasured waits until the enforcer attributes so much to the oldest grant, and so much to none.
func (h host) awaitMeasured(granted, unattributed uint64) {
	h.t.Helper()
	eventually(h.t, func() error {
		status := h.status()
		if got := [2]uint64{status.Grants[0].Devices[0].MemoryMeasuredBytes, status.Devices[0].UnattributedBytes}; got != [2]uint64{granted, unattributed} {
			return fmt.Errorf("the grant and nobody have %d, want %d and %d", got, granted, unattributed)
		}
		return nil
	})
}

// awaitKill waits for the enforcer's word that it has killed the probe, and then for its end.
func (h host) awaitKill(p *probe, parts ...string) {
	h.t.Helper()
	h.awaitBreach(append(parts, fmt.Sprintf("killed pid %d at", p.cmd.Process.Pid))...)
	equal(h.t, "how the probe ended", fmt.Sprint(p.cmd.Wait()), "signal: killed")
}

// outlast returns once the enforcer has had the time to kill anyone who is over a limit now.
func (h host) outlast() {
	h.t.Helper()
	p := h.shell("1GiB", `exec `+withoutPreload+`"$0" -`)
	p.do("take=1GiB")
	h.awaitKill(p)
}

func TestTheEnforcerWarnsByDefault(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1")
	h.Config = "enforcer: {gracePeriod: 1s}"
	p := h.start().shell("2GiB", `exec `+withoutPreload+`"$0" -`)
	p.do("take=2672MiB")
	why := fmt.Sprintf("grant %s (pid %d) holds 3 GiB of device 0 (NVIDIA H100 80GB HBM3), over its limit of 2 GiB", h.awaitGrants(1)[0].ID, p.cmd.Process.Pid)
	equal(t, "the use", h.awaitBreach(why).UsedBytes, 3*GiB)
	contains(t, succeed(t, h.Prorata("status")), why)

	p.do("free")
	h.awaitMeasured(contextBytes, 0)
	equal(t, "breaches", len(h.status().Breaches), 0)
	equal(t, "lines in the log", strings.Count(h.Log(), why), 1)
}

func TestTheEnforcerCanBeOff(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1")
	h.Config = "enforcer: {gracePeriod: 0, action: off}"
	p := h.start().shell("1GiB", `exec `+withoutPreload+`"$0" -`)
	for sample := range uint64(3) {
		p.do("take=2GiB")
		h.awaitMeasured((sample+1)*2*GiB+contextBytes, 0)
	}
	equal(t, "breaches", len(h.status().Breaches), 0)
}

func TestTheEnforcerKillsWhatGoesRoundTheStub(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:2").killing().start()
	bystander := startProbe(t, h.outsider(h.Tree.Probe(), "-"))
	bystander.do("take=20GiB")
	full, tiny, modest := h.runProbe("--memory", "2GiB"), h.runProbe("--memory", "1MiB"), h.shell("2GiB", `exec `+withoutEnviron+`"$0" -`)
	full.do("take=%d", 2*GiB-contextBytes)
	tiny.do("info")
	modest.do("take=1GiB")
	// Neither of its two grants would hold this alone.
	two := []api.Reservation{h.reserve(api.Request{MemoryBytes: 2 * GiB}), h.reserve(api.Request{MemoryBytes: 2 * GiB})}
	summed := startProbe(t, under(two, "sh", "-c", `exec `+withoutPreload+`"$0" -`, h.Tree.Probe()))
	summed.do("take=3GiB")

	noPreload, noEnviron := h.shell("1GiB", `exec `+withoutPreload+`"$0" -`), h.shell("1GiB", `exec `+withoutEnviron+`"$0" -`)
	descendant := h.shell("1GiB", `exec `+withoutEnviron+`/bin/sh -c '"$0" -; echo "child status=$? result=0"' "$0"`)
	trespasser := h.shell("1GiB", `exec `+withoutPreload+`"$0" -`)
	trespasser.do("use=1")
	for _, p := range []*probe{noPreload, noEnviron, descendant} {
		p.do("take=1GiB")
	}
	h.awaitKill(noPreload, "holds 1.39 GiB of device 0", "over its limit of 1 GiB")
	h.awaitKill(noEnviron)
	h.awaitKill(trespasser, "holds 400 MiB of device 1", "granted nothing")
	eventually(t, func() error {
		if count := len(h.status().Breaches); count != 4 {
			return fmt.Errorf("there are %d breaches, want 4", count)
		}
		return nil
	})
	equal(t, "the status of the shell's child", descendant.receive().Number("status"), 128+int64(syscall.SIGKILL))

	// The reason outlasts the grant.
	h.awaitGrants(5)
	why := fmt.Sprint("killed pid ", noPreload.cmd.Process.Pid)
	contains(t, succeed(t, h.Prorata("status")), why)
	contains(t, h.Log(), why)
	equal(t, "what is nobody's", h.status().Devices[0].UnattributedBytes, 20*GiB+contextBytes)
	for _, p := range []*probe{bystander, full, tiny, modest, summed} {
		p.do("info")
	}
}

func TestTheEnforcerSumsAGrantAndKillsNoMoreThanItMust(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1").killing().start()
	grant := []api.Reservation{h.reserve(api.Request{MemoryBytes: 4 * GiB})}
	small, large := h.probe(grant...), startProbe(t, under(grant, "sh", "-c", `exec `+withoutPreload+`"$0" -`, h.Tree.Probe()))
	large.do("take=3GiB")
	small.do("take=1GiB")
	h.awaitKill(large, "holds 4.78 GiB")
	h.outlast()
	small.do("info")
}

func TestTheEnforcerSparesWhatOnlyLooksLikeATenant(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1").killing().start()
	grant := h.reserve(api.Request{MemoryBytes: GiB})

	// One knows a grant's ID, which is public, and not its secret.
	cmd := h.outsider(h.Tree.Probe(), "-")
	folder := grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID]
	cmd.Env = append(cmd.Env, "PRORATA_GRANT_"+grant.Grant.ID+"="+folder[:len(folder)-32]+strings.Repeat("0", 32))
	named := startProbe(t, cmd)
	// The other's parent has since become a tenant.
	elder := startProbe(t, h.outsider("sh", "-c", `exec 3<&0; "$0" - <&3 & exec "$1" run --memory 1GiB -- sleep 600`, h.Tree.Probe(), h.Tree.Program("prorata")))
	defer elder.kill()
	h.awaitGrants(2)
	named.do("take=4GiB")
	elder.do("take=4GiB")

	h.awaitMeasured(0, 8*GiB+2*contextBytes)
	h.outlast()
	named.do("info")
	elder.do("info")
}

func TestTheEnforcerClearsARevokedGrant(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1").start()
	shares := h.status().Devices[0].ShareIDs()
	early, late := h.probe(h.reserve(api.Request{ShareIDs: shares[:10]})), h.probe(h.reserve(api.Request{ShareIDs: shares[10:20]}))
	early.do("take=1GiB")
	late.do("take=1GiB")
	heir := h.probe(h.reserve(api.Request{ShareIDs: shares[:10]}))
	heir.do("take=1GiB")

	// This hypervisor has never heard of the first grant.
	check(t, h.Stop(syscall.SIGTERM))
	h.killing().start().awaitKill(early, "after its grant has ended")
	late.do("info")
	h.reserve(api.Request{ShareIDs: shares[10:20]})
	h.awaitKill(late, "after its grant has ended")
	heir.do("info")
}

func TestAProcessRoundTheStubKeepsItsGrantAlive(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1").killing().start()
	p := h.shell("2GiB", `exec 3<&0; `+withoutPreload+`"$0" - <&3 & wait`)
	p.do("take=1GiB")
	h.awaitMeasured(GiB+contextBytes, 0)
	// The shell goes, and its pipes stay open for the probe.
	check(t, p.cmd.Process.Kill())
	defer p.kill()
	h.outlast()
	h.crash()
	h.start().awaitGrants(1)
	p.do("info")
	check(t, p.input.Close())
	h.awaitGrants(0)
}

// Some drivers list a process under the pid that it has in its own namespace, which is 1 for each of
// these and on the host is init's.
func TestTheEnforcerIsNotFooledByPIDsOfAnotherNamespace(t *testing.T) {
	t.Parallel()
	needRoot(t)
	for name, pids := range map[string]simroot.PIDs{"host": simroot.HostPIDs, "own": simroot.OwnPIDs, "mixed": simroot.MixedPIDs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The hypervisor looks for namesakes on the whole host, so each case has a pid of its own.
			inner := 20 + 10*int(pids)
			script := fmt.Sprintf(`for _ in $(seq %d); do /bin/true; done; %s"$0" -; true`, inner, withoutPreload)
			h := newHost(t, "h100:1").killing().start()
			check(t, h.simulator().SetPIDs(pids))
			contained := func(memory uint64) *probe {
				cmd := under([]api.Reservation{h.reserve(api.Request{MemoryBytes: memory})}, "sh", "-c", script, h.Tree.Probe())
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
				return startProbe(t, cmd)
			}
			modest := contained(2 * GiB)
			modest.do("take=1GiB")
			h.awaitMeasured(GiB+contextBytes, 0)
			greedy := contained(GiB)
			greedy.do("take=4GiB")

			if pids != simroot.HostPIDs {
				// There is no telling which of the two holds what, so neither is touched.
				h.awaitMeasured(0, 4*GiB+contextBytes)
				h.outlast()
				greedy.do("info")
				modest.finish()
			}
			h.awaitBreach("holds 4.39 GiB", "killed pid")
			check(t, greedy.cmd.Wait())
		})
	}
}

func TestTheEnforcerCoversALibraryThatBindsDeeply(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1").killing().start()
	program, library := filepath.Join(h.Dir, "deepbind"), filepath.Join(h.Dir, "take.so")
	succeed(t, exec.Command(needProgram(t, "cc"), "-o", program, "testdata/enforcer/deepbind.c", "-ldl"))
	succeed(t, exec.Command("cc", "-shared", "-fPIC", "-o", library, "testdata/enforcer/take.c", "-ldl"))
	p := startProbe(t, h.Prorata("run", "--memory", "1GiB", "--", "env", "-u", "CUDA_VISIBLE_DEVICES", program, library))
	defer func() { _ = p.cmd.Process.Kill() }()
	equal(t, "the allocation's result", p.receive().Result(), testbed.Success)
	h.awaitKill(p, "holds 2.39 GiB")
}

func TestTheEnforcerCoversNomadsTasks(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").following()
	c.killing()
	c.up()
	job := func(name, driver, script string, shares uint64) {
		c.submit(testbed.Job(name, driver, []string{"/bin/sh", "-c", script + ` take=2GiB wait`, c.Tree.Probe()}, testbed.Shares(shares)))
	}
	job("bare", "raw_exec", `exec `+withoutEnviron+`"$0"`, 1) // only its control group tells
	job("raw", "raw_exec", `exec `+withoutPreload+`"$0"`, 1)
	job("modest", "raw_exec", `exec `+withoutEnviron+`"$0"`, 10)
	equal(t, "modest", results(c.steps("modest", 2)), "0 0")
	for _, name := range []string{"raw", "bare"} {
		contains(t, testbed.Events(c.awaitStatus(name, "failed")), "Exit Code: 137")
	}
	equal(t, "breaches", len(c.status().Breaches), 2)
	c.awaitJobs("modest")
	c.awaitMeasured(2*GiB+contextBytes, 0)
}

func TestTheEnforcerKnowsAStaticProgramInAnIsolatedTask(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1") // with no API and no variables, there are only the mounts to go by
	c.killing()
	program, tree := filepath.Join(c.Dir, "take"), install.Tree(filepath.Join(c.Dir, "static"))
	succeed(t, exec.Command(needProgram(t, "cc"), "-static", "-o", program, "testdata/enforcer/take.c", "-ldl"))
	// A library that a static program opens can have thread-local storage only in room set aside for it.
	driver := filepath.Join(tree.Simulator(), "libcuda.so.1")
	makeIn(t, tree, []string{"CFLAGS=-w -ftls-model=initial-exec"}, driver)
	command := []string{program, "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384", "LD_LIBRARY_PATH=/lib64:" + tree.Simulator()}
	c.agent.Config = strings.Replace(c.agent.Config, "chroot_env {", fmt.Sprintf("chroot_env {\n%q = %[1]q\n%q = %[2]q", program, driver), 1)

	c.up().submit(testbed.Job("static", "exec", command, testbed.Shares(2)))
	equal(t, "the allocation's result", results(c.steps("static", 1)), "0")
	c.awaitBreach("holds 2.39 GiB", "limit of 1.58 GiB", "killed pid")
	c.awaitStatus("static", "failed")
}
