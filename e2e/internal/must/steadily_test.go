package must

import (
	"errors"
	"testing"
)

func TestOnlyASteadyResultPasses(t *testing.T) {
	for _, test := range []struct {
		name string
		// pattern repeats. It has + for a measurement that passes.
		pattern string
		want    bool
	}{
		{"right from the start", "+", true},
		{"settles late", "------------+++", true},
		{"is disturbed once", "++-+++", true},
		{"always wrong", "-", false},
		{"right once", "-----+--------------", false},
		{"oscillates", "+-", false},
		{"oscillates slowly", "++--", false},
		{"settles too late", "------------------+++", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			taken := 0
			err := awaitSteady(func() error {
				result := test.pattern[taken%len(test.pattern)]
				taken++
				if result != '+' {
					return errors.New("outside the band")
				}
				return nil
			})
			Equal(t, "whether it passed", err == nil, test.want)
		})
	}
}
