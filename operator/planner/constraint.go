package planner

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	version "github.com/hashicorp/go-version"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
)

// operand is one side of a constraint.
type operand struct {
	set  bool
	text string
	// A numeric operand has a magnitude in its base unit, such as bytes for "GiB".
	numeric   bool
	magnitude float64
	base      string
}

var quantity = regexp.MustCompile(`^(-?\d+\.?\d*)\s*(?:([kKMGTPEm]i?)?(B/s|B|Hz|W))?$`)

func number(magnitude float64, text string) operand {
	return operand{set: true, text: text, numeric: true, magnitude: magnitude}
}

// parseQuantity parses a literal with an optional unit, such as "40 GiB".
func parseQuantity(text string) operand {
	match := quantity.FindStringSubmatch(text)
	if match == nil {
		return operand{set: true, text: text}
	}
	magnitude, _ := strconv.ParseFloat(match[1], 64)
	return number(magnitude, text).withUnit(match[2] + match[3])
}

func (o operand) withUnit(unit string) operand {
	o.base = strings.TrimLeft(unit, "kKMGTPEmi")
	prefix, step := strings.TrimSuffix(unit, o.base), 1000.0
	if strings.HasSuffix(prefix, "i") {
		step = 1024
	}
	if prefix == "m" {
		o.magnitude /= step
	} else if prefix != "" {
		for range 1 + strings.Index("KMGTPE", strings.ToUpper(prefix[:1])) {
			o.magnitude *= step
		}
	}
	return o
}

// nodeOperand resolves one side of a node constraint: an interpolated variable, or a literal.
func nodeOperand(target string, node *cluster.Node) operand {
	if key, ok := strings.CutPrefix(target, "${attr."); ok {
		text, set := node.Attributes[strings.TrimSuffix(key, "}")]
		return operand{set: set, text: text}
	}
	if key, ok := strings.CutPrefix(target, "${meta."); ok {
		text, set := node.Meta[strings.TrimSuffix(key, "}")]
		return operand{set: set, text: text}
	}
	switch target {
	case "${node.unique.id}":
		return textOperand(node.ID)
	case "${node.unique.name}":
		return textOperand(node.Name)
	case "${node.datacenter}":
		return textOperand(node.Datacenter)
	case "${node.class}":
		return textOperand(node.Class)
	case "${node.pool}":
		return textOperand(node.Pool)
	}
	if strings.HasPrefix(target, "${") {
		return operand{}
	}
	return textOperand(target)
}

func textOperand(text string) operand { return operand{set: true, text: text} }

func deviceOperand(target string, group *cluster.Group) operand {
	switch target {
	case "${device.model}":
		return textOperand(group.Name)
	case "${device.vendor}":
		return textOperand(group.Vendor)
	case "${device.type}":
		return textOperand(group.Type)
	}
	key, isAttribute := strings.CutPrefix(target, "${device.attr.")
	if !isAttribute {
		return operand{}
	}
	switch attribute := group.Attributes[strings.TrimSuffix(key, "}")]; {
	case attribute == nil:
	case attribute.IntVal != nil:
		return number(float64(*attribute.IntVal), strconv.FormatInt(*attribute.IntVal, 10)).withUnit(attribute.Unit)
	case attribute.FloatVal != nil:
		return number(*attribute.FloatVal, "").withUnit(attribute.Unit)
	case attribute.BoolVal != nil:
		return operand{set: true, text: strconv.FormatBool(*attribute.BoolVal)}
	case attribute.StringVal != nil:
		return operand{set: true, text: *attribute.StringVal}
	}
	return operand{}
}

// nodeTest compiles a node constraint. Nomad compares node values as text, but orders them as numbers if both sides are
// numeric.
func nodeTest(c nomad.Constraint) func(*cluster.Node) bool {
	holds := relation(c.Operand, func(left, right operand) (int, bool) {
		if strings.ContainsAny(c.Operand, "<>") {
			a, leftErr := strconv.ParseFloat(left.text, 64)
			if b, rightErr := strconv.ParseFloat(right.text, 64); leftErr == nil && rightErr == nil {
				return cmp.Compare(a, b), true
			}
		}
		return cmp.Compare(left.text, right.text), true
	})
	return func(node *cluster.Node) bool {
		return holds(nodeOperand(c.LTarget, node), nodeOperand(c.RTarget, node))
	}
}

// deviceTest compiles a device constraint. Device attributes have types and units.
func deviceTest(c nomad.Constraint) func(*cluster.Group) bool {
	if c.LTarget == "${device.ids}" || c.RTarget == "${device.ids}" {
		return func(*cluster.Group) bool { return true } // this constrains instances, which Nomad picks
	}
	holds := relation(c.Operand, func(left, right operand) (int, bool) {
		if left.numeric {
			return cmp.Compare(left.magnitude, right.magnitude), right.numeric && left.base == right.base
		}
		return cmp.Compare(left.text, right.text), !right.numeric
	})
	side := func(target string) func(*cluster.Group) operand {
		if strings.HasPrefix(target, "${") {
			return func(group *cluster.Group) operand { return deviceOperand(target, group) }
		}
		literal := parseQuantity(target)
		return func(*cluster.Group) operand { return literal }
	}
	left, right := side(c.LTarget), side(c.RTarget)
	return func(group *cluster.Group) bool { return holds(left(group), right(group)) }
}

