package host

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// tenantShell starts a script under `prorata run`, with the probe as $0.
func tenantShell(h rig.Host, memory, script string) *rig.Probe {
	h.T.Helper()
	return rig.StartProbe(h.T, h.Prorata("run", "--memory", memory, "--", "sh", "-c", script, h.Tree.Probe()))
}

// outsiderCommand returns a command that has the driver and no grant.
func outsiderCommand(h rig.Host, command ...string) *exec.Cmd {
	h.T.Helper()
	grant := h.Reserve(api.Request{MemoryBytes: rig.MiB})
	must.NoError(h.T, h.Client().Release(h.T.Context(), grant.Grant.ID))
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = testbed.Environ("LD_LIBRARY_PATH="+strings.Join(grant.Edits.LibraryDirs, ":"),
		"PRORATA_SOCKET="+h.Socket())
	return cmd
}

// awaitKill waits for the enforcer to report that it has killed the probe, and then for its end.
func awaitKill(h rig.Host, p *rig.Probe, parts ...string) {
	h.T.Helper()
	h.AwaitBreach(append(parts, fmt.Sprintf("killed pid %d at", p.Cmd.Process.Pid))...)
	must.Equal(h.T, "how the probe ended", fmt.Sprint(p.Cmd.Wait()), "signal: killed")
}

// awaitEnforcerPass returns once the enforcer has had the time to kill anyone who is over a limit now.
func awaitEnforcerPass(h rig.Host) {
	h.T.Helper()
	p := tenantShell(h, "1GiB", `exec `+rig.WithoutPreload+`"$0" -`)
	p.Do("take=1GiB")
	awaitKill(h, p)
}

func TestTheEnforcerWarnsByDefault(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1")
	h.Config = "enforcer: {gracePeriod: 1s}"
	p := tenantShell(h.MustStart(), "2GiB", `exec `+rig.WithoutPreload+`"$0" -`)
	p.Do("take=2672MiB")
	why := fmt.Sprintf(
		"grant %s (pid %d) is using 3 GiB on device 0 (NVIDIA H100 80GB HBM3), which exceeds its memory limit of 2 GiB",
		h.AwaitGrants(1)[0].ID, p.Cmd.Process.Pid)
	must.Equal(t, "the use", h.AwaitBreach(why).UsedBytes, 3*rig.GiB)
	must.Contain(t, must.Succeed(t, h.Prorata("status")), why)

	p.Do("free")
	h.AwaitMeasured(rig.ContextBytes, 0)
	must.Equal(t, "violations", len(h.Status().Breaches), 0)
	must.Equal(t, "lines in the log", strings.Count(h.Log(), why), 1)
}

func TestTheEnforcerCanBeOff(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1")
	h.Config = "enforcer: {gracePeriod: 0, action: off}"
	p := tenantShell(h.MustStart(), "1GiB", `exec `+rig.WithoutPreload+`"$0" -`)
	for sample := range uint64(3) {
		p.Do("take=2GiB")
		h.AwaitMeasured((sample+1)*2*rig.GiB+rig.ContextBytes, 0)
	}
	must.Equal(t, "violations", len(h.Status().Breaches), 0)
}

