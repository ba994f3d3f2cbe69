package tor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// ask builds a question about ToRs of four servers. "Bs:23" is a shared ToR B with B2 and B3 free; the
// other marks are e(xclusive), u(nhealthy) and x (crossing). In running, "-" is a lost rank.
func ask(handler Handler, shared int, tors string, affinity Affinity, members int, running string) Question {
	q := Question{Handler: handler, SharedToRs: shared, ServersPerToR: 4}
	q.Job = QuestionJob{Affinity: string(affinity), Members: members, Running: map[int]string{}}
	for word := range strings.FieldsSeq(tors) {
		head, free, _ := strings.Cut(word, ":")
		tor := QuestionToR{
			Name:  head[:1],
			State: map[string]string{"e": "exclusive", "s": "shared", "u": "unhealthy", "x": "crossing"}[head[1:]],
		}
		for _, digit := range free {
			tor.Free = append(tor.Free, int(digit-'0'))
		}
		q.ToRs = append(q.ToRs, tor)
	}
	for rank, server := range strings.Fields(running) {
		if server != "-" {
			q.Job.Running[rank] = server
		}
	}
	return q
}

func summary(plan Plan) string {
	words := slices.Clone(plan.Servers)
	if plan.Outcome != Placed {
		words = append(words, string(plan.Outcome))
	}
	for _, name := range slices.Sorted(maps.Keys(plan.States)) {
		words = append(words, name+"="+string(plan.States[name]))
	}
	return strings.Join(words, " ")
}

func TestWorkedCases(t *testing.T) {
	const model = LargeModel
	for _, c := range []struct {
		name     string
		question Question
		want     string
	}{
		{"1 an unknown label", ask(V1, 0, "A:0123", "big", 2, ""), "refused"},
		{"2 no topology", ask(V2, 0, "", Normal, 2, ""), "refused"},
		{"3 no affinity, so no topology is needed", ask(Single, 0, "", "null", 2, ""), "waits"},
		{"3 no affinity, so no rule applies", ask(Single, 0, "A:0 Be:3", "null", 2, ""), "A0 B3"},
		{"4 the tightest ToR", ask(Single, 0, "A:0123 B:12 C:013", Normal, 2, ""), "B1 B2"},
		{"5 more members than a ToR has servers", ask(Single, 0, "A:0123 B:0123", Normal, 5, ""), "waits"},
		{"6 no fallback", ask(Single, 0, "A:01 B:23", Normal, 3, ""), "waits"},
		{"7 a tie goes to the last", ask(Single, 0, "A:012 B:123", Normal, 3, ""), "B1 B2 B3"},
		{"8 a fill job", ask(V1, 0, "A:0123 B:012 C:3", model, 2, ""), "B0 B1"},
		{"9 a fill job never crosses", ask(V1, 0, "A:01 B:2", model, 3, ""), "waits"},
		{"10 one logical ToR", ask(V1, 0, "A:01 B:2", Normal, 3, ""), "A0 A1 B2"},
		{"11 whole ToRs", ask(V1, 0, "A:0123 B:0123 C:01", model, 6, ""), "A0 A1 A2 A3 B0 B1"},
		{"12 two logical ToRs", ask(V1, 0, "A:0123 B:012 C:3", model, 8, ""), "A0 A1 A2 A3 B0 B1 B2 C3"},
		{"13 a slice is empty", ask(V1, 0, "A:012 B:01", model, 4, ""), "waits"},
		{"14 the fallback", ask(V1, 0, "A:012 B:01", Normal, 4, ""), "A0 A1 A2 B0"},
		{"15 others cross", ask(V1, 0, "A:0123 Bx:23 Cx:123", model, 6, ""), "waits"},
		{"16 a fill job beside a crossing one", ask(V1, 0, "A:0123 Bx:23", model, 2, ""), "B2 B3"},
		{"17 the least used slice", ask(V1, 0, "A: B:23 C:0123", model, 6, "A0 A1 A2 A3 B0 -"), "A0 A1 A2 A3 B0 C1"},
		{"18 a fill job is made whole", ask(V1, 0, "A:23", model, 2, "A0 -"), "A0 A2"},
		{"19 exclusive ToRs are filled first", ask(V2, 0, "Ae:123 Bs:23 C:0123", model, 2, ""), "A1 A2"},
		{
			"20 whole ToRs", ask(V2, 0, "A:0123 B:0123 C:01", model, 8, ""),
			"A0 A1 A2 A3 B0 B1 B2 B3 A=exclusive B=exclusive",
		},
		{
			"21 the closest ToR becomes shared", ask(V2, 0, "A:0123 B:012 C:01", model, 5, ""),
			"A0 A1 A2 A3 C0 A=exclusive C=shared",
		},
		{
			"22 a shared ToR before an idle one", ask(V2, 2, "A:0123 B:012 Cs:23", model, 6, ""),
			"A0 A1 A2 A3 C2 C3 A=exclusive C=shared",
		},
		{"23 one shared ToR is too little", ask(V2, 1, "A:0123 Bs:23 Cs:3", model, 7, ""), "waits"},
		{
			"24 two are enough", ask(V2, 2, "A:0123 Bs:23 Cs:3", model, 7, ""),
			"A0 A1 A2 A3 C3 B2 B3 A=exclusive B=shared C=shared",
		},
		{
			"25 the fallback", ask(V2, 1, "A:0123 Bs:23 Cs:3", Normal, 7, ""),
			"A0 A1 A2 A3 C3 B2 B3 A=exclusive B=unhealthy C=unhealthy",
		},
		{"26 the fallback spares large jobs", ask(V2, 1, "A:0123 Bx:23 Cs:3", Normal, 7, ""), "waits"},
		{"27 exclusive and unhealthy ToRs are closed", ask(V2, 2, "A:0123 Be:123 Cu:123", model, 6, ""), "waits"},
		{
			"28 its own ToR", ask(V2, 2, "Ae: Bs:3 C:0123", model, 6, "A0 A1 - A3 B0 B1"),
			"A0 A1 B3 A3 B0 B1 A=exclusive B=shared",
		},
		{
			"29 no budget", ask(V2, 1, "Ae: Bs: Cs:23 D:0123", model, 6, "A0 - A2 A3 B0 B1"),
			"A0 D0 A2 A3 B0 B1 A=exclusive B=shared D=exclusive",
		},
		{"30 a job under one ToR stays", ask(V2, 0, "A: B:0123", Normal, 3, "A0 A1 -"), "waits"},

		{"a single layer's replacement stays", ask(Single, 0, "A:123 B:0", Normal, 2, "- A0"), "A1 A0"},
		{"or waits", ask(Single, 0, "A: B:0", Normal, 2, "- A0"), "waits"},
		{"the last logical ToR that is long enough", ask(V1, 0, "A:01 B:02 C:12", Normal, 3, ""), "B0 C1 C2"},
		{"a large job waits for its slice", ask(V1, 0, "A: B: C:0", model, 5, "A0 A1 A2 - B0"), "waits"},
		{"a normal job does not", ask(V1, 0, "A: B: C:0", Normal, 5, "A0 A1 A2 - B0"), "A0 A1 A2 C0 B0"},
		{"a job does not start to cross where another does", ask(V1, 0, "Ax: B:0123", Normal, 2, "A0 -"), "waits"},
		{
			"one close shared ToR beats a pair", ask(V2, 2, "A:0123 Bs:3 Cs:23 Ds:123", model, 7, ""),
			"A0 A1 A2 A3 D1 D2 D3 A=exclusive D=shared",
		},
		{
			"a pair need not be neighbours", ask(V2, 2, "Bs:3 Cs:23 Ds:123", model, 4, ""),
			"B3 D1 D2 D3 B=shared D=shared",
		},
		{"a job that fills one ToR leaves no state", ask(V2, 2, "A:0123", model, 4, ""), "A0 A1 A2 A3"},
		{"too many shared ToRs to replace in", ask(V2, 1, "Au:3 Bu:3", Normal, 3, "A0 B0 -"), "waits"},
		{"a survivor that is nowhere", ask(V2, 1, "A:3", Normal, 2, "Z0 -"), "refused"},
		{"two survivors on a server", ask(V2, 1, "A:3", Normal, 3, "A0 A0 -"), "refused"},
		{"a rank past the last", ask(V2, 1, "A:3", Normal, 2, "- - A0"), "refused"},
	} {
		t.Run(c.name, func(t *testing.T) {
			plan, err := c.question.Answer()
			if got := summary(plan); err != nil || got != c.want || plan.Reason == "" {
				t.Errorf("got %q (%s, %v), want %q", got, plan.Reason, err, c.want)
			}
		})
	}
}

