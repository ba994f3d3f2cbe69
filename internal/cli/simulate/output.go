package simulate

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

// title says what was run.
func (c Comparison) title() string {
	switch c.Mode {
	case InOrder:
		return "GPU allocated, with the jobs in the list's order"
	case Churn:
		return fmt.Sprintf("GPU allocated as jobs come and go at %d%% load, mean of %d seed(s)", c.Load, c.Seeds)
	default:
		return fmt.Sprintf("GPU allocated as jobs arrive and stay, mean of %d seed(s)", c.Seeds)
	}
}

// WriteTable prints the comparison, and with timing also the speed.
func (c Comparison) WriteTable(w io.Writer, timing bool) error {
	var page report.Page
	page.Row(fmt.Sprintf("%d nodes have %d GPUs. The %d jobs request %.1f%% of them.",
		len(c.Nodes), c.capacity()/wholeGPU, len(c.Jobs), 100*float64(c.totalDemand())/float64(c.capacity())))
	page.Row(c.title() + ":")
	page.Row()

	header := []any{"STRATEGY", "ALLOCATED", "JOBS PLACED", "MULTI-GPU PLACED"}
	if c.Mode == Fill {
		header[1] = fmt.Sprintf("AT %d%% ARRIVED", c.Load)
	}
	if c.Results[0].AllocatedAt100 != nil {
		header = slices.Insert(header, 1, "AT 100% ARRIVED")
	}
	if timing {
		header = append(header, "DECISIONS/S")
	}
	page.Row(header...)
	for _, r := range c.Results {
		row := []any{r.Strategy, c.format(r.Allocated), formatPercent(r.JobsPlaced), formatPercent(r.MultiGPUPlaced)}
		if r.AllocatedAt100 != nil {
			row = slices.Insert(row, 1, any(c.format(*r.AllocatedAt100)))
		}
		if timing {
			row = append(row, fmt.Sprintf("%.0f", r.DecisionsPerSecond))
		}
		page.Row(row...)
	}
	if c.Results[0].AllocatedAt100 != nil {
		page.Row()
		page.Row("The PLACED columns count only the jobs that arrived before requests reached 100% of capacity.")
	}
	return page.Write(w)
}

func (c Comparison) format(f Statistic) string {
	if c.Seeds == 1 {
		return fmt.Sprintf("%.2f%%", f.Mean)
	}
	return fmt.Sprintf("%.2f%% ± %.2f", f.Mean, f.Deviation)
}

func formatPercent(percent *float64) string {
	if percent == nil {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", *percent)
}

// WritePlacements writes name,node,gpus for each arrival, with an empty node for a refusal.
func (r Run) WritePlacements(w io.Writer) error {
	rows := [][]string{{"name", "node", "gpus"}}
	for _, outcome := range r.Outcomes {
		var node string
		var gpus []string
		if p := outcome.Placement; p != nil {
			node = p.Node
			for _, part := range p.GPUs {
				gpus = append(gpus, strconv.Itoa(part.Index))
			}
		}
		rows = append(rows, []string{outcome.Job.Name, node, strings.Join(gpus, "|")})
	}
	return escape.WriteCSV(w, rows)
}
