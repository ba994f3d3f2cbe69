package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/cli/report"
)

// Result is how a check came out.
type Result string

// A warning is of something that works, but not as well as it could.
const (
	Passed  Result = "ok"
	Skipped Result = "skipped"
	Warned  Result = "warning"
	Failed  Result = "fault"
)

// Finding is one thing that a check has found.
type Finding struct {
	Check   string `json:"check"`
	Result  Result `json:"result"`
	Message string `json:"message"`
	// Mend is what to do about it. Every fault and warning has one.
	Mend string `json:"mend,omitempty"`
}

// trouble becomes a finding only by being given its fix.
type trouble struct {
	result  Result
	message string
}

func (t trouble) fix(format string, args ...any) Finding {
	return Finding{Result: t.result, Message: t.message, Mend: fmt.Sprintf(format, args...)}
}

func failure(format string, args ...any) trouble {
	return trouble{Failed, fmt.Sprintf(format, args...)}
}

func warning(format string, args ...any) trouble {
	return trouble{Warned, fmt.Sprintf(format, args...)}
}

func pass(format string, args ...any) Finding {
	return Finding{Result: Passed, Message: fmt.Sprintf(format, args...)}
}

func skip(format string, args ...any) Finding {
	return Finding{Result: Skipped, Message: fmt.Sprintf(format, args...)}
}

func only(finding Finding) []Finding { return []Finding{finding} }

// orElse returns the findings, or the one that stands for there being none.
func orElse(findings []Finding, none Finding) []Finding {
	if len(findings) == 0 {
		return only(none)
	}
	return findings
}

// orElseAll returns the first list that is not empty.
func orElseAll(lists ...[]Finding) []Finding {
	for _, findings := range lists {
		if len(findings) > 0 {
			return findings
		}
	}
	return nil
}

func hasFault(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Result == Failed })
}

func named(check string, findings ...Finding) []Finding {
	for i := range findings {
		findings[i].Check = check
	}
	return findings
}

// Report is the outcome of all checks.
type Report struct {
	Findings []Finding `json:"findings"`
	Faults   int       `json:"faults"`
	Warnings int       `json:"warnings"`
}

func newReport(findings []Finding) Report {
	r := Report{Findings: findings}
	for _, finding := range findings {
		switch finding.Result {
		case Failed:
			r.Faults++
		case Warned:
			r.Warnings++
		}
	}
	return r
}

// Write prints the findings as a table.
func (r Report) Write(w io.Writer) error {
	var page report.Page
	for _, finding := range r.Findings {
		result := string(finding.Result)
		if finding.Result == Failed {
			result = strings.ToUpper(result)
		}
		page.Row(result, finding.Check, strings.ReplaceAll(finding.Message, "\n", "; "))
		if finding.Mend != "" {
			page.Row("", "", "Fix: "+finding.Mend)
		}
	}
	return page.Write(w)
}
