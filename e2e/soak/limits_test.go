package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

const (
	gpuNearlyFull  = "a GPU was seen with nine tenths promised to several tenants"
	launched       = "a tenant was launched"
	unexplained    = "a tenant failed in another way"
	refusedForRoom = "a tenant was refused for want of room"
)

func reachedLimit(kind string) string { return "a tenant reached its limit: " + kind }

// soakHolder is a tenant's process that has memory on a GPU.
type soakHolder struct {
	pid, gpu int
	bytes    uint64
	tenant   *soakTenant
	// revoked means that its grant's directory has been deleted.
	revoked bool
}

// holders returns what was held at one moment, by the simulator's count. That is read process by process,
// so it is read twice: as no process frees anything, those that live through both readings held at least
// the lesser figures in between.
func (s *soak) holders(t *testing.T) (holders []soakHolder) {
	first, err := s.cluster.Simulator().Devices()
	must.NoError(t, err)
	second, err := s.cluster.Simulator().Devices()
	must.NoError(t, err)
	for gpu := range first {
		for pid, bytes := range first[gpu].HeldBytes {
			// The stub learns a context's cost by making it, and destroys one that does not fit.
			bytes = min(bytes, second[gpu].HeldBytes[pid])
			if bytes <= rig.ContextBytes {
				continue
			}
			mapped, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
			if tenant := s.tenantOf(pid); tenant != nil {
				holders = append(holders,
					soakHolder{pid, gpu, bytes, tenant, strings.Contains(string(mapped), "/usage (deleted)")})
			}
		}
	}
	return holders
}

// checkLimits compares the simulator's count with what the tenants asked for. It never asks the hypervisor.
func (s *soak) checkLimits(ctx context.Context, t *testing.T, random *rand.Rand) {
	var held [soakGPUs]map[*soakTenant]uint64
	revoked, gpus, padding := map[*soakTenant]bool{}, map[*soakTenant]int{}, map[*soakTenant]uint64{}
	for _, p := range s.holders(t) {
		if held[p.gpu] == nil {
			held[p.gpu] = map[*soakTenant]uint64{}
		}
		held[p.gpu][p.tenant] += p.bytes
		padding[p.tenant] += 2*rig.MiB - 1 // the rest of a process's last page may pass the limit
		revoked[p.tenant] = revoked[p.tenant] || p.revoked
		if p.revoked && !p.tenant.ending.Load() {
			t.Fatalf("the grant of %s has ended under pid %d", p.tenant.name, p.pid)
		}
	}
	for gpu, tenants := range held {
		var promised uint64
		var names []string
		for tenant, bytes := range tenants {
			if bytes > tenant.limit+padding[tenant] {
				t.Fatalf("%s holds %d bytes of GPU %d, over its limit of %d; it runs %s",
					tenant.name, bytes, gpu, tenant.limit, tenant.script)
			}
			gpus[tenant]++
			if gpus[tenant] > tenant.gpus {
				t.Fatalf("%s is on more than its %d GPU(s)", tenant.name, tenant.gpus)
			}
			if bytes > tenant.limit/100*95 && !tenant.filled.Swap(true) {
				s.tally.Add(reachedLimit(tenant.kind))
			}
			if !revoked[tenant] {
				promised, names = promised+tenant.limit, append(names, fmt.Sprint(tenant.name, " with ", tenant.limit))
			}
		}
		if promised > rig.H100Bytes {
			t.Fatalf("GPU %d has %d bytes, and on it are %s", gpu, rig.H100Bytes, strings.Join(names, ", "))
		} else if promised > rig.H100Bytes/10*9 && len(names) > 1 {
			s.tally.Add(gpuNearlyFull)
		}
	}
	s.tally.Add("the simulator's count was judged")
	rest(ctx, random, 200*time.Millisecond)
}
