package planner

import (
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
)

func FuzzParseSelector(f *testing.F) {
	f.Add("gpu=true, node.class != spot", "attr.kernel.name")
	f.Add("meta.rack==r1", "node.pool=,")
	node := &cluster.Node{
		Class:      "big",
		Meta:       map[string]string{"gpu": "true", "rack": "r1"},
		Attributes: map[string]string{"kernel.name": "linux"},
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		a, aErr := ParseSelector(first)
		b, bErr := ParseSelector(second)
		both, err := ParseSelector(first + "," + second)
		if (err == nil) != (aErr == nil && bErr == nil) || err == nil && both(node) != (a(node) && b(node)) {
			t.Fatalf("the two together are not as each alone: %v, %v, %v", aErr, bErr, err)
		}
	})
}

// A quantity is below a GPU's memory, at it or above it, or else cannot be compared with it at all.
func FuzzQuantity(f *testing.F) {
	for _, text := range []string{"40 GiB", "81920MiB", "0.1 TB", "-1 kB", "5 mW", "many"} {
		f.Add(text)
	}
	group := &cluster.Group{Attributes: map[string]*nomad.Attribute{"memory": {IntVal: new(int64(80)), Unit: "GiB"}}}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.HasPrefix(text, "${") {
			return
		}
		holding := ""
		for _, operator := range []string{"<", "=", ">", "!="} {
			if deviceTest(nomad.Constraint{LTarget: "${device.attr.memory}", Operand: operator, RTarget: text})(group) {
				holding += operator
			}
		}
		consistent := slices.Contains([]string{"", "<!=", "=", ">!="}, holding)
		if !consistent || holding != "" && !strings.HasSuffix(text, "B") {
			t.Fatalf("the GPU's memory is %s it", holding)
		}
	})
}
