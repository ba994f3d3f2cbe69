package hypervisor_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor"
	"github.com/prorata-gpu/prorata/scheduler"
)

// acme is a vendor with one GPU.
type acme struct{}

func (acme) Name() string                                      { return "acme" }
func (acme) Probe(device.Device) (device.Reading, error)       { return device.Reading{}, nil }
func (acme) Prepare(device.Device) (device.Edits, error)       { return device.Edits{}, nil }
func (acme) Processes(device.Device) ([]device.Process, error) { return nil, nil }
func (acme) IsDriverFile(string) bool                          { return false }

func (acme) Discover() ([]device.Device, error) {
	return []device.Device{{UUID: "GPU-0", Vendor: "acme", Model: "G1", MemoryBytes: 16 << 30}}, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A binary can embed a hypervisor with a vendor of its own. This one sets every option, though only Home is required.
func Example() {
	dir := must(os.MkdirTemp("", "prorata-"))
	defer func() { _ = os.RemoveAll(dir) }()
	home := must(hypervisor.Claim(filepath.Join(dir, "state"), filepath.Join(dir, "control.sock")))
	defer func() { _ = home.Close() }()

	listening := make(chan struct{})
	var readOptions func() (hypervisor.Options, error)
	readOptions = func() (hypervisor.Options, error) {
		node, err := hypervisor.NewNomadNode(hypervisor.NomadAccess{Address: "unix://" + dir + "/nomad.sock"})
		return hypervisor.Options{
			Home:            home,
			SocketGroup:     new(os.Getegid()),
			Preload:         []string{"/usr/lib/acme/libstub.so"},
			Vendors:         []device.Vendor{acme{}},
			Policy:          device.Policy{Rules: []device.Rule{{Shares: 16}}},
			Enforcement:     device.Enforcement{Action: device.ActionWarn, Grace: 10 * time.Second},
			Strategy:        scheduler.CompactFirst{},
			Scheduler:       must(hypervisor.ParseScheduler("mlfq")),
			MaxQoS:          device.QoSCeilings{"*": device.QoSHigh},
			Retention:       30 * 24 * time.Hour,
			MetaKeys:        []string{"team"},
			Nomad:           node,
			RescheduleAfter: new(time.Minute),
			Reread:          readOptions,
			Ready:           func() { close(listening) },
			Hostname:        "gpu-1",
			Version:         "1.0.0",
			Log:             slog.New(slog.DiscardHandler),
		}, err
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	h := must(hypervisor.Open(ctx, must(readOptions())))
	defer h.Close()
	go func() {
		defer stop()
		<-listening
		grant := must(api.NewClient(home.Socket).Reserve(ctx, api.Request{Shares: 4})).Grant
		fmt.Println("granted", grant.Devices[0].MemoryBytes>>30, "GiB")
	}()
	if err := h.Run(ctx); err != nil {
		fmt.Println(err)
	}

	status := h.Snapshot()
	fmt.Println(status.Hostname, "has", status.Devices[0].FreeShares, "shares free, under", status.Scheduler)
	// Output:
	// granted 4 GiB
	// gpu-1 has 12 shares free, under mlfq
}
