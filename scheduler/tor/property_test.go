package tor

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// world runs jobs on a fabric, and judges each plan by the rules alone.
type world struct {
	handler              Handler
	tors, width, sharing int
	broken               map[string]bool
	jobs                 []*running
}

type running struct {
	affinity Affinity
	plan     Plan
	fellBack bool
}

func torOf(server string) string { return server[:1] }
func sliceOf(server string) int  { return int(server[1] - '0') }

func torsOf(servers []string) (tors []string) {
	for _, server := range servers {
		if server != "" && !slices.Contains(tors, torOf(server)) {
			tors = append(tors, torOf(server))
		}
	}
	return tors
}

// fabric is the world as one job sees it, which is nil for a new one.
func (w *world) fabric(self *running) Fabric {
	f := Fabric{Handler: w.handler, ServersPerToR: w.width, SharedToRs: w.sharing}
	for i := range w.tors {
		tor := ToR{Name: string(rune('A' + i))}
		taken := map[string]bool{}
		for _, job := range w.jobs {
			tors := torsOf(job.plan.Servers)
			if !slices.Contains(tors, tor.Name) {
				continue
			}
			if state := job.plan.States[tor.Name]; tor.State == Idle || state == Unhealthy {
				tor.State = state
			}
			if job != self && len(tors) > 1 {
				tor.Crossing = true
				tor.CrossingLarge = tor.CrossingLarge || job.affinity == LargeModel
			}
			for _, server := range job.plan.Servers {
				taken[server] = true
			}
		}
		for slice := range w.width {
			name := fmt.Sprint(tor.Name, slice)
			tor.Servers = append(tor.Servers, Server{name, slice, !taken[name] && !w.broken[name]})
		}
		f.ToRs = append(f.ToRs, tor)
	}
	return f
}

// place asks for a plan, and checks what holds for all of them.
func (w *world) place(t *rapid.T, self *running, job Job) (Fabric, Plan) {
	fabric := w.fabric(self)
	plan := fabric.Place(job)
	if !reflect.DeepEqual(fabric, w.fabric(self)) || !reflect.DeepEqual(plan, fabric.Place(job)) {
		t.Fatal("placing changed the fabric, or gave two answers")
	}
	if plan.Outcome != Placed {
		if plan.Outcome != Waits || len(plan.Servers)+len(plan.States) > 0 {
			t.Fatalf("a job that is not placed got %+v", plan)
		}
		return fabric, plan
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(plan.Servers)))
	if len(distinct) != job.Members || len(plan.Servers) != job.Members {
		t.Fatalf("%d members got %v", job.Members, plan.Servers)
	}
	for rank, server := range plan.Servers {
		if survivor, ok := job.Running[rank]; ok && survivor != server {
			t.Fatalf("rank %d moved from %s to %s", rank, survivor, server)
		} else if !ok && !fabric.ToRs[server[0]-'A'].Servers[sliceOf(server)].Free {
			t.Fatalf("%s is not free", server)
		}
	}
	isFill := job.Affinity == string(LargeModel) && job.Members < 4
	if (w.handler == Single || isFill) && len(torsOf(plan.Servers)) > 1 {
		t.Fatalf("%v is not under one ToR", plan.Servers)
	}
	return fabric, plan
}

func (w *world) start(t *rapid.T) {
	affinity := rapid.SampledFrom([]Affinity{LargeModel, Normal}).Draw(t, "affinity")
	members := rapid.IntRange(1, 2*w.width+2).Draw(t, "members")
	fabric, plan := w.place(t, nil, Job{Affinity: string(affinity), Members: members})
	job := &running{affinity: affinity, plan: plan}
	for _, tor := range fabric.ToRs {
		free := len(slices.DeleteFunc(slices.Clone(tor.Servers), func(s Server) bool { return !s.Free }))
		if plan.Outcome == Waits && free >= members && (tor.State == Idle || members < w.width) {
			t.Fatalf("%d members wait, though %s has room", members, tor.Name)
		}
		if plan.States[tor.Name] == Unhealthy {
			job.fellBack = true
			if affinity != Normal || tor.State == Shared && tor.CrossingLarge {
				t.Fatalf("a %s job made %+v unhealthy", affinity, tor)
			}
		} else if tor.State == Unhealthy && plan.States[tor.Name] != Idle {
			t.Fatalf("the strict rule used the unhealthy %s", tor.Name)
		}
	}
	if plan.Outcome == Placed {
		w.jobs = append(w.jobs, job)
	}
}

