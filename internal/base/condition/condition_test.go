package condition

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

func TestAFailureIsLoggedOnceForEachOutage(t *testing.T) {
	var c Condition
	var logged []string
	log := func(message string, args ...any) { logged = append(logged, fmt.Sprint(message, args)) }
	for _, err := range []error{
		nil, errors.New("refused"), errors.New("refused"), errors.New("reset"), nil, nil, errors.New("reset"),
	} {
		c.Report(err, log, "down", "peer", 1)
		if c.Err() != err {
			t.Errorf("Err is %v after an attempt that gave %v", c.Err(), err)
		}
	}
	want := []string{"down[peer 1 error refused]", "down[peer 1 error reset]", "down[peer 1 error reset]"}
	if !slices.Equal(logged, want) {
		t.Errorf("logged %q, want %q", logged, want)
	}
}

func TestRecoveryIsAChange(t *testing.T) {
	var c Condition
	got := []bool{c.Set(nil), c.Set(errors.New("refused")), c.Set(nil), c.Set(nil)}
	if want := []bool{false, true, true, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
