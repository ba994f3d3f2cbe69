package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// reload rewrites the config file, and returns the command that has it read.
func (h host) reload(config string, args ...any) *exec.Cmd {
	h.Config = fmt.Sprintf(config, args...)
	h.file("config.yaml", h.Config)
	return h.Prorata("reload")
}

func (h host) shares() string {
	var counts []int
	for _, d := range h.status().Devices {
		counts = append(counts, d.Shares)
	}
	return fmt.Sprint(counts)
}

func TestAReloadTakesUpAllOfAConfigOrNone(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:3")
	devices := h.status().Devices
	task := h.reserve(api.Request{ShareIDs: devices[0].ShareIDs()[40:50]})
	local := h.reserve(api.Request{MemoryBytes: 60 * GiB, Selector: api.Selector{Use: []string{"1"}}})
	tenant := h.probe(task)
	tenant.do("take=%d", GiB)

	for config, wanted := range map[string][]string{
		"deviceSharing: [{metagpusPerGpu: 45}]":                                   {task.Grant.ID, "no longer be offered the shares"},
		"deviceSharing: [{metagpusPerGpu: 100, resourceName: nvidia/part}]":       {task.Grant.ID, "resourceName"},
		"deviceSharing: [{metagpusPerGpu: 100, layout: pooled}]":                  {task.Grant.ID, "layout"},
		"deviceSharing: [{metagpusPerGpu: 100, reservedChunks: 40}]":              {local.Grant.ID, "device 1", "60 GiB and 75.78% compute are granted"},
		"ignored_gpu_ids: " + devices[1].UUID:                                     {local.Grant.ID, "would not be shared", "cordon the device"},
		"ignored_gpu_ids: [1]":                                                    {"config.yaml", "is not a UUID"},
		"deviceSharing: [{metagpusPerGpuMemoryChunkMB: 1}]":                       {"use a larger shareSize"},
		"deviceSharing: [{metagpusPerGpu: 200}]\nenforcer: {action: exterminate}": {"warn, kill or off"},
		"deviceSharing: [{metagpusPerGpu: 200}]\ngpuInfoConfig: missing.yaml":     {"missing.yaml"},
		"deviceSharing: [{metagpusPerGpu: 200}]\nrescheduleAfter: 1m":             {"needs Nomad's API"},
		"deviceSharing: [": {"config.yaml"},
	} {
		fail(t, h.reload("%s", config), append(wanted, "the old ones stand")...)
		equal(t, "the shares after "+config, h.shares(), "[100 100 100]")
	}
	h.awaitWarning("the new settings were refused")

	h.file("prices.yaml", "[{fullModelName: NVIDIA H100 80GB HBM3, costPerHour: 3, fp16TFlops: 500}]")
	contains(t, succeed(t, h.reload("deviceSharing: [{metagpusPerGpu: 200}]\ngpuInfoConfig: prices.yaml\nignored_gpu_ids: %s", devices[2].UUID)), "400 share(s), on 2 of its 3")
	status := h.status()
	equal(t, "the price", status.Devices[0].CostPerHour, 3)
	equal(t, "free shares beside the task", status.Devices[0].FreeShares, 180)
	equal(t, "the refusal is still shown", strings.Contains(fmt.Sprint(status.Warnings), "refused"), false)
	tenant.hasExactly(10*h100Share - GiB - contextBytes)

	// A card that is shared again has its driver's files at once.
	var answer struct{ Devices []api.Device }
	cmd := h.reload("")
	cmd.Args = append(cmd.Args, "--json")
	check(t, json.Unmarshal([]byte(succeed(t, cmd)), &answer))
	equal(t, "its shares", answer.Devices[2].Shares, 100)
	equal(t, "its tenant's card", h.probe(h.reserve(api.Request{Shares: 100})).do("devices")["uuids"], bare(devices[2].UUID))
}

func TestAHangUpReloadsTheGroupTheXIDsAndTheEnforcer(t *testing.T) {
	t.Parallel()
	needRoot(t)
	const group = 4242
	h := newHost(t, "h100:2").public().start()
	cheat := h.shell("1GiB", "exec "+withoutPreload+`"$0" -`)
	cheat.do("take=%d", 4*GiB)
	check(t, h.simulator().RaiseXID("1", 63))
	h.awaitHealth("", "XID 63")

	h.reload("socketGroup: %d\nignoredXids: 63\nenforcer: {action: kill, gracePeriod: 0s}", group)
	check(t, syscall.Kill(h.PID(), syscall.SIGHUP))
	h.awaitHealth("", "")
	h.awaitBreach("killed")
	_ = cheat.cmd.Wait()
	succeed(t, asNobody(h.Prorata("status"), group))
	fail(t, asNobody(h.Prorata("reload"), group), "only root")
	fail(t, asNobody(h.Prorata("maintenance", "begin"), group), "only root")
	succeed(t, h.reload(""))
	fail(t, asNobody(h.Prorata("status"), group), "closed to this user")
	h.awaitHealth("", "XID 63")
}

