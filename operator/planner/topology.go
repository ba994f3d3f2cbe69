package planner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

// MetaSlice is the node meta key for a node's position under its ToR.
const MetaSlice = "prorata_tor_slice"

// Network is the ToR topology, and the rules by which gangs are placed on it.
type Network struct {
	Handler    tor.Handler
	SharedToRs int
	// Info is the topology. If it is empty, nodes name their ToRs under the meta key MetaKey.
	Info    Info
	MetaKey string
}

// Info is Huawei's tor_info.
type Info struct {
	Version string
	// Width is tor_count, which despite its name is the number of servers under one ToR.
	Width int
	ToRs  []InfoToR
}

// InfoToR is a ToR of an [Info].
type InfoToR struct {
	IP       string       `yaml:"tor_ip"`
	Servers  []InfoServer `yaml:"server"`
	Position string       `file:"position"`

	_ struct{} `file:"ignore=tor_id,IsSharedTor,IsHealthy"`
}

// InfoServer is a server of an [Info].
type InfoServer struct {
	// IP is one of a node's addresses, or its name.
	IP       string `yaml:"server_ip"`
	Slice    int    `yaml:"slice_id"`
	Position string `file:"position"`

	_ struct{} `file:"ignore=npu_count"`
}

// Check validates a topology from a file, and returns the first error.
func (info Info) Check(path string) error {
	switch {
	case info.Version != "" && info.Version != "1.0" && info.Version != "1":
		return fmt.Errorf("%s: version is %.20q, but only \"1.0\" is supported; "+
			"this is the version of the file format, and does not select the placement algorithm", path, info.Version)
	case len(info.ToRs) == 0:
		return fmt.Errorf("%s: server_list has no ToR", path)
	case len(info.ToRs) > tor.MaxToRs:
		return fmt.Errorf("%s: there are %d ToRs, and the limit is %d", path, len(info.ToRs), tor.MaxToRs)
	case info.Width < 1 || info.Width > tor.MaxServersPerToR:
		return fmt.Errorf("%s: tor_count is %d; it is the number of servers under one ToR, from 1 to %d",
			path, info.Width, tor.MaxServersPerToR)
	}
	tors, servers := map[string]string{}, map[string]string{}
	once := func(seen map[string]string, key, value, position string) error {
		if value == "" {
			return fmt.Errorf("%s: %s is missing", position, key)
		}
		if first, repeated := seen[value]; repeated {
			return fmt.Errorf("%s: %s %.60q is also at %s", position, key, value, first)
		}
		seen[value] = position
		return nil
	}
	for _, t := range info.ToRs {
		if err := once(tors, "tor_ip", t.IP, t.Position); err != nil {
			return err
		}
		slices := map[string]string{}
		for _, server := range t.Servers {
			if server.Slice < 0 || server.Slice >= info.Width {
				return fmt.Errorf("%s: slice_id is %d; tor_count, the number of servers under one ToR, is %d, "+
					"so it must be from 0 to %d",
					server.Position, server.Slice, info.Width, info.Width-1)
			}
			addressErr := once(servers, "server_ip", server.IP, server.Position)
			sliceErr := once(slices, "slice_id", strconv.Itoa(server.Slice), server.Position)
			if err := errors.Join(addressErr, sliceErr); err != nil {
				return err
			}
		}
	}
	return nil
}

// layout is the topology, resolved against the cluster's nodes. Its servers are named by node ID, and none is marked
// free.
type layout struct {
	tor.Fabric
	// torOf maps a node's ID to the index of its ToR.
	torOf map[string]int
}

func (n Network) buildLayout(snapshot *cluster.Snapshot) layout {
	l := layout{tor.Fabric{Handler: n.Handler, SharedToRs: n.SharedToRs, ServersPerToR: n.Info.Width}, map[string]int{}}
	if len(n.Info.ToRs) > 0 {
		l.ToRs = n.Info.matchNodes(snapshot)
	} else {
		l.ToRs, l.ServersPerToR = fromMeta(snapshot, n.MetaKey)
	}
	for i, t := range l.ToRs {
		slices.SortFunc(t.Servers, func(a, b tor.Server) int { return cmp.Compare(a.Slice, b.Slice) })
		for _, server := range t.Servers {
			l.torOf[server.Name] = i
		}
	}
	return l
}

// Exists reports whether there is any topology.
func (n Network) Exists(snapshot *cluster.Snapshot) bool {
	return len(n.buildLayout(snapshot).ToRs) > 0
}

// matchNodes matches servers to nodes. Nomad still lists dead nodes, so a live node with the same address is preferred.
func (info Info) matchNodes(snapshot *cluster.Snapshot) (tors []tor.ToR) {
	nodes, taken := map[string]*cluster.Site{}, map[*cluster.Site]bool{}
	for _, site := range snapshot.Sites {
		for _, name := range append([]string{site.Name}, site.Addresses...) {
			if other := nodes[name]; other == nil || site.Up && !other.Up {
				nodes[name] = site
			}
		}
	}
	for _, t := range info.ToRs {
		next := tor.ToR{Name: t.IP}
		for _, server := range t.Servers {
			if site := nodes[server.IP]; site != nil && !taken[site] {
				next.Servers = append(next.Servers, tor.Server{Name: site.ID, Slice: server.Slice})
				taken[site] = true
			}
		}
		tors = append(tors, next)
	}
	return tors
}

// Unmatched returns the server_ip of each server that matches no node's address or name.
func (info Info) Unmatched(snapshot *cluster.Snapshot) (unmatched []string) {
	if len(info.ToRs) == 0 {
		return nil
	}
	known := map[string]bool{}
	for _, site := range snapshot.Sites {
		for _, name := range append([]string{site.Name}, site.Addresses...) {
			known[name] = true
		}
	}
	for _, t := range info.ToRs {
		for _, server := range t.Servers {
			if !known[server.IP] {
				unmatched = append(unmatched, server.IP)
			}
		}
	}
	return unmatched
}

// fromMeta groups nodes into ToRs by a meta key. Nodes that name no slice, or one that is taken, get the lowest free
// slices in name order. A dead node is skipped if a live one has its name.
func fromMeta(snapshot *cluster.Snapshot, key string) (tors []tor.ToR, width int) {
	racks, up := map[string][]*cluster.Site{}, map[string]bool{}
	for _, site := range snapshot.Sites {
		up[site.Name] = up[site.Name] || site.Up
	}
	for _, site := range snapshot.Sites {
		if name := site.Meta[key]; name != "" && (site.Up || !up[site.Name]) {
			racks[name] = append(racks[name], site)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(racks)) {
		next, taken := tor.ToR{Name: name}, map[int]bool{}
		add := func(site *cluster.Site, slice int) {
			next.Servers = append(next.Servers, tor.Server{Name: site.ID, Slice: slice})
			taken[slice] = true
			width = max(width, slice+1)
		}
		var rest []*cluster.Site
		for _, site := range racks[name] {
			slice, err := strconv.Atoi(site.Meta[MetaSlice])
			if err == nil && slice >= 0 && slice < tor.MaxServersPerToR && !taken[slice] {
				add(site, slice)
			} else {
				rest = append(rest, site)
			}
		}
		for slice := 0; len(rest) > 0; slice++ {
			if !taken[slice] {
				add(rest[0], slice)
				rest = rest[1:]
			}
		}
		tors = append(tors, next)
	}
	return tors, width
}
