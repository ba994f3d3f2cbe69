package shim

import (
	"context"
	"fmt"
	"strings"
	"sync"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/prorata-gpu/prorata/internal/ocispec"
	"github.com/prorata-gpu/prorata/shim/internal/bundle"
)

// service is runc's task service with Create, Exec and Delete extended. It releases nothing when a container exits: the
// hypervisor watches the container itself, so killing the shim does not leak or end a grant.
type service struct {
	taskapi.TTRPCTaskService
	socket  string
	bundles sync.Map // the bundles that were rewritten, by id
}

func (s *service) RegisterTTRPC(server *ttrpc.Server) error {
	taskapi.RegisterTTRPCTaskService(server, s)
	registerV2(server, s)
	return nil
}

func (s *service) Create(ctx context.Context, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	if err := translateOptions(r); err != nil {
		return nil, fmt.Errorf("prorata: %w", err)
	}
	claim, err := bundle.Rewrite(ctx, s.socket, r.ID, r.Bundle)
	if err != nil {
		return nil, fmt.Errorf("prorata: %w", err)
	}
	response, err := s.TTRPCTaskService.Create(ctx, r)
	if claim != nil && err != nil {
		claim.Release(ctx)
	} else if err == nil && bundle.Changed(r.Bundle) {
		s.bundles.Store(r.ID, r.Bundle)
	}
	return response, err
}

// translateOptions leaves options that are already runc's as they are.
func translateOptions(r *taskapi.CreateTaskRequest) error {
	if r.Options.GetTypeUrl() != "" && !isGeneric(r.Options) {
		return nil
	}
	options, err := runcOptions(r.Options)
	if err != nil {
		return err
	}
	spec, err := ocispec.Load(r.Bundle)
	if err != nil {
		return err
	}
	// containerd 1.6 drops a runtime's options table, so infer SystemdCgroup from the path: only systemd's has the form
	// slice:prefix:name.
	if spec.Linux != nil {
		parts := strings.Split(spec.Linux.CgroupsPath, ":")
		if len(parts) == 3 && strings.HasSuffix(parts[0], ".slice") {
			options.SystemdCgroup = true
		}
	}
	r.Options, err = marshalOptions(options)
	return err
}

func (s *service) Exec(ctx context.Context, r *taskapi.ExecProcessRequest) (_ *emptypb.Empty, err error) {
	if dir, ok := s.bundles.Load(r.ID); ok && r.Spec != nil {
		r.Spec.Value, err = bundle.Process(dir.(string), r.Spec.Value)
		if err != nil {
			return nil, fmt.Errorf("prorata: %w", err)
		}
	}
	return s.TTRPCTaskService.Exec(ctx, r)
}

func (s *service) Delete(ctx context.Context, r *taskapi.DeleteRequest) (*taskapi.DeleteResponse, error) {
	response, err := s.TTRPCTaskService.Delete(ctx, r)
	if err == nil && r.ExecID == "" {
		s.bundles.Delete(r.ID)
	}
	return response, err
}