// comparisons maps each comparison operator to the results of cmp.Compare that satisfy it.
var comparisons = map[string][]int{
	"=":   {0},
	"==":  {0},
	"is":  {0},
	"<":   {-1},
	"<=":  {-1, 0},
	">":   {1},
	">=":  {0, 1},
	"!=":  {-1, 1},
	"not": {-1, 1},
}

// relation implements one of Nomad's constraint operators. An unknown operator always holds, which is safe because
// Nomad checks every placement itself.
func relation(operator string, compare func(left, right operand) (int, bool)) func(left, right operand) bool {
	if wanted, ok := comparisons[operator]; ok {
		return func(left, right operand) bool {
			if !left.set || !right.set {
				return left.set != right.set && (operator == "!=" || operator == "not")
			}
			order, comparable := compare(left, right)
			return comparable && slices.Contains(wanted, order)
		}
	}
	var matches func(left, right string) bool
	switch operator {
	case nomad.ConstraintAttributeIsSet, nomad.ConstraintAttributeIsNotSet:
		return func(left, _ operand) bool { return left.set == (operator == nomad.ConstraintAttributeIsSet) }
	case nomad.ConstraintRegex:
		matches = matchesPattern
	case nomad.ConstraintVersion, nomad.ConstraintSemver:
		matches = matchesVersion
	case nomad.ConstraintSetContains, nomad.ConstraintSetContainsAll:
		matches = func(left, right string) bool {
			_, lacking := overlap(left, right)
			return lacking == 0
		}
	case nomad.ConstraintSetContainsAny:
		matches = func(left, right string) bool {
			shared, _ := overlap(left, right)
			return shared > 0
		}
	default:
		return func(_, _ operand) bool { return true }
	}
	// Memoize the result, because these operators are slow and most nodes have the same values.
	cache := map[[2]string]bool{}
	return func(left, right operand) bool {
		key := [2]string{left.text, right.text}
		matched, known := cache[key]
		if !known {
			matched = matches(left.text, right.text)
			cache[key] = matched
		}
		return left.set && right.set && matched
	}
}

func matchesPattern(text, pattern string) bool {
	matched, _ := regexp.MatchString(pattern, text)
	return matched
}

func matchesVersion(text, wanted string) bool {
	found, err := version.NewVersion(text)
	constraints, constraintErr := version.NewConstraint(wanted)
	return err == nil && constraintErr == nil && constraints.Check(found)
}

// overlap counts the entries of the comma-separated list want that are in have, and those that are not.
func overlap(have, want string) (shared, lacking int) {
	var entries []string
	for entry := range strings.SplitSeq(have, ",") {
		entries = append(entries, strings.TrimSpace(entry))
	}
	for wanted := range strings.SplitSeq(want, ",") {
		if slices.Contains(entries, strings.TrimSpace(wanted)) {
			shared++
		} else {
			lacking++
		}
	}
	return shared, lacking
}

// ParseSelector parses a node selector, such as "gpu=true,node.class!=spot,attr.kernel.name". A key with no prefix is
// node meta, and a key with no value need only be set.
func ParseSelector(text string) (func(*cluster.Node) bool, error) {
	var tests []func(*cluster.Node) bool
	for term := range strings.SplitSeq(text, ",") {
		term = strings.TrimSpace(term)
		if term == "" {
			continue
		}
		match := selectorTerm.FindStringSubmatch(term)
		if match == nil {
			return nil, fmt.Errorf("%.60q is not KEY, KEY=VALUE or KEY!=VALUE", term)
		}
		target := "${" + match[1] + "}"
		if prefix, _, _ := strings.Cut(match[1], "."); prefix == "node" && !nodeOperand(target, &cluster.Node{}).set {
			return nil, fmt.Errorf("unknown node attribute %.60q; "+
				"use node.class, node.pool, node.datacenter or node.unique.name", match[1])
		} else if prefix != "node" && prefix != "meta" && prefix != "attr" {
			target = "${meta." + match[1] + "}"
		}
		tests = append(tests, nodeTest(nomad.Constraint{
			LTarget: target,
			Operand: cmp.Or(match[2], nomad.ConstraintAttributeIsSet),
			RTarget: match[3],
		}))
	}
	return func(node *cluster.Node) bool { return all(tests, node) }, nil
}

var selectorTerm = regexp.MustCompile(`^([\w./-]+)\s*(?:(==|!=|=)\s*(.*))?$`)
