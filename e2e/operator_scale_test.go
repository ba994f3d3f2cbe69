package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/vmihailenco/msgpack/v5"
)

type fields = map[string]any

// phantoms are nodes that a real server knows and schedules on, with no client behind them. The test
// speaks for them as a client would, so their allocations stay pending and hold their resources.
type phantoms struct {
	*fleet
	rpc   string
	cards int
}

func startPhantoms(t testing.TB, nodes, cards int) phantoms {
	f := startServer(t, time.Hour)
	rpc, err := f.admin.Status().Leader()
	check(t, err)
	p := phantoms{f, rpc, cards}
	check(t, p.each(nodes, func(n int, call rpcCall) error {
		return call("Node.Register", fields{"Node": p.describe(n), "AuthToken": ""}) // a new client has none yet
	}))
	return p
}

func phantomID(n int) string     { return fmt.Sprintf("%08x-0000-4000-8000-000000000000", n) }
func phantomSecret(n int) string { return fmt.Sprintf("%08x-1111-4000-8000-000000000000", n) }

func (p phantoms) describe(n int) fields {
	var groups, cores []any
	for card := range p.cards {
		var instances []fields
		for share := range 100 {
			instances = append(instances, fields{"ID": fmt.Sprintf("%08x%02x-%04d", n, card, share), "Healthy": true})
		}
		groups = append(groups, fields{
			"Vendor": "nvidia", "Type": "share", "Name": fmt.Sprintf("GPU-%08x-0000-4000-8000-%012x", n, card), "Instances": instances,
			"Attributes": fields{
				"index": fields{"Int": card}, "shares": fields{"Int": 100}, "share_memory": fields{"Int": 810, "Unit": "MiB"},
				"model": fields{"String": "NVIDIA H100 80GB HBM3"}, "tflops": fields{"Float": 989.0},
			},
		})
	}
	for core := range 8 {
		cores = append(cores, core)
	}
	return fields{
		"ID": phantomID(n), "SecretID": phantomSecret(n), "Name": fmt.Sprintf("n%04d", n), "Datacenter": "dc1", "Status": nomad.NodeStatusReady,
		"Attributes": fields{"kernel.name": "linux", "nomad.version": "1.11.3"}, "Meta": fields{"prorata_tor": fmt.Sprintf("r%03d", n/16)},
		"Drivers": fields{"raw_exec": fields{"Detected": true, "Healthy": true}}, "ReservedResources": fields{},
		"NodeResources": fields{
			"Cpu":    fields{"CpuShares": 100000, "TotalCpuCores": len(cores), "ReservableCpuCores": cores},
			"Memory": fields{"MemoryMB": 1 << 20}, "Disk": fields{"DiskMB": 1 << 20}, "Devices": groups,
			"Networks": []fields{{"Mode": "host"}},
		},
	}
}

type rpcCall func(method string, arguments fields) error

// each does something for the first so many nodes, over several connections at once.
func (p phantoms) each(nodes int, do func(n int, call rpcCall) error) error {
	problems := make([]error, 32)
	var workers sync.WaitGroup
	for worker := range problems {
		workers.Go(func() {
			conn, err := net.Dial("tcp", p.rpc)
			if problems[worker] = err; err != nil {
				return
			}
			_, err = conn.Write([]byte{1}) // plain RPC follows
			decoder := msgpack.NewDecoder(conn)
			for n := worker; n < nodes && err == nil; n += len(problems) {
				err = do(n, func(method string, arguments fields) error {
					if arguments["Region"] = "global"; arguments["AuthToken"] == nil {
						arguments["AuthToken"] = phantomSecret(n)
					}
					header, _ := msgpack.Marshal(fields{"ServiceMethod": method})
					body, err := msgpack.Marshal(arguments)
					_, writeErr := conn.Write(append(header, body...))
					var answer struct{ Error string }
					if err = errors.Join(err, writeErr, decoder.Decode(&answer), decoder.Skip()); err == nil && answer.Error != "" {
						err = fmt.Errorf("%s: %s", method, answer.Error)
					}
					return err
				})
			}
			problems[worker] = errors.Join(err, conn.Close())
		})
	}
	workers.Wait()
	return errors.Join(problems...)
}

func (p phantoms) setStatus(nodes int, status string) error {
	return p.each(nodes, func(n int, call rpcCall) error {
		return call("Node.UpdateStatus", fields{"NodeID": phantomID(n), "Status": status})
	})
}

// reconnect has nodes that were down register again, as their clients would.
func (p phantoms) reconnect(nodes int) error {
	return p.each(nodes, func(n int, call rpcCall) error {
		return errors.Join(call("Node.Register", fields{"Node": p.describe(n)}),
			call("Node.UpdateStatus", fields{"NodeID": phantomID(n), "Status": nomad.NodeStatusReady}))
	})
}

// awaitFree waits until the operator finds just so many nodes for a gang that needs more.
func (o *operatorProcess) awaitFree(nodes int) {
	o.t.Helper()
	eventually(o.t, func() error {
		probe := gangOf("probe", 1024, "")
		taskOf(probe).Resources.Devices = nil
		plan, _, err := o.api.Jobs().Plan(probe, false, nil)
		if err == nil && !strings.Contains(plan.Warnings, fmt.Sprintf("and finds %d.", nodes)) {
			err = errors.New(plan.Warnings)
		}
		return err
	})
}

func TestTheOperatorOnALargeCluster(t *testing.T) {
	t.Parallel()
	const nodes = 600
	p := startPhantoms(t, nodes, 1)
	o := p.startOperator()
	check(t, p.setStatus(500, nomad.NodeStatusDown))
	o.awaitFree(nodes - 500)
	wide := sleeper("wide", 128, 100)
	wide.TaskGroups[0].Meta = map[string]string{"prorata_tor_affinity": "large-model-schema"}
	contains(t, o.submit(wide), "the job is held")

	check(t, p.reconnect(500))
	o.awaitFree(nodes)
	eventually(t, func() error { return map[bool]error{false: errors.New("the gang waits")}[p.everPlaced("wide") > 0] })
	used := map[string]bool{}
	for _, a := range p.live("wide") {
		used[a.NodeName] = true
	}
	equal(t, "the nodes of the gang", len(used), 128)

	// Nomad scores only 100 of the nodes that have room, so it would see a lone hint one time in five.
	hinted := 0
	for i := range 20 {
		name := fmt.Sprint("half", i)
		o.submit(sleeper(name, 1, 50))
		p.settle()
		job, _, err := p.admin.Jobs().Info(name, nil)
		check(t, err)
		if strings.Contains(joined(job.TaskGroups[0].Affinities, func(a *nomad.Affinity) string { return a.RTarget }), p.live(name)[0].NodeID) {
			hinted++
		}
	}
	if hinted < 16 {
		t.Errorf("only %d jobs of 20 are on a node that the scorer named", hinted)
	}
	_, err := get(http.DefaultClient, o.urls["probes"]+"/readyz")
	check(t, err)
}
