// Package driver is the Nomad device plugin. It translates between Nomad and the hypervisor and has no persistent
// state, so either side may restart at any time.
package driver

import (
	"cmp"
	"context"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/vmihailenco/msgpack/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
)

// Name is the plugin's file name, and the label of its block in the agent's config.
const Name = "nomad-device-prorata"

const defaultHypervisorTimeout = 30 * time.Second

// Plugin implements [wire.Server].
type Plugin struct {
	wire.UnimplementedBasePluginServer
	wire.UnimplementedDevicePluginServer

	version     string
	log         hclog.Logger
	settings    atomic.Pointer[settings]
	lastReserve atomic.Pointer[time.Time] // when Reserve last succeeded
	order       *reserveOrder
}

type settings struct {
	hypervisor hypervisorClient
	// hypervisorTimeout is how long the hypervisor may be unreachable before its devices are reported as unhealthy.
	hypervisorTimeout time.Duration
	// period is the time between fingerprints.
	period time.Duration
}

// New returns a plugin with the default settings.
func New(version string, log hclog.Logger) *Plugin {
	p := &Plugin{version: version, log: log, order: new(reserveOrder)}
	hypervisor := hypervisorClient{client: api.NewClient(api.Socket())}
	p.settings.Store(&settings{
		hypervisor:        hypervisor,
		hypervisorTimeout: defaultHypervisorTimeout,
		period:            fingerprintPeriod,
	})
	return p
}

// PluginInfo returns the plugin's name, kind and version.
func (p *Plugin) PluginInfo(context.Context, *emptypb.Empty) (*wire.Info, error) {
	return &wire.Info{
		Kind:        wire.Info_DEVICE,
		ApiVersions: []string{wire.APIVersion},
		Version:     p.version,
		Name:        Name,
	}, nil
}

// ConfigSchema lists the attributes of the plugin's config block.
func (*Plugin) ConfigSchema(context.Context, *emptypb.Empty) (*wire.Schema, error) {
	attributes := map[string]*wire.Spec{}
	for name, kind := range map[string]string{
		"socket": "string", "hypervisor_timeout": "string",
		// These are the options of nomad-device-nvidia.
		"enabled": "bool", "ignored_gpu_ids": "list(string)", "fingerprint_period": "string",
	} {
		attributes[name] = &wire.Spec{
			Kind: &wire.Spec_Attribute_{Attribute: &wire.Spec_Attribute{Name: name, Type: kind}},
		}
	}
	return &wire.Schema{
		Spec: &wire.Spec{Kind: &wire.Spec_Object_{Object: &wire.Spec_Object{Attributes: attributes}}},
	}, nil
}

// SetConfig validates and stores the config block. It has no other effect, because Nomad also calls it just to
// validate.
func (p *Plugin) SetConfig(_ context.Context, config *wire.Config) (*emptypb.Empty, error) {
	var block struct {
		Socket  string       `msgpack:"socket"`
		Timeout string       `msgpack:"hypervisor_timeout"`
		Ignored device.UUIDs `msgpack:"ignored_gpu_ids"`
		Enabled *bool        `msgpack:"enabled"`
		Period  string       `msgpack:"fingerprint_period"`
	}
	if data := config.GetMsgpack(); len(data) > 0 {
		if err := msgpack.Unmarshal(data, &block); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "cannot decode the plugin's config block: %v", err)
		}
	}
	if block.Socket != "" && !filepath.IsAbs(block.Socket) {
		return nil, status.Errorf(codes.InvalidArgument, "socket is %q, but must be an absolute path", block.Socket)
	}
	if err := block.Ignored.Validate(); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "ignored_gpu_ids: %v", err)
	}
	hypervisorTimeout, err := time.ParseDuration(cmp.Or(block.Timeout, defaultHypervisorTimeout.String()))
	if err != nil || hypervisorTimeout <= 0 {
		return nil, status.Errorf(codes.InvalidArgument,
			`hypervisor_timeout is %q, but must be a duration such as "30s"`, block.Timeout)
	}
	period, err := time.ParseDuration(cmp.Or(block.Period, fingerprintPeriod.String()))
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument,
			`fingerprint_period is %.40q, but must be a duration such as "1m"`, block.Period)
	}
	p.settings.Store(&settings{
		hypervisor: hypervisorClient{
			client:   api.NewClient(cmp.Or(block.Socket, api.Socket())),
			ignored:  block.Ignored,
			disabled: block.Enabled != nil && !*block.Enabled,
		},
		hypervisorTimeout: hypervisorTimeout,
		// With a longer period, Nomad would place tasks on devices that have since failed or filled up.
		period: min(max(period, minPeriod), fingerprintPeriod),
	})
	return &emptypb.Empty{}, nil
}
