package containers

import (
	"fmt"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// npuRule is a device rule for every simulated NPU node.
func npuRule(h rig.Host) specs.LinuxDeviceCgroup {
	var stat unix.Stat_t
	must.NoError(h.T, unix.Stat(string(h.Simulator())+"/dev/davinci_manager", &stat))
	return specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: new(int64(unix.Major(stat.Rdev))), Access: "rw"}
}

func TestShimServesAscendBesideNVIDIA(t *testing.T) {
	t.Parallel()
	c := enginerig.StartMachine(t, "310p3,910b3,h100").NewContainerd("2").Up()
	started := 0
	args := func(flags string, command ...string) []string {
		started++
		return c.RunArgs(c.ID(fmt.Sprint(started)), "--rm --runtime "+enginerig.ShimName+" "+flags, command...)
	}
	smallest := func(model string) string {
		return "--annotation prorata/memory=1GiB --annotation prorata/model=" + model
	}
	for _, chip := range []struct {
		model  string
		slices int
	}{{"Ascend310P", 7}, {"910B3", 4}} {
		for range chip.slices {
			output := c.Background(c.Command(args(smallest(chip.model), "/usr/local/bin/npu-smi", "take", "1024",
				"wait")...)).Log
			must.Eventually(t, func() error {
				if !strings.Contains(output(), "took 1024 MiB") {
					return fmt.Errorf("the container has printed %q", output())
				}
				return nil
			})
		}
		must.Fail(t, c.Command(args(smallest(chip.model), "true")...), "insufficient capacity")
	}
	must.Equal(t, "the vNPUs", c.CountVNPUs(), 11)
	steps := testbed.ParseSteps(
		must.Succeed(t, c.Command(args("--annotation prorata/memory=8GiB", "cuda-probe", "info")...)))
	must.Equal(t, "the memory of a container that names no vendor", steps[0].Number("total"), 8*rig.GiB)

	// The one that was refused now gets a slice, and none of what it asks for itself.
	must.Succeed(t, c.Command(c.Ctr("tasks", "kill", "--signal", "KILL", c.ID("3"))...))
	c.AwaitGrants(10)
	own := " --env ASCEND_VISIBLE_DEVICES=0-7 --env ASCEND_VNPU_SPECS=vir04 --env ASCEND_ALLOW_LINK=True --env " +
		"ASCEND_RT_VISIBLE_DEVICES=3 --env LD_LIBRARY_PATH=/cann"
	result := must.Run(t, c.Command(args(smallest("310P3")+own, "sh", "-c",
		`echo /dev/*davinci* /dev/devmm_svm* /dev/hisi_hdc* /etc/ld.so.pre*; env | grep -E '^(ASCEND|LD_)' | `+
			`busybox sort; /usr/local/bin/npu-smi info; touch /usr/local/Ascend/driver/lib64/a`)...))
	must.Equal(t, "the container's view",
		result.Stdout, `/dev/davinci105 /dev/davinci_manager /dev/devmm_svm /dev/hisi_hdc /etc/ld.so.pre*
ASCEND_RUNTIME_OPTIONS=VIRTUAL
ASCEND_VISIBLE_DEVICES=105
ASCEND_VNPU_SPECS=vir01
LD_LIBRARY_PATH=/cann:/usr/local/Ascend/driver/lib64/driver
CARD  CHIP  ID     NAME (simulated) MEMORY
1     0     105    vir01            2690 MiB
`)
	must.Contain(t, result.Stderr, "Read-only file system")

	// A container that does not start keeps no vNPU.
	c.AwaitGrants(10)
	must.Fail(t, c.Command(args(smallest("310P3"), "missing")...), `"missing"`)
	c.AwaitGrants(10)
	must.Fail(t, c.Command(args(smallest("310P3")+" --privileged", "true")...),
		"a privileged container cannot be restricted")
	c.AwaitVNPUs("101=vir01 102=vir01 103=vir01 104=vir01 106=vir01 107=vir01")
}

