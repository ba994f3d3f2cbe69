// Package driver is the Nomad device plugin. It translates between Nomad and the hypervisor and
// keeps nothing that matters, so either side may restart at any time.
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

const defaultPatience = 30 * time.Second

// Plugin implements [wire.Server].
type Plugin struct {
	wire.UnimplementedBasePluginServer
	wire.UnimplementedDevicePluginServer

	version  string
	log      hclog.Logger
	settings atomic.Pointer[settings]
	reserved atomic.Pointer[time.Time] // when Reserve last answered
}

type settings struct {
	hypervisor host
	// patience is how long the hypervisor may be away before Nomad is told.
	patience time.Duration
}

// New returns a plugin with the default settings.
func New(version string, log hclog.Logger) *Plugin {
	p := &Plugin{version: version, log: log}
	p.settings.Store(&settings{hypervisor: host{client: api.NewClient(api.Socket())}, patience: defaultPatience})
	return p
}

// PluginInfo says what the plugin is.
func (p *Plugin) PluginInfo(context.Context, *emptypb.Empty) (*wire.Info, error) {
	return &wire.Info{Kind: wire.Info_DEVICE, ApiVersions: []string{wire.APIVersion}, Version: p.version, Name: Name}, nil
}

// ConfigSchema lists the attributes of the plugin's config block.
func (*Plugin) ConfigSchema(context.Context, *emptypb.Empty) (*wire.Schema, error) {
	attributes := map[string]*wire.Spec{}
	for name, kind := range map[string]string{"socket": "string", "hypervisor_timeout": "string", "ignored_gpu_ids": "list(string)"} {
		attributes[name] = &wire.Spec{Kind: &wire.Spec_Attribute_{Attribute: &wire.Spec_Attribute{Name: name, Type: kind}}}
	}
	return &wire.Schema{Spec: &wire.Spec{Kind: &wire.Spec_Object_{Object: &wire.Spec_Object{Attributes: attributes}}}}, nil
}

// SetConfig takes the config block. It touches nothing: Nomad also calls it merely to validate.
func (p *Plugin) SetConfig(_ context.Context, config *wire.Config) (*emptypb.Empty, error) {
	var block struct {
		Socket  string       `msgpack:"socket"`
		Timeout string       `msgpack:"hypervisor_timeout"`
		Ignored device.UUIDs `msgpack:"ignored_gpu_ids"`
	}
	if data := config.GetMsgpack(); len(data) > 0 {
		if err := msgpack.Unmarshal(data, &block); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "read the config block: %v", err)
		}
	}
	if block.Socket != "" && !filepath.IsAbs(block.Socket) {
		return nil, status.Errorf(codes.InvalidArgument, "socket is %q, but must be an absolute path", block.Socket)
	}
	if err := block.Ignored.Validate(); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "ignored_gpu_ids: %v", err)
	}
	patience, err := time.ParseDuration(cmp.Or(block.Timeout, defaultPatience.String()))
	if err != nil || patience <= 0 {
		return nil, status.Errorf(codes.InvalidArgument, `hypervisor_timeout is %q, but must be a duration such as "30s"`, block.Timeout)
	}
	p.settings.Store(&settings{hypervisor: host{api.NewClient(cmp.Or(block.Socket, api.Socket())), block.Ignored}, patience: patience})
	return &emptypb.Empty{}, nil
}

// pause waits, and reports whether ctx is still live.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
