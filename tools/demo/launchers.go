package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

type localLauncher struct {
	host    *testbed.Host
	tenants []*testbed.Daemon
}

func (l *localLauncher) start(j job, command []string) (func() (string, error), error) {
	vendor, _, _ := strings.Cut(j.resource, "/")
	args := []string{"run", "--vendor", vendor, "--shares", fmt.Sprint(j.shares), "--"}
	cmd := l.host.Prorata(append(args, command...)...)
	tenant, err := testbed.StartDaemon(cmd, filepath.Join(l.host.Dir, j.name+".log"))
	if err != nil {
		return nil, err
	}
	l.tenants = append(l.tenants, tenant)
	return func() (string, error) { return tenant.Log(), nil }, nil
}

func (l *localLauncher) stopAll() error {
	for _, tenant := range l.tenants {
		_ = tenant.Stop(syscall.SIGTERM) // the error only reports the signal
	}
	return nil
}

type nomadLauncher struct {
	agent  *testbed.Agent
	client *nomad.Client
}

func startNomad(ctx context.Context, agent *testbed.Agent, resource string) (launcher, error) {
	client, err := agent.API()
	if err != nil {
		return nil, err
	}
	if err := agent.Start(ctx); err != nil {
		return nil, err
	}
	l := &nomadLauncher{agent, client}
	err = testbed.Await(ctx, 40*time.Second, func() error {
		node, err := testbed.Node(client)
		if err == nil && len(node.NodeResources.Devices) == 0 {
			err = errors.New("the node has no devices")
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("wait for Nomad: %w\n%s", err, agent.Log()), l.stopAll())
	}
	fmt.Printf("A Nomad agent is up at %s. Each job asks for: device %q { count = N }\n", client.Address(), resource)
	return l, nil
}

func (l *nomadLauncher) start(j job, command []string) (func() (string, error), error) {
	block := &nomad.RequestedDevice{Name: j.resource, Count: new(uint64(j.shares))}
	_, _, err := l.client.Jobs().Register(testbed.Job(j.name, "raw_exec", command, block), nil)
	return func() (string, error) { return testbed.Output(l.client, j.name, "stdout") }, err
}

// stopAll relies on the agent: in development mode it ends its tasks as it stops.
func (l *nomadLauncher) stopAll() error {
	_ = l.agent.Stop(syscall.SIGINT) // it exits with 1 after a signal
	return nil
}
