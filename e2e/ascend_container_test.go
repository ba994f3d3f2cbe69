package e2e

import (
	"fmt"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// npuRule is a device rule for every simulated NPU node.
func (h host) npuRule() specs.LinuxDeviceCgroup {
	var stat unix.Stat_t
	check(h.t, unix.Stat(string(h.simulator())+"/dev/davinci_manager", &stat))
	return specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: new(int64(unix.Major(stat.Rdev))), Access: "rw"}
}

func TestShimServesAscendBesideNVIDIA(t *testing.T) {
	t.Parallel()
	c := startMachine(t, "310p3,910b3,h100").newContainerd("2").up()
	started := 0
	args := func(flags string, command ...string) []string {
		started++
		return c.runArgs(c.id(fmt.Sprint(started)), "--rm --runtime "+shimName+" "+flags, command...)
	}
	smallest := func(model string) string {
		return "--annotation prorata/memory=1GiB --annotation prorata/model=" + model
	}
	for _, chip := range []struct {
		model  string
		slices int
	}{{"Ascend310P", 7}, {"910B3", 4}} {
		for range chip.slices {
			output := c.background(c.command(args(smallest(chip.model), "/usr/local/bin/npu-smi", "take", "1024", "wait")...)).Log
			eventually(t, func() error {
				if !strings.Contains(output(), "took 1024 MiB") {
					return fmt.Errorf("the container has printed %q", output())
				}
				return nil
			})
		}
		fail(t, c.command(args(smallest(chip.model), "true")...), "no room")
	}
	equal(t, "the vNPUs", c.countVNPUs(), 11)
	steps := testbed.ParseSteps(succeed(t, c.command(args("--annotation prorata/memory=8GiB", "cuda-probe", "info")...)))
	equal(t, "the memory of a container that names no vendor", steps[0].Number("total"), 8*GiB)

	// The one that was refused gets its turn, and none of what it asks for itself.
	succeed(t, c.command(c.ctr("tasks", "kill", "--signal", "KILL", c.id("3"))...))
	c.awaitGrants(10)
	own := " --env ASCEND_VISIBLE_DEVICES=0-7 --env ASCEND_VNPU_SPECS=vir04 --env ASCEND_ALLOW_LINK=True --env ASCEND_RT_VISIBLE_DEVICES=3 --env LD_LIBRARY_PATH=/cann"
	result := run(t, c.command(args(smallest("310P3")+own, "sh", "-c",
		`echo /dev/*davinci* /dev/devmm_svm* /dev/hisi_hdc* /etc/ld.so.pre*; env | grep -E '^(ASCEND|LD_)' | busybox sort; /usr/local/bin/npu-smi info; touch /usr/local/Ascend/driver/lib64/a`)...))
	equal(t, "the container's view", result.stdout, `/dev/davinci105 /dev/davinci_manager /dev/devmm_svm /dev/hisi_hdc /etc/ld.so.pre*
ASCEND_RUNTIME_OPTIONS=VIRTUAL
ASCEND_VISIBLE_DEVICES=105
ASCEND_VNPU_SPECS=vir01
LD_LIBRARY_PATH=/cann:/usr/local/Ascend/driver/lib64/driver
CARD  CHIP  ID     NAME (simulated) MEMORY
1     0     105    vir01            2690 MiB
`)
	contains(t, result.stderr, "Read-only file system")

	// A container that does not start keeps no vNPU.
	c.awaitGrants(10)
	fail(t, c.command(args(smallest("310P3"), "missing")...), `"missing"`)
	c.awaitGrants(10)
	fail(t, c.command(args(smallest("310P3")+" --privileged", "true")...), "a privileged container cannot be kept to its share")
	c.awaitVNPUs("101=vir01 102=vir01 103=vir01 104=vir01 106=vir01 107=vir01")
}

func TestAscendContainerUnderARuntime(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "310p3:2")
	i := m.newImage()
	ask := func(memory string) *bundle {
		b := i.bundle("/usr/local/bin/npu-smi", "info")
		b.Annotations = map[string]string{"prorata/memory": memory}
		return b
	}
	for name, enter := range entrances {
		m.awaitGrants(0)
		contains(t, name+succeed(t, enter(ask("3GiB")).run()), "MEMORY\n1     0     107    vir02            5381 MiB\n")

		m.awaitGrants(0)
		picky, chips := enter(ask("3GiB")), m.status().Devices
		picky.Annotations["prorata/use"], picky.Annotations["prorata/no-use"] = chips[0].UUID+", "+chips[1].UUID, chips[0].UUID
		contains(t, name+succeed(t, picky.run()), "MEMORY\n4     0     123    vir02")

		m.awaitGrants(0)
		whole := enter(ask("24GiB"))
		whole.Annotations["prorata/devices"] = "2"
		result := run(t, whole.run())
		contains(t, name+result.stdout, "MEMORY\n1     0     0      310P3            21527 MiB\n4     0     1      310P3            21527 MiB\n")
		contains(t, name+result.stderr, "less than the 24 GiB asked for")

		m.awaitGrants(0)
		privileged := enter(ask("3GiB"))
		privileged.Linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
		fail(t, privileged.run(), "a privileged container cannot be kept to its share")
	}

	// The hook cannot take a node away, nor under cgroup v2 allow one.
	rule := m.npuRule()
	greedy := ask("3GiB").hooked()
	greedy.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/davinci0", Type: "c", Major: *rule.Major}}
	fail(t, greedy.run(), `has the device \"/dev/davinci0\", which is not in its grant`)
	v2 := ask("3GiB").hooked().underV2("runc")
	fail(t, v2.run(), fmt.Sprintf("add the device rule 'c %d:* rw'", *rule.Major))
	m.awaitGrants(0)
	v2.Linux.Resources.Devices = append(v2.Linux.Resources.Devices, rule)
	contains(t, succeed(t, v2.run()), "MEMORY\n1     0     107    vir02")
	m.awaitVNPUs("")
}

// Nomad reserves for each device block by itself, and the task's container is handed all the grants.
func TestAscendGrantsOfOneContainerAreJoined(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "910b3:3")
	b := m.newImage().shell("echo $ASCEND_VISIBLE_DEVICES /dev/davinci?").wrapped()
	b.Annotations = nil
	for _, d := range m.status().Devices[1:] {
		for name, value := range m.reserve(api.Request{ShareIDs: d.ShareIDs()}).Edits.Env {
			b.Process.Env = append(b.Process.Env, name+"="+value)
		}
	}
	contains(t, strings.Replace(succeed(t, b.run()), "2,1", "1,2", 1), "1,2 /dev/davinci1 /dev/davinci2\n")
}

func TestNomadDockerTaskGetsAnAscendSlice(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "310p3")
	d.following().up()
	d.load(d.m.newImage(), "ASCEND_VISIBLE_DEVICES=0-7", "ASCEND_RUNTIME_MOUNTS=more")
	job := d.job("slice", npuShares("310P3", 4))
	taskOf(job).SetConfig("command", "sh").SetConfig("args", []string{"-c", "env | grep ^ASCEND | busybox sort; /usr/local/bin/npu-smi info"})
	d.submit(job)
	d.awaitOutput("slice", `ASCEND_RUNTIME_OPTIONS=VIRTUAL
ASCEND_VISIBLE_DEVICES=107
ASCEND_VNPU_SPECS=vir04
CARD  CHIP  ID     NAME (simulated) MEMORY
1     0     107    vir04            10763 MiB
`)
	d.awaitVNPUs("")
}