func TestTheEnforcerKillsWhatBypassesTheStub(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:2").WithKillingEnforcer().MustStart()
	bystander := rig.StartProbe(t, outsiderCommand(h, h.Tree.Probe(), "-"))
	bystander.Do("take=20GiB")
	full := h.RunProbe("--memory", "2GiB")
	tiny := h.RunProbe("--memory", "1MiB")
	modest := tenantShell(h, "2GiB", `exec `+rig.WithoutEnviron+`"$0" -`)
	full.Do("take=%d", 2*rig.GiB-rig.ContextBytes)
	tiny.Do("info")
	modest.Do("take=1GiB")
	// Neither of its two grants would hold this alone.
	two := []api.Reservation{
		h.Reserve(api.Request{MemoryBytes: 2 * rig.GiB}), h.Reserve(api.Request{MemoryBytes: 2 * rig.GiB}),
	}
	summed := rig.StartProbe(t, rig.Under(two, "sh", "-c", `exec `+rig.WithoutPreload+`"$0" -`, h.Tree.Probe()))
	summed.Do("take=3GiB")

	noPreload := tenantShell(h, "1GiB", `exec `+rig.WithoutPreload+`"$0" -`)
	noEnviron := tenantShell(h, "1GiB", `exec `+rig.WithoutEnviron+`"$0" -`)
	descendant := tenantShell(h, "1GiB",
		`exec `+rig.WithoutEnviron+`/bin/sh -c '"$0" -; echo "child status=$? result=0"' "$0"`)
	trespasser := tenantShell(h, "1GiB", `exec `+rig.WithoutPreload+`"$0" -`)
	trespasser.Do("use=1")
	for _, p := range []*rig.Probe{noPreload, noEnviron, descendant} {
		p.Do("take=1GiB")
	}
	awaitKill(h, noPreload, "1.39 GiB on device 0", "limit of 1 GiB")
	awaitKill(h, noEnviron)
	awaitKill(h, trespasser, "400 MiB on device 1", "not part of its grant")
	must.Eventually(t, func() error {
		if count := len(h.Status().Breaches); count != 4 {
			return fmt.Errorf("there are %d violations, want 4", count)
		}
		return nil
	})
	must.Equal(t, "the status of the shell's child", descendant.Receive().Number("status"), 128+int64(syscall.SIGKILL))

	// The reason outlasts the grant.
	h.AwaitGrants(5)
	why := fmt.Sprint("killed pid ", noPreload.Cmd.Process.Pid)
	must.Contain(t, must.Succeed(t, h.Prorata("status")), why)
	must.Contain(t, h.Log(), why)
	must.Equal(t, "what is nobody's", h.Status().Devices[0].UnattributedBytes, 20*rig.GiB+rig.ContextBytes)
	for _, p := range []*rig.Probe{bystander, full, tiny, modest, summed} {
		p.Do("info")
	}
}

func TestTheEnforcerSumsAGrantAndKillsNoMoreThanItMust(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").WithKillingEnforcer().MustStart()
	grant := []api.Reservation{h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB})}
	small := h.Probe(grant...)
	large := rig.StartProbe(t, rig.Under(grant, "sh", "-c", `exec `+rig.WithoutPreload+`"$0" -`, h.Tree.Probe()))
	large.Do("take=3GiB")
	small.Do("take=1GiB")
	awaitKill(h, large, "using 4.78 GiB")
	awaitEnforcerPass(h)
	small.Do("info")
}

func TestTheEnforcerSparesWhatOnlyLooksLikeATenant(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").WithKillingEnforcer().MustStart()
	grant := h.Reserve(api.Request{MemoryBytes: rig.GiB})

	// One knows a grant's ID, which is public, and not its secret.
	cmd := outsiderCommand(h, h.Tree.Probe(), "-")
	dir := grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID]
	cmd.Env = append(cmd.Env, "PRORATA_GRANT_"+grant.Grant.ID+"="+dir[:len(dir)-32]+strings.Repeat("0", 32))
	named := rig.StartProbe(t, cmd)
	// The other's parent has since become a tenant.
	elder := rig.StartProbe(t, outsiderCommand(h, "sh", "-c",
		`exec 3<&0; "$0" - <&3 & exec "$1" run --memory 1GiB -- sleep 600`, h.Tree.Probe(), h.Tree.Program("prorata")))
	defer elder.Kill()
	h.AwaitGrants(2)
	named.Do("take=4GiB")
	elder.Do("take=4GiB")

	h.AwaitMeasured(0, 8*rig.GiB+2*rig.ContextBytes)
	awaitEnforcerPass(h)
	named.Do("info")
	elder.Do("info")
}

