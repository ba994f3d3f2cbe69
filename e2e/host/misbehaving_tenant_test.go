package host

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// isUndisturbed checks that a grant of 10 GiB, of which a probe holds 4, is as it was, and that the hypervisor serves
// it.
func isUndisturbed(h rig.Host, grant api.Reservation, p *rig.Probe) {
	h.T.Helper()
	p.HasExactly(6*rig.GiB - rig.ContextBytes)
	second := h.Probe(grant)
	second.HasExactly(6*rig.GiB - 2*rig.ContextBytes) // so its context was measured
	second.Finish()
	holding := h.Status().Grants[0].Devices[0]
	must.Equal(h.T, "the neighbour's limit and use", fmt.Sprint(holding.MemoryBytes, holding.MemoryUsedBytes),
		fmt.Sprint(10*rig.GiB, 4*rig.GiB+rig.ContextBytes))
	h.Scrape()
}

func startWithNeighbour(t *testing.T) (h rig.Host, grant api.Reservation, p *rig.Probe) {
	h = rig.NewHost(t, "h100:1").WithKillingEnforcer().WithMetrics().MustStart()
	grant = h.Reserve(api.Request{MemoryBytes: 10 * rig.GiB})
	p = h.Probe(grant)
	p.Do("take=4GiB")
	return h, grant, p
}

func TestATenantThatDamagesItsUsageFileHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	h, neighbours, neighbour := startWithNeighbour(t)
	grant := h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB})
	path := filepath.Join(rig.GrantDir(grant), "usage")
	p := h.Probe(grant)
	p.Do("take=3GiB")
	before := []byte(must.ReadFile(t, path))
	// The file is not truncated first, which would kill the probe.
	overwrite := func(data []byte) {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		must.NoError(t, err)
		_, err = file.Write(data)
		must.NoError(t, err)
		must.NoError(t, file.Close())
	}

	noise := make([]byte, len(before))
	for name, damage := range map[string]func(){
		"noise": func() { _, _ = rand.NewChaCha8([32]byte{}).Read(noise); overwrite(noise) },
		"ones": func() {
			for i := range noise {
				noise[i] = 0xff
			}
			overwrite(noise)
		},
		"empty": func() { must.NoError(t, os.Truncate(path, 0)) },
		"short": func() { overwrite(before); must.NoError(t, os.Truncate(path, 131)) },
		"huge":  func() { must.NoError(t, os.Truncate(path, 1<<40)) },
	} {
		t.Log(name)
		damage()
		// The sample that sees the second change began after the first was seen, so it has read the damaged file.
		neighbour.Do("take=1GiB")
		h.AwaitMeasured(5*rig.GiB+rig.ContextBytes, 0)
		neighbour.Do("free")
		h.AwaitMeasured(4*rig.GiB+rig.ContextBytes, 0)
		isUndisturbed(h, neighbours, neighbour)
		must.NoError(t, os.Truncate(path, int64(len(before))))
	}

	// With its slot wiped, the stub lets the tenant past its limit, and the driver's count gives it away.
	clear(before[64:])
	overwrite(before)
	p.Do("take=3GiB")
	awaitKill(h, p, grant.Grant.ID, "limit of 4 GiB")
	isUndisturbed(h, neighbours, neighbour)
}

func TestATenantThatFloodsItsSocketHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	h, neighbours, neighbour := startWithNeighbour(t)
	dir, err := os.Open(rig.GrantDir(h.Reserve(api.Request{MemoryBytes: rig.GiB})))
	must.NoError(t, err)
	defer func() { must.NoError(t, dir.Close()) }()

	// What is sent first, and then over and over, by stub/core/format.h.
	measure, join := "\x01\x00\x00\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\xff\xff\xff\xff"
	report := "\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"
	floods := [][2]string{{"", ""}, {measure, measure}, {"garbage", "more"}, {join, report}, {join, "garbage"}}
	ctx, stop := context.WithCancel(t.Context())
	var flooding sync.WaitGroup
	var connections rig.Tally
	for i := range 100 * len(floods) {
		flooding.Go(func() {
			for flood := floods[i%len(floods)]; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				conn, err := net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/socket", dir.Fd()))
				if err != nil {
					continue // the kernel's queue is full
				}
				connections.Add("made")
				release := context.AfterFunc(ctx, func() { _ = conn.Close() })
				_, err = conn.Write([]byte(flood[0]))
				for err == nil && flood[1] != "" {
					_, err = conn.Write([]byte(flood[1]))
				}
				_, _ = conn.Read(make([]byte, 1)) // until one side hangs up
				release()
				_ = conn.Close()
			}
		})
	}
	defer flooding.Wait()
	defer stop()
	must.Eventually(t, func() error {
		if made := connections.Counts()["made"]; made < 600 {
			return fmt.Errorf("only %d connections were made", made)
		}
		return nil
	})
	isUndisturbed(h, neighbours, neighbour)
	// A grant may have 256 time-slicing connections and 16 other connections.
	if open := len(rig.OpenFiles(h.PID())); open > 256+16+40 {
		t.Fatalf("the hypervisor has %d descriptors", open)
	}

	stop()
	flooding.Wait()
	must.Eventually(t, func() error {
		if open := rig.OpenFiles(h.PID()); len(open) > 40 {
			return fmt.Errorf("the hypervisor still has %q", open)
		}
		return nil
	})
}
