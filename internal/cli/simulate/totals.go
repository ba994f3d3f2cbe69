package simulate

import (
	"regexp"
	"strings"

	"github.com/prorata-gpu/prorata/scheduler"
)

var totalsLabel = regexp.MustCompile(`(?i)(^|\s)((sub)?totals?|sum)(\W*$|\s)`)

// totals recognizes a spreadsheet's totals row, which would double a list if it were counted.
type totals struct {
	// last is the most recent row, which is on line. above is the sum of the earlier rows, and rows counts all.
	last, above scheduler.Host
	rows, line  int
}

func (t *totals) add(host scheduler.Host, line int) {
	t.above.CPU += t.last.CPU
	t.above.Memory += t.last.Memory
	t.last, t.line = host, line
	t.rows++
}

// isLabelled reports whether the newest row, which has this name, says that it is a total. Its CPU must
// agree, since a job or a node may happen to be called "sum".
func (t *totals) isLabelled(name string) bool {
	return strings.EqualFold(name, "subtotal") ||
		t.above.CPU > 0 && t.last.CPU == t.above.CPU && totalsLabel.MatchString(name)
}

// endInSum reports whether the newest row is the sum of several others. That is how a total looks in
// any language, but a node that is as large as all the others looks the same.
func (t *totals) endInSum() bool {
	return t.rows > 2 && t.above.CPU > 0 && t.last == t.above
}
