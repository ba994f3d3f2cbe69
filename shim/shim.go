// Package shim is a containerd runtime. It wraps containerd's own runc shim, and rewrites each bundle for its grants
// before the container is created. One binary supports containerd 1.6 and later.
package shim

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/manager"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/task"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// Name is the runtime's name in containerd's config.
const Name = "io.containerd.prorata.v1"

// Run does what containerd's arguments ask, for the hypervisor at a socket.
func Run(ctx context.Context, socket, version string) error {
	m := versionedManager{manager.NewShimManager(Name), version}
	if len(os.Args) == 2 && (os.Args[1] == "-v" || os.Args[1] == "-version" || os.Args[1] == "--version") {
		fmt.Println("containerd-shim-prorata-v1 version", version)
		return nil
	}
	if flags, ok := parseStart(os.Args[1:]); ok {
		if handled, err := startForOldDaemon(ctx, m, flags); handled || err != nil {
			return err
		}
	}
	registry.Register(&plugin.Registration{
		Type:     plugins.TTRPCPlugin,
		ID:       "task",
		Requires: []plugin.Type{plugins.EventPlugin, plugins.InternalPlugin},
		InitFn:   func(ic *plugin.InitContext) (any, error) { return newService(ic, socket) },
	})
	shim.RunShim(ctx, m)
	return nil
}

func newService(ic *plugin.InitContext, socket string) (*service, error) {
	publisher, err := ic.GetByID(plugins.EventPlugin, "publisher")
	if err != nil {
		return nil, err
	}
	stopper, err := ic.GetByID(plugins.InternalPlugin, "shutdown")
	if err != nil {
		return nil, err
	}
	runc, err := task.NewTaskService(ic.Context, publisher.(shim.Publisher), stopper.(shutdown.Service))
	return &service{TTRPCTaskService: runc, socket: socket}, err
}

// versionedManager is runc's shim manager, which reports prorata's version.
type versionedManager struct {
	shim.Shim
	version string
}

// Info tells containerd what the runtime supports, which CRI asks before it allows user namespaces.
func (v versionedManager) Info(ctx context.Context, input io.Reader) (*types.RuntimeInfo, error) {
	data, err := io.ReadAll(io.LimitReader(input, maxInputBytes))
	if err != nil {
		return nil, err
	}
	raw := &anypb.Any{}
	if err := proto.Unmarshal(data, raw); err != nil {
		return nil, fmt.Errorf("cannot read the runtime options: %w", err)
	}
	options, err := runcOptions(raw)
	if err != nil {
		return nil, err
	}
	raw, err = marshalOptions(options)
	if err != nil {
		return nil, err
	}
	data, err = proto.Marshal(raw)
	if err != nil {
		return nil, err
	}
	info, err := v.Shim.Info(ctx, bytes.NewReader(data))
	if info != nil {
		info.Version = &types.RuntimeVersion{Version: v.version}
	}
	return info, err
}