func TestAReloadKeepsTheSizesOfLiveVNPUs(t *testing.T) {
	t.Parallel()
	h := startHost(t, "910b3:2")
	grant := h.reserve(api.Request{MemoryBytes: GiB})
	idle := h.status().Devices[1]
	if idle.UUID == grant.Grant.Devices[0].UUID {
		t.Fatal("the grant is not on the first chip")
	}
	const table = `vnpus: [{chipName: 910B3, commonWord: Ascend910B3, memoryAllocatable: 65536, memoryCapacity: 65536, aiCore: 20, aiCPU: 7,
  templates: [{name: vir10_3c_32g, memory: 32768, aiCore: 10, aiCPU: 3}]}]`
	fail(t, h.reload(table), grant.Grant.ID, "would not have its size")
	succeed(t, h.reload("ignored_gpu_ids: %s", idle.UUID))
	check(t, h.Client().Release(t.Context(), grant.Grant.ID))
	h.awaitVNPUs("")
	succeed(t, h.reload(table))
	contains(t, h.reserve(api.Request{MemoryBytes: GiB}).Granted, "vir10_3c_32g")
}

func TestNewCredentialsForNomadNeedNoRestart(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.secured()
	secured := c.Config
	start := func(job string, all ...string) {
		c.submit(testbed.Job(job, "raw_exec", []string{"/bin/sleep", "1000"}, testbed.Shares(10)))
		c.awaitJobs(all...)
	}

	tokens, _, err := c.nomad.ACLTokens().List(nil)
	check(t, err)
	for _, token := range tokens {
		if token.Type == "client" {
			_, err := c.nomad.ACLTokens().Delete(token.AccessorID, nil)
			check(t, err)
		}
	}
	c.awaitWarning("not following Nomad")
	token, _, err := c.nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"prorata"}}, nil)
	check(t, err)
	c.file("nomad-token", token.SecretID)
	start("a", "a")

	key, err := os.ReadFile(c.agent.TLS.ClientKey)
	check(t, err)
	c.file("half-a-key.pem", string(key[:len(key)/2]))
	fail(t, c.reload("%s", strings.Replace(secured, "global-cli-nomad-key.pem", "half-a-key.pem", 1)), "half-a-key.pem")
	succeed(t, c.reload(""))
	c.awaitWarning("neither NOMAD_ADDR nor nomad.address is set")
	succeed(t, c.reload("%s", secured))
	start("b", "a", "b")
}

func TestAConfigFromAPipeIsNotReplacedByTheDefaults(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1")
	pipe := filepath.Join(h.Dir, "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	fail(t, h.Prorata("discover", "--config", pipe), "a named pipe that nothing writes to")

	pipe = filepath.Join(h.Dir, "written")
	check(t, syscall.Mkfifo(pipe, 0o600))
	written := make(chan error, 1)
	go func() { written <- os.WriteFile(pipe, []byte("deviceSharing: [{sharesPerGpu: 8}]"), 0) }()
	h.Args = []string{"--config", pipe}
	h.start()
	check(t, <-written)
	fail(t, h.Prorata("reload"), "cannot be read again", "the old ones stand")
	fail(t, h.Prorata("maintenance", "begin"), "cannot be read again")
	equal(t, "the shares", h.shares(), "[8]")
}

func TestATokenFromAnInheritedDescriptorIsNotLost(t *testing.T) {
	t.Parallel()
	start := func(token *os.File) host {
		h := newHost(t, "h100:1")
		h.Config = fmt.Sprintf("nomad: {address: 'unix://%s/no-nomad.sock', tokenFile: /dev/fd/3}", h.Dir)
		h.Files = []*os.File{token}
		h.start()
		check(t, token.Close())
		return h
	}
	pipe, writer, err := os.Pipe()
	check(t, err)
	_, err = writer.WriteString("secret")
	check(t, errors.Join(err, writer.Close()))
	h := start(pipe)
	fail(t, h.Prorata("reload"), "has been read already", "the old ones stand")
	fail(t, h.Prorata("maintenance", "begin"), "has been read already")

	file, err := os.Open(h.file("token", "secret"))
	check(t, err)
	h = start(file)
	succeed(t, h.Prorata("maintenance", "begin"))
	equal(t, "in maintenance", h.status().Maintenance, true)
}

func TestMaintenanceIsRefusedWhileTheConfigIsBroken(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	h.file("config.yaml", "deviceSharing: [")
	fail(t, h.Prorata("maintenance", "begin"), "config.yaml")
	equal(t, "in maintenance", h.status().Maintenance, false)
}
