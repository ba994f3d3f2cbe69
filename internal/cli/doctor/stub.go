package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// probeGrantBytes is slightly more than a CUDA context takes on any GPU.
const probeGrantBytes = 1 << 30

// checkStub runs a CUDA program under a small grant, as a tenant would.
func (h Host) checkStub(ctx context.Context, status *api.Status) (findings []Finding) {
	if status == nil {
		return single(skip("it needs the hypervisor"))
	}
	request := api.Request{MemoryBytes: probeGrantBytes, Command: "prorata doctor"}
	for _, offer := range sharedOffers(status) {
		if offer.Slicing == nil && offer.IsOpen() && !offer.IsWhole(probeGrantBytes) {
			request.Use = append(request.Use, offer.UUID)
		}
	}
	if len(request.Use) == 0 {
		return single(skip("no GPU takes tenants; an NPU has no stub"))
	}
	client := api.NewClient(h.Socket)
	reservation, err := client.Reserve(ctx, request)
	if errors.Is(err, api.ErrNoRoom) {
		return single(skip("no GPU has 1 GiB free for a trial"))
	} else if err != nil {
		return single(failure("the hypervisor makes no grant: %v", err).
			fix("see that /run and its state folder have room, and `journalctl -u prorata`"))
	}
	// If this fails, the grant ends with this process.
	defer func() { _ = client.Release(ctx, reservation.Grant.ID) }()

	for _, library := range reservation.Edits.Preload {
		if closed := firstInaccessiblePath(library); closed != "" {
			findings = append(findings, warning("other users' tenants cannot load %s", library).
				fix("chmod o+rX %s, or install prorata elsewhere", closed))
			break
		}
	}
	dir := reservation.Edits.Env[device.GrantVariablePrefix+reservation.Grant.ID]
	if closed := firstInaccessiblePath(dir); closed != "" {
		findings = append(findings,
			warning("other users' raw_exec tasks cannot reach their grants, as %s is closed to them", closed).
				fix("chmod o+x %s", closed))
	}
	return append(findings, h.runProbe(ctx, reservation.Edits, reservation.Grant.Devices[0].UUID))
}

func (h Host) runProbe(ctx context.Context, edits device.Edits, uuid string) Finding {
	output, stderrText, err := execute(ctx, edits.Environ(os.Environ()), h.Tree.Probe(), "info", "take=1MiB",
		fmt.Sprint("take=", probeGrantBytes))
	if errors.Is(err, os.ErrNotExist) {
		return skip("it needs %s", h.Tree.Probe())
	} else if err != nil {
		return failure("a CUDA program does not run under a grant (%v): %.400s", err, stderrText).
			fix("see that the driver's libcuda.so.1 is installed, and in `ldconfig -p`; if it is, " + reinstall)
	}
	const outOfMemory = 2
	steps := append(strings.Split(output, "\n"), "", "")
	total := probeValue(steps[0], "total")
	small := probeValue(steps[1], "result")
	large := probeValue(steps[2], "result")
	switch started := probeValue(steps[0], "result"); {
	case started != 0:
		return failure("CUDA does not start under a grant (error %d): %.400s", started, stderrText).
			fix("if other CUDA programs run on this host, the stub has not loaded: " + reinstall +
				", on a file system without noexec")
	case total != probeGrantBytes || large != outOfMemory:
		return failure("the limit does not hold: with a grant of 1 GiB, a program sees %d bytes, "+
			"and taking more gives result %d", total, large).
			fix(reinstall + ", and take any other CUDA interposer out of /etc/ld.so.preload")
	case small != 0:
		return failure("a program is refused 1 MiB of its grant of 1 GiB (error %d)", small).
			fix("see with nvidia-smi whether processes outside prorata have filled %s", uuid)
	}
	return pass("a CUDA program with a grant of 1 GiB of %s saw that much, and was refused more", uuid)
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
