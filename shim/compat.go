package shim

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	bootstrap "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/ttrpc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

const maxInputBytes = 10 << 20

// parseStart parses the arguments of the shim's start action. It returns false for any other action.
func parseStart(args []string) (*bootstrap.BootstrapParams, bool) {
	params := &bootstrap.BootstrapParams{
		ContainerdTtrpcAddress: os.Getenv("TTRPC_ADDRESS"),
		LogLevel:               bootstrap.LogLevel_LOG_LEVEL_INFO,
	}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&params.Namespace, "namespace", "", "")
	flags.StringVar(&params.InstanceID, "id", "", "")
	flags.StringVar(&params.ContainerdGrpcAddress, "address", "", "")
	flags.String("publish-binary", "", "")
	flags.String("bundle", "", "")
	debug := flags.Bool("debug", false, "")
	if flags.Parse(args) != nil || flags.Arg(0) != "start" {
		return nil, false
	}
	if *debug {
		params.LogLevel = bootstrap.LogLevel_LOG_LEVEL_DEBUG
	}
	return params, true
}

// startForOldDaemon starts the shim for a containerd before 2.3, which sends only the runtime options on standard
// input, and expects a bare address in reply. If a newer containerd has sent its bootstrap parameters instead, it
// restores standard input and returns false.
func startForOldDaemon(
	ctx context.Context, manager shim.Shim, params *bootstrap.BootstrapParams,
) (handled bool, err error) {
	input, err := io.ReadAll(io.LimitReader(os.Stdin, maxInputBytes))
	if err != nil {
		return false, fmt.Errorf("cannot read containerd's bootstrap parameters: %w", err)
	}
	sent := &bootstrap.BootstrapParams{}
	if proto.Unmarshal(input, sent) == nil && sent.InstanceID == params.InstanceID &&
		sent.Namespace == params.Namespace {
		return false, replaceStdin(input)
	}

	raw := &anypb.Any{}
	if err := proto.Unmarshal(input, raw); err != nil {
		return true, fmt.Errorf("cannot read the runtime options: %w", err)
	}
	options, err := runcOptions(raw)
	if err != nil {
		return true, err
	}
	if err := params.AddExtension(options); err != nil {
		return true, err
	}
	result, err := manager.Start(namespaces.WithNamespace(ctx, params.Namespace), params)
	if err != nil {
		return true, err
	}
	// The daemon finds the shim by this file after a restart.
	if err := os.WriteFile("address", []byte(result.Address), 0o644); err != nil {
		return true, err
	}
	_, err = fmt.Print(result.Address)
	return true, err
}

func replaceStdin(data []byte) error {
	fd, err := unix.MemfdCreate("input", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	os.Stdin = os.NewFile(uintptr(fd), "input")
	_, err = os.Stdin.Write(data)
	_, seekErr := os.Stdin.Seek(0, io.SeekStart)
	return errors.Join(err, seekErr)
}

// registerV2 serves the task API under the name that containerd 1.x calls. The messages are the same.
func registerV2(server *ttrpc.Server, s taskapi.TTRPCTaskService) {
	server.RegisterService("containerd.task.v2.Task", &ttrpc.ServiceDesc{Methods: map[string]ttrpc.Method{
		"Checkpoint": method(s.Checkpoint), "CloseIO": method(s.CloseIO), "Connect": method(s.Connect),
		"Create": method(s.Create), "Delete": method(s.Delete), "Exec": method(s.Exec),
		"Kill": method(s.Kill), "Pause": method(s.Pause), "Pids": method(s.Pids),
		"ResizePty": method(s.ResizePty), "Resume": method(s.Resume), "Shutdown": method(s.Shutdown),
		"Start": method(s.Start), "State": method(s.State), "Stats": method(s.Stats),
		"Update": method(s.Update), "Wait": method(s.Wait),
	}})
}

func method[Request, Response any](call func(context.Context, *Request) (*Response, error)) ttrpc.Method {
	return func(ctx context.Context, unmarshal func(any) error) (any, error) {
		request := new(Request)
		if err := unmarshal(request); err != nil {
			return nil, err
		}
		return call(ctx, request)
	}
}
