package enforcer

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestAViolationTakesAnUnbrokenGracePeriod(t *testing.T) {
	var tracker graceTracker
	sample := func(second int64, grace time.Duration, processes, want string) {
		t.Helper()
		var got []string
		for _, violation := range tracker.sample(time.Unix(second, 0), grace, tenants(processes)) {
			text := fmt.Sprint(violation.Grants, " since ", violation.since.Unix())
			if violation.isNew {
				text += " new"
			}
			got = append(got, text)
		}
		if strings.Join(got, ", ") != want {
			t.Fatalf("at %d s the violations are %q, want %q", second, got, want)
		}
	}
	const grace = 10 * time.Second
	sample(0, grace, "a:200", "")
	sample(9, grace, "a:100", "")
	sample(10, grace, "a:200", "")
	sample(19, grace, "a:1 a:200 b:300", "")
	sample(20, grace, "a:200 b:300", "[a] since 10 new")
	sample(21, grace, "as:200 b:300", "[a s] since 10")
	sample(29, grace, "s:200 b:300", "[b] since 19 new, [s] since 10")
	tracker.restart(tenants("b:300")[0])
	sample(30, grace, "s:200 b:300", "[s] since 10")
	sample(40, grace, "b:300", "[b] since 30 new")

	sample(50, 0, "a:200", "")
	sample(51, 0, "a:200", "[a] since 50 new")
}