func (w *world) pick(t *rapid.T) int {
	if len(w.jobs) == 0 {
		t.Skip("no job runs")
	}
	return rapid.IntRange(0, len(w.jobs)-1).Draw(t, "job")
}

func (w *world) stop(t *rapid.T) {
	at := w.pick(t)
	w.jobs = slices.Delete(w.jobs, at, at+1)
}

// lose fails some of a job's servers. A job whose members cannot be replaced ends.
func (w *world) lose(t *rapid.T) {
	at := w.pick(t)
	self := w.jobs[at]
	job := Job{
		Affinity: string(self.affinity),
		Members:  len(self.plan.Servers),
		Running:  map[int]string{},
		Confined: self.plan.States == nil,
	}
	for rank, server := range self.plan.Servers {
		if rank > 0 && rapid.IntRange(0, 3).Draw(t, "lost") == 0 {
			w.broken[server], self.plan.Servers[rank] = true, ""
		} else {
			job.Running[rank] = server
		}
	}
	_, self.plan = w.place(t, self, job)
	if self.plan.Outcome != Placed {
		w.jobs = slices.Delete(w.jobs, at, at+1)
	}
}

func (w *world) check(t *rapid.T) {
	crossing := map[string][]*running{}
	for _, job := range w.jobs {
		tors := torsOf(job.plan.Servers)
		if len(tors) == 1 {
			continue
		}
		shared, used := 0, make([]int, w.width)
		for _, tor := range tors {
			crossing[tor] = append(crossing[tor], job)
			if state := job.plan.States[tor]; w.handler == V2 && state == Idle {
				t.Fatalf("%+v crosses at %s and leaves it idle", job.plan, tor)
			} else if state != Exclusive {
				shared++
			}
		}
		for _, server := range job.plan.Servers {
			used[sliceOf(server)]++
		}
		if w.handler == V2 && !job.fellBack && shared > w.sharing {
			t.Fatalf("%+v uses more than %d shared ToRs", job.plan, w.sharing)
		}
		if w.handler == V1 && job.affinity == LargeModel && slices.Max(used)-slices.Min(used) > 1 {
			t.Fatalf("%v is not even over the slices", job.plan.Servers)
		}
	}
	for tor, jobs := range crossing {
		exclusive := slices.ContainsFunc(jobs, func(job *running) bool {
			return job.plan.States[tor] == Exclusive
		})
		if len(jobs) > 1 && (w.handler == V1 || exclusive) {
			t.Fatalf("%d jobs cross at %s, which is for one", len(jobs), tor)
		}
	}
}

func TestNoPlanBreaksARule(t *testing.T) {
	for _, handler := range []Handler{Single, V1, V2} {
		t.Run(string(handler), rapid.MakeCheck(func(t *rapid.T) {
			w := &world{
				handler: handler, broken: map[string]bool{},
				tors:    rapid.IntRange(1, 9).Draw(t, "tors"),
				width:   rapid.IntRange(1, 6).Draw(t, "width"),
				sharing: rapid.IntRange(1, 2).Draw(t, "sharing"),
			}
			t.Repeat(map[string]func(*rapid.T){
				"start": w.start, "start another": w.start, "stop": w.stop, "lose": w.lose, "": w.check,
				"repair": func(*rapid.T) { clear(w.broken) },
			})
		}))
	}
}
