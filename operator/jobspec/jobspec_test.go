package jobspec

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

const sample = `{"ID": "train", "Type": "batch", "Future": {"big": 12345678901234567890},
	"taskgroups": [{"Name": "g", "Count": 2, "FutureInGroup": 1, "Meta": {"prorata_gang": "true"},
		"Constraints": [{"LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "linux",
			"FutureInConstraint": 1}],
		"Tasks": [{"Name": "t", "Env": {"RANK": "mine"}, "Config": {"id": 9007199254740993},
			"Resources": {"Devices": [{"Name": "nvidia/share", "FutureInDevice": 1}]}}]}]}`

func parse(t *testing.T, text string) *Job {
	t.Helper()
	job, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func encode(t *testing.T, job *Job) string {
	t.Helper()
	text, err := json.Marshal(job)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// decided returns the sample with every kind of mark.
func decided(t *testing.T) (*Job, Gang) {
	job := parse(t, sample).Copy()
	group := job.TaskGroups[0]
	Resize(Devices(group.Tasks[0])[0], Size{MemoryBytes: 1 << 30}, 2, []*nomad.Constraint{
		nomad.NewConstraint("${device.attr.shares}", "<=", "100"),
	})
	gangs, err := job.WantedGangs(time.Unix(1e9, 0))
	if err != nil {
		t.Fatal(err)
	}
	job.Hold(gangs)
	gang := gangs[0]
	gang.Nodes = []string{"n1", "n0"}
	job.Pin(gang)
	job.Teach("g", job.Ranks(gang, "192.0.2.1"))
	HintNodes(group, []string{"n1"}, []string{"n2"})
	HintCards(group.Tasks[0], []string{"card"})
	return job, gang
}

func TestEditsLoseNothingThatNomadAPILacks(t *testing.T) {
	job, want := decided(t)
	text := encode(t, job)
	for _, kept := range []string{
		"12345678901234567890", "9007199254740993", "FutureInGroup", "FutureInConstraint", "FutureInDevice",
		"PRORATA_RANK=", `\nWORLD_SIZE=`,
	} {
		if !strings.Contains(text, kept) {
			t.Errorf("%s is not in %s", kept, text)
		}
	}
	if strings.Contains(text, `\nRANK=`) || strings.Contains(text, "TaskGroups") {
		t.Errorf("the user's RANK is overridden, or a field is there twice: %s", text)
	}
	again := parse(t, text)
	got := again.Gangs()
	if len(got) != 1 || !reflect.DeepEqual(got[0].Record, want.Record) ||
		!reflect.DeepEqual(got[0].Nodes, want.Nodes) || again.Held() {
		t.Errorf("the job has %+v, want %+v", got, want)
	}
}

func TestStripLeavesWhatTheUserWrote(t *testing.T) {
	job, _ := decided(t)
	job = parse(t, encode(t, job))
	job.Strip()
	want := parse(t, sample)
	if strings.Contains(encode(t, job), "prorata,") || !reflect.DeepEqual(job.Ask(job.TaskGroups[0]),
		want.Ask(want.TaskGroups[0])) || len(job.Task("g", "t").Templates) > 0 {
		t.Errorf("stripped, the job is %s", encode(t, job))
	}
}

func TestDevicesAreKeptOnlyForTheSameAsk(t *testing.T) {
	old, _ := decided(t)
	for bytes, want := range map[uint64]bool{1 << 30: true, 2 << 30: false, 0: false} {
		job := parse(t, sample)
		group, task := job.TaskGroups[0], job.Task("g", "t")
		if bytes > 0 {
			Resize(Devices(task)[0], Size{MemoryBytes: bytes}, 7, nil) // the cluster has other GPUs by now
		}
		kept := job.KeepDevices(group, task, old)
		if kept != want || kept != reflect.DeepEqual(Devices(task), Devices(old.Task("g", "t"))) {
			t.Errorf("for %d bytes, kept is %v", bytes, kept)
		}
	}
}

func TestRanksNeedNoVariableWhoseNameNomadRefuses(t *testing.T) {
	job := parse(t, strings.Replace(sample, `"train"`, `"llama-3.1 \"}}"`, 1))
	ranks := job.Ranks(Gang{Ask: Ask{Group: "g"}, Nodes: []string{"n0"}}, "host")
	job.Teach("g", ranks)
	text := *job.Task("g", "t").Templates[0].EmbeddedTmpl
	if ranks.Path != "" || strings.Contains(text, "llama") || !strings.Contains(text, `"host n0"`) {
		t.Errorf("the path is %q, and the template %s", ranks.Path, text)
	}
}

func TestWhatCannotBeAGangIsNamed(t *testing.T) {
	for want, edit := range map[string][2]string{
		"not a system job":     {`"batch"`, `"system"`},
		"cannot have canaries": {`"Type": "batch"`, `"Update": {"Canary": 1}`},
		"at most 1024 members": {`"Count": 2`, `"Count": 1025`},
		"use true or false":    {`"true"`, `"yes please"`},
		"is always a gang":     {`"true"`, `"false", "prorata_tor_affinity": "normal-schema"`},
		"move it to the group": {`"Env"`, `"Meta": {"prorata_tor_affinity": "normal-schema"}, "Env"`},
		"blocks identical":     {`"FutureInDevice": 1}`, `"Count": 10}, {"Name": "nvidia/share", "Count": 20}`},
	} {
		_, err := parse(t, strings.Replace(sample, edit[0], edit[1], 1)).WantedGangs(time.Time{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzAnyJobThatParsesCanBeEdited(f *testing.F) {
	f.Add(sample)
	f.Add(`{"ID": "a", "TaskGroups": [null]}`)
	f.Add(`{"ID": "a", "TaskGroups": [{"Volumes": {"v": null}, "Tasks": [{"Affinities": [null], "Resources": ` +
		`{"Devices": [{}]}}]}]}`)
	f.Add(`{"ID": "a", "Meta": {"prorata_gang": "1"}, "TaskGroups": [{"Count": -1, "Scaling": {}}, {}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		job, err := Parse([]byte(text))
		if err != nil {
			return
		}
		job.Strip()
		for _, group := range job.TaskGroups {
			job.Opinionated(group)
			job.Ask(group)
		}
		if gangs, err := job.WantedGangs(time.Time{}); err == nil {
			job.Hold(gangs)
			if !parse(t, encode(t, job)).Held() {
				t.Errorf("the hold is lost from %s", encode(t, job))
			}
		}
	})
}
