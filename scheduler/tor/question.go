package tor

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// The limits of a fabric that comes from a file.
const (
	MaxServersPerToR = 128
	MaxToRs          = 4096
)

// Question is a compact description of a fabric and a job, for what-if queries. A server is named by its ToR and its
// slice, as in "B3".
type Question struct {
	Handler Handler `json:"handler"`
	// SharedToRs is 2 unless given.
	SharedToRs    int           `json:"shared_tor_num"`
	ServersPerToR int           `json:"servers_per_tor"`
	ToRs          []QuestionToR `json:"tors"`
	Job           QuestionJob   `json:"job"`
}

// QuestionToR is a ToR of a [Question].
type QuestionToR struct {
	Name string `json:"name"`
	// Free lists the slices whose servers are free.
	Free []int `json:"free"`
	// State is a [State], or "crossing". Under [V2] that is a shared ToR at which a large-model job crosses.
	State string `json:"state"`
}

// QuestionJob is the job of a [Question].
type QuestionJob struct {
	Affinity string         `json:"affinity"`
	Members  int            `json:"members"`
	Running  map[int]string `json:"running"`
}

// Answer places the question's job. An error means that the question is invalid.
func (q Question) Answer() (Plan, error) {
	fabric := Fabric{Handler: q.Handler, ServersPerToR: q.ServersPerToR, SharedToRs: q.SharedToRs}
	if q.SharedToRs == 0 {
		fabric.SharedToRs = 2
	}
	switch {
	case !slices.Contains([]Handler{Single, V1, V2}, q.Handler):
		return Plan{}, fmt.Errorf("handler is %.40q; use single, v1 or v2", q.Handler)
	case fabric.SharedToRs != 1 && fabric.SharedToRs != 2:
		return Plan{}, fmt.Errorf("shared_tor_num is %d; use 1 or 2", q.SharedToRs)
	case len(q.ToRs) > 0 && (q.ServersPerToR < 1 || q.ServersPerToR > MaxServersPerToR):
		return Plan{}, fmt.Errorf("servers_per_tor is %d; it must be from 1 to %d", q.ServersPerToR, MaxServersPerToR)
	case len(q.ToRs) > MaxToRs:
		return Plan{}, fmt.Errorf("there are %d ToRs, and the limit is %d", len(q.ToRs), MaxToRs)
	case q.Job.Members < 1:
		return Plan{}, fmt.Errorf("job.members is %d; it must be at least 1", q.Job.Members)
	}

	running := map[string]bool{}
	for _, name := range q.Job.Running {
		running[name] = true
	}
	job := Job{Affinity: q.Job.Affinity, Members: q.Job.Members, Running: q.Job.Running}
	owners := map[string]string{}
	for _, asked := range q.ToRs {
		tor, err := asked.expand(q.ServersPerToR)
		if err != nil {
			return Plan{}, err
		}
		for _, server := range tor.Servers {
			if owner, taken := owners[server.Name]; taken {
				return Plan{}, fmt.Errorf("ToRs %.40q and %.40q would both have a server %.40q; rename one",
					owner, tor.Name, server.Name)
			}
			owners[server.Name] = tor.Name
			if running[server.Name] {
				// A crossing job sets the state of every ToR that it is under, so this ToR's state comes from the job
				// itself.
				job.Confined = job.Confined || tor.State == Idle
				tor.Crossing = tor.CrossingLarge
			}
		}
		fabric.ToRs = append(fabric.ToRs, tor)
	}
	return fabric.Place(job), nil
}

func (q QuestionToR) expand(width int) (ToR, error) {
	tor := ToR{Name: q.Name, State: State(q.State), Crossing: q.State != ""}
	switch tor.State {
	case Idle, Exclusive, Shared, Unhealthy:
	case "crossing":
		tor.State, tor.CrossingLarge = Shared, true
	default:
		return tor, fmt.Errorf("ToR %.40q has the state %.40q; "+
			"use crossing, exclusive, shared or unhealthy, or leave it out", q.Name, q.State)
	}
	if q.Name == "" {
		return tor, errors.New("a ToR has no name")
	}
	for slice := range width {
		tor.Servers = append(tor.Servers, Server{Name: q.Name + strconv.Itoa(slice), Slice: slice})
	}
	for _, slice := range q.Free {
		if slice < 0 || slice >= width {
			return tor, fmt.Errorf("ToR %.40q lists server %d as free, but its servers are 0 to %d",
				q.Name, slice, width-1)
		}
		tor.Servers[slice].Free = true
	}
	return tor, nil
}