func TestTheEnforcerClearsARevokedGrant(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").MustStart()
	shares := h.Status().Devices[0].ShareIDs()
	early := h.Probe(h.Reserve(api.Request{ShareIDs: shares[:10]}))
	late := h.Probe(h.Reserve(api.Request{ShareIDs: shares[10:20]}))
	early.Do("take=1GiB")
	late.Do("take=1GiB")
	successor := h.Probe(h.Reserve(api.Request{ShareIDs: shares[:10]}))
	successor.Do("take=1GiB")

	// This hypervisor has never heard of the first grant.
	must.NoError(t, h.Stop(syscall.SIGTERM))
	awaitKill(h.WithKillingEnforcer().MustStart(), early, "its grant has ended")
	late.Do("info")
	h.Reserve(api.Request{ShareIDs: shares[10:20]})
	awaitKill(h, late, "its grant has ended")
	successor.Do("info")
}

func TestAProcessThatBypassesTheStubKeepsItsGrantAlive(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").WithKillingEnforcer().MustStart()
	p := tenantShell(h, "2GiB", `exec 3<&0; `+rig.WithoutPreload+`"$0" - <&3 & wait`)
	p.Do("take=1GiB")
	h.AwaitMeasured(rig.GiB+rig.ContextBytes, 0)
	// The shell goes, and its pipes stay open for the probe.
	must.NoError(t, p.Cmd.Process.Kill())
	defer p.Kill()
	awaitEnforcerPass(h)
	h.Crash()
	h.MustStart().AwaitGrants(1)
	p.Do("info")
	must.NoError(t, p.Input.Close())
	h.AwaitGrants(0)
}

// Some drivers list a process under the pid that it has in its own namespace, which is 1 for each of
// these and on the host is init's.
func TestTheEnforcerIsNotFooledByPIDsOfAnotherNamespace(t *testing.T) {
	t.Parallel()
	need.Root(t)
	for name, pids := range map[string]simroot.PIDs{
		"host": simroot.HostPIDs, "own": simroot.OwnPIDs, "mixed": simroot.MixedPIDs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The hypervisor searches for processes with that inner pid on the whole host, so each case has a pid of
			// its own.
			inner := 20 + 10*int(pids)
			script := fmt.Sprintf(`for _ in $(seq %d); do /bin/true; done; %s"$0" -; true`, inner, rig.WithoutPreload)
			h := rig.NewHost(t, "h100:1").WithKillingEnforcer().MustStart()
			must.NoError(t, h.Simulator().SetPIDs(pids))
			contained := func(memory uint64) *rig.Probe {
				cmd := rig.Under([]api.Reservation{h.Reserve(api.Request{MemoryBytes: memory})}, "sh", "-c", script,
					h.Tree.Probe())
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
				return rig.StartProbe(t, cmd)
			}
			modest := contained(2 * rig.GiB)
			modest.Do("take=1GiB")
			h.AwaitMeasured(rig.GiB+rig.ContextBytes, 0)
			greedy := contained(rig.GiB)
			greedy.Do("take=4GiB")

			if pids != simroot.HostPIDs {
				// There is no telling which of the two holds what, so neither is touched.
				h.AwaitMeasured(0, 4*rig.GiB+rig.ContextBytes)
				awaitEnforcerPass(h)
				greedy.Do("info")
				modest.Finish()
			}
			h.AwaitBreach("using 4.39 GiB", "killed pid")
			must.NoError(t, greedy.Cmd.Wait())
		})
	}
}

func TestTheEnforcerCoversALibraryThatBindsDeeply(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").WithKillingEnforcer().MustStart()
	program, library := filepath.Join(h.Dir, "deepbind"), filepath.Join(h.Dir, "take.so")
	must.Succeed(t, exec.Command(need.Program(t, "cc"), "-o", program, "../testdata/enforcer/deepbind.c", "-ldl"))
	must.Succeed(t, exec.Command("cc", "-shared", "-fPIC", "-o", library, "../testdata/enforcer/take.c", "-ldl"))
	p := rig.StartProbe(t, h.Prorata("run", "--memory", "1GiB", "--", "env", "-u", "CUDA_VISIBLE_DEVICES",
		program, library))
	defer func() { _ = p.Cmd.Process.Kill() }()
	must.Equal(t, "the allocation's result", p.Receive().Result(), testbed.Success)
	awaitKill(h, p, "using 2.39 GiB")
}