func TestAscendContainerUnderARuntime(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "310p3:2")
	i := m.NewImage()
	ask := func(memory string) *enginerig.Bundle {
		b := i.Bundle("/usr/local/bin/npu-smi", "info")
		b.Annotations = map[string]string{"prorata/memory": memory}
		return b
	}
	for name, enter := range enginerig.Integrations {
		m.AwaitGrants(0)
		must.Contain(t, name+must.Succeed(t, enter(ask("3GiB")).Run()),
			"MEMORY\n1     0     107    vir02            5381 MiB\n")

		m.AwaitGrants(0)
		picky, chips := enter(ask("3GiB")), m.Status().Devices
		picky.Annotations["prorata/use"] = chips[0].UUID + ", " + chips[1].UUID
		picky.Annotations["prorata/no-use"] = chips[0].UUID
		must.Contain(t, name+must.Succeed(t, picky.Run()), "MEMORY\n4     0     123    vir02")

		m.AwaitGrants(0)
		whole := enter(ask("24GiB"))
		whole.Annotations["prorata/devices"] = "2"
		result := must.Run(t, whole.Run())
		must.Contain(t, name+result.Stdout,
			"MEMORY\n1     0     0      310P3            21527 MiB\n4     0     1      310P3            21527 MiB\n")
		must.Contain(t, name+result.Stderr, "less than the 24 GiB asked for")

		m.AwaitGrants(0)
		privileged := enter(ask("3GiB"))
		privileged.Linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
		must.Fail(t, privileged.Run(), "a privileged container cannot be restricted")
	}

	// The hook cannot take a node away, nor under cgroup v2 allow one.
	rule := npuRule(m.Host)
	greedy := ask("3GiB").Hooked()
	greedy.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/davinci0", Type: "c", Major: *rule.Major}}
	must.Fail(t, greedy.Run(), `\"/dev/davinci0\", which is not part of its grant`)
	v2 := ask("3GiB").Hooked().UnderV2("runc")
	must.Fail(t, v2.Run(), fmt.Sprintf("rule 'c %d:* rw'", *rule.Major))
	m.AwaitGrants(0)
	v2.Linux.Resources.Devices = append(v2.Linux.Resources.Devices, rule)
	must.Contain(t, must.Succeed(t, v2.Run()), "MEMORY\n1     0     107    vir02")
	m.AwaitVNPUs("")
}

// Nomad reserves for each device block by itself, and the task's container is handed all the grants.
func TestAscendGrantsOfOneContainerAreJoined(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "910b3:3")
	b := m.NewImage().Shell("echo $ASCEND_VISIBLE_DEVICES /dev/davinci?").Wrapped()
	b.Annotations = nil
	for _, d := range m.Status().Devices[1:] {
		for name, value := range m.Reserve(api.Request{ShareIDs: d.ShareIDs()}).Edits.Env {
			b.Process.Env = append(b.Process.Env, name+"="+value)
		}
	}
	must.Contain(t, strings.Replace(must.Succeed(t, b.Run()), "2,1", "1,2", 1), "1,2 /dev/davinci1 /dev/davinci2\n")
}

func TestNomadDockerTaskGetsAnAscendSlice(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "310p3")
	d.Following().Up()
	d.load(d.m.NewImage(), "ASCEND_VISIBLE_DEVICES=0-7", "ASCEND_RUNTIME_MOUNTS=more")
	job := d.job("slice", nomadrig.NPUShares("310P3", 4))
	// The task stays up, because Nomad can miss the output of a container that exits before its logger has attached.
	nomadrig.TaskOf(job).SetConfig("command", "sh").SetConfig("args",
		[]string{"-c", "env | grep ^ASCEND | busybox sort; /usr/local/bin/npu-smi info; exec sleep 3600"})
	d.Submit(job)
	d.AwaitOutput("slice", `ASCEND_RUNTIME_OPTIONS=VIRTUAL
ASCEND_VISIBLE_DEVICES=107
ASCEND_VNPU_SPECS=vir04
CARD  CHIP  ID     NAME (simulated) MEMORY
1     0     107    vir04            10763 MiB
`)
	d.StopJob("slice")
	d.AwaitVNPUs("")
}
