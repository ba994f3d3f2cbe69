package control

import (
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestOnlyAPluginThatStillPollsIsConnected(t *testing.T) {
	name := ht.Must(os.ReadFile("/proc/self/comm"))
	ht.Check(t, os.WriteFile("/proc/self/comm", []byte("nomad-device-prorata"), 0))
	t.Cleanup(func() { ht.Check(t, os.WriteFile("/proc/self/comm", name[:len(name)-1], 0)) })
	plugin, other := allocator.Caller{PID: os.Getpid()}, allocator.Caller{PID: ht.StartChild(t).PID}

	synctest.Test(t, func(t *testing.T) {
		var tracker pluginTracker
		tracker.note(plugin)
		tracker.note(other)
		ht.Equal(t, "the plugins", fmt.Sprint(tracker.connected()), fmt.Sprint([]allocator.Caller{plugin}))
		time.Sleep(pluginTimeout + time.Second)
		ht.Equal(t, "their number after a silence", len(tracker.connected()), 0)
	})
}

func TestAPathThatLeadsAPluginElsewhereIsNamed(t *testing.T) {
	dir, child := ht.TempDir(t), ht.StartChild(t)
	ht.Equal(t, "the number of paths that a child cannot see", len(unseenBy(child.PID, []string{dir, dir + "/no"})), 0)
	child.Stop()
	ht.Equal(t, "those that lead it nowhere", fmt.Sprint(unseenBy(child.PID, []string{dir})), "["+dir+"]")
}
