package remote

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// Each letter stands for an image of 1 MiB, which a new process loads and checks.
func TestStubRemoteImageCache(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	program := remoterig.BuildCases(h)
	uploads := func(w remoterig.Worker, token, images string) (uploaded string) {
		meter := remoterig.NewMeter(t, w.Address)
		for _, image := range images {
			cmd := w.At(meter.Address, token).Command(program, "image")
			cmd.Env = append(cmd.Env, fmt.Sprintf("IMAGE=%c", image))
			must.Succeed(t, cmd)
			if meter.Take().BulkBytes >= rig.MiB {
				uploaded += string(image)
			}
		}
		return uploaded
	}
	w := remoterig.StartWorker(h, "--image-cache", "3.5MiB", "--token-file", h.WriteFile("token", "old"))
	must.Equal(t, "the uploads while three fit", uploads(w, "old", "abcabc"), "abc")
	must.Equal(t, "the uploads once the oldest must go", uploads(w, "old", "dbcda"), "da")

	h.WriteFile("token", "new")
	rig.Signal(t, w.PID(), syscall.SIGHUP)
	w.AwaitLog("reloaded the token")
	must.Equal(t, "the uploads with another token", uploads(w, "new", "aa"), "a")

	for _, size := range []string{"0", "1MiB"} {
		w := remoterig.StartWorker(h, "--image-cache", size)
		must.Equal(t, "the uploads with a cache of "+size, uploads(w, remoterig.WorkerToken, "aa"), "aa")
	}
}
