package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

// Result is the outcome of a check.
type Result string

// The results. A warning means that something works, but is degraded.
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
	// Fix says what to do about the finding. Every fault and warning has one.
	Fix string `json:"mend,omitempty"`
}

// pendingFinding is a fault or a warning that has no fix yet. Only its fix method turns it into a [Finding], so the
// compiler ensures that each one has a fix.
type pendingFinding struct {
	result  Result
	message string
}

func (p pendingFinding) fix(format string, args ...any) Finding {
	return Finding{Result: p.result, Message: p.message, Fix: fmt.Sprintf(format, args...)}
}

func failure(format string, args ...any) pendingFinding {
	return pendingFinding{Failed, fmt.Sprintf(format, args...)}
}

func warning(format string, args ...any) pendingFinding {
	return pendingFinding{Warned, fmt.Sprintf(format, args...)}
}

func pass(format string, args ...any) Finding {
	return Finding{Result: Passed, Message: fmt.Sprintf(format, args...)}
}

func skip(format string, args ...any) Finding {
	return Finding{Result: Skipped, Message: fmt.Sprintf(format, args...)}
}

func single(finding Finding) []Finding { return []Finding{finding} }

// orDefault returns the findings, or the default if there are none.
func orDefault(findings []Finding, none Finding) []Finding {
	if len(findings) == 0 {
		return single(none)
	}
	return findings
}

// firstNonEmpty returns the first list that is not empty.
func firstNonEmpty(lists ...[]Finding) []Finding {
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

func withCheckName(check string, findings ...Finding) []Finding {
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

// FirstFault describes the first fault on one line. It returns "" if there is none.
func (r Report) FirstFault() string {
	for _, finding := range r.Findings {
		if finding.Result == Failed {
			return escape.Line(finding.Check + ": " + strings.ReplaceAll(finding.Message, "\n", "; "))
		}
	}
	return ""
}

// CitesManual reports whether a finding names a page of the manual.
func (r Report) CitesManual() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return strings.Contains(f.Message+f.Fix, "docs/") })
}

// passed returns the findings of a check, if one of them is a pass.
func (r Report) passed(check string) []Finding {
	findings := slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Check != check })
	if !slices.ContainsFunc(findings, func(f Finding) bool { return f.Result == Passed }) {
		return nil
	}
	return findings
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
		if finding.Fix != "" {
			page.Row("", "", "Fix: "+finding.Fix)
		}
	}
	return page.Write(w)
}