func TestAFaultyQuestionIsNamed(t *testing.T) {
	for want, spoil := range map[string]func(*Question){
		`handler is "v3"`:           func(q *Question) { q.Handler = "v3" },
		"shared_tor_num is 3":       func(q *Question) { q.SharedToRs = 3 },
		"servers_per_tor is 0":      func(q *Question) { q.ServersPerToR = 0 },
		"servers_per_tor is 129":    func(q *Question) { q.ServersPerToR = 129 },
		"job.members is 0":          func(q *Question) { q.Job.Members = 0 },
		`the state "busy"`:          func(q *Question) { q.ToRs[0].State = "busy" },
		"lists server 4 as free":    func(q *Question) { q.ToRs[0].Free = []int{4} },
		`both have a server "A0"`:   func(q *Question) { q.ToRs[1].Name = "A" },
		"a ToR has no name":         func(q *Question) { q.ToRs[1].Name = "" },
		"ToRs, and the limit is 40": func(q *Question) { q.ToRs = make([]QuestionToR, MaxToRs+1) },
	} {
		q := ask(V2, 2, "A:01 B:0", Normal, 2, "")
		spoil(&q)
		if _, err := q.Answer(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func ExampleFabric_Place() {
	fabric := Fabric{Handler: V2, ServersPerToR: 2, SharedToRs: 2, ToRs: []ToR{
		{Name: "A", Servers: []Server{{"a0", 0, true}, {"a1", 1, true}}},
		{Name: "B", Servers: []Server{{"b0", 0, true}, {"b1", 1, true}}},
	}}
	plan := fabric.Place(Job{Affinity: "normal-schema", Members: 3})
	fmt.Println(plan.Outcome, plan.Servers, plan.States)
	// Output: placed [a0 a1 b0] map[A:exclusive B:shared]
}
