package fakenomad

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// The routes that tests count or make fail.
const (
	ListNodes      = "GET /v1/nodes"
	ReadNode       = "GET /v1/node/{id}"
	NodeStats      = "GET /v1/client/stats"
	ListNamespaces = "GET /v1/namespaces"
	ListJobs       = "GET /v1/jobs"
	ReadJob        = "GET /v1/job/{id}"
	RegisterJob    = "PUT /v1/jobs"
	PlanJob        = "PUT /v1/job/{id}/plan"
	RevertJob      = "PUT /v1/job/{id}/revert"
	ScaleJob       = "PUT /v1/job/{id}/scale"
	DeregisterJob  = "DELETE /v1/job/{id}"
	WriteVariable  = "PUT /v1/var/{path...}"
	EventStream    = "GET /v1/event/stream"
	ReadOwnToken   = "GET /v1/acl/token/self"
)

// Region is the name of the server's region.
const Region = "west"

// status is a handler's result when it fails.
type status int

// handle adds a route whose handler runs under the lock, and returns a status or a value to encode.
func (s *Server) handle(route string, handler func(*http.Request) any) {
	s.mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
		// Reading a pipe blocks, so it must not happen under the lock.
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))

		s.mu.Lock()
		result := handler(r)
		body, _ = json.Marshal(result)
		index := s.index
		if route == ListNamespaces {
			index = s.namespacesIndex
		}
		s.mu.Unlock()

		if code, failed := result.(status); failed {
			http.Error(w, http.StatusText(int(code)), int(code))
			return
		}
		w.Header().Set("X-Nomad-Index", fmt.Sprint(index))
		w.Header().Set("X-Nomad-LastContact", "0")
		_, _ = w.Write(body)
	})
}

// handleJob adds a route about the job that its path names.
func (s *Server) handleJob(route string, handler func(versions []*nomad.Job) any) {
	s.handle(route, func(r *http.Request) any {
		if versions := s.jobs[r.PathValue("id")]; len(versions) > 0 {
			return handler(versions)
		}
		return status(http.StatusNotFound)
	})
}

func (s *Server) addRoutes() {
	for route, value := range map[string]any{
		ListNamespaces:        []nomad.Namespace{{Name: nomad.DefaultNamespace}},
		ReadOwnToken:          nomad.ACLToken{AccessorID: "accessor"},
		RevertJob:             nomad.JobRegisterResponse{},
		ScaleJob:              nomad.JobRegisterResponse{},
		DeregisterJob:         nomad.JobDeregisterResponse{},
		"GET /v1/evaluations": []nomad.Evaluation{},
		"GET /v1/operator/scheduler/configuration": nomad.SchedulerConfigurationResponse{},
		"GET /v1/agent/members":                    nomad.ServerMembers{ServerRegion: Region},
	} {
		s.handle(route, func(*http.Request) any { return value })
	}
	s.handle(ListNodes, func(*http.Request) any {
		var stubs []nomad.NodeListStub
		for _, node := range s.nodes {
			stubs = append(stubs, nomad.NodeListStub{ID: node.ID, ModifyIndex: node.ModifyIndex})
		}
		return stubs
	})
	s.handle(ReadNode, func(r *http.Request) any { return s.nodes[r.PathValue("id")] })
	s.handle(NodeStats, nodeStats)
	s.handle("GET /v1/allocations", func(*http.Request) any { return s.allocations })
	s.handle("PUT /v1/allocation/{id}/stop", s.stopAllocation)

	s.handle(ListJobs, func(*http.Request) any {
		var stubs []nomad.JobListStub
		for id, versions := range s.jobs {
			job := versions[0]
			stubs = append(stubs, nomad.JobListStub{ID: id, Namespace: *job.Namespace, ModifyIndex: *job.ModifyIndex})
		}
		return stubs
	})
	s.handle(RegisterJob, s.registerJob)
	s.handle(PlanJob, s.planJob)
	s.handleJob(ReadJob, func(versions []*nomad.Job) any { return versions[0] })
	s.handleJob("GET /v1/job/{id}/versions", func(versions []*nomad.Job) any {
		return nomad.JobVersionsResponse{Versions: versions}
	})
	s.handleJob("GET /v1/job/{id}/allocations", func(versions []*nomad.Job) any {
		return slices.DeleteFunc(slices.Clone(s.allocations), func(a *nomad.AllocationListStub) bool {
			return a.JobID != *versions[0].ID
		})
	})
	s.handleJob("GET /v1/job/{id}/evaluations", func(versions []*nomad.Job) any {
		return []nomad.Evaluation{s.evaluation(versions[0])}
	})
	// An evaluation has the ID of its job.
	s.handleJob("GET /v1/evaluation/{id}", func(versions []*nomad.Job) any { return s.evaluation(versions[0]) })

	s.handle("GET /v1/var/{path...}", func(r *http.Request) any {
		if variable := s.variables[r.PathValue("path")]; variable != nil {
			return variable
		}
		return status(http.StatusNotFound)
	})
	s.handle(WriteVariable, s.writeVariable)
	s.mux.HandleFunc(EventStream, s.stream)
}

