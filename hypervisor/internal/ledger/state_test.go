package ledger_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// fill gives every string within a value some text, in place, and allocates what is nil on the way.
func fill(v reflect.Value, text string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(text)
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		fill(v.Elem(), text)
	case reflect.Slice:
		if v.IsNil() {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		fill(v.Index(0), text)
	case reflect.Map:
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		v.SetMapIndex(reflect.ValueOf("key"), reflect.ValueOf(text))
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value, text)
			}
		}
	}
}

// This goes by reflection, so that it covers a field that is added later.
func TestACloneSharesNothingWithItsGrant(t *testing.T) {
	var grant ledger.Grant
	fill(reflect.ValueOf(&grant), "published")
	before, clone := string(ht.Must(json.Marshal(grant))), grant.Clone()
	fill(reflect.ValueOf(&clone), "edited")
	ht.Equal(t, "the grant", string(ht.Must(json.Marshal(grant))), before)
}

func TestEndedGrantsAreRememberedWithinBounds(t *testing.T) {
	now := time.Unix(0, 0)
	state := new(ledger.State).Next(now, []ledger.Grant{{ID: "live"}}, nil)
	for i := range 300 {
		grants := []ledger.Grant{{ID: fmt.Sprint(i)}}
		state = state.Next(now, grants, nil).Next(now, nil, grants)
	}
	known := state.Known(now)
	ht.Equal(t, "the known grants", fmt.Sprint(len(known), " from ", known[0].ID), "257 from 44")
	ht.Equal(t, "their number an hour later", len(state.Known(now.Add(time.Hour))), 1)
}
