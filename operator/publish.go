package operator

import (
	"context"
	"encoding/json"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

const (
	// StatesPath is the variable that has the ToRs' states.
	StatesPath = "prorata/tor-share"
	// StatesItem is its one item.
	StatesItem = "global-tor-info"

	// republishPeriod is how often the variable is rewritten, in case someone has changed or deleted it.
	republishPeriod = time.Minute

	publishWarning = "cannot publish the ToR states; " +
		"check that the ACL token has write access to the Nomad variable " + StatesPath
)

// ToRShare is one ToR in the published list, in the terms of Huawei's tor-share-cm. Idle ToRs are left out.
type ToRShare struct {
	ToR string `json:"tor"`
	// IsSharedTor is 1 for a shared ToR and 2 for an exclusive one. IsHealthy is 1 for an unhealthy one.
	IsSharedTor, IsHealthy int
	// Jobs counts the gangs that cross at it.
	Jobs int `json:"jobs"`
}

// publisher keeps the ToRs' states in a variable, for a network controller. Nothing reads them back.
type publisher struct {
	text    string
	due     time.Time
	failure condition.Condition
}

func (p *publisher) publish(ctx context.Context, o *Operator) {
	tors := o.Queue().ToRs
	if !o.Leading() || len(tors) == 0 && p.text == "" {
		*p = publisher{}
		o.warnings.set(StatesPath, "")
		return
	}
	text := encodeToRStates(tors)
	if (text == p.text || p.failure.Err() != nil) && time.Now().Before(p.due) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	variable := &nomad.Variable{Namespace: o.Namespace, Path: StatesPath, Items: nomad.VariableItems{StatesItem: text}}
	_, _, err := o.Nomad.Own.Variables().Update(variable,
		(&nomad.WriteOptions{Namespace: o.Namespace}).WithContext(ctx))
	p.failure.Report(err, o.Log.Warn, publishWarning, "namespace", o.Namespace)
	warning, delay := "", republishPeriod
	if err != nil {
		warning, delay = publishWarning, exclusionPeriod
	}
	o.warnings.set(StatesPath, warning)
	p.text, p.due = text, time.Now().Add(delay)
}

func encodeToRStates(tors []planner.ToRUse) string {
	list := []ToRShare{}
	for _, t := range tors {
		switch t.State {
		case tor.Exclusive:
			list = append(list, ToRShare{t.Name, 2, 0, t.Crossing})
		case tor.Shared:
			list = append(list, ToRShare{t.Name, 1, 0, t.Crossing})
		case tor.Unhealthy:
			list = append(list, ToRShare{t.Name, 1, 1, t.Crossing})
		}
	}
	text, _ := json.Marshal(list) // this type always marshals
	return string(text)
}