func (s *Server) evaluation(job *nomad.Job) nomad.Evaluation {
	return nomad.Evaluation{Status: nomad.EvalStatusComplete, FailedTGAllocs: s.unplaced(job)}
}

func (s *Server) registerJob(r *http.Request) any {
	var request nomad.JobRegisterRequest
	if json.NewDecoder(r.Body).Decode(&request) != nil {
		return status(http.StatusBadRequest)
	}
	if request.EnforceIndex && *s.jobs[*request.Job.ID][0].JobModifyIndex != request.JobModifyIndex {
		return status(http.StatusInternalServerError)
	}
	s.register(request.Job)
	return nomad.JobRegisterResponse{EvalID: *request.Job.ID}
}

func (s *Server) planJob(r *http.Request) any {
	var request nomad.JobPlanRequest
	if json.NewDecoder(r.Body).Decode(&request) != nil {
		return status(http.StatusBadRequest)
	}
	job := request.Job
	response := nomad.JobPlanResponse{
		FailedTGAllocs: s.unplaced(job),
		Diff:           &nomad.JobDiff{Type: "Edited"},
		Annotations:    &nomad.PlanAnnotations{DesiredTGUpdates: map[string]*nomad.DesiredUpdates{}},
	}
	for _, group := range job.TaskGroups {
		missing := max(jobspec.Count(group)-len(s.running(*job.ID)), 0)
		response.Annotations.DesiredTGUpdates[*group.Name] = &nomad.DesiredUpdates{Place: uint64(missing)}
	}
	if versions := s.jobs[*job.ID]; len(versions) > 0 && reflect.DeepEqual(versions[0].TaskGroups, job.TaskGroups) {
		response.Diff.Type = "None"
	}
	return response
}

func (s *Server) stopAllocation(r *http.Request) any {
	for _, allocation := range s.allocations {
		if allocation.ID == r.PathValue("id") {
			s.endAllocation(allocation, nomad.AllocClientStatusComplete)
		}
	}
	return nomad.AllocStopResponse{}
}

// writeVariable also implements locks. A lease never expires.
func (s *Server) writeVariable(r *http.Request) any {
	var variable nomad.Variable
	if json.NewDecoder(r.Body).Decode(&variable) != nil {
		return status(http.StatusBadRequest)
	}
	held := cmp.Or(s.variables[variable.Path], &nomad.Variable{}).LockID()
	if held != variable.LockID() {
		return status(http.StatusConflict)
	}
	s.index++
	switch query := r.URL.Query(); {
	case query.Has("lock-acquire"):
		variable.Lock.ID = fmt.Sprint("lock-", s.index)
	case query.Has("lock-release"):
		variable.Lock = nil
	}
	s.variables[variable.Path] = &variable
	return variable
}

// nodeStats reports a GPU that is 60% busy, and a grant on share "0" that uses 512 MiB and 30% of the compute.
func nodeStats(r *http.Request) any {
	entry := func(values map[string]*nomad.StatValue) *nomad.DeviceStats {
		return &nomad.DeviceStats{Timestamp: time.Now(), Stats: &nomad.StatObject{Attributes: values}}
	}
	return nomad.HostStats{DeviceStats: []*nomad.DeviceGroupStats{{
		Vendor: "nvidia", Type: "share", Name: "GPU-" + r.URL.Query().Get("node_id"),
		InstanceStats: map[string]*nomad.DeviceStats{
			"device": entry(map[string]*nomad.StatValue{nomadkeys.StatUtilization: {IntNumeratorVal: new(int64(60))}}),
			"0": entry(map[string]*nomad.StatValue{
				nomadkeys.StatMemoryUsed:  {IntNumeratorVal: new(int64(512))},
				nomadkeys.StatComputeUsed: {FloatNumeratorVal: new(30.0)},
				nomadkeys.StatDevices:     {StringVal: new("GPU")},
			}),
		},
	}}}
}

// stream sends events, and a heartbeat at the start and after 30 quiet seconds.
func (s *Server) stream(w http.ResponseWriter, r *http.Request) {
	batches := make(chan any, 1024)
	s.mu.Lock()
	s.streams[batches] = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.streams, batches)
	}()
	var next any = struct{}{}
	for json.NewEncoder(w).Encode(next) == nil && http.NewResponseController(w).Flush() == nil {
		select {
		case next = <-batches:
		case <-time.After(30 * time.Second):
			next = struct{}{}
		case <-r.Context().Done():
			return
		}
	}
}
