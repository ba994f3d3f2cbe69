// Package wire speaks Nomad's device plugin protocol. `make proto` regenerates its messages.
package wire

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
)

// APIVersion is the version of the device API that the messages are for.
const APIVersion = "v0.1.0"

// Server is a device plugin.
type Server interface {
	BasePluginServer
	DevicePluginServer
}

// Serve handles calls from the Nomad agent that started this process, until the agent stops it.
func Serve(server Server, log hclog.Logger) {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion:  2,
			MagicCookieKey:   "NOMAD_PLUGIN_MAGIC_COOKIE",
			MagicCookieValue: "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255", // a public constant
		},
		Plugins:    plugin.PluginSet{"device": &services{server: server}},
		GRPCServer: plugin.DefaultGRPCServer,
		Logger:     log,
	})
}

type services struct {
	plugin.NetRPCUnsupportedPlugin
	server Server
}

func (s *services) GRPCServer(_ *plugin.GRPCBroker, registry *grpc.Server) error {
	RegisterBasePluginServer(registry, s.server)
	RegisterDevicePluginServer(registry, s.server)
	return nil
}

func (*services) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.ErrUnsupported
}
