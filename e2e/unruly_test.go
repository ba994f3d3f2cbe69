package e2e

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
	"github.com/prorata-gpu/prorata/device"
)

func folderOf(grant api.Reservation) string {
	return grant.Edits.Env[device.GrantVariablePrefix+grant.Grant.ID]
}

// isUndisturbed checks that a grant of 10 GiB, of which a probe holds 4, is as it was, and that the hypervisor serves it.
func (h host) isUndisturbed(grant api.Reservation, p *probe) {
	h.t.Helper()
	p.hasExactly(6*GiB - contextBytes)
	second := h.probe(grant)
	second.hasExactly(6*GiB - 2*contextBytes) // so its context was measured
	second.finish()
	holding := h.status().Grants[0].Devices[0]
	equal(h.t, "the neighbour's limit and use", fmt.Sprint(holding.MemoryBytes, holding.MemoryUsedBytes), fmt.Sprint(10*GiB, 4*GiB+contextBytes))
	h.scrape()
}

func startWithNeighbour(t *testing.T) (h host, grant api.Reservation, p *probe) {
	h = newHost(t, "h100:1").killing().monitored().start()
	grant = h.reserve(api.Request{MemoryBytes: 10 * GiB})
	p = h.probe(grant)
	p.do("take=4GiB")
	return h, grant, p
}

func TestATenantThatDamagesItsUsageFileHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	h, neighbours, neighbour := startWithNeighbour(t)
	grant := h.reserve(api.Request{MemoryBytes: 4 * GiB})
	path := filepath.Join(folderOf(grant), "usage")
	p := h.probe(grant)
	p.do("take=3GiB")
	before := []byte(readText(t, path))
	// The file is not truncated first, which would kill the probe.
	overwrite := func(data []byte) {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		check(t, err)
		_, err = file.Write(data)
		check(t, err)
		check(t, file.Close())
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
		"empty": func() { check(t, os.Truncate(path, 0)) },
		"short": func() { overwrite(before); check(t, os.Truncate(path, 131)) },
		"huge":  func() { check(t, os.Truncate(path, 1<<40)) },
	} {
		t.Log(name)
		damage()
		time.Sleep(1100 * time.Millisecond) // for the hypervisor's own look at it
		h.isUndisturbed(neighbours, neighbour)
		check(t, os.Truncate(path, int64(len(before))))
	}

	// With its slot wiped, the stub lets the tenant past its limit, and the driver's count gives it away.
	clear(before[64:])
	overwrite(before)
	p.do("take=3GiB")
	h.awaitKill(p, grant.Grant.ID, "over its limit of 4 GiB")
	h.isUndisturbed(neighbours, neighbour)
}

func TestATenantThatFloodsItsSocketHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	h, neighbours, neighbour := startWithNeighbour(t)
	folder, err := os.Open(folderOf(h.reserve(api.Request{MemoryBytes: GiB})))
	check(t, err)
	defer func() { check(t, folder.Close()) }()

	// What is sent first, and then over and over, by stub/core/format.h.
	measure, join := "\x01\x00\x00\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\xff\xff\xff\xff"
	report := "\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"
	floods := [][2]string{{"", ""}, {measure, measure}, {"garbage", "more"}, {join, report}, {join, "garbage"}}
	ctx, stop := context.WithCancel(t.Context())
	var flooding sync.WaitGroup
	var connections tally
	for i := range 100 * len(floods) {
		flooding.Go(func() {
			for flood := floods[i%len(floods)]; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				conn, err := net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/socket", folder.Fd()))
				if err != nil {
					continue // the kernel's queue is full
				}
				connections.add("made")
				release := context.AfterFunc(ctx, func() { _ = conn.Close() })
				for _, err = conn.Write([]byte(flood[0])); err == nil && flood[1] != ""; {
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
	eventually(t, func() error {
		if made := connections.now()["made"]; made < 600 {
			return fmt.Errorf("only %d connections were made", made)
		}
		return nil
	})
	h.isUndisturbed(neighbours, neighbour)
	// A grant may have 256 lines and 16 other connections.
	if open := len(openFiles(h.PID())); open > 256+16+40 {
		t.Fatalf("the hypervisor has %d descriptors", open)
	}

	stop()
	flooding.Wait()
	eventually(t, func() error {
		if open := openFiles(h.PID()); len(open) > 40 {
			return fmt.Errorf("the hypervisor still has %q", open)
		}
		return nil
	})
}
