package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// probeGrantBytes is slightly more than a CUDA context takes on any GPU.
const probeGrantBytes = 1 << 30

// checkStub runs a CUDA program under a small grant, as a tenant would.
func (h Host) checkStub(ctx context.Context, status *api.Status) (findings []Finding) {
	if status == nil {
		return single(skip(needsHypervisor))
	}
	if passed := h.Previous.passed("stub"); passed != nil {
		return passed
	}
	request := api.Request{MemoryBytes: probeGrantBytes, Command: api.DoctorCommand}
	offers := sharedOffers(status)
	request.Swappable = !slices.ContainsFunc(offers, func(o device.Offer) bool { return o.HasStub() && o.Shares > 0 })
	for _, offer := range offers {
		if offer.Slicing == nil && offer.IsOpen() && !offer.IsWhole(probeGrantBytes) {
			request.Use = append(request.Use, offer.UUID)
		}
	}
	if len(request.Use) == 0 {
		return single(skip("no shared GPU of over 1 GiB is accepting tenants, and NPUs do not use the stub"))
	}
	client := api.NewClient(h.Socket)
	reservation, err := client.Reserve(ctx, request)
	if errors.Is(err, api.ErrNoRoom) {
		return single(skip("no GPU has 1 GiB free for the test"))
	} else if err != nil {
		return single(failure("the hypervisor could not issue a test grant: %v", err).
			fix("check that /run and the state directory have free space, and " + seeLog))
	}
	// If this fails, the grant ends with this process.
	defer func() { _ = client.Release(ctx, reservation.Grant.ID) }()

	for _, library := range reservation.Edits.Preload {
		if closed := firstInaccessiblePath(library); closed != "" {
			findings = append(findings, warning("tenants that run as other users cannot load %s", library).
				fix("chmod o+rX %s, or install prorata elsewhere", closed))
			break
		}
	}
	dir := reservation.Edits.Env[device.GrantVariablePrefix+reservation.Grant.ID]
	if closed := firstInaccessiblePath(dir); closed != "" {
		findings = append(findings,
			warning("raw_exec tasks that run as other users cannot reach their grants: they cannot access %s", closed).
				fix("chmod o+x %s", closed))
	}
	return append(findings, h.runProbe(ctx, reservation.Edits, reservation.Grant.Devices[0].UUID))
}

func (h Host) runProbe(ctx context.Context, edits device.Edits, uuid string) Finding {
	output, stderrText, err := execute(ctx, edits.Environ(os.Environ()), h.Tree.Probe(), "info", "take=1MiB",
		fmt.Sprint("take=", probeGrantBytes))
	if errors.Is(err, os.ErrNotExist) {
		return skip("needs %s", h.Tree.Probe())
	} else if err != nil {
		return failure("a test CUDA program failed to run under a grant (%v): %.400s", err, stderrText).
			fix(`check that "ldconfig -p" lists the driver's libcuda.so.1; if it does, ` + reinstall)
	}
	const outOfMemory, deviceUnavailable, systemNotReady = 2, 46, 802
	steps := append(strings.Split(output, "\n"), "", "")
	total := probeValue(steps[0], "total")
	small := probeValue(steps[1], "result")
	large := probeValue(steps[2], "result")
	switch started := probeValue(steps[0], "result"); {
	case started == systemNotReady:
		return failure("CUDA cannot start (error 802, system not ready): " +
			"on a host with NVSwitches, the fabric manager is not running").
			fix(`run "systemctl start nvidia-fabricmanager"; its version must be the driver's`)
	case started == deviceUnavailable:
		return failure("CUDA cannot create a context on %s (error 46, device unavailable)", uuid).
			fix(`if its compute mode is exclusive or prohibited, run "nvidia-smi -i %s -c DEFAULT"`, uuid)
	case started != 0:
		return failure("CUDA failed to initialize under a grant (error %d): %.400s", started, stderrText).
			fix("if other CUDA programs run on this host, the stub has not loaded: " + reinstall +
				", on a file system without noexec")
	case total != probeGrantBytes || large != outOfMemory:
		return failure("the memory limit is not enforced: with a 1 GiB grant, a test program saw %d bytes, "+
			"and allocating more returned CUDA result %d", total, large).
			fix(reinstall + ", and remove any other CUDA interposer from /etc/ld.so.preload")
	case small != 0:
		return failure("a test program could not allocate 1 MiB of its 1 GiB grant (CUDA error %d)", small).
			fix("check with nvidia-smi whether unmanaged processes have filled %s", uuid)
	}
	return pass("the memory limit is enforced: a test program with a 1 GiB grant on %s could not allocate more", uuid)
}

// probeValue returns the value of a key in a line of cuda-probe's output, or -1.
func probeValue(line, key string) int64 {
	value := int64(-1)
	if _, rest, ok := strings.Cut(line, " "+key+"="); ok {
		_, _ = fmt.Sscan(rest, &value)
	}
	return value
}

// firstInaccessiblePath returns the file or parent directory whose mode keeps other users from reading the file, or "".
func firstInaccessiblePath(file string) string {
	needed := os.FileMode(0o004)
	for path := file; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && info.Mode()&needed == 0 {
			return path
		}
		needed = 0o001 // a parent directory only has to be searchable
	}
	return ""
}
